//! A depth-first search for a packing within a capacity.
//!
//! Each move is in a valley of the skyline: an item rests on its floor or, once that has failed, is
//! barred from it. A valley that no item is left for is filled up to its lower wall. As in Moffitt's
//! MiniMalloc (ASPLOS 2023), a branch ends when a section has no room for what still waits there.
//!
//! The search jumps back over moves in other sections than those that failed. It often starts
//! afresh with other priorities, and attends first to the sections that have failed most.

use std::ops::Range;

use fastrand::Rng;

use super::item::Item;
use super::skyline::{Skyline, UNREACHABLE, Valley};

/// What a failure adds to a section's weight, which starts at 1.
const BLAME: f32 = 0.2;
/// The most that chance adds to a priority, as a share of it.
const NOISE: f32 = 0.2;
/// What a priority is multiplied by for touching a wall, and again for ending level with it.
const SNUG: f32 = 1.5;
/// A section with no room to spare is ranked as if it had this share of the capacity.
const LEAST_SLACK: f32 = 1.0 / 30.0;
/// Steps that any move counts for.
const MOVE_STEPS: usize = 32;

/// The sections whose state makes a branch fail.
type Conflict = Range<usize>;

/// A move, with what is needed to take it back.
enum Move {
    Place { item: u32, floor: u64 },
    Bar { item: u32, old_bar: u64, reason: Range<u32> },
    Fill { sections: Range<u32>, floor: u64 },
}

pub(super) struct Search {
    skyline: Skyline,
    capacity: u64,
    moves: Vec<Move>,
    /// For each item, the floor that it may not rest on.
    bars: Vec<u64>,
    priorities: Vec<f32>,
    /// For each section, how troublesome it has been.
    weights: Vec<f32>,
    /// The section of the latest move.
    focus: usize,
    /// The items that may rest in the current valley.
    candidates: Vec<u32>,
    /// For each of its sections, how many more candidates it has than the one before.
    changes: Vec<i32>,
    starts: usize,
    steps: usize,
    rng: Rng,
}

impl Search {
    pub(super) fn new(items: Vec<Item>, base: u64) -> Self {
        let skyline = Skyline::new(items, base);
        let (items, sections) = (skyline.items.len(), skyline.waiting.len());
        Self {
            skyline,
            capacity: 0,
            // A placement makes at most two steps in the skyline, and each filling removes one.
            moves: Vec::with_capacity(3 * items + patience(items)),
            bars: vec![UNREACHABLE; items],
            priorities: vec![0.0; items],
            weights: vec![1.0; sections],
            focus: 0,
            candidates: Vec::new(),
            changes: vec![0; sections + 1],
            starts: 0,
            steps: 0,
            rng: Rng::with_seed(0),
        }
    }

    /// Seeks a packing within `capacity`, until all searches so far have taken `steps`.
    ///
    /// If it finds one, it sets the items' `offsets` and returns the height. The capacity must hold
    /// all that is alive at once.
    pub(super) fn within(
        &mut self,
        capacity: u64,
        steps: usize,
        offsets: &mut [u64],
    ) -> Option<u64> {
        self.capacity = capacity;
        self.start_afresh();
        let mut failures = 0;
        while let Some(valley) = self.skyline.valley(self.focus) {
            if self.steps >= steps {
                return None;
            }
            let Err(conflict) = self.advance(&valley) else { continue };
            self.jump_back(conflict)?;
            failures += 1;
            if failures % patience(self.bars.len()) == 0 {
                self.start_afresh();
            }
        }
        let placed = || self.skyline.items.iter().zip(&self.skyline.offsets);
        placed().for_each(|(item, &offset)| offsets[item.buffer as usize] = offset);
        placed().map(|(item, offset)| offset + item.bytes).max()
    }

    /// Takes back all moves and ranks the items anew.
    fn start_afresh(&mut self) {
        while self.take_back().is_some() {}
        // Long items go first. Size hardly counts, counts as much, or is in between, in turn.
        let roots = [4, 0, 1][self.starts % 3];
        for (priority, item) in self.priorities.iter_mut().zip(&self.skyline.items) {
            let size = (0..roots).fold(item.bytes as f32, |size, _| size.sqrt());
            *priority = item.sections().len() as f32 * size * (1.0 + NOISE * self.rng.f32());
        }
        self.starts += 1;
        self.steps += self.priorities.len();
    }

    /// Makes a move in `valley`.
    fn advance(&mut self, valley: &Valley) -> Result<(), Conflict> {
        let Valley { ref sections, floor, walls } = *valley;
        let wall = walls[0].min(walls[1]);
        let [lowest_top, lowest_barred_top] = self.find_candidates(valley);
        self.focus = self.tightest_section(valley, wall.min(lowest_top))?;
        let Some(index) = self.best_candidate(valley) else {
            // To bury room that a barred item fits in can be no better than placing it, which failed.
            if lowest_barred_top <= wall {
                return Err(valley.with_walls());
            }
            self.skyline.level(sections.clone(), wall);
            self.moves.push(Move::Fill { sections: narrow(sections), floor });
            return Ok(());
        };
        self.skyline.place(index, floor);
        self.moves.push(Move::Place { item: index as u32, floor });
        // Only the room lost to alignment can be too much here.
        let item = &self.skyline.items[index];
        let overflows = |waiting: &u64| item.top_on(floor) + waiting > self.capacity;
        let padded = item.offset_on(floor) > floor;
        match padded && self.skyline.waiting[item.sections()].iter().any(overflows) {
            true => Err(item.sections()),
            false => Ok(()),
        }
    }

