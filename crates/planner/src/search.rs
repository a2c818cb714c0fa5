//! Tries sizes of stage and depths of lookahead, and keeps the best plan that fits.
//!
//! The search is bounded by counts, not by the clock, so one job always gets one plan.

use std::iter::successors;

use tightfit_graph::ValueId;
use tightfit_program::{Program, Space};

use crate::cuts::{Cut, Cuts, Return};
use crate::emit::emit;
use crate::evict::Attempt;
use crate::ladder::narrowest;
use crate::layout::{Layout, homes};
use crate::problem::{PAGE, Problem};
use crate::report::Report;
use crate::stage::{self, Limits};
use crate::{Job, Plan};

/// Stages are tried with these fractions of the budget, as shifts, and then with one node each.
const STAGE_SHARES: [u32; 6] = [0, 1, 2, 3, 4, 6];
/// Stages are compared at this depth, and then the best is tried at twice it and below.
const USUAL_LOOKAHEAD: u32 = 2;
/// A draft this much slower than the best may still win once both are packed.
const RIVAL: f64 = 1.15;
/// How many drafts that fit are packed and simulated, at most.
const FINALISTS: usize = 3;
/// A write costs this share of its time even where it is hidden, since it wears the disk.
const WEAR: f64 = 0.05;
/// Under a limit on writes, their price is raised by this factor, up to this many times.
const WEAR_STEPS: (f64, usize) = (4.0, 7);
/// How often a schedule that does not pack is made smaller.
const SHRINKS: u64 = 8;
/// Without a disk, the smallest budget is sought by halving an interval this many times.
const BISECTIONS: usize = 7;

/// A program for one graph.
#[derive(Clone)]
struct Solution {
    program: Program,
    report: Report,
    on_disk: Vec<bool>,
    resident_bytes: u64,
    /// The cost as drafts estimate it.
    estimate: f64,
    /// The cost by simulation.
    cost: f64,
}

impl Solution {
    fn new(attempt: &Attempt, cuts: &Cuts, goal: u64) -> Self {
        let schedule = attempt.schedule(cuts);
        let live = schedule.live_bytes().into_iter().max().unwrap_or(0);
        let layout = Layout::new(&schedule, &cuts.on_disk, goal.min(live + live / 100));
        let program = emit(&schedule, &layout);
        let report = Report::new(&schedule, &program);
        Self {
            cost: report.seconds + attempt.wear * report.written_bytes as f64,
            estimate: attempt.cost(&schedule, &schedule.loads()),
            report,
            program,
            on_disk: cuts.on_disk.clone(),
            resident_bytes: schedule.resident_bytes,
        }
    }

    fn bytes(&self) -> u64 {
        self.program.capacity(Space::Host) + self.program.code_bytes()
    }
}

/// The fastest plan that the search finds within `budget`.
pub(crate) fn fastest(job: &Job, budget: u64) -> Option<Plan> {
    let problems: Vec<Problem> = job.graphs.iter().map(|graph| Problem::new(job, graph)).collect();
    let (first, others) = problems.split_first()?;
    let floors: Vec<Solution> = others.iter().map(floor).collect();
    let room =
        floors.iter().map(|floor| floor.program.capacity(Space::Host) - floor.resident_bytes);
    // Moving the residents' end can cost the others one more page of alignment.
    let room = room.max().map_or(0, |bytes| bytes + PAGE);
    // Their programs are held too, and are seldom much longer than their smallest.
    let code: u64 = floors.iter().map(|floor| 2 * floor.program.code_bytes()).sum();

    let all_resident = vec![false; job.states.iter().len()];
    let goal = Goal { room_for_others: Some(room), ..Goal::new(first, budget.checked_sub(code)?) };
    let mut solutions = vec![goal.solve_sparingly(all_resident)?];
    for problem in others {
        let held: u64 = solutions.iter().map(|solution| solution.program.code_bytes()).sum();
        let on_disk = solutions[0].on_disk.clone();
        solutions.push(Goal::new(problem, budget.checked_sub(held + code / 2)?).solve(on_disk)?);
    }
    Some(assemble(&problems, solutions)).filter(|plan| plan.bytes() <= budget)
}

