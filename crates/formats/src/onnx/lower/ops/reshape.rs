//! Operators that give the same elements another shape or order.

use super::generate::Target;
use crate::error::{Result, refuse, require};
use crate::onnx::export::Change;
use crate::onnx::lower::attributes::{distinct_axes, index_in};
use crate::onnx::lower::batch::{BatchAxis, keep_apart, mixes_samples};
use crate::onnx::lower::constant::{Constant, elements};
use crate::onnx::lower::context::Context;
use crate::onnx::lower::value::{Flow, Value};
use crate::onnx::syntax::MAX_RANK;

pub(super) fn reshape(cx: &mut Context) -> Result<Value> {
    let (x, mut target) = (cx.value(0)?, Target::read(cx, 1)?);
    let mended = target.mend_classes(cx);
    if !cx.flag("allowzero", false)? {
        copy_extents(&mut target, &x)?;
    }
    let (total, free) = (elements(x.shape()), target.extents.iter().position(|&n| n == -1));
    let grows = target.batch_axis.or(free.filter(|_| cx.baked_batch.is_none()));
    let (shape, batch_axis) = match (x.batch(), grows) {
        (None, _) if target.batch_axis.is_some() => return Err(mixes_samples()),
        (None, _) => (resolve(&target, total)?, None),
        (Some(_), Some(axis)) => (resolve(&target, total)?, Some(axis)),
        (Some(batch), None) => {
            let (shape, axis) = unbake(cx, &x, batch, &target)?;
            (shape, Some(axis))
        }
    };
    if mended || grows.or(free) != batch_axis && batch_axis.is_some() {
        cx.patch(1, Change::Shape { extents: shape.clone(), batch_axis })?;
    }
    cx.regroup(&x, &shape, batch_axis.unwrap_or(0))
}

/// Replaces each 0 with the input's extent.
fn copy_extents(target: &mut Target, x: &Value) -> Result<()> {
    for (axis, extent) in target.extents.iter_mut().enumerate().filter(|(_, n)| **n == 0) {
        require!(axis < x.rank(), "shape {:?} has no axis {axis} to copy", x.shape());
        *extent = x.shape()[axis] as i64;
        let is_batch = x.batch().is_some_and(|batch| batch.axis == axis);
        if is_batch && target.batch_axis.replace(axis).is_some() {
            return Err(mixes_samples());
        }
    }
    Ok(())
}

/// The shape with its -1 worked out, so that it holds `total` elements.
fn resolve(target: &Target, total: usize) -> Result<Vec<usize>> {
    let mut shape: Vec<usize> = target.extents.iter().map(|n| n.unsigned_abs() as usize).collect();
    let negative: Vec<usize> = (0..shape.len()).filter(|&axis| target.extents[axis] < 0).collect();
    if let [free] = negative[..] {
        shape[free] = total.checked_div(elements(&shape)).filter(|_| shape[free] == 1).unwrap_or(0);
    }
    let fits = negative.len() < 2 && elements(&shape) == total;
    require!(fits, "{total} elements do not fill shape {:?}", target.extents);
    Ok(shape)
}

/// One sample's shape and its batch axis, from a shape that is for one particular batch size.
fn unbake(
    cx: &Context,
    x: &Value,
    batch: BatchAxis,
    target: &Target,
) -> Result<(Vec<usize>, usize)> {
    let total = elements(x.shape());
    let samples = match cx.baked_batch {
        Some(samples) => samples,
        None => (elements(&target.sizes()?) / total).clamp(1, u32::MAX as usize),
    };
    let mut shape = resolve(target, total.saturating_mul(samples))?;
    let stride = batch.stride(x.shape());
    let holders = (0..shape.len()).filter_map(|at| BatchAxis::within(&shape, at, stride, samples));
    // A batch of 1 fits on either side of a boundary between axes. It is most likely to have an
    // axis to itself, and least likely to be among the features, which come last.
    let unlikely = |it: &BatchAxis| {
        let extent = shape[it.axis];
        (extent != samples, it.axis + 1 == shape.len(), extent != samples * it.inner)
    };
    let axis = holders.min_by_key(unlikely).ok_or_else(mixes_samples)?.axis;
    shape[axis] /= samples;
    Ok((shape, axis))
}

pub(super) fn flatten(cx: &mut Context) -> Result<Value> {
    let x = cx.value(0)?;
    let cut = match cx.integer("axis", 1)? {
        axis if axis == x.rank() as i64 => x.rank(),
        axis => index_in(axis, x.rank(), "axis")?,
    };
    let shape = [elements(&x.shape()[..cut]), elements(&x.shape()[cut..])];
    cx.regroup(&x, &shape, x.batch().map_or(0, |batch| usize::from(batch.axis >= cut)))
}

