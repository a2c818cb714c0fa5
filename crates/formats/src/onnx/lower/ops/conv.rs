//! Convolution and its transpose.

use tightfit_graph::Tensor;

use super::window::{self, Same};
use crate::error::{Result, require};
use crate::onnx::lower::context::Context;
use crate::onnx::lower::value::{Flow, Value};

pub(super) fn conv(cx: &mut Context) -> Result<Value> {
    let (x, weights, groups) = operands(cx)?;
    let how = window::sliding(cx, &x, &weights.shape()[2..])?;
    let y = cx.builder.conv(&x.tensor, &weights, &how, groups)?;
    Ok(x.with(with_bias(cx, y)?))
}

pub(super) fn conv_transpose(cx: &mut Context) -> Result<Value> {
    let (x, weights, groups) = operands(cx)?;
    let (extents, kernel) = (&x.shape()[2..], &weights.shape()[2..]);
    let axes = kernel.len();
    let (mut how, same) = window::attributes(cx, axes)?;
    let mut extra = cx.sizes("output_padding", axes)?.unwrap_or_else(|| vec![0; axes]);
    let scaled = || (0..axes).map(|axis| extents[axis] * how.strides[axis]).collect();
    let wanted: Option<Vec<usize>> = cx.sizes("output_shape", axes)?.or(same.map(|_| scaled()));
    for (axis, &wanted) in wanted.iter().flatten().enumerate() {
        let reach = (extents[axis] - 1) * how.strides[axis] + window::span(&how, kernel, axis);
        let full = reach + extra[axis];
        how.pads[axis] = same.unwrap_or(Same::Lower).split(full.saturating_sub(wanted));
        extra[axis] += wanted.saturating_sub(full);
    }
    let y = cx.builder.conv_transpose(&x.tensor, &weights, &how, groups, &extra)?;
    Ok(x.with(with_bias(cx, y)?))
}

/// The input, the weights and the number of groups.
fn operands(cx: &mut Context) -> Result<(Flow, Tensor, usize)> {
    let (x, weights) = (cx.images(0)?, cx.weight(1)?);
    let shape = weights.shape();
    require!(shape.len() == x.rank(), "weights {shape:?} do not suit an input of {:?}", x.shape());
    let kernel = cx.sizes("kernel_shape", x.rank() - 2)?;
    require!(kernel.is_none_or(|it| it == shape[2..]), "'kernel_shape' is not that of {shape:?}");
    let groups = cx.count("group", Some(1))?;
    Ok((x, weights, groups))
}

fn with_bias(cx: &mut Context, y: Tensor) -> Result<Tensor> {
    if !cx.has(2) {
        return Ok(y);
    }
    let bias = cx.weight(2)?;
    Ok(cx.builder.add_bias(&y, &bias)?)
}
