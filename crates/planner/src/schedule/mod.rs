//! What follows from a set of cuts: when each value is in memory, and what that costs.

mod holding;
mod timing;

use std::ops::{Range, RangeInclusive};

pub(crate) use holding::{Buffer, Holding, Scratch, resident_size};
use smallvec::{SmallVec, smallvec};
use tightfit_graph::{Origin, ValueId};
use tightfit_program::Phase;

use crate::cuts::{Cuts, Return};
use crate::pace::Grain;
use crate::problem::Problem;
use crate::stage::Stage;
use crate::turns::{Portion, Turns};

/// How a stay begins.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arrival {
    /// It is a state that never leaves.
    Resident,
    Computed,
    Recomputed,
    /// By a transfer that starts in this stage.
    Loaded(u32),
}

/// A copy of a stay to the swap file or the results.
#[derive(Clone, Copy)]
pub(crate) struct Store {
    /// The stage that writes the value.
    pub stage: u32,
    /// The stage at whose end the copy must be done.
    pub until: u32,
}

/// One unbroken period that a value spends in memory.
pub(crate) struct Stay {
    pub value: ValueId,
    pub arrival: Arrival,
    /// The stages that use it, in order.
    pub uses: SmallVec<[u32; 4]>,
    /// The first and last calls that use it.
    pub calls: RangeInclusive<usize>,
    /// The stage that writes it, unless that only recomputes it.
    pub written: Option<u32>,
    pub store: Option<Store>,
    /// The same value's stay before this one.
    pub previous: Option<usize>,
    pub holding: Holding,
}

impl Stay {
    pub(crate) fn first(&self) -> u32 {
        self.uses[0]
    }

    pub(crate) fn last(&self) -> u32 {
        self.uses[self.uses.len() - 1]
    }

    pub(crate) fn is_loaded(&self) -> bool {
        matches!(self.arrival, Arrival::Loaded(_))
    }

    pub(crate) fn is_moved(&self) -> bool {
        self.is_loaded() || self.store.is_some()
    }
}

/// One appearance of a node.
pub(crate) struct Call {
    pub node: usize,
    /// How many calls wait for it, one on another, if it is a replay; otherwise 0.
    pub depth: u8,
    /// The stays of its inputs and outputs, in [`Schedule::operands`].
    pub operands: Range<usize>,
    /// In a loop over pieces, the units beyond its own that each piece computes.
    pub margins: [u32; 2],
}

pub(crate) struct Schedule<'a> {
    pub problem: &'a Problem<'a>,
    pub stages: &'a [Stage],
    /// For each stage, how it loops.
    pub turns: Vec<Turns>,
    /// For each stage, as in its [`Manner`](crate::cuts::Manner).
    pub lookaheads: Vec<u32>,
    pub stays: Vec<Stay>,
    pub calls: Vec<Call>,
    pub operands: Vec<usize>,
    /// Where each stage's calls start, and where the last one's end.
    pub starts: Vec<usize>,
    /// For each value, its last stay.
    pub latest: Vec<Option<usize>>,
    /// For each node, the stage that runs it first.
    pub stage_of: Vec<u32>,
    /// The size of the states that never leave.
    pub resident_bytes: u64,
}

impl<'a> Schedule<'a> {
    pub(crate) fn new(problem: &'a Problem<'a>, stages: &'a [Stage], cuts: &Cuts) -> Self {
        let mut stage_of = vec![0; problem.graph.nodes.len()];
        for (stage, index) in stages.iter().zip(0..) {
            stage.nodes.iter().for_each(|&node| stage_of[node] = index);
        }
        let resident = problem.job.states.iter().filter(|(id, _)| !cuts.on_disk[id.index()]);
        let mut schedule = Self {
            problem,
            stages,
            turns: stages
                .iter()
                .zip(&cuts.manners)
                .map(|(s, m)| s.ladder[m.rung as usize])
                .collect(),
            lookaheads: cuts.manners.iter().map(|manner| manner.lookahead).collect(),
            stays: Vec::with_capacity(problem.graph.values.len()),
            calls: Vec::with_capacity(problem.graph.nodes.len()),
            operands: Vec::with_capacity(4 * problem.graph.nodes.len()),
            starts: vec![0],
            latest: vec![None; problem.graph.values.len()],
            stage_of,
            resident_bytes: resident.map(|(id, _)| resident_size(problem, id)).sum(),
        };
        for (stage, index) in stages.iter().zip(0..) {
            stage.nodes.iter().for_each(|&node| schedule.call(node, index, cuts, 0));
            schedule.starts.push(schedule.calls.len());
        }
        schedule.add_stores();
        schedule.widen_transfers();
        schedule.choose_holdings();
        schedule
    }

