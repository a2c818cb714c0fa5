//! Element-wise expressions over broadcast operands, optionally reduced.
//!
//! This one primitive is every activation, broadcast, transposition, reduction, normalisation,
//! loss and optimizer update. Fusing two of them joins their steps.

mod arithmetic;
mod chain;
mod combine;
mod division;
mod evaluator;
mod fold;
mod gather;
mod kernel;
mod lookahead;
mod math;
mod plan;
mod random;
mod space;
mod staleness;
mod step_set;

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

pub(crate) use self::math::{decay, log, sigmoid, tanh};
pub(crate) use self::random::{row_key, uniform};

/// Evaluates `steps` at every point of `dims`, for every row.
///
/// Each output is dense, in the order of `dims`, less the axes that are folded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Map {
    /// The points of one row. No extent is 0; no dims at all is one point.
    pub dims: Vec<usize>,
    /// How each input is read.
    pub inputs: Vec<Access>,
    /// Each step reads only earlier ones.
    pub steps: Vec<Step>,
    /// The step that each output takes.
    pub results: Vec<u8>,
    /// How every output is reduced.
    pub fold: Option<Fold>,
}

impl Map {
    /// The most `dims`.
    pub const MAX_RANK: usize = 8;
    /// The most `steps`.
    pub const MAX_STEPS: usize = 64;

    /// Whether all rows are reduced into one output.
    pub fn folds_rows(&self) -> bool {
        self.fold.is_some_and(|fold| fold.rows)
    }

    /// The most rows that are worth scratch. Any number still works.
    fn likely_rows(&self) -> usize {
        if self.inputs.iter().any(|input| input.row_stride != 0) { 64 } else { 1 }
    }
}

/// Where a point's element is in an input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// Floats between rows; 0 if all rows share the input.
    pub row_stride: usize,
    /// Floats between neighbours along each of `dims`; 0 broadcasts.
    pub strides: Vec<usize>,
}

/// A reduction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fold {
    /// How values combine.
    pub kind: FoldKind,
    /// Bit `i` is set if `dims[i]` is reduced.
    pub axes: u8,
    /// Whether rows are reduced too, into one output for the whole batch.
    pub rows: bool,
}

/// How a reduction combines values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FoldKind {
    /// Their sum.
    Sum,
    /// The largest, or NaN if any is.
    Max,
}

/// One operation of an expression. Each is rounded on its own, so fusion changes no bit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// An element of this input.
    Input(u8),
    /// What this output held before, for an update in place. Never with a fold.
    Previous(u8),
    /// A number.
    Constant(f32),
    /// One of [`Call::scalars`](crate::Call::scalars).
    Scalar(u8),
    /// A draw from `[0, 1)`: a function of the call's seed, this key, the row's place in the
    /// batch and the point's flat index in `dims`.
    Uniform(u32),
    /// A function of a step.
    Unary(Unary, u8),
    /// A function of two steps.
    Binary(Binary, u8, u8),
    /// A step limited to `[low, high]`. NaN stays NaN.
    Clamp(u8, f32, f32),
    /// The second step where the first is not 0, otherwise the third.
    Select(u8, u8, u8),
}

impl Step {
    /// Whether the step is a function of other steps.
    fn is_arithmetic(self) -> bool {
        matches!(self, Self::Unary(..) | Self::Binary(..) | Self::Clamp(..) | Self::Select(..))
    }

    fn for_each_operand(self, mut visit: impl FnMut(usize)) {
        let mut visit = |step: u8| visit(usize::from(step));
        match self {
            Self::Unary(_, x) | Self::Clamp(x, ..) => visit(x),
            Self::Binary(_, a, b) => [a, b].into_iter().for_each(visit),
            Self::Select(test, a, b) => [test, a, b].into_iter().for_each(visit),
            _ => {}
        }
    }
}

/// Functions of one value, with C's meanings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Unary {
    Neg,
    Abs,
    /// -1, 0 or 1. NaN gives 0, as in PyTorch.
    Sign,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Tanh,
    Sigmoid,
    Erf,
    Floor,
    /// To the nearest integer, ties to even.
    Round,
    Sin,
    Cos,
}

/// Functions of two values. Comparisons give 1 or 0; `Max` and `Min` pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Max,
    Min,
    Less,
    LessOrEqual,
    Equal,
}
