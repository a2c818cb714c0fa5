//! Chooses cuts: at the fullest moment, drops what frees the most memory for the least time.

use tightfit_graph::{Origin, StateId, ValueId};

use crate::cost::{self, Load};
use crate::cuts::{Cut, Cuts, Return};
use crate::problem::{PAGE, Problem};
use crate::schedule::{Arrival, Schedule, Stay, resident_size};
use crate::stage::Stage;

/// How long a chain of recomputations one decision may add.
const MAX_CHAIN: u32 = 64;
/// How many cuts are tried for taking back, at most.
const MAX_MENDS: usize = 48;

/// One way to stage a graph, for which cuts are sought.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub problem: &'a Problem<'a>,
    pub stages: &'a [Stage],
    pub lookahead: u32,
    /// If this graph decides where states live: the room that the others need beside the
    /// resident ones.
    pub room_for_others: Option<u64>,
}

impl<'a> Attempt<'a> {
    pub(crate) fn schedule(&self, cuts: &Cuts) -> Schedule<'a> {
        Schedule::new(self.problem, self.stages, self.lookahead, cuts)
    }

    /// The most memory in use in each stage, and last, while the other graphs run.
    pub(crate) fn profile(&self, schedule: &Schedule) -> Vec<u64> {
        let live = schedule.live_bytes();
        let stages = schedule.starts.windows(2).map(|calls| &live[calls[0]..calls[1]]);
        let peaks = stages.map(|live| live.iter().copied().max().unwrap_or(0));
        peaks.chain([schedule.resident_bytes + self.room_for_others.unwrap_or(0)]).collect()
    }

    /// Adds cuts until no stage needs more than `cap`, and returns the seconds of a run, unless
    /// that is out of reach or slower than `to_beat`.
    pub(crate) fn fit(&self, cuts: &mut Cuts, cap: u64, to_beat: f64) -> Option<f64> {
        let nodes = self.problem.graph.nodes.len();
        loop {
            let schedule = self.schedule(cuts);
            let (profile, loads) = (self.profile(&schedule), schedule.loads());
            let seconds = schedule.seconds(&loads);
            if seconds > to_beat || schedule.operands.len() > self.problem.max_operands {
                return None;
            }
            let (peak, &bytes) = (0u32..).zip(&profile).max_by_key(|(_, bytes)| **bytes)?;
            if bytes <= cap {
                return Some(seconds);
            }
            let excess = bytes - cap;
            let crowded = profile.iter().scan(0, |count, &bytes| {
                *count += u32::from(bytes > cap);
                Some(*count)
            });
            let crowded = [0].into_iter().chain(crowded).collect();
            let chooser = Chooser { loads, schedule: &schedule, cuts, peak, excess, crowded };
            let mut options = chooser.options(self.room_for_others.is_some());
            if options.is_empty() {
                return None;
            }
            options.sort_by(|a, b| a.price.total_cmp(&b.price));
            // Prices go stale as cuts are made, so only a large excess is met several at a time.
            let mut freed = 0;
            for option in options.into_iter().take(1 + nodes / 64) {
                option.cuts.into_iter().for_each(|cut| cuts.add(cut));
                option.state.into_iter().for_each(|state| cuts.on_disk[state.index()] = true);
                freed += option.bytes;
                if freed > excess / 2 {
                    break;
                }
            }
        }
    }

    /// Takes back the cuts that later ones have made needless, largest first.
    pub(crate) fn relax(&self, cuts: &mut Cuts, cap: u64) {
        let schedule = self.schedule(cuts);
        let (mut profile, mut seconds) =
            (self.profile(&schedule), schedule.seconds(&schedule.loads()));
        let gap =
            |stay: &Stay| Some((stay.value, schedule.stays[stay.previous?].last(), stay.first()));
        let mut gaps: Vec<_> = schedule.stays.iter().filter_map(gap).collect();
        gaps.sort_by_key(|&(value, ..)| std::cmp::Reverse(self.problem.whole_bytes(value)));
        let mut tries = 0;
        for (value, after, until) in gaps {
            // The ends of a gap may hold the value already, so only its middle is known to grow.
            let middle = profile[after as usize + 1..until.max(after + 1) as usize].iter().max();
            if middle.is_some_and(|bytes| bytes + self.problem.whole_bytes(value) > cap) {
                continue;
            }
            let mut trial = cuts.clone();
            trial.mend(value, after, until);
            let mended = self.schedule(&trial);
            let (new_profile, new_seconds) =
                (self.profile(&mended), mended.seconds(&mended.loads()));
            if new_seconds < seconds && new_profile.iter().all(|&bytes| bytes <= cap) {
                (*cuts, profile, seconds) = (trial, new_profile, new_seconds);
            }
            tries += 1;
            if tries == MAX_MENDS {
                break;
            }
        }
    }
}

/// A way to free memory at the peak.
struct Relief {
    cuts: Vec<Cut>,
    /// A state that moves its home to the disk.
    state: Option<StateId>,
    bytes: u64,
    /// Seconds added, for each byte freed in each crowded stage.
    price: f64,
}

struct Chooser<'a> {
    schedule: &'a Schedule<'a>,
    cuts: &'a Cuts,
    loads: Vec<Load>,
    peak: u32,
    excess: u64,
    /// For each stage, how many before it are over the cap.
    crowded: Vec<u32>,
}

