//! Maps that are reduced.
//!
//! The chunks that feed one block of the output from one row form a *sequence*, which is cut into
//! leaves. A leaf combines its chunks place by place, then collapses what is left of the folded
//! axes. A row's result is its leaves combined in order, and rows are combined in order too.

use core::ops::Range;

use super::combine::{accumulate, collapse};
use super::evaluator::{Evaluator, Tile};
use super::plan::Plan;
use super::{FoldKind, Map};
use crate::lanes::LANES;
use crate::reduction::{Footprint, Reduction};

/// The most chunks in a leaf.
const LEAF_CHUNKS: usize = 32;
/// A piece reads on to the end of its last leaf, and all that feeds it must keep up. So a leaf
/// covers at most this many places of the outermost axis, which are often pixels...
const LEAF_PLACES: usize = 4096;
/// ...unless a sequence would then have more leaves than this.
const FINE_LEAVES: usize = 128;

/// How chunks are grouped into leaves and blocks.
///
/// Chunks are numbered as a grid of `[turns, groups, sequence, columns]`.
pub(super) struct Leaves {
    /// Chunks along the rows if those are folded, otherwise 1.
    turns: usize,
    /// Chunks along the kept axes before the folded ones.
    groups: usize,
    /// Chunks along the folded axes.
    sequence: usize,
    /// Chunks along the kept axes after the folded ones.
    columns: usize,
    pub(super) chunks_per_leaf: usize,
    pub(super) per_sequence: usize,
    /// Floats for one output in a partial, and in the carry.
    partial_len: usize,
    pub(super) footprint: Footprint,
}

impl Leaves {
    pub(super) fn new(map: &Map, plan: &Plan) -> Self {
        let Plan { space, cut, .. } = plan;
        let first_kept = usize::from(map.folds_rows());
        let sequence = cut.chunks(space, space.folded.clone());
        let columns = cut.chunks(space, space.folded.end..space.rank);
        let places = if space.folded.contains(&1) { space.extents[1] } else { 1 };
        let fine = places.div_ceil(LEAF_PLACES).min(FINE_LEAVES).min(sequence);
        let per_sequence = sequence.div_ceil(sequence.div_ceil(fine).min(LEAF_CHUNKS));
        let partial_len = results_of(plan, cut.len()).next_multiple_of(LANES) + LANES;

        let outputs = map.results.len();
        let totals = if sequence > 1 { outputs * plan.register_len() } else { 0 };
        let carry = if per_sequence > 1 { outputs * partial_len } else { 0 };
        let per_row = cut.chunks(space, 1..space.folded.start) * columns * per_sequence;
        let likely_leaves = per_row * if cut.axis == 0 { 1 } else { map.likely_rows() };
        let workspace = plan.workspace() + totals;
        Self {
            turns: cut.chunks(space, 0..first_kept),
            groups: cut.chunks(space, first_kept..space.folded.start),
            sequence,
            columns,
            chunks_per_leaf: sequence.div_ceil(per_sequence),
            per_sequence,
            partial_len,
            footprint: Footprint::new(workspace, carry, outputs * partial_len, likely_leaves),
        }
    }

    pub(super) fn blocks(&self) -> usize {
        self.groups * self.columns
    }

    /// The numbers of the chunks of `leaf`.
    fn chunks(&self, leaf: usize) -> impl ExactSizeIterator<Item = usize> + use<> {
        let (rest, place) = (leaf / self.per_sequence, leaf % self.per_sequence);
        let (block, turn) = (rest / self.turns, rest % self.turns);
        let (group, column) = (block / self.columns, block % self.columns);
        let start = (turn * self.groups + group) * self.sequence;
        let end = self.sequence.min((place + 1) * self.chunks_per_leaf);
        let columns = self.columns;
        (place * self.chunks_per_leaf..end).map(move |chunk| (start + chunk) * columns + column)
    }
}

