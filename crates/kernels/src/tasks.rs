//! Cutting a kernel's work into tasks, and running them.

use core::ops::Range;

use crate::Workers;
use crate::lanes::LANES;
use crate::share::Shared;

/// The least work, in the units of [`Kernel::work`](crate::Kernel::work), that repays a hand-over.
const TASK_WORK: u64 = 400_000;
/// Spare tasks even out workers that start late or are interrupted.
const TASKS_PER_WORKER: usize = 4;
/// Floats in a [`Block`]: few enough to stay in the first cache.
const BLOCK: usize = 4096;

/// How many tasks to make of `work`, which can be cut into `pieces` at most.
pub(crate) fn task_count(workers: &dyn Workers, work: u64, pieces: usize) -> usize {
    let count = workers.count();
    let worthwhile = (work / TASK_WORK).min(pieces as u64) as usize;
    if count == 1 || worthwhile <= 1 {
        1
    } else if worthwhile <= count {
        worthwhile
    } else {
        (worthwhile / count).min(TASKS_PER_WORKER) * count
    }
}

/// Share number `task` of `tasks` nearly equal shares of `0..len`.
pub(crate) fn share_of(len: usize, task: usize, tasks: usize) -> Range<usize> {
    let (each, spare) = (len / tasks, len % tasks);
    let start = |task: usize| task * each + task.min(spare);
    start(task)..start(task + 1)
}

/// Floats between the workers' parts of `len` floats of scratch, of which each needs `each`. The
/// parts are spread out, so that kernels that get the same scratch give a worker the same floats.
pub(crate) fn part_stride(len: usize, workers: &dyn Workers, each: usize) -> usize {
    (len / workers.count() / LANES * LANES).max(each)
}

/// Runs `job(task, scratch)` for each task, lending each worker `each` floats of `scratch`.
pub(crate) fn for_each_task(
    workers: &dyn Workers,
    tasks: usize,
    scratch: &mut [f32],
    each: usize,
    job: impl Fn(usize, &mut [f32]) + Sync,
) {
    let (stride, scratch) = (part_stride(scratch.len(), workers, each), Shared::new(scratch));
    workers.for_each(tasks, &|task, worker| {
        // SAFETY: calls that overlap in time have different workers.
        job(task, unsafe { scratch.part(worker * stride..worker * stride + each) });
    });
}

/// Runs `job(share, scratch)` on `tasks` shares of `0..len`, lending each worker `each` floats.
///
/// A single task stays on the calling thread.
pub(crate) fn for_each_share(
    workers: &dyn Workers,
    tasks: usize,
    len: usize,
    (scratch, each): (&mut [f32], usize),
    job: &(dyn Fn(Range<usize>, &mut [f32]) + Sync),
) {
    if tasks == 1 {
        return job(0..len, &mut scratch[..each]);
    }
    for_each_task(workers, tasks, scratch, each, |task, scratch| {
        job(share_of(len, task, tasks), scratch);
    });
}

/// Runs `job(lines, floats)` on bands of whole lines that together cover `output`.
pub(crate) fn for_each_band(
    workers: &dyn Workers,
    work: u64,
    output: &mut [f32],
    width: usize,
    job: &(dyn Fn(Range<usize>, &mut [f32]) + Sync),
) {
    if output.is_empty() {
        return;
    }
    let lines = output.len() / width;
    let output = Shared::new(output);
    let tasks = task_count(workers, work, lines);
    for_each_share(workers, tasks, lines, (&mut [], 0), &|band, _| {
        // SAFETY: shares are disjoint.
        job(band.clone(), unsafe { output.part(band.start * width..band.end * width) });
    });
}

/// A small contiguous part of a matrix: some whole lines, or some columns of one line.
pub(crate) struct Block {
    pub(crate) lines: Range<usize>,
    pub(crate) columns: Range<usize>,
}

/// Runs `job(block, floats)` on blocks that together cover `output`.
pub(crate) fn for_each_block(
    workers: &dyn Workers,
    work: u64,
    output: &mut [f32],
    width: usize,
    job: &(dyn Fn(Block, &mut [f32]) + Sync),
) {
    if output.is_empty() {
        return;
    }
    let lines = output.len() / width;
    let (height, across) = ((BLOCK / width).max(1), width.div_ceil(BLOCK));
    let blocks = lines.div_ceil(height) * across;
    let output = Shared::new(output);
    let tasks = task_count(workers, work, blocks);
    for_each_share(workers, tasks, blocks, (&mut [], 0), &|share, _| {
        for index in share {
            let (top, left) = (index / across * height, index % across * BLOCK);
            let (bottom, right) = (lines.min(top + height), width.min(left + BLOCK));
            // SAFETY: blocks are disjoint, and each is in one share.
            let floats = unsafe { output.part(top * width + left..(bottom - 1) * width + right) };
            job(Block { lines: top..bottom, columns: left..right }, floats);
        }
    });
}
