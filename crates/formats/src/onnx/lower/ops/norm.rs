//! Normalisations.

use tightfit_graph::{BatchNorm, Role, Tensor};

use super::arithmetic::{ADD, MUL};
use super::reduce;
use crate::error::{Result, refuse, require};
use crate::onnx::Switch;
use crate::onnx::lower::batch::keep_apart;
use crate::onnx::lower::constant::elements;
use crate::onnx::lower::context::Context;
use crate::onnx::lower::value::{Flow, Value};
use crate::onnx::names::Name;
use crate::onnx::stored::Purpose;

const EPSILON: f32 = 1e-5;

pub(super) fn batch(cx: &mut Context) -> Result<Value> {
    let (x, node) = (cx.images(0)?, cx.node());
    let operands = [cx.weight(1)?, cx.weight(2)?, cx.weight(3)?, cx.weight(4)?];
    // Before opset 14, only the outputs of running statistics show training.
    let has_more_outputs = node.outputs.iter().skip(1).any(|&name| name != Name::NONE);
    let exported = cx.flag("training_mode", cx.model.opset < 14 && has_more_outputs)?;
    require!(!(exported && cx.is_in_branch()), "training inside a branch is not supported");
    let keeps_statistics = [3, 4].iter().all(|&input| {
        cx.stored(node.input(input)).is_some_and(|s| s.purpose == Purpose::State(Role::Statistic))
    });
    let training = match cx.options.batch_statistics {
        // This is weight standardisation, which is the same in inference.
        _ if !node.on_data => exported,
        Switch::AsExported => exported,
        Switch::On => exported || keeps_statistics,
        Switch::Off => false,
    };
    let momentum = 1.0 - cx.float("momentum", 0.9)?;
    let [scale, bias, mean, variance] = operands.each_ref();
    let (epsilon, momentum) = (cx.float("epsilon", EPSILON)?, training.then_some(momentum));
    let norm = BatchNorm { scale, bias, mean, variance, epsilon, momentum };
    Ok(x.with(cx.builder.batch_norm(&x.tensor, &norm)?))
}

pub(super) fn instance(cx: &mut Context) -> Result<Value> {
    let (x, epsilon) = (cx.images(0)?, cx.float("epsilon", EPSILON)?);
    let y = cx.builder.standardize(&x.tensor, &Vec::from_iter(2..x.rank()), epsilon)?;
    Ok(x.with(scale_channels(cx, &y)?))
}

pub(super) fn group(cx: &mut Context) -> Result<Value> {
    let (x, groups, epsilon) = (cx.images(0)?, cx.count("num_groups", None)?, epsilon(cx)?);
    let (images, channels) = (x.shape()[0], x.shape()[1]);
    require!(channels.is_multiple_of(groups), "{channels} channels do not make {groups} groups");
    let shape = [images, groups, channels / groups, elements(&x.shape()[2..])];
    let grouped = cx.builder.reshape(&x.tensor, &shape)?;
    let mut y = cx.builder.standardize(&grouped, &[2, 3], epsilon)?;
    // Before opset 21, scale and bias have one value for each group.
    let by_group = cx.weight(1)?.elements() == groups;
    if by_group {
        y = scale_channels(cx, &y)?;
    }
    y = cx.builder.reshape(&y, x.shape())?;
    Ok(x.with(if by_group { y } else { scale_channels(cx, &y)? }))
}

pub(super) fn layer(cx: &mut Context) -> Result<Value> {
    let ((x, axes), epsilon) = (trailing_axes(cx)?, epsilon(cx)?);
    let y = x.with(cx.builder.standardize(&x.tensor, &axes, epsilon)?);
    let scale = cx.value(1)?;
    let y = cx.apply(&MUL, [y, scale], [0, 1])?;
    if !cx.has(2) {
        return Ok(y);
    }
    let bias = cx.value(2)?;
    cx.apply(&ADD, [y, bias], [0, 2])
}

pub(super) fn root_mean_square(cx: &mut Context) -> Result<Value> {
    let ((x, axes), epsilon) = (trailing_axes(cx)?, epsilon(cx)?);
    let squares = reduce::sum_of_squares(cx.builder, &x.tensor, &axes)?;
    let count = (x.tensor.elements() / squares.elements()) as f32;
    let factor = cx.builder.map([&squares], |[sum]| (sum / count + epsilon).pow(-0.5))?;
    let y = x.with(cx.builder.map([&x.tensor, &factor], |[x, factor]| x * factor)?);
    let scale = cx.value(1)?;
    cx.apply(&MUL, [y, scale], [0, 1])
}

/// `LpNormalization`.
pub(super) fn unit_length(cx: &mut Context) -> Result<Value> {
    let x = cx.flow(0)?;
    let axis = cx.axis(-1, x.rank())?;
    keep_apart(x.batch, [axis])?;
    let length = match cx.integer("p", 2)? {
        1 => reduce::l1(cx.builder, &x.tensor, &[axis])?,
        2 => reduce::l2(cx.builder, &x.tensor, &[axis])?,
        p => refuse!("p = {p} is not supported"),
    };
    Ok(x.with(cx.builder.map([&x.tensor, &length], |[x, length]| x / length.select(length, 1.0))?))
}

/// `LRN`.
pub(super) fn local_response(cx: &mut Context) -> Result<Value> {
    let (x, size) = (cx.images(0)?, cx.count("size", None)?);
    let (alpha, beta) = (cx.float("alpha", 1e-4)? / size as f32, cx.float("beta", 0.75)?);
    let (bias, channels) = (cx.float("bias", 1.0)?, x.shape()[1]);
    let squares = cx.builder.map([&x.tensor], |[x]| x * x)?;
    let sums = cx.builder.resample(&squares, 1, channels, |channel| {
        let near = channel.saturating_sub((size - 1) / 2)..channels.min(channel + size / 2 + 1);
        near.map(|neighbour| (neighbour, 1.0)).collect()
    })?;
    Ok(x.with(cx.builder.map([&x.tensor, &sums], |[x, sum]| x * (sum * alpha + bias).pow(-beta))?))
}

fn epsilon(cx: &mut Context) -> Result<f32> {
    // The precision of the statistics, which is always float32 here.
    cx.ignore(&["stash_type"]);
    cx.float("epsilon", EPSILON)
}

/// The first input, and its axes from `axis` on.
fn trailing_axes(cx: &mut Context) -> Result<(Flow, Vec<usize>)> {
    let x = cx.flow(0)?;
    let axes = cx.axis(-1, x.rank())?..x.rank();
    keep_apart(x.batch, axes.clone())?;
    Ok((x, axes.collect()))
}

/// Applies the scale and bias of inputs 1 and 2 along the second axis.
fn scale_channels(cx: &mut Context, x: &Tensor) -> Result<Tensor> {
    let (scale, bias) = (cx.weight(1)?, cx.weight(2)?);
    let (scale, bias) =
        (cx.builder.along_channels(&scale, x)?, cx.builder.along_channels(&bias, x)?);
    Ok(cx.builder.map([x, &scale, &bias], |[x, scale, bias]| x * scale + bias)?)
}
