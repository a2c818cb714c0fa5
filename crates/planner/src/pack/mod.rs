//! Gives buffers offsets so that no two that are alive together overlap.
//!
//! First fit is nearly perfect for a schedule with one peak. One that fills a budget throughout
//! loses a tenth that way, so its large buffers are placed by a search, and the small ones then go
//! in the holes.

mod first_fit;
mod item;
mod occupancy;
mod search;
mod skyline;

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use self::first_fit::first_fit;
use self::item::{Item, number_sections, peak_bytes};
use self::search::Search;
use crate::schedule::Buffer;

/// A buffer is large if this many of it would hold all that is alive at once.
const LARGE_SHARE: u64 = 2048;
/// The most buffers that are searched for.
const MOST_LARGE: usize = 2048;
/// The most steps of a search. A step, a look at one buffer or section, takes a few nanoseconds.
const MOST_STEPS: usize = 8_000_000;
/// Small problems get fewer steps: this many for each pair of buffers.
const STEPS_PER_PAIR: usize = 200;
/// How many looser heights are tried if the search misses the one that it aims for.
const BISECTIONS: usize = 8;

pub(crate) struct Packing {
    pub offsets: Vec<u64>,
    /// The end of the highest buffer.
    pub height: u64,
}

/// The lowest packing from `base` up that a bounded effort finds, or one that is within `goal`.
pub(crate) fn pack(buffers: &[Buffer], base: u64, goal: u64) -> Packing {
    let mut items = Item::of(buffers);
    items.sort_unstable_by_key(|item| {
        (Reverse(item.bytes), Reverse(item.sections().len()), item.start, item.buffer)
    });
    let peak = peak_bytes(&items);
    // Alignment can put the peak itself out of reach.
    let padding = items.iter().map(|item| u64::from(item.alignment) - 1).max().unwrap_or(0);
    let goal = goal.max(base + peak + padding);
    let simple = first_fit(&items, 0, vec![base; buffers.len()], base, u64::MAX);
    if simple.height <= goal {
        return simple;
    }

    let large = items.partition_point(|item| item.bytes >= peak / LARGE_SHARE).min(MOST_LARGE);
    let mut offsets = vec![base; buffers.len()];
    let spare = goal - base - peak;
    if !place_large(items[..large].to_vec(), base, spare, simple.height, &mut offsets) {
        return simple;
    }
    let searched = first_fit(&items, large, offsets, base, u64::MAX);
    if searched.height < simple.height { searched } else { simple }
}

/// As [`pack`], but no buffer that a `chunk` can hold straddles a multiple of that.
pub(crate) fn pack_in_chunks(buffers: &[Buffer], base: u64, goal: u64, chunk: u64) -> Packing {
    let packing = pack(buffers, base, goal);
    if packing.height <= chunk {
        return packing;
    }
    // Taken from the lowest up, they stay much as they were.
    let mut items = Item::of(buffers);
    items.sort_by_key(|item| packing.offsets[item.buffer as usize]);
    first_fit(&items, 0, vec![base; buffers.len()], base, chunk)
}

/// The lowest offset from `floor` up at which so many bytes lie in one chunk, if they can.
pub(crate) fn within_chunk(floor: u64, bytes: u64, chunk: u64) -> u64 {
    let straddles = bytes <= chunk && floor % chunk > chunk - bytes;
    if straddles { floor.next_multiple_of(chunk) } else { floor }
}

/// Packs buffers that are given as their times and bytes, with all the effort that a plan gets.
///
/// It returns their offsets, so that benchmarks can try the packer on others' problems.
pub fn pack_lifetimes(lifetimes: &[(RangeInclusive<usize>, u64)]) -> Vec<u64> {
    let buffer = |(times, bytes): &(RangeInclusive<usize>, u64)| Buffer {
        first: *times.start(),
        last: *times.end(),
        bytes: *bytes,
        alignment: 1,
    };
    pack(&lifetimes.iter().map(buffer).collect::<Vec<_>>(), 0, 0).offsets
}

