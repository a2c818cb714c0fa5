//! Padding, which crops where it is negative.

use tightfit_graph::{PadMode, Tensor};

use crate::error::{Result, refuse, require};
use crate::onnx::lower::batch::keep_apart;
use crate::onnx::lower::context::Context;
use crate::onnx::lower::value::Value;

pub(super) fn pad(cx: &mut Context) -> Result<Value> {
    let x = cx.flow(0)?;
    let Some(pads) = cx.integers_or_input("pads", 1)? else { refuse!("its pads are missing") };
    let fill = cx.float("value", 0.0)?;
    let fill = cx.scalar(2)?.map_or(fill, |fill| fill as f32);
    let axes = cx.axes(3, x.rank())?.unwrap_or_else(|| (0..x.rank()).collect());
    let suit = pads.len() == 2 * axes.len() && pads.iter().all(|&pad| i32::try_from(pad).is_ok());
    require!(suit, "the pads {pads:?} do not suit {} axes", axes.len());
    let mode = match cx.choice("mode", &["constant", "reflect", "edge", "wrap"])? {
        "constant" => PadMode::Constant(fill),
        "reflect" => PadMode::Reflect,
        "edge" => PadMode::Edge,
        _ => PadMode::Wrap,
    };
    let mut y = x.tensor.clone();
    for (index, &axis) in axes.iter().enumerate() {
        let sides = [pads[index], pads[axes.len() + index]];
        if sides == [0, 0] {
            continue;
        }
        keep_apart(x.batch, [axis])?;
        // A crop may reach into a constant, but the other modes copy from what it leaves.
        let crops_first = !matches!(mode, PadMode::Constant(_));
        if crops_first {
            y = crop(cx, &y, axis, sides)?;
        }
        y = cx.builder.pad(&y, axis, sides.map(|pad| pad.max(0) as usize), mode)?;
        if !crops_first {
            y = crop(cx, &y, axis, sides)?;
        }
    }
    Ok(x.with(y))
}

fn crop(cx: &mut Context, x: &Tensor, axis: usize, pads: [i64; 2]) -> Result<Tensor> {
    let [before, after] = pads.map(|pad| (-pad).max(0) as usize);
    require!(before + after < x.shape()[axis], "its result is empty");
    Ok(cx.builder.slice(x, axis, before, x.shape()[axis] - before - after)?)
}
