//! Follows the batch through a model, so that nothing that mixes samples gets by.

use tightfit_graph::Tensor;

use super::constant::{Constant, elements};
use super::context::Context;
use super::value::{Flow, Places, Value};
use crate::error::{Fault, Result, require};
use crate::onnx::export::Change;

/// Where the batch is in a tensor. The axis may hold more, as `[batch * heads, ...]` does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::onnx) struct BatchAxis {
    pub axis: usize,
    /// Positions along the axis from one sample to the next.
    pub inner: usize,
}

impl BatchAxis {
    pub(super) const FIRST: Self = Self { axis: 0, inner: 1 };

    /// Elements of a row-major tensor from one sample to the next.
    pub(super) fn stride(self, shape: &[usize]) -> usize {
        self.inner * elements(&shape[self.axis + 1..])
    }

    /// The batch with this `stride`, if `axis` of `shape` can hold all `samples` of it.
    pub(super) fn within(
        shape: &[usize],
        axis: usize,
        stride: usize,
        samples: usize,
    ) -> Option<Self> {
        let inside = elements(&shape[axis + 1..]);
        let holds = stride.is_multiple_of(inside)
            && elements(&shape[axis..]).is_multiple_of(stride.saturating_mul(samples));
        holds.then(|| Self { axis, inner: stride / inside })
    }

    pub(super) fn moved_to(self, axis: usize) -> Self {
        Self { axis, ..self }
    }
}

pub(super) fn mixes_samples() -> Fault {
    Fault::Refused(
        "it works across the batch axis, and so mixes samples; export a model that treats each \
         sample alone"
            .into(),
    )
}

/// Refuses an operator that works along `axes`, if the batch is on one of them.
pub(super) fn keep_apart(
    batch: Option<BatchAxis>,
    axes: impl IntoIterator<Item = usize>,
) -> Result<()> {
    let mixes = batch.is_some_and(|batch| axes.into_iter().any(|axis| axis == batch.axis));
    if mixes { Err(mixes_samples()) } else { Ok(()) }
}

impl Context<'_, '_> {
    /// An input of shape `[N, C, ...]`, where only `N` may hold the batch.
    pub(super) fn images(&mut self, input: usize) -> Result<Flow> {
        let x = self.flow(input)?;
        require!(x.rank() >= 2, "its input {:?} has no channel axis", x.shape());
        keep_apart(x.batch, 1..x.rank())?;
        Ok(x)
    }

    /// An input that all samples share.
    pub(super) fn weight(&mut self, input: usize) -> Result<Tensor> {
        let weight = self.flow(input)?;
        require!(weight.batch.is_none(), "its input {input} must be the same for all samples");
        Ok(weight.tensor)
    }

    /// Where the batch is when the operands are broadcast together. Those with a baked batch of
    /// equal rows are cut down to one.
    pub(super) fn align(&mut self, operands: &mut [Flow]) -> Result<Option<BatchAxis>> {
        let rank = operands.iter().map(Flow::rank).max().unwrap_or(0);
        let placed = |x: &Flow| {
            x.batch.map(|at| (at.moved_to(at.axis + rank - x.rank()), x.shape()[at.axis]))
        };
        let Some((batch, extent)) = operands.iter().find_map(placed) else { return Ok(None) };
        for x in operands {
            match (placed(x), (batch.axis + x.rank()).checked_sub(rank)) {
                (Some(own), _) if own != (batch, extent) => return Err(mixes_samples()),
                (None, Some(axis)) if x.shape()[axis] > 1 => self.take_one_row(x, axis, extent)?,
                _ => {}
            }
        }
        Ok(Some(batch))
    }

    /// Cuts down a constant that has a row for each sample of the baked batch.
    pub(super) fn take_one_row(
        &mut self,
        x: &mut Flow,
        axis: usize,
        per_sample: usize,
    ) -> Result<()> {
        let rows = x.shape()[axis];
        require!(
            (axis, per_sample, Some(rows)) == (0, 1, self.baked_batch) && (x.repeats || rows == 1),
            "an operand of shape {:?} is tied to places in the batch, so it suits only one batch \
             size; export with a dynamic batch axis",
            x.shape()
        );
        self.patch(x.input, Change::Spread { rank: x.rank() })?;
        x.tensor = self.builder.slice(&x.tensor, 0, 0, 1)?;
        Ok(())
    }

    /// The same elements under another shape, with the batch, if any, on `batch_axis`.
    pub(super) fn regroup(
        &mut self,
        x: &Value,
        shape: &[usize],
        batch_axis: usize,
    ) -> Result<Value> {
        let same = elements(shape) == elements(x.shape());
        require!(same, "shape {:?} cannot be reshaped to {shape:?}", x.shape());
        let reshaped = |old: &Constant| Constant { shape: shape.to_vec(), ..old.clone() };
        Ok(match x {
            Value::Known(constant) => reshaped(constant).into(),
            Value::Places(places) if batch_axis == 0 && shape.first() == Some(&1) => {
                Places { first: reshaped(&places.first), step: places.step }.into()
            }
            x => {
                let x = self.in_graph(x.clone())?;
                let place = |batch: BatchAxis| {
                    BatchAxis::within(shape, batch_axis, batch.stride(x.shape()), 1)
                        .ok_or_else(mixes_samples)
                };
                let batch = x.batch.map(place).transpose()?;
                Flow::new(self.builder.reshape(&x.tensor, shape)?, x.kind, batch).into()
            }
        })
    }
}
