//! Finds a program for one graph within a budget.

use tightfit_program::{Program, Space};

use crate::Job;
use crate::cuts::Cuts;
use crate::emit::{emit, likely_code_bytes};
use crate::evict::Attempt;
use crate::ladder::narrowest;
use crate::layout::Layout;
use crate::problem::Problem;
use crate::relief::Leaning;
use crate::report::Report;
use crate::schedule::Schedule;
use crate::stage::{self, Limits, Stage};

/// Stages are tried with these fractions of the budget, as shifts, and then with one node each.
const STAGE_SHARES: [u32; 6] = [0, 1, 2, 3, 4, 6];
/// What stages start with, unless the user chooses.
pub(crate) const USUAL_LOOKAHEAD: u32 = 2;
/// A draft that costs this much more than the best may still win once both are polished.
const RIVAL: f64 = 1.3;
/// Where transfers are dear, recomputation can fill a schedule before its best uses come up. Such
/// a draft is made again, with computing this many times dearer.
const RESTRAINTS: [f64; 2] = [8.0, 64.0];
/// How many drafts share the effort of each round of polishing.
const ROUNDS: [usize; 2] = [3, 1];
/// The most effort for polishing. It takes a few tenths of a second on a desktop.
const MAX_EFFORT: usize = 4_000_000;
/// Packing is expected to lose one part in this many to holes.
const HOLES: u64 = 400;
/// How often a schedule that does not pack is made smaller.
const SHRINKS: u64 = 8;
/// A write costs this share of its time even where it is hidden, since it wears the disk.
const WEAR: f64 = 0.05;
/// The multiply-adds that a job that spares the disk would sooner do than write a byte. It is more
/// than any one product in a small transformer takes, and less than all of a layer.
const SPARED_BYTE: f64 = 500.0;
/// Under a limit on writes, a byte costs at least this many multiply-adds, however fast the disk...
const LIMITED_BYTE: f64 = 8.0;
/// ...and its price is raised by this factor...
const WEAR_STEP: f64 = 4.0;
/// ...up to this many times.
const WEAR_STEPS: usize = 7;

/// A program for one graph.
pub(crate) struct Solution {
    pub program: Program,
    pub report: Report,
    pub on_disk: Vec<bool>,
    pub resident_bytes: u64,
    /// Whether its schedule has no room for more recomputation.
    is_long: bool,
}

impl Solution {
    /// Packs a schedule, if it can within `budget`.
    pub(crate) fn new(attempt: &Attempt, cuts: &Cuts, budget: u64) -> Self {
        let schedule = attempt.schedule(cuts);
        let live = schedule.live_bytes().into_iter().max().unwrap_or(0);
        let goal = budget.saturating_sub(likely_code_bytes(&schedule)).min(live + live / 100);
        let program = emit(&schedule, &Layout::new(&schedule, &cuts.on_disk, goal));
        Self {
            report: Report::new(&schedule, &program),
            program,
            on_disk: cuts.on_disk.clone(),
            resident_bytes: schedule.resident_bytes,
            is_long: schedule.is_long(),
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.program.capacity(Space::Host) + self.program.code_bytes()
    }
}

/// What a program for one graph must meet.
#[derive(Clone, Copy)]
pub(crate) struct Goal<'a> {
    pub problem: &'a Problem<'a>,
    pub budget: u64,
    /// As in [`Attempt`].
    pub wear: f64,
    /// As in [`Attempt`].
    pub room_for_others: Option<u64>,
    /// For polishing, in the units of [`Problem::effort`].
    pub effort: usize,
}

impl<'a> Goal<'a> {
    pub(crate) fn new(problem: &'a Problem<'a>, budget: u64) -> Self {
        let job = &problem.job;
        let spared = if job.spares_disk { SPARED_BYTE } else { 0.0 };
        let wear = (WEAR / job.device.write_bytes_per_second).max(seconds_of(spared, job));
        // A small graph has few choices, and each is quick to try.
        let operands: usize = problem.graph.nodes.iter().map(|node| node.operands().count()).sum();
        let effort = operands.saturating_mul(2 * operands).min(MAX_EFFORT);
        Self { problem, budget, wear, room_for_others: None, effort }
    }

    /// Makes writes dearer until they are within the job's limit, or as few as they get.
    pub(crate) fn solve_sparingly(mut self, on_disk: &[bool]) -> Option<Solution> {
        let written = |solution: &Solution| solution.report.written_bytes;
        let (mut best, mut choices) = self.search(on_disk, None)?;
        self.effort = self.effort.min(MAX_EFFORT / 4);
        self.wear = self.wear.max(seconds_of(LIMITED_BYTE, &self.problem.job));
        for _ in 0..WEAR_STEPS {
            if self.problem.job.write_limit.is_none_or(|limit| written(&best) <= limit) {
                break;
            }
            self.wear *= WEAR_STEP;
            match self.search(on_disk, Some(&choices)) {
                Some(dearer) if written(&dearer.0) < written(&best) => (best, choices) = dearer,
                Some((dearer, _)) if !dearer.is_long => {}
                // Dearer writes would only fill the schedule sooner.
                _ => break,
            }
        }
        Some(best)
    }

    pub(crate) fn solve(&self, on_disk: &[bool]) -> Option<Solution> {
        self.search(on_disk, None).map(|(solution, _)| solution)
    }

