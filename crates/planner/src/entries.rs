//! Says whose each buffer of a schedule is, for a [`Ledger`](tightfit_program::Ledger).

use std::collections::HashMap;

use tightfit_graph::{Layer, Origin, Phase, Role, StateId, ValueId};
use tightfit_program::{Booking, Entry, Place, Space, Use};

use crate::problem::Problem;
use crate::schedule::{Buffer, Schedule, Scratch, resident_size};

/// At most this many are made for a schedule.
pub(crate) fn most(schedule: &Schedule) -> usize {
    let each = schedule.problem.job.states.iter().len() + 2 * schedule.stays.len();
    if schedule.problem.job.accounts { each + 5 * schedule.calls.len() } else { 0 }
}

/// What happens in the arena during a run, in order.
pub(crate) fn entries(schedule: &Schedule, homes: &[Place]) -> Vec<Entry> {
    let problem = schedule.problem;
    if !problem.job.accounts {
        return Vec::new();
    }
    let owners = Owners::new(problem);
    let node_of = |call: usize| &problem.graph.nodes[schedule.calls[call].node];
    // By call, and within one: taking, running, giving back.
    let mut timed: Vec<((usize, u8), Entry)> = Vec::with_capacity(most(schedule));
    for (id, _) in
        problem.job.states.iter().filter(|(id, _)| homes[id.index()].space == Space::Host)
    {
        let ((layer, kind), bytes) = (owners.of_state(id), resident_size(problem, id));
        timed.push(((0, 0), Entry { layer, event: Booking::Keep(kind), bytes }));
    }
    let of_stays = schedule.stays.iter().map(|stay| {
        owners.of_value(stay.value, owners.layers[node_of(*stay.calls.start()).layer as usize])
    });
    let calls = 0..schedule.calls.len();
    let layers = calls.clone().map(|call| owners.layers[node_of(call).layer as usize]);
    let holders = of_stays.chain(layers.clone().map(|layer| (layer, Use::Scratch)));
    let mut buffers = schedule.buffers();
    let common = buffers.pop().map_or(0, |common| common.bytes);
    // What a call leaves of the common scratch is booked to the last layer.
    let mut idle = Vec::with_capacity(calls.len());
    for stage in 0..schedule.stages.len() as u32 {
        for call in schedule.calls_of(stage) {
            let during = |bytes| Buffer { first: call, last: call, bytes, ..Buffer::NOTHING };
            let mut left = common;
            if schedule.scratch_of(call, stage) == Scratch::Common {
                buffers[schedule.stays.len() + call] = during(schedule.scratch_bytes(call));
                left -= schedule.scratch_bytes(call);
            }
            idle.push((during(left), (owners.last, Use::Scratch)));
        }
    }
    for (buffer, (layer, kind)) in buffers.into_iter().zip(holders).chain(idle) {
        let entry = |event| Entry { layer, event, bytes: buffer.bytes };
        if buffer.bytes > 0 {
            timed.push(((buffer.first, 0), entry(Booking::Take(kind))));
            timed.push(((buffer.last, 2), entry(Booking::Give(kind))));
        }
    }
    for (call, layer) in calls.zip(layers) {
        timed.push((
            (call, 1),
            Entry { layer, event: Booking::Run(schedule.phase(call)), bytes: 0 },
        ));
    }
    timed.sort_by_key(|&(time, _)| time);
    timed.iter().map(|&(_, entry)| entry).collect()
}

/// Names owners by the layers of the job's first graph.
struct Owners<'a> {
    problem: &'a Problem<'a>,
    /// For each of this graph's layers.
    layers: Vec<u32>,
    /// It owns what no other does.
    last: u32,
    /// For each state.
    states: Vec<u32>,
    /// For each state, whether a gradient is summed into it.
    sums: Vec<bool>,
}

impl<'a> Owners<'a> {
    fn new(problem: &'a Problem<'a>) -> Self {
        let (graphs, count) = (problem.job.graphs, problem.job.states.iter().len());
        let first = &graphs[0].layers;
        let last = first.len().saturating_sub(1) as u32;
        let by_name: HashMap<&str, u32> = first.iter().map(|layer| &*layer.name).zip(0..).collect();
        let index_of = |layers: &[Layer], at: usize| {
            let index = match std::ptr::eq(layers, &first[..]) {
                true => at as u32,
                false => by_name.get(&*layers[at].name).copied().unwrap_or(last),
            };
            // What comes before the model's first layer is no layer to its user.
            index.max(1).min(last)
        };
        let (mut states, mut sums) = (vec![None; count], vec![false; count]);
        for graph in graphs {
            let writers = graph.writers();
            for node in &graph.nodes {
                let written = || node.outputs.iter().filter_map(|&id| graph.state(id));
                let is_gradient = |id: &ValueId| {
                    writers[id.index()].is_some_and(|w| graph.nodes[w].phase == Phase::Backward)
                };
                // Moments go with their weight, whichever graph updates them.
                let owner = written().find_map(|id| states[id.index()]);
                for id in written() {
                    states[id.index()] = states[id.index()].or(owner);
                    sums[id.index()] |= node.inputs.iter().any(is_gradient);
                }
            }
            for (at, layer) in graph.layers.iter().enumerate() {
                for id in &layer.states {
                    states[id.index()].get_or_insert(index_of(&graph.layers, at));
                }
            }
        }
        let own = &problem.graph.layers;
        let layers = (0..own.len()).map(|at| index_of(own, at)).collect();
        let states = states.into_iter().map(|owner| owner.unwrap_or(last)).collect();
        Self { problem, layers, last, states, sums }
    }

    fn of_state(&self, id: StateId) -> (u32, Use) {
        let kind = match self.problem.job.states[id].role {
            Role::Optimizer => Use::Optimizer,
            Role::Working if self.sums[id.index()] => Use::Gradients,
            Role::Working => Use::Activations,
            Role::Parameter | Role::Statistic | Role::Buffer | Role::Table => Use::Weights,
        };
        (self.states[id.index()], kind)
    }

    /// What comes from elsewhere is booked to its first `reader`.
    fn of_value(&self, id: ValueId, reader: u32) -> (u32, Use) {
        let graph = self.problem.graph;
        let (layer, phase) = match (graph.value(id).origin, self.problem.writers[id.index()]) {
            (Origin::State(state), _) => return self.of_state(state),
            (Origin::Received { phase, .. }, _) => (reader, phase),
            (_, Some(at)) => (self.layers[graph.nodes[at].layer as usize], graph.nodes[at].phase),
            (_, None) => (reader, Phase::Forward),
        };
        (layer, if phase == Phase::Forward { Use::Activations } else { Use::Gradients })
    }
}
