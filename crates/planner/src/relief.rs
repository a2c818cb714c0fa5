//! The ways to free memory in the fullest stage, each with its price.

use tightfit_graph::{Origin, StateId, ValueId};

use crate::cost::{Load, Traffic};
use crate::cuts::{Cut, Cuts, Return};
use crate::problem::PAGE;
use crate::schedule::{Arrival, Holding, Schedule, Stay, resident_size};

/// How long a chain of recomputations one decision may add.
const MAX_CHAIN: u32 = 64;
/// Nothing is quite free, so that what frees more comes first.
const LEAST_SECONDS: f64 = 1e-6;

/// A way to free memory at the peak.
#[derive(Default)]
pub(crate) struct Relief {
    cuts: Vec<Cut>,
    /// A state that moves its home to a file.
    state: Option<StateId>,
    /// A stage that goes down its ladder.
    stage: Option<u32>,
    pub bytes: u64,
    /// Seconds added, for each byte freed in each crowded stage.
    pub price: f64,
}

impl Relief {
    pub(crate) fn apply(self, cuts: &mut Cuts) {
        self.cuts.into_iter().for_each(|cut| cuts.add(cut));
        self.state.into_iter().for_each(|state| cuts.on_disk[state.index()] = true);
        self.stage.into_iter().for_each(|stage| cuts.rungs[stage as usize] += 1);
    }
}

pub(crate) struct Chooser<'a> {
    pub schedule: &'a Schedule<'a>,
    pub cuts: &'a Cuts,
    pub loads: &'a [Load],
    /// What a written byte costs besides its time, in seconds.
    pub wear: f64,
    /// The stage to relieve. One past the last stands for the job's other graphs.
    pub peak: u32,
    /// The call in it that needs the most.
    pub fullest_call: usize,
    pub excess: u64,
    /// For each stage, how many before it are over the cap.
    pub crowded: &'a [u32],
}

