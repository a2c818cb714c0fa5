//! The weight gradient of a layer whose `dw` is too small to share out. Workers take leaves instead,
//! and their subtotals are added in order.

use core::ops::Range;

use super::leaves::LEAF_PIXELS;
use super::pack::WeightBlock;
use super::weight_pass::WeightPass;
use super::{Conv, bordered, cost};
use crate::Workers;
use crate::reduction::{Footprint, Reduction, reduce};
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
    let (work, sums) = (cost::of_call(pass.portion, rows), Shared::new(sums));
    reduce(&ByLeaf { pass, block, footprint, sums }, workers, work, scratch);
}

struct ByLeaf<'a> {
    pass: &'a WeightPass<'a>,
    block: &'a WeightBlock<'a>,
    footprint: Footprint,
    sums: Shared<'a>,
}

impl Reduction for ByLeaf<'_> {
    fn footprint(&self) -> Footprint {
        self.footprint
    }

    fn blocks(&self) -> usize {
        1
    }

    fn leaves_per_block(&self) -> usize {
        self.pass.leaves.count()
    }

    fn compute(&self, leaves: Range<usize>, workspace: &mut [f32], partials: &mut [f32]) {
        let len = partials.len() / leaves.len().max(1);
        for (leaf, partial) in leaves.zip(partials.chunks_exact_mut(len.max(1))) {
            let (leaf, sums) = (&self.pass.leaves.get(leaf), &mut partial[..self.sums.len()]);
            sums.fill(0.0);
            match self.pass.leaves.bordered {
                true => bordered::add_leaf(self.pass, self.block, leaf, sums, workspace),
                false => self.pass.add_leaf(self.block, leaf, sums, workspace),
            }
        }
    }

    unsafe fn merge(&self, _: usize, partial: &[f32], _: &mut [f32]) {
        // SAFETY: there is one block, and the caller merges one of its leaves at a time.
        let sums = unsafe { self.sums.part(0..self.sums.len()) };
        sums.iter_mut().zip(partial).for_each(|(sum, subtotal)| *sum += subtotal);
    }
}
