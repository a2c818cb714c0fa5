//! The rectangles of a chart, merged as they come so that there are never too many to draw.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Serialize, Serializer};

/// Times are counted in this many ticks to a run.
pub(super) const TICKS: u32 = 1 << 22;
/// Marks merge only if their addresses agree to one part in this many of the arena, at first.
const ADDRESS_CELLS: u64 = 2048;

/// What a mark shows: work in a lane, or the work that filled a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Forward,
    Backward,
    Recompute,
    Update,
    Wait,
    Read,
    Write,
    Scratch,
    Resident,
}

/// One or more like things that are close in time.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Mark {
    pub kind: Kind,
    pub layer: u32,
    pub ticks: Range<u32>,
    /// Empty in a lane.
    pub addresses: Range<u64>,
    /// How many things it stands for.
    pub count: u64,
    /// The ticks of them all, which leave out the gaps between them.
    pub busy: u64,
    /// The bytes of them all.
    pub bytes: u64,
}

impl Mark {
    pub(super) fn new(kind: Kind, layer: u32, ticks: Range<u32>, bytes: u64) -> Self {
        Self { kind, layer, busy: ticks.len() as u64, ticks, addresses: 0..0, count: 1, bytes }
    }

    fn absorb(&mut self, other: &Self) {
        self.ticks = self.ticks.start.min(other.ticks.start)..self.ticks.end.max(other.ticks.end);
        self.addresses.start = self.addresses.start.min(other.addresses.start);
        self.addresses.end = self.addresses.end.max(other.addresses.end);
        self.count += other.count;
        self.busy += other.busy;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// As a list, since the names of the fields would be most of a page.
impl Serialize for Mark {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self { kind, layer, ticks, addresses, count, busy, bytes } = self;
        (kind, layer, ticks.start, ticks.end, addresses.start, addresses.end, count, busy, bytes)
            .serialize(out)
    }
}

pub(super) struct Marks {
    marks: Vec<Mark>,
    /// The newest mark of each kind, layer and range of address cells.
    newest: HashMap<(Kind, u32, u64, u64), usize>,
    /// Marks merge across gaps of fewer ticks than this.
    grain: u32,
    arena_bytes: u64,
    limit: usize,
}

impl Marks {
    /// There are at most `limit` marks, unless even one for each kind and layer is more.
    pub(super) fn new(limit: usize, arena_bytes: u64) -> Self {
        Self { marks: Vec::new(), newest: HashMap::new(), grain: 1, arena_bytes, limit }
    }

    pub(super) fn add(&mut self, mark: Mark) {
        self.merge(mark);
        while self.marks.len() > self.limit && self.grain <= TICKS {
            self.grain *= 2;
            self.newest.clear();
            std::mem::take(&mut self.marks).into_iter().for_each(|mark| self.merge(mark));
        }
    }

    fn merge(&mut self, mark: Mark) {
        let cells = ADDRESS_CELLS.min((TICKS / self.grain).into());
        let cell = self.arena_bytes.checked_div(cells).unwrap_or(u64::MAX).max(1);
        let key = (mark.kind, mark.layer, mark.addresses.start / cell, mark.addresses.end / cell);
        let is_near = |other: &Mark| {
            let later_start = mark.ticks.start.max(other.ticks.start);
            later_start < mark.ticks.end.min(other.ticks.end) + self.grain
        };
        match self.newest.get(&key) {
            Some(&index) if is_near(&self.marks[index]) => self.marks[index].absorb(&mark),
            _ => {
                self.newest.insert(key, self.marks.len());
                self.marks.push(mark);
            }
        }
    }

    pub(super) fn finish(self) -> Vec<Mark> {
        self.marks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_bounds_the_marks_and_keeps_their_totals() {
        let (mut marks, mut rng) = (Marks::new(500, 1 << 20), fastrand::Rng::with_seed(0));
        for index in 0..100_000 {
            let (start, address) = (40 * index, rng.u64(..1 << 19));
            let mark = Mark::new(Kind::Read, index % 7, start..start + 3, 5);
            marks.add(Mark { addresses: address..address + 5, ..mark });
        }
        let marks = marks.finish();
        assert!((50..=500).contains(&marks.len()), "{}", marks.len());
        let total = |part: fn(&Mark) -> u64| marks.iter().map(part).sum::<u64>();
        let totals = [total(|mark| mark.count), total(|mark| mark.busy), total(|mark| mark.bytes)];
        assert_eq!(totals, [100_000, 300_000, 500_000]);
    }
}
