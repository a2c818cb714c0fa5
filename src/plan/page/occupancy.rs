//! When each range of the arena is in use: from being written to being last read.

use std::collections::BTreeMap;
use std::ops::Range;

use super::marks::{Kind, Mark, Marks, TICKS};

/// What filled a range.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Writer {
    pub kind: Kind,
    pub layer: u32,
    /// The op, if its later tiles add to the same range.
    pub sum: Option<u32>,
}

#[derive(Clone)]
struct Tenant {
    writer: Writer,
    end: u64,
    ticks: Range<u32>,
}

pub(super) struct Occupancy {
    /// What each range was last filled with, by its start. None overlap.
    tenants: BTreeMap<u64, Tenant>,
    /// The homes of the states that stay in the arena. One has no ticks until it is first used.
    residents: BTreeMap<u64, Tenant>,
    marks: Marks,
}

impl Occupancy {
    /// `homes` are in use throughout.
    pub(super) fn new(homes: impl Iterator<Item = Range<u64>>, marks: Marks) -> Self {
        let mut residents = BTreeMap::new();
        for home in homes.filter(|home| !home.is_empty()) {
            let writer = Writer { kind: Kind::Resident, layer: 0, sum: None };
            residents.insert(home.start, Tenant { writer, end: home.end, ticks: 0..0 });
        }
        Self { tenants: BTreeMap::new(), residents, marks }
    }

    pub(super) fn read(&mut self, range: Range<u64>, layer: u32, until: u32) {
        if range.is_empty() || self.visit_resident(&range, layer) {
            return;
        }
        self.split_at_ends(&range);
        for (_, tenant) in self.tenants.range_mut(range) {
            tenant.ticks.end = tenant.ticks.end.max(until);
        }
    }

    pub(super) fn write(&mut self, range: Range<u64>, writer: Writer, ticks: Range<u32>) {
        if range.is_empty() || self.visit_resident(&range, writer.layer) {
            return;
        }
        let continues = |tenant: &Tenant| writer.sum.is_some() && tenant.writer == writer;
        if self.tenants.get(&range.start).is_some_and(continues) {
            return self.read(range, writer.layer, ticks.end);
        }
        self.split_at_ends(&range);
        for (start, tenant) in self.tenants.extract_if(range.clone(), |_, _| true) {
            self.marks.add(tenant.mark(start));
        }
        self.tenants.insert(range.start, Tenant { writer, end: range.end, ticks });
    }

    pub(super) fn finish(mut self) -> Vec<Mark> {
        for (start, tenant) in self.tenants {
            self.marks.add(tenant.mark(start));
        }
        for (start, resident) in self.residents {
            self.marks.add(Tenant { ticks: 0..TICKS, ..resident }.mark(start));
        }
        self.marks.finish()
    }

    /// Whether `range` is in a home, which belongs to the first layer that visits it.
    fn visit_resident(&mut self, range: &Range<u64>, layer: u32) -> bool {
        let below = self.residents.range_mut(..range.end).next_back();
        let Some((_, home)) = below.filter(|(_, home)| home.end > range.start) else {
            return false;
        };
        if home.ticks.is_empty() {
            (home.writer.layer, home.ticks) = (layer, 0..TICKS);
        }
        true
    }

    /// Leaves no tenant partly inside `range`.
    fn split_at_ends(&mut self, range: &Range<u64>) {
        for address in [range.start, range.end] {
            let below = self.tenants.range_mut(..address).next_back();
            if let Some((_, lower)) = below.filter(|(_, tenant)| tenant.end > address) {
                let upper = lower.clone();
                lower.end = address;
                self.tenants.insert(address, upper);
            }
        }
    }
}

impl Tenant {
    fn mark(self, start: u64) -> Mark {
        let mark = Mark::new(self.writer.kind, self.writer.layer, self.ticks, self.end - start);
        Mark { addresses: start..self.end, ..mark }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_held_from_its_write_to_its_last_read() {
        let homes = std::iter::once(0..10);
        let mut arena = Occupancy::new(homes, Marks::new(100, 100));
        let writer = |layer, sum| Writer { kind: Kind::Forward, layer, sum };
        arena.write(10..50, writer(1, None), 0..2);
        arena.read(0..10, 2, 4);
        arena.read(10..30, 2, 4);
        arena.write(20..30, writer(3, Some(0)), 6..7);
        arena.read(30..50, 4, 9);
        arena.write(20..30, writer(3, Some(0)), 11..12);
        arena.write(0..10, writer(5, None), 12..13);
        let mut held: Vec<_> = arena
            .finish()
            .into_iter()
            .map(|mark| (mark.layer, mark.addresses, mark.ticks))
            .collect();
        held.sort_by_key(|(layer, addresses, _)| (*layer, addresses.start));
        let expected = [
            (1, 10..20, 0..4),
            (1, 20..30, 0..4),
            (1, 30..50, 0..9),
            (2, 0..10, 0..TICKS),
            (3, 20..30, 6..12),
        ];
        assert_eq!(held, expected);
    }
}
