//! Buffers with time cut down to what matters for packing.
//!
//! A *section* is a moment when the set of live buffers is not part of a larger one. Buffers meet
//! in time exactly if they share a section.

use std::ops::Range;

use crate::schedule::Buffer;

/// A buffer that is not empty.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub bytes: u64,
    pub alignment: u32,
    /// Which buffer it is.
    pub buffer: u32,
    /// Its first section.
    pub start: u32,
    /// The section after its last.
    pub end: u32,
}

impl Item {
    pub(super) fn of(buffers: &[Buffer]) -> Vec<Self> {
        let item = |(buffer, &Buffer { bytes, alignment, .. }): (u32, &Buffer)| {
            let alignment = alignment as u32;
            (bytes > 0).then_some(Self { bytes, alignment, buffer, start: 0, end: 0 })
        };
        let mut items = Vec::with_capacity(buffers.len());
        items.extend((0..).zip(buffers).filter_map(item));
        number_sections(&mut items, |item| {
            let Buffer { first, last, .. } = buffers[item.buffer as usize];
            (first, last)
        });
        items
    }

    pub(super) fn sections(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub(super) fn meets(&self, sections: &Range<usize>) -> bool {
        (self.start as usize) < sections.end && sections.start < self.end as usize
    }

    /// Its lowest offset from `floor` up. Alignments are powers of two.
    pub(super) fn offset_on(&self, floor: u64) -> u64 {
        let mask = u64::from(self.alignment) - 1;
        (floor + mask) & !mask
    }

    /// Where it ends if it rests on `floor`.
    pub(super) fn top_on(&self, floor: u64) -> u64 {
        self.offset_on(floor) + self.bytes
    }
}

/// Sets the sections of `items` from their first and last `times`.
pub(super) fn number_sections(items: &mut [Item], times: impl Fn(&Item) -> (usize, usize)) {
    let (mut moments, mut lasts): (Vec<_>, Vec<_>) = items.iter().map(&times).unzip();
    lasts.sort_unstable();
    // After each birth, the set is largest at the next death.
    for moment in &mut moments {
        *moment = lasts[lasts.partition_point(|last| last < moment)];
    }
    moments.sort_unstable();
    moments.dedup();
    for item in items {
        let (first, last) = times(item);
        item.start = moments.partition_point(|&moment| moment < first) as u32;
        item.end = moments.partition_point(|&moment| moment <= last) as u32;
    }
}

pub(super) fn section_count(items: &[Item]) -> usize {
    items.iter().map(|item| item.end as usize).max().unwrap_or(0)
}

/// The bytes that are alive in each section.
pub(super) fn live_bytes(items: &[Item]) -> Vec<u64> {
    let mut live = vec![0_u64; section_count(items) + 1];
    for item in items {
        let Range { start, end } = item.sections();
        live[start] = live[start].wrapping_add(item.bytes);
        live[end] = live[end].wrapping_sub(item.bytes);
    }
    live.pop();
    for section in 1..live.len() {
        live[section] = live[section].wrapping_add(live[section - 1]);
    }
    live
}

/// The most bytes that are alive at once. No packing is lower.
pub(super) fn peak_bytes(items: &[Item]) -> u64 {
    live_bytes(items).into_iter().max().unwrap_or(0)
}
