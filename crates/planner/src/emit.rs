//! Writes a schedule's instructions. The ops are added once a plan is chosen.

use tightfit_program::{Action, Band, Entry, Instruction, Place, Program, Share, Space, Transfer};

use crate::entries;
use crate::layout::Layout;
use crate::schedule::{Arrival, Holding, Schedule, Stay};
use crate::turns::Portion;

/// A transfer, and the stay that it fills or copies.
#[derive(Clone, Copy)]
struct Route {
    transfer: u32,
    stay: usize,
    /// The call that it serves.
    call: usize,
    /// Whether it moves tile by tile inside a loop.
    tiled: bool,
}

/// The transfers that concern one stage.
#[derive(Clone, Default)]
struct Traffic {
    loads_starting: Vec<Route>,
    loads_used: Vec<Route>,
    stores_starting: Vec<Route>,
    stores_ending: Vec<Route>,
}

struct Emitter<'a> {
    schedule: &'a Schedule<'a>,
    layout: &'a Layout<'a>,
    program: Program,
}

pub(crate) fn emit(schedule: &Schedule, layout: &Layout) -> Program {
    let spaces = vec![(Space::Host, layout.host.height), (Space::Disk, layout.disk.height)];
    let program = Program { batch: schedule.problem.job.batch, spaces, ..Program::default() };
    let mut emitter = Emitter { schedule, layout, program };
    for (traffic, stage) in emitter.routes().iter().zip(0..) {
        emitter.reach_round(schedule.stages[stage as usize].round as usize);
        emitter.stage(stage, traffic);
    }
    emitter.reach_round(schedule.problem.graph.hand_overs.len());
    let mut program = emitter.program;
    program.entries = entries::entries(schedule, &layout.homes);
    program.code.shrink_to_fit();
    program.places.shrink_to_fit();
    program.shares.shrink_to_fit();
    program.transfers.shrink_to_fit();
    program
}

/// About the size that a schedule's program will have, and seldom less.
pub(crate) fn likely_code_bytes(schedule: &Schedule) -> u64 {
    let moves = |stay: &Stay| usize::from(stay.is_loaded()) + usize::from(stay.store.is_some());
    let (calls, transfers) =
        (schedule.calls.len(), schedule.stays.iter().map(moves).sum::<usize>());
    let bytes = (schedule.operands.len() + calls) * size_of::<Place>()
        + calls * size_of::<Share>()
        + entries::most(schedule) * size_of::<Entry>()
        + transfers * size_of::<Transfer>()
        + (schedule.stages.len() + calls + 3 * transfers) * size_of::<Instruction>();
    bytes as u64
}

