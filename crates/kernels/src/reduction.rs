//! Long reductions that any number of workers compute with the same bits.
//!
//! The output is cut into *blocks*, and what feeds a block into a sequence of *leaves*. A leaf's
//! *partial* result depends on that leaf alone, so anyone may compute it; the partials of a block
//! are then merged strictly in order. So a row can also be reduced in pieces of whole leaves.

use core::ops::Range;

use crate::Workers;
use crate::lanes::{LANES, aligned};
use crate::share::Shared;
use crate::tasks::{for_each_share, part_stride, share_of, task_count};

/// Floats of partials that a worker may hold before they are merged.
const PARTIAL_FLOATS: usize = 6144;
/// With this many leaves between merges, the cost of waiting for other workers is negligible.
const MOST_PARTIALS: usize = 32;

/// One worker's scratch, in floats.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    workspace: usize,
    carry: usize,
    partial: usize,
    partials: usize,
}

impl Footprint {
    /// `leaves` is as many as a tile is likely to have; more are still computed correctly.
    pub(crate) fn new(workspace: usize, carry: usize, partial: usize, leaves: usize) -> Self {
        let partials = (PARTIAL_FLOATS / partial).min(leaves).clamp(1, MOST_PARTIALS);
        Self { workspace, carry, partial, partials }
    }

    pub(crate) fn floats(self) -> usize {
        self.workspace + self.carry + self.partials * self.partial + LANES
    }

    /// Floats that `blocks` blocks carry from one piece to the next. They come before the workers'.
    pub(crate) fn carried(self, blocks: usize) -> usize {
        blocks * self.carry
    }

    /// The workspace, the carry and room for `leaves` partials.
    fn split(self, scratch: &mut [f32], leaves: usize) -> [&mut [f32]; 3] {
        let scratch = aligned(scratch, self.floats() - LANES);
        let (workspace, rest) = scratch.split_at_mut(self.workspace);
        let (carry, partials) = rest.split_at_mut(self.carry);
        [workspace, carry, &mut partials[..leaves * self.partial]]
    }
}

/// One tile of a reduction. Leaves are numbered through all blocks, one block after another.
pub(crate) trait Reduction: Sync {
    fn footprint(&self) -> Footprint;

    fn blocks(&self) -> usize;

    fn leaves_per_block(&self) -> usize;

    /// Writes the partials of `leaves`, one after another.
    fn compute(&self, leaves: Range<usize>, workspace: &mut [f32], partials: &mut [f32]);

    /// Takes in the partial of `leaf`. `carry` is as the block's previous leaf left it.
    ///
    /// # Safety
    /// No other leaf of the same block may be merged at the same time.
    unsafe fn merge(&self, leaf: usize, partial: &[f32], carry: &mut [f32]);
}

/// One block, to which the partials of its leaves are added.
pub(crate) struct Sum<'a, F> {
    pub footprint: Footprint,
    pub leaves: usize,
    /// It may be shorter than a partial, whose end is then left out.
    pub total: Shared<'a>,
    /// As [`Reduction::compute`].
    pub compute: F,
}

impl<F: Fn(Range<usize>, &mut [f32], &mut [f32]) + Sync> Reduction for Sum<'_, F> {
    fn footprint(&self) -> Footprint {
        self.footprint
    }

    fn blocks(&self) -> usize {
        1
    }

    fn leaves_per_block(&self) -> usize {
        self.leaves
    }

    fn compute(&self, leaves: Range<usize>, workspace: &mut [f32], partials: &mut [f32]) {
        (self.compute)(leaves, workspace, partials);
    }

    unsafe fn merge(&self, _: usize, partial: &[f32], _: &mut [f32]) {
        // SAFETY: there is one block, and the caller merges one of its leaves at a time.
        let total = unsafe { self.total.part(0..self.total.len()) };
        total.iter_mut().zip(partial).for_each(|(sum, subtotal)| *sum += subtotal);
    }
}

/// Computes and merges every leaf.
pub(crate) fn reduce(job: &dyn Reduction, workers: &dyn Workers, work: u64, scratch: &mut [f32]) {
    let (blocks, leaves) = (job.blocks(), job.blocks() * job.leaves_per_block());
    let tasks = task_count(workers, work, leaves);
    let busy = tasks.min(workers.count());
    if blocks.is_multiple_of(busy) || blocks >= 4 * busy {
        let tasks = if blocks >= 4 * tasks { tasks } else { busy };
        by_blocks(job, workers, tasks, scratch);
    } else {
        in_waves(job, workers, busy, scratch);
    }
}