pub(super) fn squeeze(cx: &mut Context) -> Result<Value> {
    let x = cx.value(0)?;
    if let Some(axes) = cx.axes(1, x.rank())? {
        return cx.without_axes(&x, &axes);
    }
    // The batch axis goes too only if the model is for a batch of 1.
    let kept = x.batch().map(|batch| batch.axis).filter(|_| cx.baked_batch != Some(1));
    let axes = (0..x.rank()).filter(|&axis| x.shape()[axis] == 1 && Some(axis) != kept);
    let y = cx.without_axes(&x, &Vec::from_iter(axes))?;
    if let Some(BatchAxis { axis, .. }) = y.batch() {
        // A runtime would take a batch of 1 away as well.
        cx.patch(0, Change::Reshape { extents: y.shape().to_vec(), batch_axis: axis })?;
    }
    Ok(y)
}

pub(super) fn unsqueeze(cx: &mut Context) -> Result<Value> {
    let x = cx.value(0)?;
    let Some(axes) = cx.integers_or_input("axes", 1)? else { refuse!("its axes are missing") };
    let rank = x.rank() + axes.len();
    require!(rank <= MAX_RANK, "its result has over {MAX_RANK} axes");
    let axes = distinct_axes(&axes, rank)?;
    let kept: Vec<usize> = (0..rank).filter(|axis| !axes.contains(axis)).collect();
    let mut shape = vec![1; rank];
    kept.iter().zip(x.shape()).for_each(|(&axis, &extent)| shape[axis] = extent);
    cx.regroup(&x, &shape, x.batch().map_or(0, |batch| kept[batch.axis]))
}

pub(super) fn transpose(cx: &mut Context) -> Result<Value> {
    let x = cx.value(0)?;
    let order = match cx.integers("perm")? {
        Some(order) => distinct_axes(&order, x.rank())?,
        None => (0..x.rank()).rev().collect(),
    };
    require!(order.len() == x.rank(), "{order:?} is not an order of the axes of {:?}", x.shape());
    let mut new_place = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &axis)| new_place[axis] = place);
    Ok(match x {
        Value::Known(x) => {
            let shape: Vec<usize> = order.iter().map(|&axis| x.shape[axis]).collect();
            let old = |at: &[usize]| new_place.iter().map(|&place| at[place]).collect::<Vec<_>>();
            Constant::generate(x.kind, &shape, &mut |at| x.at(&old(at))).into()
        }
        x => {
            let x = cx.in_graph(x)?;
            let batch = x.batch.map(|batch| batch.moved_to(new_place[batch.axis]));
            Flow::new(x.tensor.transpose(&order)?, x.kind, batch).into()
        }
    })
}

pub(super) fn depth_to_space(cx: &mut Context) -> Result<Value> {
    let (x, [n, depth, height, width], block) = blocks(cx)?;
    let channels = depth / (block * block);
    let (parts, order) = match cx.choice("mode", &["DCR", "CRD"])? {
        "DCR" => ([n, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]),
        _ => ([n, channels, block, block, height, width], [0, 1, 4, 2, 5, 3]),
    };
    shuffle(cx, &x, parts, order, [n, channels, height * block, width * block])
}

pub(super) fn space_to_depth(cx: &mut Context) -> Result<Value> {
    let (x, [n, channels, height, width], block) = blocks(cx)?;
    let (rows, columns) = (height / block, width / block);
    let order = match cx.choice("mode", &["DCR", "CRD"])? {
        "DCR" => [0, 3, 5, 1, 2, 4],
        _ => [0, 1, 3, 5, 2, 4],
    };
    let shape = [n, channels.saturating_mul(block * block), rows, columns];
    shuffle(cx, &x, [n, channels, rows, block, columns, block], order, shape)
}

fn blocks(cx: &mut Context) -> Result<(Flow, [usize; 4], usize)> {
    let x = cx.images(0)?;
    let Ok(shape) = x.shape().try_into() else { refuse!("its input {:?} needs 4 axes", x.shape()) };
    Ok((x, shape, cx.count("blocksize", None)?))
}

fn shuffle(
    cx: &mut Context,
    x: &Flow,
    parts: [usize; 6],
    order: [usize; 6],
    shape: [usize; 4],
) -> Result<Value> {
    let parts = cx.builder.reshape(&x.tensor, &parts)?.transpose(&order)?;
    Ok(x.with(cx.builder.reshape(&parts, &shape)?))
}

impl Context<'_, '_> {
    /// `x` without `axes`, which must have extent 1.
    pub(super) fn without_axes(&mut self, x: &Value, axes: &[usize]) -> Result<Value> {
        keep_apart(x.batch(), axes.iter().copied())?;
        let kept = || (0..x.rank()).filter(|axis| !axes.contains(axis));
        let shape: Vec<usize> = kept().map(|axis| x.shape()[axis]).collect();
        let batch_axis = x.batch().and_then(|batch| kept().position(|axis| axis == batch.axis));
        self.regroup(x, &shape, batch_axis.unwrap_or(0))
    }
}