/// The `[lines, width]` that each group in a chunk of `len` points is collapsed from.
fn group_shape(Plan { space, cut, .. }: &Plan, len: usize) -> [usize; 2] {
    let width = space.points(space.folded.end..space.rank);
    if cut.axis < space.folded.start {
        [space.points(space.folded.clone()), width]
    } else if cut.axis < space.folded.end {
        [len / width, width]
    } else {
        [1, len]
    }
}

/// How many results a chunk of `len` points collapses to.
fn results_of(plan: &Plan, len: usize) -> usize {
    len / group_shape(plan, len)[0]
}

/// One tile of a fold.
pub(super) struct Folding<'a> {
    pub(super) tile: &'a Tile<'a>,
    pub(super) kind: FoldKind,
    pub(super) leaves: Leaves,
}

impl Folding<'_> {
    /// Combines `values` into the start of `totals`, of which only `filled` floats are set.
    fn extend(&self, totals: &mut [f32], filled: usize, values: &[f32]) {
        let (old, new) = values.split_at(filled.min(values.len()));
        if !old.is_empty() {
            accumulate(self.tile.level, self.kind, &mut totals[..old.len()], old);
        }
        if !new.is_empty() {
            totals[old.len()..values.len()].copy_from_slice(new);
        }
    }
}

impl Reduction for Folding<'_> {
    fn footprint(&self) -> Footprint {
        self.leaves.footprint
    }

    fn blocks(&self) -> usize {
        self.leaves.blocks()
    }

    fn leaves_per_block(&self) -> usize {
        self.leaves.turns * self.leaves.per_sequence
    }

    fn compute(&self, leaves: Range<usize>, workspace: &mut [f32], partials: &mut [f32]) {
        let Tile { map, plan, level, .. } = *self.tile;
        let (registers, totals) = workspace.split_at_mut(plan.workspace());
        let mut evaluator = Evaluator::new(self.tile, registers);
        let mut partials = partials.chunks_exact_mut(self.leaves.partial_len);
        let (outputs, stride) = (map.results.len(), plan.register_len());
        for leaf in leaves {
            let chunks = self.leaves.chunks(leaf);
            let (several, mut filled) = (chunks.len() > 1, 0);
            for chunk in chunks {
                evaluator.evaluate(chunk);
                if several {
                    for output in 0..outputs {
                        self.extend(
                            &mut totals[output * stride..],
                            filled,
                            evaluator.result(output),
                        );
                    }
                }
                filled = filled.max(evaluator.result(0).len());
            }
            let shape = group_shape(plan, filled);
            for (output, partial) in partials.by_ref().take(outputs).enumerate() {
                let values = if several {
                    &totals[output * stride..][..filled]
                } else {
                    evaluator.result(output)
                };
                collapse(level, self.kind, values, shape, partial);
            }
        }
    }

    unsafe fn merge(&self, leaf: usize, partial: &[f32], carry: &mut [f32]) {
        let Tile { map, plan, outputs, origins, first_row, .. } = self.tile;
        let Leaves { per_sequence, partial_len, .. } = self.leaves;
        let first_chunk = self.leaves.chunks(leaf).next().expect("no leaf is empty");
        let chunk = plan.cut.chunk(&plan.space, first_chunk);
        let start = plan.cut.offset(&chunk, &plan.space.output_strides) - origins.outputs;
        let (len, place) = (results_of(plan, chunk.len), leaf % per_sequence);
        for (index, partial) in partial.chunks_exact(partial_len).enumerate() {
            let mut results = &partial[..len];
            if per_sequence > 1 {
                let carry = &mut carry[index * partial_len..][..len];
                self.extend(carry, if place == 0 { 0 } else { len }, results);
                results = carry;
            }
            if place + 1 < per_sequence {
                continue;
            }
            // A chunk of several rows has results for each.
            let block_len = if map.folds_rows() { len.min(plan.space.output_len) } else { len };
            // SAFETY: this is the block's part of the output, which the caller keeps others from.
            let block = unsafe { outputs[index].part(start..start + block_len) };
            for (row, results) in (first_row + chunk.start[0]..).zip(results.chunks(block_len)) {
                let continues = map.folds_rows() && row > 0;
                self.extend(block, if continues { block_len } else { 0 }, results);
            }
        }
    }
}
