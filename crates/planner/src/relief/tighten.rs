//! Ways for the fullest stage itself to take less.

use super::price::Want;
use super::{Chooser, Means, Relief};
use crate::cost::{self, Load};
use crate::cuts::Manner;
use crate::schedule::{Arrival, Holding, Stay};

impl Chooser<'_> {
    /// The cheapest way. Each starts from the present manner, so only one can be taken.
    pub(super) fn tighten_peak(&self) -> Option<Relief> {
        let manner = *self.cuts.manners.get(self.peak as usize)?;
        let ways = [self.tile_finer(manner), self.replay_less(manner), self.wait_more(manner)];
        ways.into_iter().flatten().min_by(|a, b| a.price.total_cmp(&b.price))
    }

    /// Halves the peak's tiles, and so about half of what only passes through it.
    fn tile_finer(&self, manner: Manner) -> Option<Relief> {
        let (schedule, peak) = (self.schedule, self.peak as usize);
        let rung = manner.rung + 1;
        let finer = *schedule.stages[peak].ladder.get(rung as usize)?;
        let (mut seconds, mut stays) = (0.0, Vec::new());
        for index in schedule.calls_of(self.peak) {
            let (call, problem) = (&schedule.calls[index], schedule.problem);
            stays.extend(&schedule.operands[call.operands.clone()]);
            let portion = schedule.portion(index, self.peak);
            seconds -= cost::compute(problem, call.node, schedule.turns[peak], portion);
            if call.depth == 0 || schedule.can_replay_in(call.node, finer) {
                let portion = finer.split.and_then(|split| split.portion(problem, call.node));
                let portion = portion.map(|portion| portion.with_margins(call.margins));
                seconds += cost::compute(problem, call.node, finer, portion);
                continue;
            }
            let value = problem.graph.nodes[call.node].outputs[0];
            if !problem.is_loadable(value) {
                return None;
            }
            seconds += self.load_seconds(Want::new(value, self.peak, None), &[]);
        }
        stays.sort_unstable();
        stays.dedup();
        let (mut bytes, latency) = (0, schedule.problem.job.device.latency_seconds);
        for stay in stays.into_iter().map(|&at: &usize| &schedule.stays[at]) {
            let passes = stay.uses.len() == 1
                && (finer.split.is_some() || schedule.problem.is_batched(stay.value));
            bytes += if passes { self.bytes_at_peak(stay) / 2 } else { 0 };
            if passes && stay.is_moved() {
                seconds += latency * f64::from(schedule.count(self.peak));
            }
        }
        // Even if it frees nothing, it may let something else be dropped.
        Some(self.tighten(Manner { rung, ..manner }, seconds, bytes))
    }

    /// Loads what the deepest third of the peak's recomputation made, which frees its inputs.
    fn replay_less(&self, manner: Manner) -> Option<Relief> {
        let (schedule, problem) = (self.schedule, self.schedule.problem);
        let calls = schedule.calls_of(self.peak);
        let deepest = calls.clone().map(|call| schedule.calls[call].depth).max();
        let depth = deepest.filter(|&deepest| deepest > 0 && problem.job.swap)? * 2 / 3;
        let (mut saved, mut seconds) = (Load::default(), 0.0);
        let (mut needed, mut needless): (Vec<usize>, Vec<usize>) = Default::default();
        for index in calls {
            let call = &schedule.calls[index];
            let stays = &schedule.operands[call.operands.clone()];
            if call.depth <= depth {
                needed.extend(stays);
                continue;
            }
            needless.extend(stays);
            saved.compute += schedule.call_seconds(index, self.peak);
        }
        needless.sort_unstable();
        needless.dedup();
        let mut bytes = 0;
        for at in needless {
            let (stay, peak) = (&schedule.stays[at], self.peak);
            if needed.contains(&at) {
                if stay.arrival == Arrival::Recomputed && stay.first() == peak {
                    seconds += self.load_seconds(Want::new(stay.value, peak, stay.band()), &[]);
                }
            } else if stay.last() == peak || stay.first() == peak {
                bytes += self.bytes_at_peak(stay);
                if stay.is_loaded() && stay.first() == peak {
                    saved = saved
                        + schedule.traffic(stay.value, peak, stay.band(), false).load(&problem.job);
                }
            }
        }
        seconds -= self.leaning.weigh(saved);
        Some(self.tighten(Manner { depth, ..manner }, seconds, bytes))
    }

    /// Halves the peak's lookahead, which shortens its rings and keeps other stages' transfers out.
    fn wait_more(&self, manner: Manner) -> Option<Relief> {
        let (schedule, peak) = (self.schedule, self.peak);
        let (now, turns) = (manner.lookahead, schedule.count(peak));
        let lookahead = Some(now.min(turns.next_power_of_two()) / 2).filter(|_| now > 0)?;
        let (mut bytes, mut exposed) = (0, 0.0);
        for stay in schedule.stays.iter().filter(|stay| stay.is_moved()) {
            if !(stay.first()..=stay.last()).contains(&peak) && lookahead == 0 {
                bytes += self.bytes_at_peak(stay);
                exposed += self.bytes_at_peak(stay) as f64
                    / schedule.problem.job.device.read_bytes_per_second;
            } else if let Holding::Ring(slots) | Holding::Strips(slots, _) = stay.holding
                && stay.first() == peak
            {
                bytes += slots.stride * u64::from(slots.count.saturating_sub(lookahead + 1));
            }
        }
        let load = self.loads[peak as usize];
        let seconds = load.seconds(turns, lookahead) - load.seconds(turns, now) + exposed;
        // A depth that the user chose gives way only when nothing else does.
        let seconds =
            if schedule.problem.job.lookahead.is_some() { f64::INFINITY } else { seconds };
        Some(self.tighten(Manner { lookahead, ..manner }, seconds, bytes))
    }

    fn tighten(&self, manner: Manner, seconds: f64, bytes: u64) -> Relief {
        self.relief(Means::Tighten(manner), seconds, bytes, self.peak..=self.peak)
    }

    /// What a stay takes during the peak's fullest call.
    fn bytes_at_peak(&self, stay: &Stay) -> u64 {
        let buffer = self.schedule.buffer(stay);
        if (buffer.first..=buffer.last).contains(&self.fullest_call) { buffer.bytes } else { 0 }
    }
}
