//! Pooling, and the attributes that it shares with convolution.

use tightfit_graph::Sliding;

use crate::error::{Result, refuse, require};
use crate::onnx::lower::context::Context;
use crate::onnx::lower::value::{Flow, Value};

/// Where `auto_pad` puts the odd position, if it is to work out the padding.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Same {
    Upper,
    Lower,
}

impl Same {
    pub(super) fn split(self, total: usize) -> [usize; 2] {
        let (less, more) = (total / 2, total.div_ceil(2));
        if self == Self::Upper { [less, more] } else { [more, less] }
    }
}

/// The strides, dilations and pads over `axes` axes, as given.
pub(super) fn attributes(cx: &mut Context, axes: usize) -> Result<(Sliding, Option<Same>)> {
    let strides = cx.sizes("strides", axes)?.unwrap_or_else(|| vec![1; axes]);
    let dilations = cx.sizes("dilations", axes)?.unwrap_or_else(|| vec![1; axes]);
    require!(!strides.contains(&0), "strides must be positive");
    let pads = cx.sizes("pads", 2 * axes)?;
    let auto_pad = cx.choice("auto_pad", &["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
    let pads = pads.filter(|_| auto_pad != "VALID").unwrap_or_else(|| vec![0; 2 * axes]);
    let pads = (0..axes).map(|axis| [pads[axis], pads[axes + axis]]).collect();
    let same = match auto_pad {
        "SAME_UPPER" => Some(Same::Upper),
        "SAME_LOWER" => Some(Same::Lower),
        _ => None,
    };
    Ok((Sliding { strides, dilations, pads, ceil: false }, same))
}

/// How a window of `kernel` slides over `x`, which has as many spatial axes.
pub(super) fn sliding(cx: &mut Context, x: &Flow, kernel: &[usize]) -> Result<Sliding> {
    let (mut how, same) = attributes(cx, kernel.len())?;
    let Some(same) = same else { return Ok(how) };
    for (axis, &extent) in x.shape()[2..].iter().enumerate() {
        let last_start = (extent - 1) / how.strides[axis] * how.strides[axis];
        how.pads[axis] = same.split((last_start + span(&how, kernel, axis)).saturating_sub(extent));
    }
    Ok(how)
}

/// The distance from a window's first tap to just past its last.
pub(super) fn span(how: &Sliding, kernel: &[usize], axis: usize) -> usize {
    kernel[axis].saturating_sub(1) * how.dilations[axis] + 1
}

fn pool(cx: &mut Context) -> Result<(Flow, Vec<usize>, Sliding)> {
    let x = cx.images(0)?;
    let Some(kernel) = cx.sizes("kernel_shape", x.rank() - 2)? else {
        refuse!("'kernel_shape' is missing");
    };
    let how = Sliding { ceil: cx.flag("ceil_mode", false)?, ..sliding(cx, &x, &kernel)? };
    Ok((x, kernel, how))
}

pub(super) fn max_pool(cx: &mut Context) -> Result<Value> {
    // It concerns the output of indices.
    cx.ignore(&["storage_order"]);
    let (x, kernel, how) = pool(cx)?;
    Ok(x.with(cx.builder.max_pool(&x.tensor, &kernel, &how)?))
}

pub(super) fn average_pool(cx: &mut Context) -> Result<Value> {
    let count_padding = cx.flag("count_include_pad", false)?;
    let (x, kernel, how) = pool(cx)?;
    Ok(x.with(cx.builder.average_pool(&x.tensor, &kernel, &how, count_padding)?))
}
