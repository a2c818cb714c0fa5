//! Chooses cuts: at the fullest moment, drops what frees the most memory for the least time.

use std::cmp::Reverse;

use crate::cost::Load;
use crate::cuts::Cuts;
use crate::problem::Problem;
use crate::relief::Chooser;
use crate::schedule::{Schedule, Stay};
use crate::stage::Stage;

/// How many cuts are tried for taking back, at most.
const MAX_MENDS: usize = 48;

/// One way to stage a graph, for which cuts are sought.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub problem: &'a Problem<'a>,
    pub stages: &'a [Stage],
    pub lookahead: u32,
    /// What a written byte costs besides its time, in seconds.
    pub wear: f64,
    /// If this graph decides where states live: the room that the others need beside the
    /// resident ones.
    pub room_for_others: Option<u64>,
}

impl<'a> Attempt<'a> {
    pub(crate) fn schedule(&self, cuts: &Cuts) -> Schedule<'a> {
        Schedule::new(self.problem, self.stages, self.lookahead, cuts)
    }

    /// The time of a run, and the price of its writes.
    pub(crate) fn cost(&self, schedule: &Schedule, loads: &[Load]) -> f64 {
        schedule.seconds(loads) + self.wear * schedule.written_bytes() as f64
    }

    /// The most memory in use in each stage, and last, while the other graphs run.
    fn profile(&self, schedule: &Schedule, live: &[u64]) -> Vec<u64> {
        let stages = schedule.starts.windows(2).map(|calls| &live[calls[0]..calls[1]]);
        let peaks = stages.map(|live| live.iter().copied().max().unwrap_or(0));
        peaks.chain([schedule.resident_bytes + self.room_for_others.unwrap_or(0)]).collect()
    }

    /// Adds cuts until no stage needs more than `cap`, and returns the cost of a run, unless that
    /// is out of reach or over `to_beat`.
    pub(crate) fn fit(&self, cuts: &mut Cuts, cap: u64, to_beat: f64) -> Option<f64> {
        let nodes = self.problem.graph.nodes.len();
        loop {
            let schedule = self.schedule(cuts);
            let (live, loads) = (schedule.live_bytes(), schedule.loads());
            let (profile, cost) = (self.profile(&schedule, &live), self.cost(&schedule, &loads));
            if cost > to_beat || schedule.operands.len() > self.problem.max_operands {
                return None;
            }
            let (peak, &bytes) = (0u32..).zip(&profile).max_by_key(|(_, bytes)| **bytes)?;
            if bytes <= cap {
                return Some(cost);
            }
            let crowded = profile.iter().scan(0, |count, &bytes| {
                *count += u32::from(bytes > cap);
                Some(*count)
            });
            let crowded: &Vec<u32> = &[0].into_iter().chain(crowded).collect();
            let mut calls = schedule.starts[peak as usize]..live.len();
            let chooser = Chooser {
                schedule: &schedule,
                cuts,
                loads: &loads,
                wear: self.wear,
                peak,
                fullest_call: calls.find(|&call| live[call] == bytes).unwrap_or(0),
                excess: bytes - cap,
                crowded,
            };
            let mut options = chooser.options(self.room_for_others.is_some());
            if options.is_empty() {
                return None;
            }
            options.sort_by(|a, b| a.price.total_cmp(&b.price));
            // Prices go stale as cuts are made, so only a large excess is met several at a time.
            let mut freed = 0;
            for option in options.into_iter().take(1 + nodes / 64) {
                freed += option.bytes;
                option.apply(cuts);
                if freed > (bytes - cap) / 2 {
                    break;
                }
            }
        }
    }

    /// Takes back the cuts that later ones have made needless, largest first.
    pub(crate) fn relax(&self, cuts: &mut Cuts, cap: u64) {
        let measure = |schedule: &Schedule| {
            (self.profile(schedule, &schedule.live_bytes()), self.cost(schedule, &schedule.loads()))
        };
        let schedule = self.schedule(cuts);
        let (mut profile, mut cost) = measure(&schedule);
        let gap =
            |stay: &Stay| Some((stay.value, schedule.stays[stay.previous?].last(), stay.first()));
        let mut gaps: Vec<_> = schedule.stays.iter().filter_map(gap).collect();
        drop(schedule);
        gaps.sort_by_key(|&(value, ..)| Reverse(self.problem.whole_bytes(value)));
        let mut tries = 0;
        for (value, after, until) in gaps {
            // The ends of a gap may hold the value already, so only its middle is known to grow.
            let middle = profile[after as usize + 1..until.max(after + 1) as usize].iter().max();
            if middle.is_some_and(|bytes| bytes + self.problem.whole_bytes(value) > cap) {
                continue;
            }
            let mut trial = cuts.clone();
            trial.mend(value, after, until);
            let (new_profile, new_cost) = measure(&self.schedule(&trial));
            if new_cost < cost && new_profile.iter().all(|&bytes| bytes <= cap) {
                (*cuts, profile, cost) = (trial, new_profile, new_cost);
            }
            tries += 1;
            if tries == MAX_MENDS {
                break;
            }
        }
    }
}
