//! Finds stochastic depth, which exporters spell out with random numbers.

use crate::onnx::Model;
use crate::onnx::names::Name;
use crate::onnx::syntax::{Node, Steady};

/// Marks the nodes whose output is a random mask that something is multiplied by.
pub(super) fn find(model: &mut Model) {
    let producers = model.producers();
    let made_by = |name: Name, ops: &[&str]| -> Option<&Node> {
        Some(&model.nodes[producers[name]? as usize]).filter(|node| ops.contains(&model.op(node)))
    };
    let behind = |name, ops: &[&str]| made_by(name, ops).map_or(name, |node| node.input(0));
    let is_draw = |name| made_by(name, &["RandomUniformLike"]).is_some();
    let steady = |mask: Name| {
        // `(draw < keep) / keep`, with or without the division, is left out of inference.
        let comparison = behind(behind(mask, &["Div"]), &["Cast", "CastLike"]);
        if made_by(comparison, &["Less"]).is_some_and(|less| is_draw(less.input(0))) {
            return Some(Steady::One);
        }
        // `floor(keep + draw)` goes with a division of the other factor, which `keep` undoes.
        let sum = made_by(made_by(mask, &["Floor"])?.input(0), &["Add"])?;
        (0..2).find(|&side| is_draw(sum.input(side))).map(|side| Steady::Value(sum.input(1 - side)))
    };
    let products = model.nodes.iter().filter(|node| model.op(node) == "Mul");
    let factors = products.flat_map(|node| &node.inputs);
    let masks: Vec<_> = factors.filter_map(|&name| producers[name].zip(steady(name))).collect();
    for (node, steady) in masks {
        model.nodes[node as usize].steady = Some(steady);
    }
}
