//! The weight gradient of a layer whose `dw` is too small to share out. Workers take leaves instead,
//! and their subtotals are added in order.

use core::ops::Range;

use super::pack::WeightBlock;
use super::weight_pass::WeightPass;
use crate::reduction::{Footprint, Reduction};
use crate::share::Shared;

/// The scratch of one worker, for a block of `floats` and leaves that need `workspace`.
pub(super) fn footprint(floats: usize, workspace: usize) -> Footprint {
    Footprint::new(workspace, 0, floats, usize::MAX)
}

pub(super) struct ByLeaf<'a> {
    pub pass: &'a WeightPass<'a>,
    pub block: &'a WeightBlock<'a>,
    pub footprint: Footprint,
    /// The block, packed.
    pub sums: Shared<'a>,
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
        partials.fill(0.0);
        let len = partials.len() / leaves.len().max(1);
        for (index, leaf) in leaves.enumerate() {
            let partial = &mut partials[index * len..][..self.sums.len()];
            self.pass.add_leaf(self.block, &self.pass.leaves.get(leaf), partial, workspace);
        }
    }

    unsafe fn merge(&self, _: usize, partial: &[f32], _: &mut [f32]) {
        // SAFETY: there is one block, and the caller merges one of its leaves at a time.
        let sums = unsafe { self.sums.part(0..self.sums.len()) };
        sums.iter_mut().zip(partial).for_each(|(sum, subtotal)| *sum += subtotal);
    }
}