/// Computes and merges the `leaves` of each block of one row, which takes `row_work` in all.
///
/// The start of `scratch` must be as the piece with the leaves before them left it.
pub(crate) fn reduce_piece(
    row: &dyn Reduction,
    leaves: Range<usize>,
    workers: &dyn Workers,
    row_work: u64,
    scratch: &mut [f32],
) {
    if leaves.is_empty() {
        return;
    }
    let work = row_work / row.leaves_per_block() as u64 * leaves.len() as u64;
    let (carries, scratch) = scratch.split_at_mut(row.footprint().carried(row.blocks()));
    reduce(&Stretch { row, leaves, carries: Shared::new(carries) }, workers, work, scratch);
}

/// The same consecutive leaves of every block of a row, with a carry for each block.
struct Stretch<'a> {
    row: &'a dyn Reduction,
    leaves: Range<usize>,
    carries: Shared<'a>,
}

impl Stretch<'_> {
    /// The number that `leaf` has in the whole row.
    fn in_row(&self, leaf: usize) -> usize {
        let (block, place) = (leaf / self.leaves.len(), leaf % self.leaves.len());
        block * self.row.leaves_per_block() + self.leaves.start + place
    }
}

impl Reduction for Stretch<'_> {
    fn footprint(&self) -> Footprint {
        self.row.footprint()
    }

    fn blocks(&self) -> usize {
        self.row.blocks()
    }

    fn leaves_per_block(&self) -> usize {
        self.leaves.len()
    }

    fn compute(&self, leaves: Range<usize>, workspace: &mut [f32], partials: &mut [f32]) {
        for (leaf, partial) in leaves.zip(partials.chunks_exact_mut(self.footprint().partial)) {
            let leaf = self.in_row(leaf);
            self.row.compute(leaf..leaf + 1, workspace, partial);
        }
    }

    unsafe fn merge(&self, leaf: usize, partial: &[f32], _: &mut [f32]) {
        let (block, len) = (leaf / self.leaves.len(), self.footprint().carry);
        // SAFETY: the caller keeps others from this block, and so from its carry.
        unsafe {
            let carry = self.carries.part(block * len..(block + 1) * len);
            self.row.merge(self.in_row(leaf), partial, carry);
        }
    }
}

/// Each task owns some blocks, and merges as it goes.
fn by_blocks(job: &dyn Reduction, workers: &dyn Workers, tasks: usize, scratch: &mut [f32]) {
    let (footprint, per_block) = (job.footprint(), job.leaves_per_block());
    let scratch = (scratch, footprint.floats());
    for_each_share(workers, tasks, job.blocks(), scratch, &|blocks, scratch| {
        let end = blocks.end * per_block;
        for first in (blocks.start * per_block..end).step_by(footprint.partials) {
            let leaves = first..end.min(first + footprint.partials);
            let [workspace, carry, partials] = footprint.split(scratch, leaves.len());
            job.compute(leaves.clone(), workspace, partials);
            for (leaf, partial) in leaves.zip(partials.chunks_exact(footprint.partial)) {
                // SAFETY: the block belongs to this task.
                unsafe { job.merge(leaf, partial, carry) };
            }
        }
    });
}

/// With too few blocks to go round, all tasks compute some leaves and then the caller merges them.
fn in_waves(job: &dyn Reduction, workers: &dyn Workers, tasks: usize, scratch: &mut [f32]) {
    let footprint = job.footprint();
    let (each, leaves) = (footprint.floats(), job.blocks() * job.leaves_per_block());
    let stride = part_stride(scratch.len(), workers, each);
    let waves = leaves.div_ceil(tasks * footprint.partials);
    for wave in 0..waves {
        let leaves_of = |task| share_of(leaves, wave * tasks + task, waves * tasks);
        let shared = Shared::new(scratch);
        workers.for_each(tasks, &|task, _| {
            // SAFETY: each task has its own part.
            let scratch = unsafe { shared.part(task * stride..task * stride + each) };
            let [workspace, _, partials] = footprint.split(scratch, leaves_of(task).len());
            job.compute(leaves_of(task), workspace, partials);
        });

        let (first, others) = scratch.split_at_mut(stride);
        let [_, carry, partials] = footprint.split(first, leaves_of(0).len());
        let mut merge = |task, partials: &[f32]| {
            for (leaf, partial) in leaves_of(task).zip(partials.chunks_exact(footprint.partial)) {
                // SAFETY: only this thread merges.
                unsafe { job.merge(leaf, partial, carry) };
            }
        };
        merge(0, partials);
        for (task, scratch) in (1..tasks).zip(others.chunks_exact_mut(stride)) {
            let [_, _, partials] = footprint.split(scratch, leaves_of(task).len());
            merge(task, partials);
        }
    }
}