pub(crate) fn smallest(job: &Job) -> Plan {
    let problems: Vec<Problem> = job.graphs.iter().map(|graph| Problem::new(job, graph)).collect();
    assemble(&problems, problems.iter().map(floor).collect())
}

fn assemble(problems: &[Problem], solutions: Vec<Solution>) -> Plan {
    let homes = homes(&problems[0], &solutions[0].on_disk).0;
    let finish = |(problem, mut solution): (&Problem, Solution)| {
        solution.program.ops = problem.graph.nodes.iter().map(|node| node.op.clone()).collect();
        (solution.program, solution.report)
    };
    let (programs, reports) = problems.iter().zip(solutions).map(finish).unzip();
    Plan { programs, homes, reports }
}

/// The smallest program for a graph.
fn floor(problem: &Problem) -> Solution {
    let job = problem.job;
    let stages = &stage::cut(problem, Limits { stage: 0, node: narrowest(problem) });
    let attempt = Attempt { problem, stages, lookahead: 0, wear: 0.0, room_for_others: None };
    let movable = job.states.iter().map(|(id, _)| problem.can_leave(id));
    let mut cuts = Cuts::none(problem, stages.len(), movable.collect());
    // With a disk, one turn of one node is in memory at a time.
    let values = (0..problem.graph.values.len() as u32).map(ValueId);
    for value in values.filter(|&id| problem.is_loadable(id) && problem.whole_bytes(id) >= PAGE) {
        cuts.add(Cut { value, after: 0, until: u32::MAX, by: Return::Load });
    }
    let mut best = Solution::new(&attempt, &cuts, u64::MAX);
    let mut too_small = best.resident_bytes;
    for _ in 0..if job.swap { 0 } else { BISECTIONS } {
        let budget = too_small.midpoint(best.bytes());
        let goal = Goal { lookahead: Some(0), finalists: 1, ..Goal::new(problem, budget) };
        match goal.solve(cuts.on_disk.clone()) {
            Some(smaller) => best = smaller,
            None => too_small = budget,
        }
    }
    best
}

/// What a program for one graph must meet.
#[derive(Clone, Copy)]
struct Goal<'a> {
    problem: &'a Problem<'a>,
    budget: u64,
    lookahead: Option<u32>,
    wear: f64,
    room_for_others: Option<u64>,
    finalists: usize,
}

impl<'a> Goal<'a> {
    fn new(problem: &'a Problem<'a>, budget: u64) -> Self {
        let Job { lookahead, device, .. } = problem.job;
        let wear = WEAR / device.write_bytes_per_second;
        Self { problem, budget, lookahead, wear, room_for_others: None, finalists: FINALISTS }
    }

    /// Makes writes dearer until they are within the job's limit, or as few as they get.
    fn solve_sparingly(mut self, on_disk: Vec<bool>) -> Option<Solution> {
        let written = |solution: &Solution| solution.report.written_bytes;
        let mut best = self.solve(on_disk.clone())?;
        for _ in 0..WEAR_STEPS.1 {
            if self.problem.job.write_limit.is_none_or(|limit| written(&best) <= limit) {
                break;
            }
            self.wear *= WEAR_STEPS.0;
            let dearer = self.solve(on_disk.clone());
            best = dearer.filter(|dearer| written(dearer) < written(&best)).unwrap_or(best);
        }
        Some(best)
    }

