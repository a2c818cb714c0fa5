//! What follows from a set of cuts: when each value is in memory, and what that costs.

use std::ops::{Range, RangeInclusive};

use smallvec::{SmallVec, smallvec};
use tightfit_graph::{Origin, StateId, ValueId};

use crate::cost::{self, Load};
use crate::cuts::{Cuts, Return};
use crate::problem::{LINE, PAGE, Problem, reads_output};
use crate::stage::Stage;

/// Recomputation nests no deeper than this, which bounds the planner's stack.
const MAX_REPLAY_DEPTH: u32 = 96;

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
}

/// One appearance of a node.
pub(crate) struct Call {
    pub node: usize,
    pub replay: bool,
    /// The stays of its inputs and outputs, in [`Schedule::operands`].
    pub operands: Range<usize>,
}

/// Memory that is needed for a while. Time is counted in calls.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub first: usize,
    pub last: usize,
    pub bytes: u64,
    pub alignment: u64,
}

pub(crate) struct Schedule<'a> {
    pub problem: &'a Problem<'a>,
    pub stages: &'a [Stage],
    pub lookahead: u32,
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
    pub(crate) fn new(
        problem: &'a Problem<'a>,
        stages: &'a [Stage],
        lookahead: u32,
        cuts: &Cuts,
    ) -> Self {
        let mut stage_of = vec![0; problem.graph.nodes.len()];
        for (stage, index) in stages.iter().zip(0..) {
            stage.nodes.iter().for_each(|&node| stage_of[node] = index);
        }
        let resident = problem.job.states.iter().filter(|(id, _)| !cuts.on_disk[id.index()]);
        let mut schedule = Self {
            problem,
            stages,
            lookahead,
            stays: Vec::new(),
            calls: Vec::new(),
            operands: Vec::new(),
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
        schedule
    }

    /// Adds a call after whatever brings its inputs back. `depth` is 0 unless it is a replay.
    fn call(&mut self, index: usize, stage: u32, cuts: &Cuts, depth: u32) {
        let node = &self.problem.graph.nodes[index];
        node.inputs.iter().for_each(|&id| self.fetch(id, stage, cuts, depth));
        for (output, &id) in node.outputs.iter().enumerate() {
            let state = self.problem.graph.state(id);
            if state.is_some_and(|state| !cuts.on_disk[state.index()] || reads_output(node, output))
            {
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
            replay: depth > 0,
            operands: start..self.operands.len(),
        });
    }

    /// Makes sure that a value is in memory in this stage.
    fn fetch(&mut self, id: ValueId, stage: u32, cuts: &Cuts, depth: u32) {
        let resident =
            self.problem.graph.state(id).is_some_and(|state| !cuts.on_disk[state.index()]);
        let Some(latest) = self.latest[id.index()] else {
            return self.begin(
                id,
                stage,
                if resident { Arrival::Resident } else { Arrival::Loaded(stage) },
            );
        };
        let cut = cuts.between(id, self.stays[latest].last(), stage).filter(|_| !resident);
        let replays = cut == Some(Return::Recompute) && depth < MAX_REPLAY_DEPTH;
        match (cut, replays.then(|| self.replayable(id, stage)).flatten()) {
            (_, Some(node)) => self.call(node, stage, cuts, depth + 1),
            (Some(_), _) if self.is_loadable(id) => self.begin(id, stage, Arrival::Loaded(stage)),
            _ if self.stays[latest].last() == stage => {}
            _ => self.stays[latest].uses.push(stage),
        }
    }

    fn begin(&mut self, value: ValueId, stage: u32, arrival: Arrival) {
        let previous = self.latest[value.index()].replace(self.stays.len());
        let (uses, calls) = (smallvec![stage], usize::MAX..=usize::MAX);
        self.stays.push(Stay { value, arrival, uses, calls, written: None, store: None, previous });
    }

    pub(crate) fn is_loadable(&self, id: ValueId) -> bool {
        match self.problem.graph.value(id).origin {
            Origin::Input(_) => true,
            Origin::State(state) => self.problem.is_movable(state),
            Origin::Computed => self.problem.job.swap,
        }
    }

    /// The node that would compute a value again in `stage`, if that gives the same bits.
    pub(crate) fn replayable(&self, id: ValueId, stage: u32) -> Option<usize> {
        let Problem { graph, writers, .. } = self.problem;
        let index = writers[id.index()].filter(|_| graph.value(id).batched)?;
        let node = &graph.nodes[index];
        let overwritten = |input: &ValueId| {
            writers[input.index()].is_some_and(|w| w > index && self.stage_of[w] <= stage)
        };
        (node.outputs.len() == 1 && !node.inputs.iter().any(overwritten)).then_some(index)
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
            if goes_home || self.is_swapped(value) || self.problem.output_column(value).is_some() {
                self.stays[at].store = Some(Store { stage, until: stage });
            }
        }
    }

    /// Starts loads `lookahead` tiles early, and lets stores finish as many tiles late.
    fn widen_transfers(&mut self) {
        // Between sweeps, only stages that move data take time worth hiding behind.
        let mut turns: Vec<u32> =
            self.stages.iter().map(|s| s.tile_rows.map_or(0, |_| s.tiles)).collect();
        for stay in &self.stays {
            let moves =
                [stay.is_loaded().then(|| stay.first()), stay.store.map(|store| store.stage)];
            for stage in moves.into_iter().flatten() {
                turns[stage as usize] = turns[stage as usize].max(1);
            }
        }
        let lookahead = self.lookahead;
        let reach = |stages: &mut dyn Iterator<Item = u32>| {
            let mut covered = 0;
            stages
                .take_while(|&stage| {
                    let more = covered < lookahead;
                    covered = covered.saturating_add(turns[stage as usize]);
                    more
                })
                .last()
        };
        // Backwards, so that a store knows when the first load after it starts.
        let mut next_load = vec![self.stages.len() as u32; self.latest.len()];
        for at in (0..self.stays.len()).rev() {
            let (value, first) = (self.stays[at].value, self.stays[at].first());
            if let Some(store) = &mut self.stays[at].store {
                let until = reach(&mut (store.stage + 1..next_load[value.index()]));
                store.until = until.unwrap_or(store.stage);
            }
            if self.stays[at].is_loaded() {
                let earliest =
                    self.stays[at].previous.map_or(0, |before| self.stays[before].last() + 1);
                let start = reach(&mut (earliest..first).rev()).unwrap_or(first);
                self.stays[at].arrival = Arrival::Loaded(start);
                next_load[value.index()] = start;
            }
        }
    }

    /// For a stay that holds only a few tiles at a time: how many, and the bytes between them.
    pub(crate) fn ring(&self, stay: &Stay) -> Option<(u32, u64)> {
        let stage = &self.stages[stay.first() as usize];
        let rows = stage
            .tile_rows
            .filter(|_| stay.uses.len() == 1 && self.problem.is_batched(stay.value))?;
        let slots =
            if is_moved(stay) { stage.tiles.min(self.lookahead.saturating_add(1)) } else { 1 };
        let bytes = self.problem.row_bytes(stay.value) * u64::from(rows);
        Some((slots, bytes.next_multiple_of(alignment(stay, bytes))))
    }

    /// The memory behind a stay, unless it is a resident state.
    pub(crate) fn buffer(&self, stay: &Stay) -> Option<Buffer> {
        let ring = self.ring(stay);
        let stage_start = |stage: u32| self.starts[stage as usize];
        let stage_end = |stage: u32| self.starts[stage as usize + 1] - 1;
        // What outlives one turn of a loop needs its memory throughout the loop.
        let in_turn = ring.is_some() && !is_moved(stay);
        let in_loop = |stage: u32| self.stages[stage as usize].tiles > 1 && !in_turn;
        let first = match stay.arrival {
            Arrival::Resident => return None,
            Arrival::Loaded(stage) => stage_start(stage),
            _ if in_loop(stay.first()) => stage_start(stay.first()),
            _ => *stay.calls.start(),
        };
        let used = if in_loop(stay.last()) { stage_end(stay.last()) } else { *stay.calls.end() };
        let last = stay.store.map_or(used, |store| used.max(stage_end(store.until)));
        let whole = self.problem.whole_bytes(stay.value);
        let (slots, stride) = ring.unwrap_or((1, whole));
        let alignment = alignment(stay, stride);
        let bytes = u64::from(slots) * stride.next_multiple_of(alignment);
        Some(Buffer { first, last, bytes, alignment })
    }

    pub(crate) fn scratch(&self, call: usize) -> Buffer {
        let bytes = self.problem.scratch[self.calls[call].node].next_multiple_of(LINE);
        Buffer { first: call, last: call, bytes, alignment: LINE }
    }

    /// The bytes in use during each call.
    pub(crate) fn live_bytes(&self) -> Vec<u64> {
        let mut changes = vec![0i64; self.calls.len() + 1];
        let stays = self.stays.iter().filter_map(|stay| self.buffer(stay));
        for buffer in stays.chain((0..self.calls.len()).map(|call| self.scratch(call))) {
            changes[buffer.first] += buffer.bytes as i64;
            changes[buffer.last + 1] -= buffer.bytes as i64;
        }
        let live = changes[..self.calls.len()].iter().scan(self.resident_bytes, |live, &change| {
            *live = live.saturating_add_signed(change);
            Some(*live)
        });
        live.collect()
    }

    /// The time to move a value in the tiles of `stage`.
    pub(crate) fn transfer_seconds(&self, id: ValueId, stage: u32) -> f64 {
        let tiles = if self.problem.is_batched(id) { self.stages[stage as usize].tiles } else { 1 };
        cost::transfer(self.problem.whole_bytes(id), tiles)
    }

    pub(crate) fn compute_seconds(&self, node: usize, stage: u32) -> f64 {
        cost::compute(self.problem, node, self.stages[stage as usize].tile_rows.unwrap_or(1))
    }

    /// What each stage has to do. A value that rows share moves during a stage beside its own.
    pub(crate) fn loads(&self) -> Vec<Load> {
        let mut loads = vec![Load::default(); self.stages.len()];
        for (load, stage) in loads.iter_mut().zip(0u32..) {
            let calls = &self.calls[self.starts[stage as usize]..self.starts[stage as usize + 1]];
            load.compute = calls.iter().map(|call| self.compute_seconds(call.node, stage)).sum();
        }
        for stay in &self.stays {
            let mut charge = |own: u32, beside: u32| {
                let stage = if self.problem.is_batched(stay.value) { own } else { beside };
                loads[stage as usize].transfer += self.transfer_seconds(stay.value, own);
            };
            if let Arrival::Loaded(start) = stay.arrival {
                charge(stay.first(), start);
            }
            if let Some(store) = stay.store {
                charge(store.stage, store.until);
            }
        }
        loads
    }

    pub(crate) fn seconds(&self, loads: &[Load]) -> f64 {
        let stages = loads.iter().zip(self.stages);
        stages.map(|(load, stage)| load.seconds(stage.tiles, self.lookahead)).sum()
    }
}

/// The room that a state takes if it never leaves.
pub(crate) fn resident_size(problem: &Problem, id: StateId) -> u64 {
    problem.state_bytes(id).next_multiple_of(LINE)
}

fn is_moved(stay: &Stay) -> bool {
    stay.is_loaded() || stay.store.is_some()
}

fn alignment(stay: &Stay, bytes: u64) -> u64 {
    if is_moved(stay) && bytes >= PAGE { PAGE } else { LINE }
}
