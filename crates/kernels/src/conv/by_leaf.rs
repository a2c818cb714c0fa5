//! The weight gradient of a layer whose `dw` is too small to share out. Workers take leaves instead,
//! and their subtotals are added in order.

use core::ops::Range;

use super::leaves::LEAF_PIXELS;
use super::pack::WeightBlock;
use super::weight_pass::WeightPass;
use super::{Conv, bordered, cost};
use crate::Workers;
use crate::reduction::{Footprint, Sum, reduce};
use crate::share::Shared;

/// The scratch of one worker, for a block of `columns`.
pub(super) fn footprint(conv: &Conv, columns: usize) -> Footprint {
    let border = if conv.input_channels == 1 { bordered::FLOATS } else { 0 };
    Footprint::new(
        border + LEAF_PIXELS * columns,
        0,
        conv.input_channels / conv.groups * conv.window.taps() * columns,
        usize::MAX,
    )
}

/// Adds all leaves of `rows` rows to `sums`, which hold the block, packed.
pub(super) fn add(
    pass: &WeightPass<'_>,
    block: &WeightBlock<'_>,
    footprint: Footprint,
    sums: &mut [f32],
    (workers, rows): (&dyn Workers, usize),
    scratch: &mut [f32],
) {
    let total = Shared::new(sums);
    let compute = |leaves: Range<usize>, workspace: &mut [f32], partials: &mut [f32]| {
        let len = partials.len() / leaves.len().max(1);
        for (leaf, partial) in leaves.zip(partials.chunks_exact_mut(len.max(1))) {
            let (leaf, sums) = (&pass.leaves.get(leaf), &mut partial[..total.len()]);
            sums.fill(0.0);
            match pass.leaves.bordered {
                true => bordered::add_leaf(pass, block, leaf, sums, workspace),
                false => pass.add_leaf(block, leaf, sums, workspace),
            }
        }
    };
    let sum = Sum { footprint, leaves: pass.leaves.count(), total, compute };
    reduce(&sum, workers, cost::of_call(pass.portion, rows), scratch);
}
