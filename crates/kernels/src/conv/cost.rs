//! How long a convolution takes, and how many tasks it is worth.

use super::Conv;
use super::channels::{Channels, Fetch};
use super::lanes::MAX_LANES;
use crate::{Serial, Workers};

/// Work below which handing a task to another thread costs more than it saves.
const MIN_TASK_WORK: u64 = 1 << 19;

/// See [`Kernel::work`](crate::Kernel::work).
pub(super) fn work(conv: &Conv) -> u64 {
    let channels = Channels::with_lanes(conv, MAX_LANES);
    // Idle lanes take as long as busy ones.
    let vectors = channels.blocks(MAX_LANES);
    let terms = conv.window.output_pixels() * conv.window.taps() * channels.depth;
    // The time of a multiply-add, in halves: narrow tiles wait for loads or for their own sums.
    let halves = match channels.fetch {
        Fetch::Broadcast if channels.width > MAX_LANES => 2,
        Fetch::Broadcast | Fetch::Grouped => 3,
        Fetch::Lanewise | Fetch::Spread => 6,
    };
    let floats = conv.window.input_pixels() * conv.input_channels
        + conv.window.output_pixels() * conv.output_channels;
    (vectors * MAX_LANES) as u64 * terms as u64 * halves / 2 + 6 * floats as u64
}

/// Who should run `rows` rows, and about how many tasks they should be, at most `each` a worker.
pub(super) fn share_out<'a>(
    conv: &Conv,
    rows: usize,
    workers: &'a dyn Workers,
    each: usize,
) -> (&'a dyn Workers, usize) {
    let weights = conv.output_channels * (conv.input_channels / conv.groups) * conv.window.taps();
    let total = rows as u64 * work(conv) + 16 * weights as u64;
    let tasks = (total / MIN_TASK_WORK).min((each * workers.count()) as u64) as usize;
    if tasks < 2 || workers.count() == 1 { (&Serial, 1) } else { (workers, tasks) }
}