impl Chooser<'_> {
    fn options(&self, may_move_states: bool) -> Vec<Relief> {
        let problem = self.schedule.problem;
        let mut options: Vec<Relief> =
            self.schedule.stays.iter().filter_map(|s| self.drop_stay(s)).collect();
        if may_move_states {
            let movable = problem.job.states.iter().filter(|&(id, _)| problem.is_movable(id));
            options.extend(movable.filter_map(|(id, _)| self.move_state(id)));
        }
        options
    }

    fn price(&self, seconds: f64, bytes: u64, after: u32, until: u32) -> f64 {
        let stages = self.crowded[until as usize + 1] - self.crowded[after as usize];
        // Room in other crowded stages is worth less: they may be relieved by other means.
        seconds / bytes.min(self.excess) as f64 / f64::from(stages.max(1)).sqrt()
    }

    /// Cuts a stay at the peak, or on both sides if the peak uses it, which leaves only tiles.
    fn drop_stay(&self, stay: &Stay) -> Option<Relief> {
        let (problem, value) = (self.schedule.problem, stay.value);
        let covers = (stay.first()..=stay.last()).contains(&self.peak) && stay.uses.len() > 1;
        let mut bytes = problem.whole_bytes(value);
        if !covers || stay.arrival == Arrival::Resident || bytes < PAGE {
            return None;
        }
        if stay.uses.contains(&self.peak) {
            let tiles = self.schedule.stages[self.peak as usize].tiles;
            let idle = tiles.saturating_sub(self.schedule.lookahead.saturating_add(1));
            if !problem.is_batched(value) || idle == 0 {
                return None;
            }
            bytes = bytes / u64::from(tiles) * u64::from(idle);
        }
        let gaps = stay.uses.windows(2).filter(|gap| (gap[0]..=gap[1]).contains(&self.peak));
        let (mut cuts, mut seconds) = (Vec::new(), 0.0);
        let (mut after, mut until) = (self.peak, self.peak);
        for gap in gaps {
            // It was cut here before and could not come back, so cutting again would not end.
            if self.cuts.between(value, gap[0], gap[1]).is_some() {
                return None;
            }
            seconds += self.bring_back(value, gap[0], gap[1], &mut cuts, 0, f64::INFINITY)?;
            (after, until) = (after.min(gap[0]), until.max(gap[1]));
        }
        Some(Relief { cuts, state: None, bytes, price: self.price(seconds, bytes, after, until) })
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
        let load = self.schedule.is_loadable(value).then(|| self.load_seconds(value, until, cuts));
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
        let mut seconds = schedule.compute_seconds(node, stage);
        for &input in &problem.graph.nodes[node].inputs {
            let stay = schedule.stays_of(input).find(|stay| stay.first() <= stage)?;
            let present = stay.last() >= stage
                || stay.arrival == Arrival::Resident
                || cuts.iter().any(|cut| cut.value == input && cut.until == stage);
            let kept = problem.whole_bytes(input) < PAGE
                || !(problem.is_batched(input) || schedule.is_loadable(input));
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
        let stages =
            [Some(stage), writer.map(|node| schedule.stage_of[node])].into_iter().flatten();
        stages.map(|stage| self.delay(stage, schedule.transfer_seconds(value, stage))).sum()
    }

    /// How much longer the step takes with more transfers in or just before a stage.
    fn delay(&self, stage: u32, transfer: f64) -> f64 {
        let stages = &self.schedule.stages[..=stage as usize];
        let Some(sweep) = stages.iter().rposition(|stage| stage.tile_rows.is_some()) else {
            return transfer;
        };
        let seconds = |load: Load| load.seconds(stages[sweep].tiles, self.schedule.lookahead);
        let load = self.loads[sweep];
        seconds(Load { transfer: load.transfer + transfer, ..load }) - seconds(load)
    }

    /// Moves a resident state to the disk, to be loaded around its uses.
    fn move_state(&self, state: StateId) -> Option<Relief> {
        let (schedule, problem) = (self.schedule, self.schedule.problem);
        let bytes = resident_size(problem, state);
        if self.cuts.on_disk[state.index()] || bytes < PAGE {
            return None;
        }
        let (transfer, end) = (cost::transfer(bytes, 1), schedule.stages.len() as u32);
        let (mut cuts, mut seconds, mut span) = (Vec::new(), 0.0, (0, end));
        match problem.state_values[state.index()].and_then(|id| schedule.stays_of(id).next()) {
            // Another graph of the job will have to move it.
            None => seconds = transfer,
            Some(stay) if stay.uses.contains(&self.peak) => return None,
            Some(stay) => {
                let mut moves = vec![Some(stay.first()), stay.written];
                if let Some(gap) =
                    stay.uses.windows(2).find(|gap| (gap[0]..gap[1]).contains(&self.peak))
                {
                    cuts.push(Cut {
                        value: stay.value,
                        after: gap[0],
                        until: gap[1],
                        by: Return::Load,
                    });
                    moves.push(Some(gap[1]));
                } else if stay.first() < stay.last() {
                    span = if self.peak < stay.first() {
                        (0, stay.first())
                    } else {
                        (stay.last(), end)
                    };
                }
                moves
                    .into_iter()
                    .flatten()
                    .for_each(|stage| seconds += self.delay(stage, transfer));
            }
        }
        Some(Relief {
            cuts,
            state: Some(state),
            bytes,
            price: self.price(seconds, bytes, span.0, span.1),
        })
    }
}