    /// Lists the candidates, and returns the lowest top of any of them and of any barred item.
    fn find_candidates(&mut self, Valley { sections, floor, .. }: &Valley) -> [u64; 2] {
        self.candidates.clear();
        self.changes[sections.start..=sections.end].fill(0);
        let (mut lowest, nearby) = ([UNREACHABLE; 2], self.skyline.starting_in(sections));
        self.steps += MOVE_STEPS + nearby.len() + 3 * sections.len();
        for index in nearby {
            let item = &self.skyline.items[index];
            if item.sections().end > sections.end || !self.skyline.is_next(index) {
                continue;
            }
            let barred = self.bars[index] == *floor;
            lowest[usize::from(barred)] = lowest[usize::from(barred)].min(item.top_on(*floor));
            if !barred {
                self.candidates.push(index as u32);
                self.changes[item.sections().start] += 1;
                self.changes[item.sections().end] -= 1;
            }
        }
        lowest
    }

    /// The section with the least room to spare, the fewest candidates and the worst record.
    ///
    /// One with no candidate loses its room up to `next_floor`, which may be a conflict.
    fn tightest_section(&mut self, valley: &Valley, next_floor: u64) -> Result<usize, Conflict> {
        let least_slack = self.capacity as f32 * LEAST_SLACK;
        let (mut tightest, mut least_ease, mut candidates) = (valley.sections.start, f32::MAX, 0);
        for section in valley.sections.clone() {
            candidates += self.changes[section];
            let highest_floor = self.capacity - self.skyline.waiting[section];
            if candidates > 0 {
                let slack = (highest_floor - valley.floor) as f32 + least_slack;
                let ease = slack * candidates as f32 / self.weights[section];
                if ease < least_ease {
                    (tightest, least_ease) = (section, ease);
                }
            } else if next_floor > highest_floor {
                self.weights[section] += BLAME;
                return Err(valley.with_walls());
            }
        }
        Ok(tightest)
    }

    /// The candidate to try in the section that is in focus.
    fn best_candidate(&self, Valley { sections, floor, walls }: &Valley) -> Option<usize> {
        let items = &self.skyline.items;
        let merit = |index: usize| {
            let (span, top) = (items[index].sections(), items[index].top_on(*floor));
            let fit = |touches: bool, wall: u64| match (touches, top == wall) {
                (false, _) => 1.0,
                (true, false) => SNUG,
                (true, true) => SNUG * SNUG,
            };
            self.priorities[index]
                * fit(span.start == sections.start, walls[0])
                * fit(span.end == sections.end, walls[1])
        };
        (self.candidates.iter().map(|&index| index as usize))
            .filter(|&index| items[index].sections().contains(&self.focus))
            .map(|index| (merit(index), index))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, index)| index)
    }

    /// Takes back moves as far as the latest placement that `conflict` rests on, and bars that.
    ///
    /// It is None if there is no such placement, and so no packing.
    fn jump_back(&mut self, mut conflict: Conflict) -> Option<()> {
        loop {
            let (changed, reason) = match self.take_back()? {
                Move::Place { item, floor } => {
                    let placed = &self.skyline.items[item as usize];
                    if !placed.meets(&conflict) {
                        continue;
                    }
                    let reason = narrow(&hull(&conflict, &placed.sections()));
                    let old_bar = std::mem::replace(&mut self.bars[item as usize], floor);
                    self.moves.push(Move::Bar { item, old_bar, reason });
                    return Some(());
                }
                Move::Bar { item, reason, .. } => {
                    (self.skyline.items[item as usize].sections(), widen(&reason))
                }
                Move::Fill { sections, .. } => {
                    let Range { start, end } = widen(&sections);
                    (start..end, start.saturating_sub(1)..end + 1)
                }
            };
            if changed.start < conflict.end && conflict.start < changed.end {
                conflict = hull(&conflict, &reason);
            }
        }
    }

    fn take_back(&mut self) -> Option<Move> {
        let latest = self.moves.pop()?;
        match latest {
            Move::Place { item, floor } => self.skyline.lift(item as usize, floor),
            Move::Bar { item, old_bar, .. } => self.bars[item as usize] = old_bar,
            Move::Fill { ref sections, floor } => self.skyline.level(widen(sections), floor),
        }
        Some(latest)
    }
}

/// How many failures there are between fresh starts.
fn patience(items: usize) -> usize {
    30 + items / 8
}

fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.min(b.start)..a.end.max(b.end)
}

fn narrow(sections: &Range<usize>) -> Range<u32> {
    sections.start as u32..sections.end as u32
}

fn widen(sections: &Range<u32>) -> Range<usize> {
    sections.start as usize..sections.end as usize
}