    /// Whether it is near the bound on its size. From then on, whatever can be loaded is.
    pub(crate) fn is_long(&self) -> bool {
        self.operands.len() > self.problem.max_operands / 3 * 2
    }

    pub(crate) fn calls_of(&self, stage: u32) -> Range<usize> {
        self.starts[stage as usize]..self.starts[stage as usize + 1]
    }

    /// How many turns a stage's loop has.
    pub(crate) fn count(&self, stage: u32) -> u32 {
        self.turns[stage as usize].tiling.count(self.problem.job.batch)
    }

    /// The part of the step that a call belongs to.
    pub(crate) fn phase(&self, call: usize) -> Phase {
        let Call { node, depth, .. } = self.calls[call];
        match self.problem.graph.nodes[node].phase {
            _ if depth > 0 => Phase::Recompute,
            tightfit_graph::Phase::Forward => Phase::Forward,
            tightfit_graph::Phase::Backward => Phase::Backward,
            tightfit_graph::Phase::Update => Phase::Update,
        }
    }

    /// What a call does in each turn, if its stage loops over pieces.
    pub(crate) fn portion(&self, call: usize, stage: u32) -> Option<Portion<'a>> {
        let Call { node, margins, .. } = self.calls[call];
        let portion = self.turns[stage as usize].split?.portion(self.problem, node);
        Some(portion.expect("a stage has only nodes that can take part").with_margins(margins))
    }

    /// Adds a call after whatever brings its inputs back. `depth` is 0 unless it is a replay.
    fn call(&mut self, index: usize, stage: u32, cuts: &Cuts, depth: u8) {
        let node = &self.problem.graph.nodes[index];
        node.inputs.iter().for_each(|&id| self.fetch(id, stage, cuts, depth));
        for (output, &id) in node.outputs.iter().enumerate() {
            let state = self.problem.graph.state(id);
            let in_place = || node.op.kernel().reads_output(output);
            if state.is_some_and(|state| !cuts.on_disk[state.index()] || in_place()) {
                self.fetch(id, stage, cuts, depth);
            } else {
                self.begin(
                    id,
                    stage,
                    if depth > 0 { Arrival::Recomputed } else { Arrival::Computed },
                );
            }
        }
        let (start, at) = (self.operands.len(), self.calls.len());
        for (position, id) in node.operands().enumerate() {
            let latest = self.latest[id.index()].expect("it was just fetched or begun");
            let stay = &mut self.stays[latest];
            stay.calls = at.min(*stay.calls.start())..=at;
            if position >= node.inputs.len() && depth == 0 {
                stay.written = Some(stage);
            }
            self.operands.push(latest);
        }
        self.calls.push(Call {
            node: index,
            depth,
            operands: start..self.operands.len(),
            margins: [0; 2],
        });
    }

    /// Makes sure that a value is in memory in this stage.
    fn fetch(&mut self, id: ValueId, stage: u32, cuts: &Cuts, depth: u8) {
        let resident =
            self.problem.graph.state(id).is_some_and(|state| !cuts.on_disk[state.index()]);
        let Some(latest) = self.latest[id.index()] else {
            return self.begin(
                id,
                stage,
                if resident { Arrival::Resident } else { Arrival::Loaded(stage) },
            );
        };
        let last = self.stays[latest].last();
        let is_too_large = last < stage && self.problem.whole_bytes(id) > self.problem.job.chunk;
        let cut = cuts.between(id, last, stage).or(is_too_large.then_some(Return::Load));
        let cut = cut.filter(|_| !resident);
        // A schedule that is over its bound will be given up, and must not take memory meanwhile.
        let replays = cut == Some(Return::Recompute)
            && depth < cuts.manners[stage as usize].depth
            && self.operands.len() <= self.problem.max_operands;
        match (cut, replays.then(|| self.replayable(id, stage)).flatten()) {
            (_, Some(node)) => self.call(node, stage, cuts, depth + 1),
            (Some(_), _) if self.problem.is_loadable(id) => {
                self.begin(id, stage, Arrival::Loaded(stage))
            }
            _ if last == stage => {}
            _ => self.stays[latest].uses.push(stage),
        }
    }

    fn begin(&mut self, value: ValueId, stage: u32, arrival: Arrival) {
        let previous = self.latest[value.index()].replace(self.stays.len());
        let (uses, calls) = (smallvec![stage], usize::MAX..=usize::MAX);
        let (written, store, holding) = (None, None, Holding::Whole);
        self.stays.push(Stay { value, arrival, uses, calls, written, store, previous, holding });
    }

    /// The node that would compute a value again in `stage`, if that gives the same bits.
    pub(crate) fn replayable(&self, id: ValueId, stage: u32) -> Option<usize> {
        let Problem { graph, writers, .. } = self.problem;
        let index = writers[id.index()].filter(|_| graph.value(id).batched)?;
        let node = &graph.nodes[index];
        let overwritten = |input: &ValueId| {
            writers[input.index()].is_some_and(|w| w > index && self.stage_of[w] <= stage)
        };
        let fits = self.can_replay_in(index, self.turns[stage as usize]);
        (node.outputs.len() == 1 && fits && !node.inputs.iter().any(overwritten)).then_some(index)
    }

    /// Whether a node could supply any reader in a loop, turn by turn.
    pub(crate) fn can_replay_in(&self, index: usize, turns: Turns) -> bool {
        let Some(split) = turns.split else { return true };
        let output = self.problem.graph.nodes[index].outputs[0];
        split.grain == Grain::Rows
            && !self.problem.paces(split.grain).needed_whole[output.index()]
            && split.portion(self.problem, index).is_some()
    }

    /// A value's stays, last first.
    pub(crate) fn stays_of(&self, id: ValueId) -> impl Iterator<Item = &Stay> {
        let indices = std::iter::successors(self.latest[id.index()], |&at| self.stays[at].previous);
        indices.map(|at| &self.stays[at])
    }

    /// Whether a computed value is copied to the swap file.
    pub(crate) fn is_swapped(&self, id: ValueId) -> bool {
        self.problem.graph.value(id).origin == Origin::Computed
            && self.stays_of(id).any(Stay::is_loaded)
    }

    fn add_stores(&mut self) {
        for at in 0..self.stays.len() {
            let Stay { value, arrival, written: Some(stage), .. } = self.stays[at] else {
                continue;
            };
            let goes_home =
                self.problem.graph.state(value).is_some() && arrival != Arrival::Resident;
            if goes_home || self.is_swapped(value) || self.problem.is_delivered(value) {
                self.stays[at].store = Some(Store { stage, until: stage });
            }
        }
    }

    /// Starts loads some tiles early, and lets stores finish as many tiles late.
    fn widen_transfers(&mut self) {
        // Between sweeps, only stages that move data take time worth hiding behind.
        let sweeps = self.stages.iter().zip(0..);
        let mut turns: Vec<u32> =
            sweeps.map(|(stage, at)| if stage.is_sweep { self.count(at) } else { 0 }).collect();
        for stay in &self.stays {
            let moves =
                [stay.is_loaded().then(|| stay.first()), stay.store.map(|store| store.stage)];
            for stage in moves.into_iter().flatten() {
                turns[stage as usize] = self.count(stage);
            }
        }
        let lookaheads = &self.lookaheads;
        let round = |stage: u32| self.stages[stage as usize].round;
        let reach = |own: u32, stages: &mut dyn Iterator<Item = u32>| {
            let mut covered = 0;
            stages
                .take_while(|&stage| {
                    let more = covered < lookaheads[own as usize].min(lookaheads[stage as usize]);
                    covered = covered.saturating_add(turns[stage as usize]);
                    more && round(stage) == round(own)
                })
                .last()
        };
        // Backwards, so that a store knows when the first load after it starts.
        let mut next_load = vec![self.stages.len() as u32; self.latest.len()];
        for at in (0..self.stays.len()).rev() {
            let (value, first) = (self.stays[at].value, self.stays[at].first());
            if let Some(store) = &mut self.stays[at].store {
                let until = reach(store.stage, &mut (store.stage + 1..next_load[value.index()]));
                store.until = until.unwrap_or(store.stage);
            }
            if self.stays[at].is_loaded() {
                let earliest =
                    self.stays[at].previous.map_or(0, |before| self.stays[before].last() + 1);
                // Only its first tiles would start early, but all of it would need room.
                let gradual = self.problem.is_batched(value)
                    && self.stays[at].uses.len() > 1
                    && turns[first as usize] > 2;
                let start = reach(first, &mut (earliest..first).rev()).filter(|_| !gradual);
                let start = start.unwrap_or(first);
                self.stays[at].arrival = Arrival::Loaded(start);
                next_load[value.index()] = start;
            }
        }
    }
}
