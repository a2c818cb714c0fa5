//! How much of a value each stay holds at a time, and so how much memory is in use.

use tightfit_graph::StateId;
use tightfit_program::{Band, Slots};

use super::{Arrival, Schedule, Stay};
use crate::problem::{LINE, PAGE, Problem};
use crate::turns::{band_bytes, hull};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holding {
    Whole,
    /// All of it, in the memory of an earlier stay. Each tile takes the place of one that is spent.
    Inherited(usize),
    /// A few tiles of whole rows.
    Ring(Slots),
    /// A few bands.
    Strips(Slots, Band),
}

/// Where a call works.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scratch {
    /// In a buffer that lasts for the call.
    Own,
    /// In one that lasts for the stage, since it carries sums from piece to piece.
    Carried,
    /// In [`Problem::common_scratch`].
    Common,
}

/// Memory that is needed for a while. Time is counted in calls.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub first: usize,
    pub last: usize,
    pub bytes: u64,
    pub alignment: u64,
}

impl Buffer {
    pub(crate) const NOTHING: Self = Self { first: 0, last: 0, bytes: 0, alignment: LINE };
}

/// What the calls of a loop over pieces need of a stay.
#[derive(Clone, Copy)]
enum Need {
    Nothing,
    Band(Band),
    Whole,
}

impl Stay {
    /// What it holds of each row, if that is not all.
    pub(crate) fn band(&self) -> Option<Band> {
        match self.holding {
            Holding::Strips(_, band) => Some(band),
            _ => None,
        }
    }
}

