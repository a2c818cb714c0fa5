//! Saves only what the backward pass needs of an activation: a bit for each element to decide a
//! clamp's gradient, and a byte for each window to route that of max pooling.

use tightfit_kernels::{Binary, Gate, Map, Mask, MaskPass, MaxPool, Op, PoolPass, Step};

use super::is_dense;
use crate::{Graph, Node, Origin, Phase, ValueId};

/// A gradient that needs little of an activation.
#[derive(Clone, Copy)]
struct Reader {
    /// The index of its node.
    at: usize,
    /// Its other input.
    dy: ValueId,
    need: Need,
}

#[derive(Clone, Copy)]
enum Need {
    Mask(Gate),
    /// Those that pass the gate, which has taken the place of a mask on the pool's result.
    Winners(MaxPool, Gate),
}

impl Need {
    /// For an activation of `len`: the op that summarises it, the floats of the summary, and the
    /// gradient that reads the summary.
    fn ops(self, len: usize) -> (Op, usize, Op) {
        match self {
            Self::Mask(gate) => {
                let op = |pass| Op::Mask(Mask { len, pass });
                (op(MaskPass::Make(gate)), Mask::packed_len(len), op(MaskPass::Apply))
            }
            Self::Winners(pool, gate) => {
                let op = |pass| Op::MaxPool(MaxPool { pass, ..pool });
                (op(PoolPass::Winners(gate)), pool.winners_len(), op(PoolPass::Route))
            }
        }
    }
}

/// Replaces each activation that only [`Reader`]s save. What that leaves unused is not removed.
pub(super) fn summarise_activations(graph: &mut Graph) {
    let (readers, saved) = late_readers(graph);
    let (at_hand, reads) = (at_hand(graph, &saved), super::count_reads(graph));
    let writers = graph.writers();
    let mut summaries = Vec::new();
    for (index, mut readers) in readers.into_iter().enumerate() {
        let (activation, value) = (ValueId(index as u32), graph.values[index]);
        let Some(writer) = writers[index].filter(|_| value.batched && !saved[index]) else {
            continue;
        };
        gate_winners(graph, &reads, &mut readers);
        // Winners only move a search to the forward pass. A mask is more work than a formula that
        // other maps could absorb, and more memory than recomputing the activation.
        let needs_mask = readers.iter().any(|reader| matches!(reader.need, Need::Mask(_)));
        let floats: usize = readers.iter().map(|reader| reader.need.ops(value.len).1).sum();
        if needs_mask && at_hand[index] || 2 * floats > value.len {
            continue;
        }
        for Reader { at, dy, need } in readers {
            let (op, len, gradient) = need.ops(value.len);
            let summary = graph.add_value(len, true, Origin::Computed);
            let layer = match need {
                Need::Mask(_) => graph.nodes[writer].layer,
                Need::Winners(..) => graph.nodes[at].layer,
            };
            // As a second output of the pool, winners would keep it from being replayed.
            let (inputs, outputs) = (vec![activation], vec![summary]);
            summaries.push((writer, Node { op, inputs, outputs, layer, phase: Phase::Forward }));
            let node = &mut graph.nodes[at];
            (node.op, node.inputs) = (gradient, vec![summary, dy]);
        }
    }
    // Each summary follows the writer of its activation.
    let mut placed: Vec<_> = graph.nodes.drain(..).enumerate().chain(summaries).collect();
    placed.sort_by_key(|(place, _)| *place);
    graph.nodes.extend(placed.into_iter().map(|(_, node)| node));
}

/// For each value: its [`Reader`]s, and whether anything else reads it after the forward pass.
fn late_readers(graph: &Graph) -> (Vec<Vec<Reader>>, Vec<bool>) {
    let mut readers = vec![Vec::new(); graph.values.len()];
    let mut saved = vec![false; graph.values.len()];
    let late = graph.nodes.iter().enumerate().filter(|(_, node)| node.phase != Phase::Forward);
    for (at, node) in late {
        if let Some((need, [activation, dy])) = need_of(node)
            && graph.value(dy).batched
        {
            readers[activation.index()].push(Reader { at, dy, need });
            saved[dy.index()] = true;
        } else {
            node.inputs.iter().for_each(|id| saved[id.index()] = true);
        }
    }
    (readers, saved)
}

/// For each value, whether the backward pass has it anyway, or can get it back with maps alone.
fn at_hand(graph: &Graph, saved: &[bool]) -> Vec<bool> {
    let mut at_hand: Vec<bool> =
        graph.values.iter().zip(saved).map(|(value, &saved)| saved || !value.batched).collect();
    for node in graph.nodes.iter().filter(|node| matches!(node.op, Op::Map(_))) {
        if node.inputs.iter().all(|id| at_hand[id.index()]) {
            node.outputs.iter().for_each(|id| at_hand[id.index()] = true);
        }
    }
    at_hand
}

/// Where a mask is applied to the gradient of a pool and nothing else is, lets the pool drop the
/// winners that the mask would zero.
fn gate_winners(graph: &Graph, reads: &[usize], readers: &mut Vec<Reader>) {
    if let [Reader { at, dy, need: Need::Winners(pool, _) }, masking] = readers[..]
        && let Need::Mask(gate) = masking.need
        && graph.nodes[at].outputs == [masking.dy]
        && reads[masking.dy.index()] == 1
    {
        *readers = vec![Reader { at: masking.at, dy, need: Need::Winners(pool, gate) }];
    }
}

/// What a node needs of which activation, and its other input, if it is a [`Reader`].
fn need_of(node: &Node) -> Option<(Need, [ValueId; 2])> {
    let inputs: [ValueId; 2] = node.inputs[..].try_into().ok()?;
    match &node.op {
        Op::MaxPool(pool) if pool.pass == PoolPass::Gradient && pool.can_store_winners() => {
            Some((Need::Winners(*pool, Gate::default()), inputs))
        }
        Op::Map(map) => {
            (0..2).find_map(|y| Some((Need::Mask(gate_of(map, y)?), [inputs[y], inputs[1 - y]])))
        }
        _ => None,
    }
}

/// The gate, if a map of two inputs is the gradient of a clamp whose result is input `y`.
fn gate_of(map: &Map, y: usize) -> Option<Gate> {
    let [result] = map.results[..] else { return None };
    let step = |index: u8| map.steps[usize::from(index)];
    let is_zero = |index| matches!(step(index), Step::Constant(zero) if zero.to_bits() == 0);
    let (mut gate, mut rest) = (Gate::default(), step(result));
    while let Step::Select(test, then, otherwise) = rest {
        let Step::Binary(Binary::Less, smaller, larger) = step(test) else { return None };
        let (limit, number, compared) = match (step(smaller), step(larger)) {
            (Step::Constant(low), compared) => (&mut gate.above, low, compared),
            (compared, Step::Constant(high)) => (&mut gate.below, high, compared),
            _ => return None,
        };
        if compared != Step::Input(y as u8) || !is_zero(otherwise) || limit.is_some() {
            return None;
        }
        (*limit, rest) = (Some(number), step(then));
    }
    let elementwise = map.fold.is_none() && map.inputs.iter().all(|access| is_dense(map, access));
    (elementwise && rest == Step::Input(1 - y as u8)).then_some(gate)
}
