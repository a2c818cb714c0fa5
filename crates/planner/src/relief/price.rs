//! What it costs to bring a value back, by loading or by recomputing it.

use tightfit_graph::{Origin, ValueId};
use tightfit_program::Band;

use super::Chooser;
use crate::cost::{self, Load};
use crate::cuts::{Cut, Return};
use crate::problem::PAGE;
use crate::schedule::Arrival;

/// A value that a stage needs back.
#[derive(Clone, Copy)]
pub(super) struct Want {
    value: ValueId,
    stage: u32,
    /// In a loop over pieces, what each turn needs of it.
    band: Option<Band>,
    /// How many recomputations wait for it.
    depth: u8,
}

impl Want {
    pub(super) fn new(value: ValueId, stage: u32, band: Option<Band>) -> Self {
        Self { value, stage, band, depth: 0 }
    }
}

/// What bringing values back has taken so far.
#[derive(Default)]
pub(super) struct Trail {
    pub cuts: Vec<Cut>,
    /// The bytes of inputs that recomputation may still keep beyond their last use.
    pub allowance: u64,
}

impl Chooser<'_> {
    /// Adds the cheapest cuts that bring a value back, if they cost under `limit` seconds.
    pub(super) fn bring_back(
        &self,
        want: Want,
        after: u32,
        trail: &mut Trail,
        limit: f64,
    ) -> Option<f64> {
        let loadable = self.schedule.problem.is_loadable(want.value);
        let load = loadable.then(|| self.load_seconds(want, &trail.cuts));
        let (mark, allowance) = (trail.cuts.len(), trail.allowance);
        let limit = load.map_or(limit, |load| load.min(limit));
        let (seconds, by) = match self.replay(want, trail, limit) {
            Some(seconds) => (seconds, Return::Recompute),
            None => {
                trail.cuts.truncate(mark);
                trail.allowance = allowance;
                (load.filter(|&load| load <= limit)?, Return::Load)
            }
        };
        trail.cuts.push(Cut { value: want.value, after, until: want.stage, by });
        Some(seconds)
    }

    fn replay(&self, want: Want, trail: &mut Trail, limit: f64) -> Option<f64> {
        let (schedule, problem, stage) = (self.schedule, self.schedule.problem, want.stage);
        let too_deep = want.depth >= self.cuts.manners[stage as usize].depth;
        if too_deep || (schedule.is_long() && problem.is_loadable(want.value)) {
            return None;
        }
        let node = schedule.replayable(want.value, stage)?;
        let (inputs, turns) = (&problem.graph.nodes[node].inputs, schedule.turns[stage as usize]);
        let mut portion = turns.split.and_then(|split| split.portion(problem, node));
        if let (Some(portion), Some(band)) = (&mut portion, want.band) {
            portion.widen(inputs.len(), band);
        }
        let compute = cost::compute(problem, node, turns, portion);
        let mut seconds = self.delay(stage, Load { compute, transfer: 0.0 });
        for (operand, &value) in inputs.iter().enumerate() {
            let stay = schedule.stays_of(value).find(|stay| stay.first() <= stage)?;
            let present = stay.last() >= stage
                || stay.arrival == Arrival::Resident
                || trail.cuts.iter().any(|cut| cut.value == value && cut.until == stage);
            let bytes = problem.whole_bytes(value);
            let stays_anyway =
                bytes < PAGE || !(problem.is_batched(value) || problem.is_loadable(value));
            if present || stays_anyway || seconds >= limit {
                continue;
            }
            if bytes <= trail.allowance && self.cuts.between(value, stay.last(), stage).is_none() {
                trail.allowance -= bytes;
                continue;
            }
            let band = portion.and_then(|portion| portion.band(operand));
            let input = Want { value, stage, band, depth: want.depth + 1 };
            seconds += self.bring_back(input, stay.last(), trail, limit - seconds)?;
        }
        (seconds < limit).then_some(seconds)
    }

    /// What loading a value adds, with the store if there is none yet.
    pub(super) fn load_seconds(&self, want: Want, cuts: &[Cut]) -> f64 {
        let (schedule, problem, value) = (self.schedule, self.schedule.problem, want.value);
        let stored = problem.graph.value(value).origin != Origin::Computed
            || schedule.is_swapped(value)
            || cuts.iter().any(|cut| cut.value == value && cut.by == Return::Load);
        let writer = problem.writers[value.index()].filter(|_| !stored);
        let store = writer.map_or(0.0, |node| self.store_seconds(value, schedule.stage_of[node]));
        let traffic = schedule.traffic(value, want.stage, want.band, false);
        store + self.delay(want.stage, traffic.load(&problem.job))
    }

    pub(super) fn store_seconds(&self, value: ValueId, stage: u32) -> f64 {
        let traffic = self.schedule.traffic(value, stage, None, true);
        self.delay(stage, traffic.load(&self.schedule.problem.job))
            + self.wear * traffic.bytes as f64
    }

    /// What more to do in or beside a stage is taken to cost.
    fn delay(&self, stage: u32, added: Load) -> f64 {
        let stages = &self.schedule.stages[..=stage as usize];
        let sweep = stages.iter().rposition(|stage| stage.is_sweep).unwrap_or(stage as usize);
        let seconds = |load| self.schedule.stage_seconds(load, sweep as u32);
        let now = seconds(self.loads[sweep] + added) - seconds(self.loads[sweep]);
        now.max(self.leaning.weigh(added))
    }
}
