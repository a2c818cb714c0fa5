//! The ways to loop over a run of nodes, from the coarsest to the finest, and what each takes.

use std::collections::HashMap;
use std::iter::successors;

use tightfit_graph::ValueId;
use tightfit_program::{Band, Tiling};

use crate::cost;
use crate::pace::Grain;
use crate::problem::Problem;
use crate::turns::{Split, Turns, band_bytes, hull};

/// What a loop over some nodes takes.
#[derive(Default)]
pub(crate) struct Footprint {
    /// All operands of one turn.
    pub bytes: u64,
    /// The part of that which is cut into pieces.
    cut_bytes: u64,
    /// The largest piece, without its margins.
    largest_piece: u64,
    pub seconds: f64,
}

pub(crate) fn footprint(problem: &Problem, nodes: &[usize], turns: Turns) -> Footprint {
    let mut total = Footprint::default();
    // None for a value that some node needs whole.
    let mut needs: HashMap<ValueId, Option<Band>> = HashMap::new();
    for &index in nodes.iter().rev() {
        let node = &problem.graph.nodes[index];
        let mut portion = turns.split.and_then(|split| split.portion(problem, index));
        for (operand, id) in node.operands().enumerate().skip(node.inputs.len()) {
            if let (Some(portion), Some(&Some(needed))) = (&mut portion, needs.get(&id)) {
                portion.widen(operand, needed);
            }
        }
        total.seconds += cost::compute(problem, index, turns, portion);
        for (operand, id) in node.operands().enumerate() {
            let cut = turns.split.is_some_and(|split| problem.moves_in_pieces(id, split.grain));
            let band = portion.filter(|_| cut).and_then(|portion| portion.band(operand));
            let need = needs.entry(id).or_insert(band);
            *need = need.zip(band).map(|(a, b)| hull(a, b));
        }
    }
    for (id, need) in needs {
        let rows = if problem.is_batched(id) { turns.tiling.rows } else { 1 };
        total.bytes += need.map_or(problem.row_bytes(id) * u64::from(rows), band_bytes);
        total.cut_bytes += need.map_or(0, band_bytes);
        let piece = need.map_or(0, |band| 4 * u64::from(band.step.get()));
        total.largest_piece = total.largest_piece.max(piece);
    }
    total
}

/// Tiles of whole rows, halving from the batch down.
pub(crate) fn in_rows(problem: &Problem) -> impl Iterator<Item = Turns> + use<> {
    successors(Some(problem.job.batch), |&n| (n > 1).then(|| n.div_ceil(2))).map(Turns::of_rows)
}

/// Ever smaller pieces, each with what it takes. There are none if the nodes cannot share a loop.
pub(crate) fn in_pieces<'a>(
    problem: &'a Problem,
    nodes: &'a [usize],
    grain: Grain,
) -> impl Iterator<Item = (Turns, Footprint)> + 'a {
    let (graph, batch) = (problem.graph, problem.job.batch);
    // A piece of a weight's gradient must take in every row before it leaves.
    let mut outputs = nodes.iter().flat_map(|&node| &graph.nodes[node].outputs);
    let needs_all_rows = outputs.any(|&id| !problem.is_batched(id));
    let halve = move |split: Split, rows: u32| {
        let split = match split.strides.div_ceil(2) {
            _ if split.strides == 1 => Split { shift: split.shift + 1, ..split },
            // Round sizes keep pieces aligned on the disk.
            half => {
                Split { strides: half.next_multiple_of(1 << half.ilog2().max(2) >> 2), ..split }
            }
        };
        let pieces = u32::try_from(split.pieces(problem)).ok()?;
        let countable = pieces.checked_mul(batch).is_some_and(|turns| turns <= i32::MAX as u32);
        let shared = nodes.iter().all(|&node| split.portion(problem, node).is_some());
        (countable && shared)
            .then_some(Turns { tiling: Tiling { rows, pieces }, split: Some(split) })
    };
    let first = chain_of(problem, nodes, grain).and_then(|chain| {
        let strides = problem.paces(grain).lengths[chain as usize];
        let rows = if grain == Grain::Rows { 1 } else { batch };
        halve(Split { grain, chain, strides, shift: 0 }, rows)
    });
    let measured = move |turns| (turns, footprint(problem, nodes, turns));
    successors(first.map(measured), move |(turns, size)| {
        let Tiling { rows, pieces } = turns.tiling;
        let fewer_rows = (rows > 1 && !needs_all_rows)
            .then(|| Turns { tiling: Tiling { rows: rows.div_ceil(2), pieces }, ..*turns });
        let smaller = turns.split.filter(|_| size.largest_piece > problem.job.finest_piece);
        let smaller = smaller.and_then(|split| halve(split, rows));
        let next = match 2 * size.cut_bytes > size.bytes {
            true => smaller.or(fewer_rows),
            false => fewer_rows.or(smaller),
        };
        next.map(measured)
    })
}

/// The chain of nodes that can take their pieces in turn: no node needs more of a value than the
/// turn has made, nor finds a state already overwritten.
fn chain_of(problem: &Problem, nodes: &[usize], grain: Grain) -> Option<u32> {
    let (graph, paces) = (problem.graph, problem.paces(grain));
    let chain = paces.nodes[*nodes.first()?].as_ref()?.chain;
    // For each value that is written, whether that is done in pieces.
    let mut written: HashMap<ValueId, bool> = HashMap::new();
    let mut has_margins = false;
    for &index in nodes {
        let divided = paces.nodes[index].as_ref().filter(|divided| divided.chain == chain)?;
        let node = &graph.nodes[index];
        for (&id, reach) in node.outputs.iter().zip(&divided.reaches[node.inputs.len()..]) {
            written.insert(id, reach.is_some() && grain.cuts(graph, id));
        }
        has_margins |= divided.reaches.iter().flatten().any(|reach| reach.margins != [0; 2]);
    }
    let reads = nodes.iter().flat_map(|&index| {
        let reaches = paces.nodes[index].iter().flat_map(|divided| &divided.reaches);
        graph.nodes[index].inputs.iter().zip(reaches)
    });
    let mut reads = reads.filter_map(|(id, reach)| Some(*written.get(id)? && reach.is_some()));
    let in_place = written.keys().any(|&id| graph.state(id).is_some());
    (reads.all(|in_step| in_step) && !(in_place && has_margins)).then_some(chain)
}

/// The grain that brings a node within `limit`, or else furthest down, and the bytes that it takes
/// then. There is none if the node is within the limit anyway, or pieces gain little.
pub(crate) fn shrink(problem: &Problem, node: usize, limit: u64) -> (Option<Grain>, u64) {
    let whole = problem.node_bytes(node);
    if whole <= limit {
        return (None, whole);
    }
    let nodes = &[node];
    let least = |grain| {
        let sizes = in_pieces(problem, nodes, grain).map(|(_, size)| size.bytes);
        sizes.min().filter(|&bytes| bytes < whole - whole / 8).map(|bytes| (Some(grain), bytes))
    };
    let options = Grain::ALL.into_iter().filter_map(least);
    options.min_by_key(|&(_, bytes)| bytes).unwrap_or((None, whole))
}

/// The least that the operands of every node can be brought within.
pub(crate) fn narrowest(problem: &Problem) -> u64 {
    let nodes = 0..problem.graph.nodes.len();
    nodes.fold(0, |limit, node| limit.max(shrink(problem, node, limit).1))
}
