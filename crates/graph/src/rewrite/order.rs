//! Runs each update as soon as it may, so that its gradient can be dropped.

use crate::{Graph, Phase};

pub(super) fn update_early(graph: &mut Graph) {
    // A place is one past the index of the last node that stays where it is.
    let mut written = vec![0; graph.values.len()];
    let mut read = vec![0; graph.values.len()];
    let mut placed = Vec::with_capacity(graph.nodes.len());
    for (index, node) in std::mem::take(&mut graph.nodes).into_iter().enumerate() {
        let inputs_ready = node.inputs.iter().map(|id| written[id.index()]);
        let outputs_free = node.outputs.iter().map(|id| read[id.index()]);
        let earliest = inputs_ready.chain(outputs_free).max().unwrap_or(0);
        let place = if node.phase == Phase::Update { earliest } else { index + 1 };
        node.inputs.iter().for_each(|id| read[id.index()] = read[id.index()].max(place));
        node.outputs.iter().for_each(|id| written[id.index()] = place);
        placed.push((place, node));
    }
    placed.sort_by_key(|(place, _)| *place);
    graph.nodes = placed.into_iter().map(|(_, node)| node).collect();
}
