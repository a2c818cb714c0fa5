//! What a name stands for while a graph is built.

use std::rc::Rc;

use tightfit_graph::Tensor;

use super::batch::BatchAxis;
use super::constant::Constant;
use crate::onnx::stored::Kind;

#[derive(Clone)]
pub(in crate::onnx) enum Value {
    Known(Rc<Constant>),
    Flow(Flow),
}

/// A tensor of the graph. Integers and truth values are held as floats.
#[derive(Clone)]
pub(in crate::onnx) struct Flow {
    /// In the shape that a batch of 1 gives it.
    pub tensor: Tensor,
    pub kind: Kind,
    pub batch: Option<BatchAxis>,
    /// Whether it is known to be the same all along its first axis.
    pub repeats: bool,
    /// Which input of the current node it is.
    pub input: usize,
}

impl Flow {
    pub(super) fn new(tensor: Tensor, kind: Kind, batch: Option<BatchAxis>) -> Self {
        Self { tensor, kind, batch, repeats: false, input: 0 }
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    pub(super) fn rank(&self) -> usize {
        self.tensor.rank()
    }

    /// A result of the same kind, with the batch in the same place.
    pub(super) fn with(&self, tensor: Tensor) -> Value {
        Self::new(tensor, self.kind, self.batch).into()
    }
}

impl Value {
    pub(super) fn shape(&self) -> &[usize] {
        match self {
            Self::Known(constant) => &constant.shape,
            Self::Flow(flow) => flow.shape(),
        }
    }

    pub(super) fn rank(&self) -> usize {
        self.shape().len()
    }

    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Known(constant) => constant.kind,
            Self::Flow(flow) => flow.kind,
        }
    }

    pub(super) fn batch(&self) -> Option<BatchAxis> {
        match self {
            Self::Known(_) => None,
            Self::Flow(flow) => flow.batch,
        }
    }

    pub(super) fn known(&self) -> Option<&Constant> {
        match self {
            Self::Known(constant) => Some(constant),
            Self::Flow(_) => None,
        }
    }
}

impl From<Flow> for Value {
    fn from(flow: Flow) -> Self {
        Self::Flow(flow)
    }
}

impl From<Constant> for Value {
    fn from(constant: Constant) -> Self {
        Self::Known(constant.into())
    }
}