/// Seeks offsets for `items` within `spare` bytes of their peak, or failing that as low as it can.
///
/// It is false if it finds none that are lower than `to_beat`.
fn place_large(
    mut items: Vec<Item>,
    base: u64,
    spare: u64,
    to_beat: u64,
    offsets: &mut [u64],
) -> bool {
    number_sections(&mut items, |item| (item.start as usize, item.end as usize - 1));
    // Half of what is spare is left for small buffers that find no hole.
    let aim = base + peak_bytes(&items) + spare / 2;
    let steps = (STEPS_PER_PAIR * items.len().pow(2)).min(MOST_STEPS);
    let mut search = Search::new(items, base);
    if search.within(aim, steps / 2, offsets).is_some() {
        return true;
    }
    let (mut missed, mut reached) = (aim, to_beat);
    for round in 1..=BISECTIONS {
        if missed >= reached - 1 {
            break;
        }
        let capacity = missed.midpoint(reached);
        match search.within(capacity, steps / 2 + steps / 2 * round / BISECTIONS, offsets) {
            Some(height) => reached = height,
            None => missed = capacity,
        }
    }
    reached < to_beat
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// The height of the packing, which must be sound.
    fn checked_height(buffers: &[Buffer], base: u64, goal: u64) -> u64 {
        let Packing { offsets, height } = pack(buffers, base, goal);
        for (i, a) in buffers.iter().enumerate().filter(|(_, buffer)| buffer.bytes > 0) {
            assert!(offsets[i] >= base && offsets[i] + a.bytes <= height);
            assert_eq!(offsets[i] % a.alignment, 0);
            for (j, b) in buffers[..i].iter().enumerate().filter(|(_, buffer)| buffer.bytes > 0) {
                let together = a.first <= b.last && b.first <= a.last;
                let apart =
                    offsets[i] + a.bytes <= offsets[j] || offsets[j] + b.bytes <= offsets[i];
                assert!(!together || apart, "{a:?} and {b:?} overlap");
            }
        }
        height
    }

    /// Buffers that fill `height` at all times, so that it can be met only without a hole.
    fn jigsaw(height: u64, pieces: usize, rng: &mut Rng) -> Vec<Buffer> {
        let mut buffers = vec![Buffer { first: 0, last: 999, bytes: height, alignment: 1 }];
        while buffers.len() < pieces {
            let index = rng.usize(..buffers.len());
            let (old, mut new) = (buffers[index], buffers[index]);
            if rng.bool() && old.first < old.last {
                new.first = rng.usize(old.first..old.last) + 1;
                buffers[index].last = new.first - 1;
            } else {
                new.bytes = old.bytes * rng.u64(20..80) / 100;
                buffers[index].bytes -= new.bytes;
            }
            buffers.push(new);
        }
        buffers
    }

    #[test]
    fn random_buffers_never_overlap_and_are_aligned() {
        let mut rng = Rng::with_seed(1);
        for count in (0..20).chain([40, 80, 120]) {
            let buffer = |_| {
                let (first, most) = (rng.usize(0..300), [1, 500, 900_000, 900_000][rng.usize(..4)]);
                let (bytes, alignment) = (rng.u64(..most), [64, 4096][rng.usize(0..2)]);
                Buffer { first, last: first + rng.usize(0..150), bytes, alignment }
            };
            checked_height(&(0..count).map(buffer).collect::<Vec<_>>(), 128, 0);
        }
    }

    #[test]
    fn a_chain_takes_the_room_of_two_links() {
        let link = |first| Buffer { first, last: first + 1, bytes: 640, alignment: 64 };
        assert_eq!(checked_height(&(0..200).map(link).collect::<Vec<_>>(), 0, 0), 1280);
    }

    #[test]
    fn the_search_closes_the_holes_that_first_fit_leaves() {
        const HEIGHT: u64 = 1 << 30;
        let mut improved = 0;
        for seed in 0..20 {
            let buffers = jigsaw(HEIGHT, 40, &mut Rng::with_seed(seed));
            let goal = HEIGHT + HEIGHT / 100;
            assert!(checked_height(&buffers, 0, goal) <= goal, "seed {seed}");
            improved += usize::from(checked_height(&buffers, 0, u64::MAX) > goal);
        }
        assert!(improved >= 10, "first fit missed only {improved}");
    }
}
