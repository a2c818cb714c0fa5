//! Writes a schedule's instructions. The ops are added once a plan is chosen.

use tightfit_program::{Action, Instruction, Phase, Place, Program, Space, Transfer};

use crate::layout::Layout;
use crate::schedule::{Arrival, Schedule};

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
    for (stage, traffic) in emitter.routes().iter().enumerate() {
        emitter.stage(stage, traffic);
    }
    let mut program = emitter.program;
    program.code.shrink_to_fit();
    program.places.shrink_to_fit();
    program.transfers.shrink_to_fit();
    program
}

impl Emitter<'_> {
    fn routes(&mut self) -> Vec<Traffic> {
        let (schedule, layout) = (self.schedule, self.layout);
        let mut traffic = vec![Traffic::default(); schedule.stages.len()];
        for (index, stay) in schedule.stays.iter().enumerate() {
            let tiled = schedule.problem.is_batched(stay.value);
            let mut route = |from: Place, to: Place, stage: u32, call: usize| {
                let rows = schedule.stages[stage as usize].tile_rows.filter(|_| tiled);
                let tile_rows = rows.unwrap_or(self.program.batch);
                self.program.transfers.push(Transfer { from, to, tile_rows });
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

    fn stage(&mut self, index: usize, traffic: &Traffic) {
        let stage = &self.schedule.stages[index];
        let calls = self.schedule.starts[index]..self.schedule.starts[index + 1];
        // Stays are in order of first use, so the most urgent loads start first.
        for &load in &traffic.loads_starting {
            let count = if load.tiled { self.depth(load) } else { 1 };
            if count > 0 {
                self.push(load.call, Action::Start { transfer: load.transfer, ahead: 0, count });
            }
        }

        let head = self.program.code.len();
        if let Some(tile_rows) = stage.tile_rows {
            self.push(calls.start, Action::Loop { tile_rows, len: 0 });
        }
        for &load in traffic.loads_used.iter().filter(|load| load.tiled) {
            let ahead = self.depth(load);
            self.push(load.call, Action::Start { transfer: load.transfer, ahead, count: 1 });
        }
        for call in calls {
            for load in traffic.loads_used.iter().filter(|load| load.call == call) {
                self.push(call, Action::Wait { transfer: load.transfer, before: 1 });
            }
            let stores = || traffic.stores_starting.iter().filter(|s| s.tiled && s.call == call);
            for store in stores() {
                if let Some((slots, _)) = self.schedule.ring(&self.schedule.stays[store.stay]) {
                    // The tile that had this slot before must have left.
                    let before = 1 - slots as i32;
                    self.push(call, Action::Wait { transfer: store.transfer, before });
                }
            }
            self.compute(call);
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
        let stage = &self.schedule.stages[self.schedule.stays[load.stay].first() as usize];
        self.schedule.lookahead.min(stage.tiles)
    }

    fn start_store(&mut self, store: &Route) {
        self.push(store.call, Action::Start { transfer: store.transfer, ahead: 0, count: 1 });
    }

    fn compute(&mut self, index: usize) {
        let call = &self.schedule.calls[index];
        let node = &self.schedule.problem.graph.nodes[call.node];
        let places = self.program.places.len() as u32;
        let stays = &self.schedule.operands[call.operands.clone()];
        self.program.places.extend(stays.iter().map(|&stay| self.layout.in_memory(stay)));
        self.program.places.push(self.layout.scratch(index));
        let (inputs, outputs) = (node.inputs.len() as u8, node.outputs.len() as u8);
        self.push(index, Action::Compute { op: call.node as u32, places, inputs, outputs });
    }

    fn push(&mut self, call: usize, action: Action) {
        let call = &self.schedule.calls[call];
        let node = &self.schedule.problem.graph.nodes[call.node];
        let phase = match node.phase {
            _ if call.replay => Phase::Recompute,
            tightfit_graph::Phase::Forward => Phase::Forward,
            tightfit_graph::Phase::Backward => Phase::Backward,
            tightfit_graph::Phase::Update => Phase::Update,
        };
        self.program.code.push(Instruction { action, layer: node.layer, phase });
    }
}
