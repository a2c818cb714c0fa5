//! The weight gradient of a layer whose `dw` is too small to share out. Workers take leaves instead,
//! and their subtotals are added in order.

use core::ops::Range;

use super::channels::Channels;
use super::leaves::{LEAF_PIXELS, Leaf};
use super::pack::WeightBlock;
use super::portion::{Portion, Way};
use super::upcoming::Upcoming;
use super::vector::MAX_LANES;
use super::weight_pass::WeightPass;
use super::{Conv, bordered, cost, pairs};
use crate::Workers;
use crate::reduction::{Footprint, Sum, reduce};
use crate::share::Shared;

/// Writes a leaf's subtotal, with the help of a workspace.
type Subtotal<'a> = dyn Fn(Leaf, &Upcoming, &mut [f32], &mut [f32]) + Sync + 'a;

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
    let (work, total) = (cost::of_call(pass.portion, rows), Shared::new(sums));
    let add_leaves = |subtotal: &Subtotal<'_>, scratch| {
        let compute = |leaves: Range<usize>, workspace: &mut [f32], partials: &mut [f32]| {
            let len = partials.len() / leaves.len().max(1);
            for (leaf, partial) in leaves.clone().zip(partials.chunks_exact_mut(len.max(1))) {
                // After these leaves, each of the other workers takes as many.
                let skipped =
                    if leaf + 1 == leaves.end { (workers.count() - 1) * leaves.len() } else { 0 };
                let upcoming = pass.upcoming(block, pass.leaves.after(leaf, 1 + skipped));
                subtotal(pass.leaves.get(leaf), &upcoming, &mut partial[..total.len()], workspace);
            }
        };
        let sum = Sum { footprint, leaves: pass.leaves.count(), total, compute };
        reduce(&sum, workers, work, scratch);
    };
    if !pass.portion.is_paired(pass.level) {
        return add_leaves(
            &|leaf, upcoming, sums, rest| sum_leaf(pass, block, &leaf, upcoming, sums, rest),
            scratch,
        );
    }

    let conv = &pass.portion.conv;
    let portion = &Portion::direct(pairs::paired(conv));
    let channels = Channels::new(portion, pass.level);
    let (paired, columns) = (&WeightPass { portion, channels, ..pass.clone() }, portion.columns());
    let width = columns.len().next_multiple_of(channels.lanes);
    let block = &WeightBlock { portion, columns, depth: 0..1, width };
    let in_pairs =
        |mut leaf: Leaf, upcoming: &Upcoming, sums: &mut [f32], workspace: &mut [f32]| {
            leaf.across.end /= 2;
            let (of_pairs, rest) = workspace.split_at_mut(block.panels().stride());
            sum_leaf(paired, block, &leaf, upcoming, of_pairs, rest);
            pairs::join_gradient(conv, of_pairs, sums);
        };
    add_leaves(&in_pairs, scratch);
}

fn sum_leaf(
    pass: &WeightPass<'_>,
    block: &WeightBlock<'_>,
    leaf: &Leaf,
    upcoming: &Upcoming,
    sums: &mut [f32],
    scratch: &mut [f32],
) {
    sums.fill(0.0);
    match pass.leaves.bordered {
        true => bordered::add_leaf(pass, block, leaf, upcoming, sums, scratch),
        false => pass.add_leaf(block, leaf, upcoming, sums, scratch),
    }
}