    fn solve(&self, on_disk: Vec<bool>) -> Option<Solution> {
        let Self { problem, budget, wear, room_for_others, .. } = *self;
        let narrowest = narrowest(problem);
        let limits = STAGE_SHARES.iter().map(|share| budget >> share).chain([0]);
        let limits = limits.map(|stage| Limits { stage, node: stage.max(narrowest) });
        let mut stagings: Vec<_> = limits.map(|limits| stage::cut(problem, limits)).collect();
        stagings.dedup();
        let draft = |attempt, to_beat| Draft::new(attempt, on_disk.clone(), budget, to_beat);
        let halves = |depth| successors(Some(depth), |&n: &u32| (n > 0).then_some(n / 2));
        let drafts_at = |lookahead| {
            let mut drafts: Vec<Draft> = Vec::new();
            for stages in &stagings {
                let to_beat = drafts.iter().map(|draft| draft.cost).fold(f64::INFINITY, f64::min);
                let attempt = Attempt { problem, stages, lookahead, wear, room_for_others };
                drafts.extend(draft(attempt, to_beat * RIVAL));
            }
            drafts.sort_by(|a, b| a.cost.total_cmp(&b.cost));
            drafts
        };
        if let Some(depth) = self.lookahead {
            return halves(depth).find_map(|depth| self.best_of(drafts_at(depth)));
        }
        halves(USUAL_LOOKAHEAD).find_map(|depth| {
            let mut drafts = drafts_at(depth);
            let (leader, to_beat) =
                drafts.first().map(|draft| (draft.attempt, draft.cost * RIVAL))?;
            let others = halves(2 * USUAL_LOOKAHEAD).filter(|&other| other != depth);
            drafts.extend(
                others.filter_map(|lookahead| draft(Attempt { lookahead, ..leader }, to_beat)),
            );
            drafts.sort_by(|a, b| a.cost.total_cmp(&b.cost));
            self.best_of(drafts)
        })
    }

    /// Packs drafts, cheapest first, for as long as one could beat the best so far.
    fn best_of(&self, drafts: Vec<Draft>) -> Option<Solution> {
        let (mut best, mut packed) = (None::<Solution>, 0);
        for draft in drafts {
            let to_beat = best.as_ref().map_or(f64::INFINITY, |best| best.estimate);
            if draft.cost >= to_beat || packed == self.finalists {
                break;
            }
            let solution = draft.pack(self.budget, to_beat * RIVAL);
            best = best.into_iter().chain(solution).min_by(|a, b| a.cost.total_cmp(&b.cost));
            packed += usize::from(best.is_some());
        }
        best
    }
}

/// Cuts with which the live buffers fit. Whether they can be packed is not known yet.
struct Draft<'a> {
    attempt: Attempt<'a>,
    cuts: Cuts,
    cost: f64,
}

impl<'a> Draft<'a> {
    fn new(attempt: Attempt<'a>, on_disk: Vec<bool>, budget: u64, to_beat: f64) -> Option<Self> {
        let mut cuts = Cuts::none(attempt.problem, attempt.stages.len(), on_disk);
        let cost = attempt.fit(&mut cuts, budget, to_beat)?;
        Some(Self { attempt, cuts, cost })
    }

    /// Cuts more until the packed program is within `budget`, unless that costs too much.
    fn pack(self, budget: u64, to_beat: f64) -> Option<Solution> {
        let Self { attempt, mut cuts, .. } = self;
        let mut cap = budget;
        for shrink in 0..SHRINKS {
            attempt.relax(&mut cuts, cap);
            let solution = Solution::new(&attempt, &cuts, budget);
            let others = solution.resident_bytes + attempt.room_for_others.unwrap_or(0);
            let bytes = solution.bytes().max(others + solution.program.code_bytes());
            if bytes <= budget {
                return Some(solution);
            }
            // Holes come and go with each change, so aim for part of the overshoot, and for more
            // each time.
            let live = solution.report.live_bytes.max(others);
            cap = live.checked_sub(((bytes - budget) * (shrink + 3)).div_ceil(4))?;
            attempt.fit(&mut cuts, cap, to_beat)?;
        }
        None
    }
}
