//! A packing that grows from the bottom up, in moves that can be taken back.

use std::ops::Range;

use super::item::{Item, live_bytes};

/// The height of a wall that no waiting item crosses. Sums of a few such heights do not overflow.
pub(super) const UNREACHABLE: u64 = u64::MAX / 4;

/// A level run of sections, lower than those beside it.
pub(super) struct Valley {
    pub sections: Range<usize>,
    pub floor: u64,
    /// The floors on its left and on its right.
    pub walls: [u64; 2],
}

impl Valley {
    /// Its sections and those of its walls.
    pub(super) fn with_walls(&self) -> Range<usize> {
        let [left, right] = self.walls.map(|wall| usize::from(wall < UNREACHABLE));
        self.sections.start - left..self.sections.end + right
    }
}

pub(super) struct Skyline {
    /// In the order of their sections, with equal ones together.
    pub items: Vec<Item>,
    /// For each item, its offset, or [`UNREACHABLE`] while it waits for one.
    pub offsets: Vec<u64>,
    /// For each section, the bytes of its items that wait.
    pub waiting: Vec<u64>,
    /// For each section, the height under which nothing more goes.
    floors: Vec<u64>,
    /// For each section, how many waiting items are also in the one before.
    crossing: Vec<u32>,
    /// For each section, how many items start before it.
    earlier: Vec<u32>,
}

impl Skyline {
    pub(super) fn new(mut items: Vec<Item>, base: u64) -> Self {
        items.sort_unstable_by_key(|item| (item.start, item.end, item.bytes, item.buffer));
        let waiting = live_bytes(&items);
        let mut crossing = vec![0; waiting.len() + 1];
        for item in &items {
            crossing[item.sections()][1..].iter_mut().for_each(|count| *count += 1);
        }
        let earlier = |section| items.partition_point(|item| item.start < section) as u32;
        Self {
            offsets: vec![UNREACHABLE; items.len()],
            floors: vec![base; waiting.len()],
            earlier: (0..=waiting.len() as u32).map(earlier).collect(),
            items,
            waiting,
            crossing,
        }
    }

    /// The valley downhill from the first unfinished section at or after `near`, if any is left.
    pub(super) fn valley(&self, near: usize) -> Option<Valley> {
        let mut sections = (near..self.waiting.len()).chain(0..near);
        let mut at = sections.find(|&section| self.waiting[section] > 0)?;
        loop {
            let beyond = |edge: usize, section: usize| match self.crossing[edge] {
                0 => UNREACHABLE,
                _ => self.floors[section],
            };
            let (floor, mut start, mut end) = (self.floors[at], at, at + 1);
            while beyond(start, start.wrapping_sub(1)) == floor {
                start -= 1;
            }
            while beyond(end, end) == floor {
                end += 1;
            }
            let walls @ [left, right] = [beyond(start, start.wrapping_sub(1)), beyond(end, end)];
            if left.min(right) > floor {
                return Some(Valley { sections: start..end, floor, walls });
            }
            at = if left < right { start - 1 } else { end };
        }
    }

    /// The items that start in `sections`.
    pub(super) fn starting_in(&self, sections: &Range<usize>) -> Range<usize> {
        self.earlier[sections.start] as usize..self.earlier[sections.end] as usize
    }

    /// Whether item `index` waits, and not behind an equal one. Their order would change nothing.
    pub(super) fn is_next(&self, index: usize) -> bool {
        let shape = |item: &Item| (item.start, item.end, item.bytes, item.alignment);
        let waits = |index: usize| self.offsets[index] == UNREACHABLE;
        let behind = |other| waits(other) && shape(&self.items[other]) == shape(&self.items[index]);
        waits(index) && !index.checked_sub(1).is_some_and(behind)
    }

    pub(super) fn level(&mut self, sections: Range<usize>, floor: u64) {
        self.floors[sections].fill(floor);
    }

    /// Rests item `index` on `floor`, which all its sections have.
    pub(super) fn place(&mut self, index: usize, floor: u64) {
        let item = self.items[index];
        self.offsets[index] = item.offset_on(floor);
        self.level(item.sections(), item.top_on(floor));
        self.waiting[item.sections()].iter_mut().for_each(|bytes| *bytes -= item.bytes);
        self.crossing[item.sections()][1..].iter_mut().for_each(|count| *count -= 1);
    }

    /// Takes back [`Self::place`].
    pub(super) fn lift(&mut self, index: usize, floor: u64) {
        let item = self.items[index];
        self.offsets[index] = UNREACHABLE;
        self.level(item.sections(), floor);
        self.waiting[item.sections()].iter_mut().for_each(|bytes| *bytes += item.bytes);
        self.crossing[item.sections()][1..].iter_mut().for_each(|count| *count += 1);
    }
}
