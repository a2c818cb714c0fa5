//! How long a convolution takes, and how many tasks it is worth.

use super::channels::{Channels, Fetch};
use super::portion::{Portion, Way};
use super::vector::MAX_LANES;
use super::{Conv, runs, winograd};
use crate::tasks::task_count;
use crate::{Serial, Workers};

/// The work of moving one float of an image.
const IMAGE_FLOAT: u64 = 6;
/// The work of packing one weight, which a call does whatever its rows.
const PACKED_WEIGHT: u64 = 16;

/// See [`Kernel::work`](crate::Kernel::work).
pub(super) fn work(conv: &Conv, way: Way) -> u64 {
    let channels = Channels::with_lanes(conv, MAX_LANES);
    // Idle lanes take as long as busy ones.
    let vectors = channels.blocks(MAX_LANES);
    let terms = channels.depth
        * match way {
            // The transforms add about a third.
            Way::Winograd => conv.window.images * winograd::tiles(conv) * winograd::POINTS * 4 / 3,
            Way::Pairs => conv.window.output_pixels() * conv.window.taps() * 2 / 3,
            Way::Repeats => {
                conv.window.output_pixels() * conv.window.taps() * channels.width / MAX_LANES
            }
            Way::Runs => {
                conv.window.output_pixels() * conv.window.kernel[0] * runs::width(conv) / MAX_LANES
            }
            Way::Direct => conv.window.output_pixels() * conv.window.taps(),
        };
    // The time of a multiply-add, in halves: narrow tiles wait for loads or for their own sums.
    let halves = match channels.fetch {
        Fetch::Broadcast if channels.width > MAX_LANES => 2,
        Fetch::Broadcast => 3,
        Fetch::Grouped => 4,
        Fetch::Lanewise => 6,
        Fetch::Spread => 9,
    };
    let floats = conv.window.input_pixels() * conv.input_channels
        + conv.window.output_pixels() * conv.output_channels;
    (vectors * MAX_LANES) as u64 * terms as u64 * halves / 2 + IMAGE_FLOAT * floats as u64
}

/// The work of a call on `rows` rows.
pub(super) fn of_call(portion: &Portion, rows: usize) -> u64 {
    let Portion { conv, filters, way } = portion;
    let row = work(conv, *way) / conv.output_channels as u64 * filters.len() as u64;
    rows as u64 * row + PACKED_WEIGHT * portion.weights() as u64
}

/// How many of `tasks` to insist on where smaller tasks are slower. More than two cores are often
/// unequal, and the fast ones then need spare tasks.
pub(super) fn fewest_tasks(workers: &dyn Workers, tasks: usize) -> usize {
    tasks.min(workers.count() * if workers.count() > 2 { 3 } else { 1 })
}

/// Who should run `rows` rows, and in about how many tasks. One task stays on the calling thread.
pub(super) fn share_out<'a>(
    portion: &Portion,
    rows: usize,
    workers: &'a dyn Workers,
) -> (&'a dyn Workers, usize) {
    match task_count(workers, of_call(portion, rows), usize::MAX) {
        1 => (&Serial, 1),
        tasks => (workers, tasks),
    }
}