impl Schedule<'_> {
    pub(super) fn choose_holdings(&mut self) {
        let mut needs = Vec::new();
        for stage in 0..self.stages.len() as u32 {
            if self.turns[stage as usize].split.is_some() {
                needs.resize(self.stays.len(), Need::Nothing);
                self.spread_halos(stage, &mut needs);
            }
        }
        for at in 0..self.stays.len() {
            let need = needs.get(at).copied().unwrap_or(Need::Nothing);
            self.stays[at].holding = self.holding(&self.stays[at], need);
        }
        (0..self.stages.len() as u32).for_each(|stage| self.hand_down(stage));
    }

    /// Works back from the last call, so that each computes as much as its readers need.
    fn spread_halos(&mut self, stage: u32, needs: &mut [Need]) {
        let calls = self.calls_of(stage);
        let operands =
            self.calls[calls.start].operands.start..self.calls[calls.end - 1].operands.end;
        self.operands[operands].iter().for_each(|&stay| needs[stay] = Need::Nothing);
        for call in calls.rev() {
            let mut portion = self.portion(call, stage).expect("the stage is split");
            let inputs = self.problem.graph.nodes[self.calls[call].node].inputs.len();
            let stays = &self.operands[self.calls[call].operands.clone()];
            for (operand, &stay) in stays.iter().enumerate().skip(inputs) {
                if let Need::Band(needed) = needs[stay] {
                    portion.widen(operand, needed);
                }
            }
            for (operand, &stay) in stays.iter().enumerate() {
                needs[stay] = match (needs[stay], portion.band(operand)) {
                    (Need::Nothing, Some(band)) => Need::Band(band),
                    (Need::Band(other), Some(band)) => Need::Band(hull(band, other)),
                    _ => Need::Whole,
                };
            }
            self.calls[call].margins = portion.share().band.margins;
        }
    }

    fn holding(&self, stay: &Stay, need: Need) -> Holding {
        let (problem, stage) = (self.problem, stay.first());
        let turns = self.turns[stage as usize];
        if stay.uses.len() > 1 || stay.arrival == Arrival::Resident {
            return Holding::Whole;
        }
        let slots = |count: u32, bytes: u64| Slots {
            count: if stay.is_moved() { count } else { 1 },
            stride: bytes.next_multiple_of(alignment(stay, bytes)),
        };
        if let (Some(split), Need::Band(mut band)) = (turns.split, need)
            && problem.moves_in_pieces(stay.value, split.grain)
        {
            if alignment(stay, 4 * u64::from(band.step.get())) == PAGE {
                let floats = PAGE as u32 / 4;
                band.margins = band.margins.map(|m| m.div_ceil(floats).saturating_mul(floats));
            }
            // What is updated in place has bands on their way in and on their way out.
            let ways = u32::from(stay.is_loaded()) + u32::from(stay.store.is_some());
            let count = self.lookaheads[stage as usize].saturating_mul(ways).saturating_add(1);
            return Holding::Strips(slots(count.min(self.count(stage)), band_bytes(band)), band);
        }
        if !problem.is_batched(stay.value) {
            return Holding::Whole;
        }
        let groups = problem.job.batch.div_ceil(turns.tiling.rows);
        let count = groups.min(self.rows_ahead(stage).saturating_add(1));
        Holding::Ring(slots(count, problem.row_bytes(stay.value) * u64::from(turns.tiling.rows)))
    }

    /// How many groups of whole rows a stage's transfers run ahead.
    pub(crate) fn rows_ahead(&self, stage: u32) -> u32 {
        self.lookaheads[stage as usize] / self.turns[stage as usize].tiling.pieces
    }

    /// Lets values that a sweep begins take the memory of those that it ends.
    fn hand_down(&mut self, stage: u32) {
        if self.count(stage) == 1 || self.turns[stage as usize].split.is_some() {
            return;
        }
        let problem = self.problem;
        let mut spent: Vec<usize> = Vec::new();
        for call in self.calls_of(stage) {
            let operands = &self.operands[self.calls[call].operands.clone()];
            let lasting = |stay: &Stay| stay.uses.len() > 1 && problem.is_batched(stay.value);
            for &at in operands {
                let stay = &self.stays[at];
                if lasting(stay) && *stay.calls.start() == call && !stay.is_loaded() {
                    let bytes = |at: usize| problem.row_bytes(self.stays[at].value);
                    if let Some(found) = spent.iter().position(|&other| bytes(other) == bytes(at)) {
                        self.stays[at].holding = Holding::Inherited(spent.remove(found));
                    }
                }
            }
            for &at in operands {
                let stay = &self.stays[at];
                let has_left = stay.store.is_none_or(|store| store.until < stage);
                if lasting(stay) && *stay.calls.end() == call && has_left && !spent.contains(&at) {
                    spent.push(at);
                }
            }
        }
    }

    /// The stay whose buffer this one is in.
    pub(crate) fn owner(&self, mut stay: usize) -> usize {
        while let Holding::Inherited(earlier) = self.stays[stay].holding {
            stay = earlier;
        }
        stay
    }

    /// The memory that a stay needs. A resident state's is not counted.
    pub(crate) fn buffer(&self, stay: &Stay) -> Buffer {
        let whole = Slots { count: 1, stride: self.problem.whole_bytes(stay.value) };
        let (slots, changes_each_turn) = match stay.holding {
            Holding::Whole | Holding::Inherited(_) => (whole, false),
            Holding::Ring(slots) => (slots, self.turns[stay.first() as usize].split.is_none()),
            Holding::Strips(slots, _) => (slots, true),
        };
        // What outlives one turn of a loop needs its memory throughout the loop.
        let in_loop = |stage| self.count(stage) > 1 && (!changes_each_turn || stay.is_moved());
        let stage_end = |stage| self.calls_of(stage).end - 1;
        let first = match stay.arrival {
            Arrival::Resident => return Buffer::NOTHING,
            Arrival::Loaded(stage) => self.calls_of(stage).start,
            _ if in_loop(stay.first()) => self.calls_of(stay.first()).start,
            _ => *stay.calls.start(),
        };
        let used = if in_loop(stay.last()) { stage_end(stay.last()) } else { *stay.calls.end() };
        let last = stay.store.map_or(used, |store| used.max(stage_end(store.until)));
        let alignment = alignment(stay, slots.stride);
        let bytes = u64::from(slots.count) * slots.stride.next_multiple_of(alignment);
        Buffer { first, last, bytes, alignment }
    }

    /// One for each stay, then each call's own scratch, and last the common scratch.
    pub(crate) fn buffers(&self) -> Vec<Buffer> {
        let mut buffers = Vec::with_capacity(self.stays.len() + self.calls.len() + 1);
        buffers.extend(self.stays.iter().map(|stay| self.buffer(stay)));
        for (at, stay) in self.stays.iter().enumerate().rev() {
            if let Holding::Inherited(earlier) = stay.holding {
                let heir = std::mem::replace(&mut buffers[at], Buffer::NOTHING);
                let owner = &mut buffers[earlier];
                (owner.last, owner.bytes) = (heir.last, owner.bytes.max(heir.bytes));
                owner.alignment = owner.alignment.max(heir.alignment);
            }
        }
        for stage in 0..self.stages.len() as u32 {
            let calls = self.calls_of(stage);
            buffers.extend(calls.clone().map(|call| {
                let own = Buffer { bytes: self.scratch_bytes(call), ..Buffer::NOTHING };
                match self.scratch_of(call, stage) {
                    Scratch::Carried => Buffer { first: calls.start, last: calls.end - 1, ..own },
                    Scratch::Common => Buffer::NOTHING,
                    Scratch::Own => Buffer { first: call, last: call, ..own },
                }
            }));
        }
        let (last, bytes) = (self.calls.len().saturating_sub(1), self.problem.common_scratch);
        buffers.push(Buffer { first: 0, last, bytes, alignment: LINE });
        buffers
    }

    pub(crate) fn scratch_of(&self, call: usize, stage: u32) -> Scratch {
        if self.portion(call, stage).is_some_and(|portion| portion.divided.carries) {
            Scratch::Carried
        } else if (1..=self.problem.common_scratch).contains(&self.scratch_bytes(call)) {
            Scratch::Common
        } else {
            Scratch::Own
        }
    }

    pub(crate) fn scratch_bytes(&self, call: usize) -> u64 {
        self.problem.scratch[self.calls[call].node].next_multiple_of(LINE)
    }

    /// The bytes in use during each call.
    pub(crate) fn live_bytes(&self) -> Vec<u64> {
        let mut changes = vec![0i64; self.calls.len() + 1];
        for buffer in self.buffers().into_iter().filter(|buffer| buffer.bytes > 0) {
            changes[buffer.first] += buffer.bytes as i64;
            changes[buffer.last + 1] -= buffer.bytes as i64;
        }
        let live = changes[..self.calls.len()].iter().scan(self.resident_bytes, |live, &change| {
            *live = live.saturating_add_signed(change);
            Some(*live)
        });
        live.collect()
    }

    /// What each turn of a stage uses of a stay, if that could pass through in bands.
    pub(crate) fn band_of(&self, at: usize, stage: u32) -> Option<Band> {
        let split = self.turns[stage as usize].split?;
        let uses = self.calls_of(stage).flat_map(|call| {
            let operands = self.operands[self.calls[call].operands.clone()].iter().enumerate();
            let own = operands.filter(move |&(_, &stay)| stay == at);
            own.map(move |(operand, _)| self.portion(call, stage)?.band(operand))
        });
        let band = uses.reduce(|a, b| Some(hull(a?, b?)))?;
        band.filter(|_| self.problem.moves_in_pieces(self.stays[at].value, split.grain))
    }

    /// Roughly what a value would take in a stage if it only passed through.
    pub(crate) fn passing_bytes(&self, stay: &Stay, stage: u32) -> u64 {
        let (problem, turns) = (self.problem, self.turns[stage as usize]);
        let tiles = match turns.split {
            Some(split) if problem.moves_in_pieces(stay.value, split.grain) => {
                if problem.is_batched(stay.value) { self.count(stage) } else { turns.tiling.pieces }
            }
            _ if problem.is_batched(stay.value) => problem.job.batch.div_ceil(turns.tiling.rows),
            _ => 1,
        };
        let held = tiles.min(self.lookaheads[stage as usize].saturating_add(1));
        (problem.whole_bytes(stay.value)).div_ceil(tiles.into()) * u64::from(held)
    }
}

/// The room that a state takes if it never leaves.
pub(crate) fn resident_size(problem: &Problem, id: StateId) -> u64 {
    problem.state_bytes(id).next_multiple_of(LINE)
}

fn alignment(stay: &Stay, bytes: u64) -> u64 {
    if stay.is_moved() && bytes >= PAGE { PAGE } else { LINE }
}
