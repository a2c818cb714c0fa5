//! The weight gradient of a layer whose `dw` is too small to share out. Workers take leaves instead,
//! and their subtotals are added in order.

use core::ops::Range;

use super::channels::Channels;
use super::leaves::{LEAF_PIXELS, Leaf};
use super::pack::WeightBlock;
use super::portion::{Portion, Way};
use super::vector::MAX_LANES;
use super::weight_pass::WeightPass;
use super::{Conv, bordered, cost, pairs};
use crate::Workers;
use crate::reduction::{Footprint, Reduction, reduce};
use crate::share::Shared;

/// The scratch of one worker, for a block of `columns`.
pub(super) fn footprint(conv: &Conv, way: Way, columns: usize) -> Footprint {
    let of_pairs =
        if way == Way::Pairs { pairs::paired(conv).window.taps() * MAX_LANES } else { 0 };
    let border = if conv.input_channels == 1 { bordered::FLOATS } else { 0 };
    Footprint::new(
        of_pairs + border + LEAF_PIXELS * columns,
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
    if !pass.portion.is_paired(pass.level) {
        let job = ByLeaf { pass, block, unpaired: None, footprint, sums };
        return reduce(&job, workers, work, scratch);
    }
    let portion = &Portion::direct(pairs::paired(&pass.portion.conv));
    let mut paired = pass.clone();
    (paired.portion, paired.channels) = (portion, Channels::new(portion, pass.level));
    let (columns, unpaired) = (portion.columns(), Some(&pass.portion.conv));
    let width = columns.len().next_multiple_of(pass.channels.lanes);
    let block = &WeightBlock { portion, columns, depth: 0..1, width };
    reduce(&ByLeaf { pass: &paired, block, unpaired, footprint, sums }, workers, work, scratch);
}

struct ByLeaf<'a> {
    pass: &'a WeightPass<'a>,
    block: &'a WeightBlock<'a>,
    /// What `sums` are the gradient of, if the pass is that of its [`pairs`].
    unpaired: Option<&'a Conv>,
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
            let (mut leaf, partial) = (self.pass.leaves.get(leaf), &mut partial[..self.sums.len()]);
            let Some(conv) = self.unpaired else {
                self.sum_leaf(&leaf, partial, workspace);
                continue;
            };
            leaf.across.end /= 2;
            let (of_pairs, workspace) = workspace.split_at_mut(self.block.panels().stride());
            self.sum_leaf(&leaf, of_pairs, workspace);
            pairs::join_gradient(conv, of_pairs, partial);
        }
    }

    unsafe fn merge(&self, _: usize, partial: &[f32], _: &mut [f32]) {
        // SAFETY: there is one block, and the caller merges one of its leaves at a time.
        let sums = unsafe { self.sums.part(0..self.sums.len()) };
        sums.iter_mut().zip(partial).for_each(|(sum, subtotal)| *sum += subtotal);
    }
}

impl ByLeaf<'_> {
    fn sum_leaf(&self, leaf: &Leaf, sums: &mut [f32], scratch: &mut [f32]) {
        sums.fill(0.0);
        match self.pass.leaves.bordered {
            true => bordered::add_leaf(self.pass, self.block, leaf, sums, scratch),
            false => self.pass.add_leaf(self.block, leaf, sums, scratch),
        }
    }
}
