//! Which offsets are taken at which times.
//!
//! Time is halved again and again, down to windows of a few sections. Each part keeps its taken
//! offsets merged into bands, so a deep stack of saved activations is passed in a few steps.

use std::ops::Range;

use super::item::Item;

/// Sections in a part that is not halved.
const WINDOW: usize = 32;

/// Ranges of offsets, in the order of their starts.
pub(super) type Bands = Vec<Range<u64>>;

#[derive(Clone, Default)]
struct Part {
    /// Taken by the items that cover this part, but not the one that it is half of.
    throughout: Bands,
    /// Taken by those, and by all that start or end in it.
    sometimes: Bands,
    /// In a window, those that start or end in it, from the lowest up.
    edges: Vec<Edge>,
}

#[derive(Clone)]
struct Edge {
    offsets: Range<u64>,
    sections: Range<u32>,
}

pub(super) struct Occupancy {
    /// All of time is part 1, and the halves of part `n` are `2n` and `2n + 1`.
    parts: Vec<Part>,
}

impl Occupancy {
    pub(super) fn new(sections: usize) -> Self {
        Self { parts: vec![Part::default(); 2 * sections.div_ceil(WINDOW).next_power_of_two()] }
    }

    pub(super) fn take(&mut self, item: &Item, offsets: Range<u64>) {
        let windows = self.parts.len() / 2;
        visit(windows, item, &mut |number, is_covered| {
            let part = &mut self.parts[number];
            merge(&mut part.sometimes, offsets.clone());
            if is_covered {
                merge(&mut part.throughout, offsets.clone());
            } else if number >= windows {
                let at = part.edges.partition_point(|edge| edge.offsets.start <= offsets.start);
                let edge = Edge { offsets: offsets.clone(), sections: item.start..item.end };
                part.edges.insert(at, edge);
            }
        });
    }

    /// All that is in the way of `item`. Those at its two ends are gathered in `at_ends`.
    pub(super) fn in_way<'a>(
        &'a self,
        item: &Item,
        at_ends: &'a mut [Bands; 2],
    ) -> Vec<&'a [Range<u64>]> {
        let (windows, mut at_ends) = (self.parts.len() / 2, at_ends.iter_mut());
        let mut lists: Vec<&[_]> = Vec::with_capacity(4 * windows.ilog2() as usize + 4);
        visit(windows, item, &mut |number, is_covered| {
            let Part { throughout, sometimes, edges } = &self.parts[number];
            lists.push(if is_covered { sometimes } else { throughout });
            if !is_covered && number >= windows {
                let meets =
                    |edge: &&Edge| edge.sections.start < item.end && item.start < edge.sections.end;
                let bands = at_ends.next().expect("an item has two ends");
                bands.clear();
                bands.extend(edges.iter().filter(meets).map(|edge| edge.offsets.clone()));
                lists.push(bands);
            }
        });
        lists.retain(|bands| !bands.is_empty());
        lists
    }
}

/// Calls `each(part, whether the item covers it)` on the parts that it meets, but not inside those
/// that it covers.
fn visit(windows: usize, item: &Item, each: &mut impl FnMut(usize, bool)) {
    fn descend(
        (number, time): (usize, Range<usize>),
        item: &Item,
        each: &mut impl FnMut(usize, bool),
    ) {
        if !item.meets(&time) {
            return;
        }
        let is_covered = item.sections().start <= time.start && time.end <= item.sections().end;
        each(number, is_covered);
        if !is_covered && time.len() > WINDOW {
            let middle = time.start.midpoint(time.end);
            descend((2 * number, time.start..middle), item, each);
            descend((2 * number + 1, middle..time.end), item, each);
        }
    }
    descend((1, 0..windows * WINDOW), item, each);
}

/// Adds `new` to bands that neither overlap nor touch, and keeps them so.
fn merge(bands: &mut Bands, new: Range<u64>) {
    let first = bands.partition_point(|band| band.end < new.start);
    let count = bands[first..].partition_point(|band| band.start <= new.end);
    if count == 0 {
        return bands.insert(first, new);
    }
    bands[first] = new.start.min(bands[first].start)..new.end.max(bands[first + count - 1].end);
    bands.drain(first + 1..first + count);
}
