//! Tries sizes of stage and depths of lookahead, and keeps the best plan that fits.
//!
//! The search is bounded by counts, not by the clock, so one job always gets one plan.

use tightfit_graph::ValueId;
use tightfit_program::{Program, Space};

use crate::cuts::{Cut, Cuts, Return};
use crate::emit::emit;
use crate::evict::Attempt;
use crate::layout::{Layout, homes};
use crate::problem::{PAGE, Problem};
use crate::report::Report;
use crate::{Job, Plan, stage};

/// Stages are tried with these fractions of the budget, as shifts, and then with one node each.
const STAGE_SHARES: [u32; 6] = [0, 1, 2, 3, 4, 6];
/// Stages are compared at this depth, and then the best is tried at twice it and below.
const USUAL_LOOKAHEAD: u32 = 2;
/// A draft this much slower than the best may still win once both are packed.
const RIVAL: f64 = 1.15;
/// Packing another draft is worth its time only for this share of the best's.
const CLEARLY: f64 = 0.98;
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
    seconds: f64,
}

impl Solution {
    fn new(attempt: &Attempt, cuts: &Cuts, goal: u64) -> Self {
        let schedule = attempt.schedule(cuts);
        let live = schedule.live_bytes().into_iter().max().unwrap_or(0);
        let layout = Layout::new(&schedule, &cuts.on_disk, goal.min(live + live / 100));
        let program = emit(&schedule, &layout);
        Self {
            report: Report::new(&schedule, &program),
            program,
            on_disk: cuts.on_disk.clone(),
            resident_bytes: schedule.resident_bytes,
            seconds: schedule.seconds(&schedule.loads()),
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
    let mut solutions = vec![solve(first, budget.checked_sub(code)?, all_resident, Some(room))?];
    for problem in others {
        let held: u64 = solutions.iter().map(|solution| solution.program.code_bytes()).sum();
        let on_disk = solutions[0].on_disk.clone();
        solutions.push(solve(problem, budget.checked_sub(held + code / 2)?, on_disk, None)?);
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
    let (job, stages) = (problem.job, &stage::cut(problem, 0));
    let attempt = Attempt { problem, stages, lookahead: 0, room_for_others: None };
    let movable =
        job.states.iter().map(|(id, _)| problem.is_movable(id) && problem.state_bytes(id) >= PAGE);
    let mut cuts = Cuts::none(problem, movable.collect());
    if job.swap {
        // One row of one node is in memory at a time.
        let values = (0..problem.graph.values.len() as u32).map(ValueId);
        for value in values.filter(|&id| problem.whole_bytes(id) >= PAGE) {
            cuts.add(Cut { value, after: 0, until: u32::MAX, by: Return::Load });
        }
        return Solution::new(&attempt, &cuts, u64::MAX);
    }
    let direct = Job { lookahead: Some(0), ..*job };
    let problem = &Problem::new(&direct, problem.graph);
    let mut best = Solution::new(&attempt, &cuts, u64::MAX);
    let mut too_small = best.resident_bytes;
    for _ in 0..BISECTIONS {
        let budget = too_small.midpoint(best.bytes());
        match solve(problem, budget, cuts.on_disk.clone(), None) {
            Some(smaller) => best = smaller,
            None => too_small = budget,
        }
    }
    best
}

fn solve(
    problem: &Problem,
    budget: u64,
    on_disk: Vec<bool>,
    room_for_others: Option<u64>,
) -> Option<Solution> {
    let limits = STAGE_SHARES.iter().map(|share| budget >> share).chain([0]);
    let mut stagings: Vec<_> = limits.map(|limit| stage::cut(problem, limit)).collect();
    stagings.dedup();
    let uncut = Cuts::none(problem, on_disk);
    let halves = |depth| std::iter::successors(Some(depth), |&n: &u32| (n > 0).then_some(n / 2));
    let drafts_at = |lookahead| {
        let mut drafts: Vec<Draft> = Vec::new();
        for stages in &stagings {
            let to_beat = drafts.iter().map(|draft| draft.seconds).fold(f64::INFINITY, f64::min);
            let attempt = Attempt { problem, stages, lookahead, room_for_others };
            drafts.extend(Draft::new(attempt, &uncut, budget, to_beat * RIVAL));
        }
        drafts.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        drafts
    };
    if let Some(depth) = problem.job.lookahead {
        return halves(depth).find_map(|depth| best_of(drafts_at(depth), budget));
    }
    halves(USUAL_LOOKAHEAD).find_map(|depth| {
        let mut drafts = drafts_at(depth);
        let (leader, to_beat) =
            drafts.first().map(|draft| (draft.attempt, draft.seconds * RIVAL))?;
        let others = halves(2 * USUAL_LOOKAHEAD).filter(|&other| other != depth);
        let others = others.map(|lookahead| Attempt { lookahead, ..leader });
        drafts.extend(others.filter_map(|attempt| Draft::new(attempt, &uncut, budget, to_beat)));
        drafts.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        best_of(drafts, budget)
    })
}

/// Packs drafts, fastest first, for as long as one could clearly beat the best so far.
fn best_of(drafts: Vec<Draft>, budget: u64) -> Option<Solution> {
    let mut best: Option<Solution> = None;
    for draft in drafts {
        let to_beat = best.as_ref().map_or(f64::INFINITY, |best| best.seconds * CLEARLY);
        if draft.seconds < to_beat {
            best = draft.pack(budget, to_beat).or(best);
        }
    }
    best
}

/// Cuts with which the live buffers fit. Whether they can be packed is not known yet.
struct Draft<'a> {
    attempt: Attempt<'a>,
    cuts: Cuts,
    seconds: f64,
}

impl<'a> Draft<'a> {
    fn new(attempt: Attempt<'a>, uncut: &Cuts, budget: u64, to_beat: f64) -> Option<Self> {
        let mut cuts = uncut.clone();
        let seconds = attempt.fit(&mut cuts, budget, to_beat)?;
        Some(Self { attempt, cuts, seconds })
    }

    /// Cuts more until the packed program is within `budget`, unless that is too slow.
    fn pack(self, budget: u64, to_beat: f64) -> Option<Solution> {
        let Self { attempt, mut cuts, .. } = self;
        let mut cap = budget;
        for shrink in 0..SHRINKS {
            attempt.relax(&mut cuts, cap);
            let solution = Solution::new(&attempt, &cuts, budget);
            let others = solution.resident_bytes + attempt.room_for_others.unwrap_or(0);
            let bytes = solution.bytes().max(others + solution.program.code_bytes());
            if bytes <= budget {
                return (solution.seconds < to_beat).then_some(solution);
            }
            // Holes come and go with each change, so aim for part of the overshoot, and for more
            // each time.
            let live = solution.report.live_bytes.max(others);
            cap = live.checked_sub(((bytes - budget) * (shrink + 3)).div_ceil(4))?;
            attempt.fit(&mut cuts, cap, to_beat * RIVAL)?;
        }
        None
    }
}