impl Chooser<'_> {
    pub(crate) fn options(&self, may_move_states: bool) -> Vec<Relief> {
        let stays = self.schedule.stays.iter().enumerate();
        let mut options: Vec<Relief> = stays.filter_map(|(at, s)| self.drop_stay(at, s)).collect();
        options.extend(self.tile_finer());
        if may_move_states {
            let states = self.schedule.problem.job.states.iter();
            options.extend(states.filter_map(|(id, _)| self.move_state(id)));
        }
        options
    }

    fn price(&self, seconds: f64, bytes: u64, after: u32, until: u32) -> f64 {
        let stages = self.crowded[until as usize + 1] - self.crowded[after as usize];
        // Room in other crowded stages is worth less: they may be relieved by other means.
        let worth = bytes.min(self.excess) as f64 * f64::from(stages.max(1)).sqrt();
        seconds.max(LEAST_SECONDS) / worth
    }

    /// What it frees at the peak to have a stay there only in passing, if at all.
    fn freed(&self, stay: &Stay) -> Option<u64> {
        let passing = stay.uses.contains(&self.peak);
        let left = if passing { self.schedule.passing_bytes(stay, self.peak) } else { 0 };
        self.schedule.problem.whole_bytes(stay.value).checked_sub(left).filter(|&n| n >= PAGE)
    }

    /// The gaps between a stay's uses that reach the peak.
    fn gaps<'s>(&self, stay: &'s Stay) -> impl Iterator<Item = [u32; 2]> + use<'s> {
        let peak = self.peak;
        let gaps = stay.uses.windows(2).map(|gap| [gap[0], gap[1]]);
        gaps.filter(move |&[after, until]| (after..=until).contains(&peak))
    }

    /// Cuts a stay at the peak, or on both sides if the peak uses it, which leaves only tiles.
    fn drop_stay(&self, at: usize, stay: &Stay) -> Option<Relief> {
        let covers = (stay.first()..=stay.last()).contains(&self.peak) && stay.uses.len() > 1;
        if !covers || stay.arrival == Arrival::Resident {
            return None;
        }
        let mut bytes = self.freed(stay)?;
        if self.shares_memory_at_peak(at) {
            // Both must go before either frees anything.
            bytes /= 2;
        }
        let (mut cuts, mut seconds) = (Vec::new(), 0.0);
        let mut span = [self.peak; 2];
        for [after, until] in self.gaps(stay) {
            // It was cut here before and could not come back, so cutting again would not end.
            if self.cuts.between(stay.value, after, until).is_some() {
                return None;
            }
            seconds += self.bring_back(stay.value, after, until, &mut cuts, 0, f64::INFINITY)?;
            span = [span[0].min(after), span[1].max(until)];
        }
        let price = self.price(seconds, bytes, span[0], span[1]);
        Some(Relief { cuts, bytes, price, ..Relief::default() })
    }

    fn shares_memory_at_peak(&self, at: usize) -> bool {
        let Schedule { stays, calls, operands, .. } = self.schedule;
        let in_peak = self.schedule.calls_of(self.peak).map(|call| calls[call].operands.clone());
        let mut others = in_peak.flat_map(|range| &operands[range]);
        stays[at].uses.contains(&self.peak)
            && others.any(|&heir| match stays[heir].holding {
                Holding::Inherited(from) => {
                    stays[heir].first() == self.peak && [heir, from].contains(&at)
                }
                _ => false,
            })
    }

    /// Adds the cheapest cuts that bring a value back in stage `until`, if under `limit` seconds.
    fn bring_back(
        &self,
        value: ValueId,
        after: u32,
        until: u32,
        cuts: &mut Vec<Cut>,
        depth: u32,
        limit: f64,
    ) -> Option<f64> {
        let loadable = self.schedule.problem.is_loadable(value);
        let load = loadable.then(|| self.load_seconds(value, until, cuts));
        let (mark, limit) = (cuts.len(), load.map_or(limit, |load| load.min(limit)));
        let (seconds, by) = match self.replay(value, until, cuts, depth, limit) {
            Some(seconds) => (seconds, Return::Recompute),
            None => {
                cuts.truncate(mark);
                (load.filter(|&load| load <= limit)?, Return::Load)
            }
        };
        cuts.push(Cut { value, after, until, by });
        Some(seconds)
    }

    fn replay(
        &self,
        value: ValueId,
        stage: u32,
        cuts: &mut Vec<Cut>,
        depth: u32,
        limit: f64,
    ) -> Option<f64> {
        let (schedule, problem) = (self.schedule, self.schedule.problem);
        let node = schedule.replayable(value, stage).filter(|_| depth < MAX_CHAIN)?;
        let mut seconds = schedule.compute_seconds(node, schedule.turns[stage as usize]);
        for &input in &problem.graph.nodes[node].inputs {
            let stay = schedule.stays_of(input).find(|stay| stay.first() <= stage)?;
            let present = stay.last() >= stage
                || stay.arrival == Arrival::Resident
                || cuts.iter().any(|cut| cut.value == input && cut.until == stage);
            let kept = problem.whole_bytes(input) < PAGE
                || !(problem.is_batched(input) || problem.is_loadable(input));
            if !present && !kept && seconds < limit {
                seconds +=
                    self.bring_back(input, stay.last(), stage, cuts, depth + 1, limit - seconds)?;
            }
        }
        (seconds < limit).then_some(seconds)
    }

    /// What loading a value in `stage` adds, with the store if there is none yet.
    fn load_seconds(&self, value: ValueId, stage: u32, cuts: &[Cut]) -> f64 {
        let (schedule, problem) = (self.schedule, self.schedule.problem);
        let stored = problem.graph.value(value).origin != Origin::Computed
            || schedule.is_swapped(value)
            || cuts.iter().any(|cut| cut.value == value && cut.by == Return::Load);
        let writer = problem.writers[value.index()].filter(|_| !stored);
        let store = writer.map_or(0.0, |node| self.moving(value, schedule.stage_of[node], true));
        store + self.moving(value, stage, false)
    }

    /// How much more the step costs if a value moves in or beside a stage.
    fn moving(&self, value: ValueId, stage: u32, is_write: bool) -> f64 {
        let schedule = self.schedule;
        let traffic = schedule.likely_traffic(value, stage, is_write);
        let added = traffic.load(&schedule.problem.job);
        let sweep = schedule.stages[..=stage as usize].iter().rposition(|stage| stage.is_sweep);
        let delay = sweep.map_or(added.transfer, |sweep| {
            let seconds = |load| schedule.stage_seconds(load, sweep as u32);
            seconds(self.loads[sweep] + added) - seconds(self.loads[sweep])
        });
        delay + if is_write { self.wear * traffic.bytes as f64 } else { 0.0 }
    }

    /// Moves a resident state to a file, to be loaded around its uses.
    fn move_state(&self, id: StateId) -> Option<Relief> {
        let (schedule, problem) = (self.schedule, self.schedule.problem);
        if self.cuts.on_disk[id.index()] || !problem.can_leave(id) {
            return None;
        }
        let (state, end) = (Some(id), schedule.stages.len() as u32);
        let Some(stay) = problem.state_values[id.index()].and_then(|v| schedule.stays_of(v).next())
        else {
            // Another graph of the job will have to move it.
            let bytes = resident_size(problem, id);
            let load = Traffic { bytes, requests: 1, is_write: false }.load(&problem.job);
            let price = self.price(load.compute, bytes, 0, end);
            return Some(Relief { state, bytes, price, ..Relief::default() });
        };
        let (value, bytes) = (stay.value, self.freed(stay)?);
        let cut = |[after, until]: [u32; 2]| Cut { value, after, until, by: Return::Load };
        let cuts: Vec<Cut> = self.gaps(stay).map(cut).collect();
        let loads = cuts.iter().map(|cut| cut.until).chain([stay.first()]);
        let seconds = loads.map(|stage| self.moving(value, stage, false)).sum::<f64>()
            + stay.written.map_or(0.0, |stage| self.moving(value, stage, true));
        let (after, until) = match cuts.is_empty() && stay.first() < stay.last() {
            true if self.peak < stay.first() => (0, stay.first()),
            true => (stay.last(), end),
            false => (0, end),
        };
        let price = self.price(seconds, bytes, after, until);
        Some(Relief { cuts, state, stage: None, bytes, price })
    }

    /// Halves the peak's tiles, and so about half of what only passes through it.
    fn tile_finer(&self) -> Option<Relief> {
        let (schedule, peak) = (self.schedule, self.peak as usize);
        let finer = *schedule.stages.get(peak)?.ladder.get(self.cuts.rungs[peak] as usize + 1)?;
        let (mut seconds, mut stays) = (0.0, Vec::new());
        for call in &schedule.calls[schedule.calls_of(self.peak)] {
            stays.extend(&schedule.operands[call.operands.clone()]);
            seconds -= schedule.compute_seconds(call.node, schedule.turns[peak]);
            if !call.replay || schedule.can_replay_in(call.node, finer) {
                seconds += schedule.compute_seconds(call.node, finer);
                continue;
            }
            let value = schedule.problem.graph.nodes[call.node].outputs[0];
            if !schedule.problem.is_loadable(value) {
                return None;
            }
            seconds += self.load_seconds(value, self.peak, &[]);
        }
        stays.sort_unstable();
        stays.dedup();
        let (mut bytes, latency) = (0, schedule.problem.job.device.latency_seconds);
        for stay in stays.into_iter().map(|&at: &usize| &schedule.stays[at]) {
            let buffer = schedule.buffer(stay);
            let passes = stay.uses.len() == 1
                && (finer.split.is_some() || schedule.problem.is_batched(stay.value));
            if passes && (buffer.first..=buffer.last).contains(&self.fullest_call) {
                bytes += buffer.bytes / 2;
            }
            if passes && stay.is_moved() {
                seconds += latency * f64::from(schedule.count(self.peak));
            }
        }
        // Even if it frees nothing, it may let something else be dropped.
        let bytes = bytes.max(1);
        let price = self.price(seconds, bytes, self.peak, self.peak);
        Some(Relief { stage: Some(self.peak), bytes, price, ..Relief::default() })
    }
}
