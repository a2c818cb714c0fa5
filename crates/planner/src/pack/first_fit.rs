//! Puts each buffer in turn as low as it fits.

use std::ops::Range;

use super::item::{Item, section_count};
use super::occupancy::Occupancy;
use super::{Packing, within_chunk};

/// Places `items` in order, except that the first `fixed` of them keep the `offsets` they have.
pub(super) fn first_fit(
    items: &[Item],
    fixed: usize,
    mut offsets: Vec<u64>,
    base: u64,
    chunk: u64,
) -> Packing {
    // Nothing can start in the padding up to this, and without it neighbours would not merge.
    let grain = items.iter().map(|item| u64::from(item.alignment)).min().unwrap_or(1);
    let mut occupancy = Occupancy::new(section_count(items));
    let (mut height, mut at_ends) = (base, Default::default());
    for (index, item) in items.iter().enumerate() {
        let offset = &mut offsets[item.buffer as usize];
        if index >= fixed {
            *offset = lowest_hole(item, base, chunk, occupancy.in_way(item, &mut at_ends));
        }
        let end = *offset + item.bytes;
        occupancy.take(item, *offset..end.next_multiple_of(grain));
        height = height.max(end);
    }
    Packing { offsets, height }
}

/// Climbs through all lists of bands together, until none has anything in the way of `item`.
fn lowest_hole(item: &Item, base: u64, chunk: u64, mut lists: Vec<&[Range<u64>]>) -> u64 {
    let mut offset = item.offset_on(base);
    loop {
        offset = within_chunk(offset, item.bytes, chunk);
        let tried = offset;
        for bands in &mut lists {
            while let Some(band) = bands.first().filter(|band| band.start < offset + item.bytes) {
                offset = offset.max(item.offset_on(band.end));
                *bands = &bands[1..];
            }
        }
        if offset == tried {
            return offset;
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::schedule::Buffer;

    #[test]
    fn each_buffer_takes_the_lowest_hole_among_all_earlier_ones() {
        let mut rng = Rng::with_seed(2);
        for count in [1, 30, 200, 900] {
            let buffer = |_| {
                let (first, longest) = (rng.usize(..count), [2, 40, count][rng.usize(..3)]);
                let bytes = [rng.u64(1..9000), 4096, 640][rng.usize(..3)];
                let alignment = [64, 64, 4096][rng.usize(..3)];
                Buffer { first, last: first + rng.usize(..longest), bytes, alignment }
            };
            let items = Item::of(&Vec::from_iter((0..count).map(buffer)));
            let offsets = first_fit(&items, 0, vec![0; count], 100, u64::MAX).offsets;
            for (index, item) in items.iter().enumerate() {
                let met = (0..index).filter(|&other| items[other].meets(&item.sections()));
                let mut taken = Vec::from_iter(met.map(|at| (offsets[at], items[at].bytes)));
                taken.sort_unstable();
                let mut lowest = item.offset_on(100);
                for (start, bytes) in taken {
                    if start < lowest + item.bytes {
                        lowest = lowest.max(item.offset_on(start + bytes));
                    }
                }
                assert_eq!(offsets[index], lowest, "buffer {index} of {count}");
            }
        }
    }
}
