//! `If` on shapes, which the TorchScript exporter emits for `squeeze` and the like.

use crate::error::{Result, refuse, require};
use crate::onnx::lower::context::Context;
use crate::onnx::lower::value::Value;
use crate::onnx::syntax::Setting;

pub(super) fn branch(cx: &mut Context) -> Result<Value> {
    let Some(condition) = cx.scalar(0)? else { refuse!("its condition is missing") };
    let branches = [cx.attribute("else_branch"), cx.attribute("then_branch")];
    let Some(Setting::Branch(taken)) = branches[usize::from(condition != 0.0)] else {
        refuse!("a branch is missing");
    };
    let node = cx.node();
    require!(taken.outputs.len() == node.outputs.len(), "its branch has other outputs than it");
    // The other inputs are what the branches read.
    cx.current.inputs_read = node.inputs.len();
    for inner in &taken.nodes {
        cx.run(inner, None)?;
    }
    for (&inner, &outer) in taken.outputs.iter().zip(&node.outputs) {
        let value = cx.look_up(inner)?;
        cx.define(outer, value)?;
    }
    cx.look_up(node.output(0))
}