    /// Drafts every staging, polishes the most promising, and packs the best that can be packed.
    ///
    /// The `earlier` choices compete as one more draft. Where writes are very dear, a new draft
    /// puts them off until it is left with only large ones.
    fn search(&self, on_disk: &[bool], earlier: Option<&Choices>) -> Option<(Solution, Choices)> {
        let Self { problem, budget, effort, .. } = *self;
        let narrowest = narrowest(problem);
        // One buffer holds the tiles on their way in, the one in use, and those on their way out.
        let room = budget.min(problem.job.chunk / (2 * u64::from(USUAL_LOOKAHEAD) + 1));
        let limits = STAGE_SHARES.iter().map(|share| room >> share).chain([0]);
        let limits = limits.map(|stage| Limits { stage, node: stage.max(narrowest) });
        let mut stagings: Vec<_> = limits.map(|limits| stage::cut(problem, limits)).collect();
        stagings.dedup();

        let (cap, mut drafts) = (budget - budget / HOLES, Vec::<Draft>::new());
        for stages in &stagings {
            let best = drafts.iter().map(|draft| draft.cost).fold(f64::INFINITY, f64::min);
            drafts.extend(self.draft(stages, on_disk, cap, best * RIVAL));
        }
        drafts.extend(earlier.and_then(|choices| self.resume(choices, cap)));
        let by_cost = |a: &Draft, b: &Draft| a.cost.total_cmp(&b.cost);
        for rivals in ROUNDS.map(|rivals| rivals.min(drafts.len())) {
            drafts.sort_by(by_cost);
            for Draft { attempt, cuts, cost } in &mut drafts[..rivals] {
                *cost = attempt.polish(cuts, cap, effort / ROUNDS.len() / rivals);
            }
        }
        drafts.sort_by(by_cost);
        let mut best: Option<(Solution, Draft)> = None;
        for draft in drafts {
            // A draft that packs badly is cut further, and can fall behind the next.
            let to_beat = best.as_ref().map_or(f64::INFINITY, |(_, draft)| draft.cost);
            best = draft.pack(budget, cap, effort / 16, to_beat).or(best);
        }
        let (solution, Draft { attempt, cuts, .. }) = best?;
        Some((solution, Choices { stages: attempt.stages.to_vec(), cuts }))
    }

    fn attempt<'s>(&'s self, stages: &'s [Stage], leaning: Leaning) -> Attempt<'s> {
        let Self { problem, wear, room_for_others, .. } = *self;
        let lookahead = problem.job.lookahead.unwrap_or(USUAL_LOOKAHEAD);
        Attempt { problem, stages, lookahead, wear, leaning, room_for_others }
    }

    fn resume<'s>(&'s self, choices: &'s Choices, cap: u64) -> Option<Draft<'s>> {
        let attempt = self.attempt(&choices.stages, Leaning::USUAL);
        let mut cuts = choices.cuts.clone();
        let cost = attempt.fit(&mut cuts, cap, f64::INFINITY)?;
        Some(Draft { attempt, cuts, cost })
    }

    /// Cuts that bring one staging within `cap`, unless they cost more than `to_beat`.
    fn draft<'s>(
        &'s self,
        stages: &'s [Stage],
        on_disk: &[bool],
        cap: u64,
        to_beat: f64,
    ) -> Option<Draft<'s>> {
        let problem = self.problem;
        let mut best: Option<Draft> = None;
        // Returns whether the schedule is long, and whether it waits for states.
        let mut attempt = |leaning| {
            let attempt = self.attempt(stages, leaning);
            let mut cuts = Cuts::none(&attempt, on_disk.to_vec());
            let cost = attempt.fit(&mut cuts, cap, best.as_ref().map_or(to_beat, |best| best.cost));
            let schedule = Schedule::new(problem, stages, &cuts);
            best = cost.map(|cost| Draft { attempt, cuts, cost }).or(best.take());
            (schedule.is_long(), schedule.waits_for_states())
        };
        let (mut is_long, waits) = attempt(Leaning::USUAL);
        if waits && !is_long {
            attempt(Leaning::DISK_BOUND);
        }
        for restraint in RESTRAINTS {
            if is_long && problem.job.swap {
                let compute = restraint * Leaning::USUAL.compute;
                is_long = attempt(Leaning { compute, ..Leaning::USUAL }).0;
            }
        }
        best
    }
}

/// How long all threads take for some multiply-adds.
fn seconds_of(work: f64, job: &Job) -> f64 {
    work / job.device.work_per_second / job.threads as f64
}

/// What a [`Solution`] was made from.
struct Choices {
    stages: Vec<Stage>,
    cuts: Cuts,
}

/// Cuts with which the live buffers fit. Whether they can be packed is not known yet.
struct Draft<'a> {
    attempt: Attempt<'a>,
    cuts: Cuts,
    cost: f64,
}

impl Draft<'_> {
    /// Cuts more until the packed program is within `budget`, and returns it with the final
    /// draft, if the cost stays below `to_beat`.
    fn pack(
        self,
        budget: u64,
        mut cap: u64,
        effort: usize,
        to_beat: f64,
    ) -> Option<(Solution, Self)> {
        let Self { attempt, mut cuts, mut cost } = self;
        for shrink in 0..SHRINKS {
            if cost >= to_beat {
                break;
            }
            let solution = Solution::new(&attempt, &cuts, budget);
            let code = solution.program.code_bytes();
            let others = solution.resident_bytes + attempt.room_for_others.unwrap_or(0);
            let bytes = solution.bytes().max(others + code);
            if bytes <= budget {
                return Some((solution, Self { attempt, cuts, cost }));
            }
            let live = cap.min(solution.report.live_bytes.max(others) + code);
            drop(solution);
            // Holes come and go with each change, so aim for part of the overshoot, and for more
            // each time.
            cap = live.checked_sub(((bytes - budget) * (shrink + 3)).div_ceil(4))?;
            attempt.fit(&mut cuts, cap, f64::INFINITY)?;
            cost = attempt.polish(&mut cuts, cap, effort);
        }
        None
    }
}
