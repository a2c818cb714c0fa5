//! Chooses cuts: at the fullest moment, drops what frees the most memory for the least time.

use crate::cost::Load;
use crate::cuts::Cuts;
use crate::emit::likely_code_bytes;
use crate::problem::Problem;
use crate::relief::{Chooser, Leaning};
use crate::schedule::Schedule;
use crate::stage::Stage;

/// One in this many crowded stages is relieved before the schedule is made again.
const PEAK_SHARE: u32 = 16;
/// Likewise, one cut is made at a stage for each this many nodes.
const CUT_SHARE: usize = 64;

/// One way to stage a graph, for which cuts are sought.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub problem: &'a Problem<'a>,
    pub stages: &'a [Stage],
    /// What each stage starts with.
    pub lookahead: u32,
    /// What a written byte costs besides its time, in seconds.
    pub wear: f64,
    pub leaning: Leaning,
    /// If this graph decides where states live: the room that the others need beside the
    /// resident ones.
    pub room_for_others: Option<u64>,
}

impl<'a> Attempt<'a> {
    pub(crate) fn schedule(&self, cuts: &Cuts) -> Schedule<'a> {
        let schedule = Schedule::new(self.problem, self.stages, cuts);
        self.problem.effort.update(|effort| effort + schedule.operands.len());
        schedule
    }

    /// The time of a run, and the price of its writes.
    pub(crate) fn cost(&self, schedule: &Schedule, loads: &[Load]) -> f64 {
        schedule.seconds(loads) + self.wear * schedule.written_bytes() as f64
    }

    /// The most memory in use in each stage, and last, while the other graphs run.
    fn profile(&self, schedule: &Schedule, live: &[u64]) -> Vec<u64> {
        let stages = schedule.starts.windows(2).map(|calls| &live[calls[0]..calls[1]]);
        let peaks = stages.map(|live| live.iter().copied().max().unwrap_or(0));
        let others = schedule.resident_bytes + self.room_for_others.unwrap_or(0);
        let code = likely_code_bytes(schedule);
        peaks.chain([others]).map(|bytes| bytes + code).collect()
    }

    /// Adds cuts until no stage needs more than `cap`, and returns the cost of a run, unless that
    /// is out of reach or over `to_beat`.
    pub(crate) fn fit(&self, cuts: &mut Cuts, cap: u64, to_beat: f64) -> Option<f64> {
        loop {
            let schedule = self.schedule(cuts);
            let (live, loads) = (schedule.live_bytes(), schedule.loads());
            let cost = self.cost(&schedule, &loads);
            let profile = self.profile(&schedule, &live);
            if cost > to_beat || schedule.operands.len() > self.problem.max_operands {
                return None;
            }
            if profile.iter().all(|&bytes| bytes <= cap) {
                return Some(cost);
            }
            self.relieve(&schedule, profile, &live, &loads, cuts, cap)?;
        }
    }

    /// Adds cuts at the fullest stages, unless the very fullest has none to offer.
    ///
    /// Prices go stale as cuts are made, so each stage is only brought half of the way, and the
    /// fewer are crowded, the fewer are taken at a time.
    fn relieve(
        &self,
        schedule: &Schedule,
        mut profile: Vec<u64>,
        live: &[u64],
        loads: &[Load],
        cuts: &mut Cuts,
        cap: u64,
    ) -> Option<()> {
        let counts = profile.iter().scan(0, |count, &bytes| {
            *count += u32::from(bytes > cap);
            Some(*count)
        });
        let crowded: Vec<u32> = [0].into_iter().chain(counts).collect();
        // Less full stages wait their turn, since relief elsewhere may be enough for them.
        let least = cap.midpoint(*profile.iter().max()?);
        for turn in 0..=crowded[profile.len()] / PEAK_SHARE {
            let (peak, &bytes) = (0u32..).zip(&profile).max_by_key(|(_, bytes)| **bytes)?;
            if bytes <= least {
                break;
            }
            let calls = schedule.starts.get(peak as usize..peak as usize + 2);
            let fullest_call =
                calls.and_then(|calls| (calls[0]..calls[1]).max_by_key(|&at| live[at]));
            let chooser = Chooser {
                schedule,
                cuts,
                loads,
                wear: self.wear,
                leaning: self.leaning,
                peak,
                fullest_call: fullest_call.unwrap_or(0),
                excess: bytes - cap,
                crowded: &crowded,
            };
            let mut options = chooser.options(self.room_for_others.is_some());
            if options.is_empty() && turn == 0 {
                return None;
            }
            options.sort_by(|a, b| a.price.total_cmp(&b.price));
            for option in options.into_iter().take(1 + self.problem.graph.nodes.len() / CUT_SHARE) {
                for stage in option.stages.clone() {
                    profile[stage as usize] = profile[stage as usize].saturating_sub(option.bytes);
                }
                option.apply(cuts);
                if profile[peak as usize] < cap.midpoint(bytes) {
                    break;
                }
            }
            profile[peak as usize] = 0;
        }
        Some(())
    }
}