impl Emitter<'_> {
    fn routes(&mut self) -> Vec<Traffic> {
        let (schedule, layout) = (self.schedule, self.layout);
        let mut traffic = vec![Traffic::default(); schedule.stages.len()];
        for (index, stay) in schedule.stays.iter().enumerate() {
            let band = stay.band();
            let tiled = schedule.problem.is_batched(stay.value) || band.is_some();
            let mut route = |from: Place, to: Place, stage: u32, call: usize| {
                // Margins are loaded, but only each band's own floats are stored.
                let own = |band| Band { margins: [0; 2], ..band };
                let band = if to.space == Space::Host { band } else { band.map(own) };
                let (from, to) = (Place { band, ..from }, Place { band, ..to });
                let tiling = schedule.tiling(stay.value, stage, band);
                self.program.transfers.push(Transfer { from, to, tiling });
                Route {
                    transfer: self.program.transfers.len() as u32 - 1,
                    stay: index,
                    call,
                    tiled,
                }
            };
            let memory = layout.in_memory(index);
            if let Arrival::Loaded(start) = stay.arrival {
                let load =
                    route(layout.source(stay.value), memory, stay.first(), *stay.calls.start());
                traffic[start as usize].loads_starting.push(load);
                traffic[stay.first() as usize].loads_used.push(load);
            }
            let Some(store) = stay.store else { continue };
            let writer = schedule.problem.writers[stay.value.index()];
            let call = stay.calls.clone().find(|&call| Some(schedule.calls[call].node) == writer);
            for destination in layout.destinations(stay.value) {
                let route = route(memory, destination, store.stage, call.expect("it is written"));
                traffic[store.stage as usize].stores_starting.push(route);
                traffic[store.until as usize].stores_ending.push(route);
            }
        }
        traffic
    }

    fn stage(&mut self, stage: u32, traffic: &Traffic) {
        let schedule = self.schedule;
        let (calls, turns) = (schedule.calls_of(stage), schedule.turns[stage as usize]);
        // Stays are in order of first use, so the most urgent loads start first.
        for &load in &traffic.loads_starting {
            let count = if load.tiled { self.depth(load) } else { 1 };
            if count > 0 {
                self.push(load.call, Action::Start { transfer: load.transfer, ahead: 0, count });
            }
        }

        let head = self.program.code.len();
        if schedule.stages[stage as usize].is_sweep || turns.split.is_some() {
            self.push(calls.start, Action::Loop { tiling: turns.tiling, len: 0 });
        }
        let stores = || traffic.stores_starting.iter().filter(|store| store.tiled);
        for &load in traffic.loads_used.iter().filter(|load| load.tiled) {
            let ahead = self.depth(load);
            stores().filter(|s| s.stay == load.stay).for_each(|s| self.free_slot(s, ahead));
            self.push(load.call, Action::Start { transfer: load.transfer, ahead, count: 1 });
        }
        for call in calls {
            for load in traffic.loads_used.iter().filter(|load| load.call == call) {
                self.push(call, Action::Wait { transfer: load.transfer, before: 1 });
            }
            let stores = || stores().filter(|store| store.call == call);
            let computed = stores().filter(|store| !schedule.stays[store.stay].is_loaded());
            computed.for_each(|store| self.free_slot(store, 0));
            self.compute(call, stage);
            stores().for_each(|store| self.start_store(store));
        }
        let len = (self.program.code.len() - head - 1) as u32;
        if let Action::Loop { len: body, .. } = &mut self.program.code[head].action {
            *body = len;
        }

        traffic
            .stores_starting
            .iter()
            .filter(|s| !s.tiled)
            .for_each(|store| self.start_store(store));
        for store in &traffic.stores_ending {
            self.push(store.call, Action::Wait { transfer: store.transfer, before: i32::MAX });
        }
    }

    /// How many tiles of a load are under way beyond the one in use.
    fn depth(&self, load: Route) -> u32 {
        let (schedule, stay) = (self.schedule, &self.schedule.stays[load.stay]);
        let tiling = schedule.tiling(stay.value, stay.first(), stay.band());
        let wanted = if tiling.pieces > 1 {
            schedule.lookaheads[stay.first() as usize]
        } else {
            schedule.rows_ahead(stay.first())
        };
        wanted.min(tiling.count(self.program.batch))
    }

    /// Waits until the tile that had the slot of a coming one has left.
    fn free_slot(&mut self, store: &Route, ahead: u32) {
        let holding = self.schedule.stays[store.stay].holding;
        let (Holding::Ring(slots) | Holding::Strips(slots, _)) = holding else { return };
        let tiling = self.program.transfers[store.transfer as usize].tiling;
        if slots.count < tiling.count(self.program.batch) {
            let before = 1 + ahead as i32 - slots.count as i32;
            self.push(store.call, Action::Wait { transfer: store.transfer, before });
        }
    }

    fn start_store(&mut self, store: &Route) {
        self.push(store.call, Action::Start { transfer: store.transfer, ahead: 0, count: 1 });
    }

    fn compute(&mut self, index: usize, stage: u32) {
        let (schedule, program) = (self.schedule, &mut self.program);
        let (call, portion) = (&schedule.calls[index], schedule.portion(index, stage));
        let node = &schedule.problem.graph.nodes[call.node];
        let action = Action::Compute {
            op: call.node as u32,
            places: program.places.len() as u32,
            inputs: node.inputs.len() as u8,
            outputs: node.outputs.len() as u8,
            batched: schedule.problem.graph.is_batched(node),
            share: portion.map(|_| program.shares.len() as u32),
        };
        for (operand, &stay) in schedule.operands[call.operands.clone()].iter().enumerate() {
            let band = portion.and_then(|portion| portion.band(operand));
            program.places.push(Place { band, ..self.layout.in_memory(stay) });
        }
        program.places.push(self.layout.scratch(index, stage));
        program.shares.extend(portion.map(Portion::share));
        self.push(index, action);
    }

    fn push(&mut self, call: usize, action: Action) {
        let node = &self.schedule.problem.graph.nodes[self.schedule.calls[call].node];
        let phase = self.schedule.phase(call);
        self.program.code.push(Instruction { action, layer: node.layer, phase });
    }

    /// Ends rounds until it is in this one.
    fn reach_round(&mut self, round: usize) {
        self.program.hand_overs.resize(round, self.program.code.len() as u32);
    }
}
