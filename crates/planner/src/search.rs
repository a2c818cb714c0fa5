//! Plans all the graphs of a job over one layout of its states.
//!
//! Every search is bounded by counts, not by the clock, so one job always gets one plan.

use tightfit_graph::{Graph, ValueId};
use tightfit_program::Space;

use crate::cuts::{Cut, Cuts, Return};
use crate::evict::Attempt;
use crate::ladder::narrowest;
use crate::layout::homes;
use crate::problem::{PAGE, Problem};
use crate::relief::Leaning;
use crate::solve::{Goal, Solution, USUAL_LOOKAHEAD};
use crate::stage::{self, Limits};
use crate::timeline::simulate;
use crate::{Device, Job, Plan};

/// Without a disk, the smallest budget is sought by halving an interval this many times.
const BISECTIONS: usize = 7;

/// The fastest plan that the search finds within `budget`.
pub(crate) fn fastest(job: &Job, budget: u64) -> Option<Plan> {
    let mut had_common = false;
    within(job, budget, &mut had_common).or_else(|| {
        // Near the minimum, common scratch can take the room that any good plan needs.
        had_common.then(|| within(&Job { has_caches: false, ..*job }, budget, &mut false))?
    })
}

/// Sets `had_common` if any graph that it tries has common scratch.
fn within(job: &Job, budget: u64, had_common: &mut bool) -> Option<Plan> {
    let bounded = job.lookahead.unwrap_or(USUAL_LOOKAHEAD).min(USUAL_LOOKAHEAD);
    // More tiles under way could outgrow a chunk.
    let job =
        &Job { lookahead: if budget > job.chunk { Some(bounded) } else { job.lookahead }, ..*job };
    let (first, others) = job.graphs.split_first()?;
    let (mut room, mut code) = (0, 0);
    for floor in others.iter().map(|graph| floor(job, graph)) {
        // Moving the residents' end can cost the others one more page of alignment.
        room = room.max(floor.program.capacity(Space::Host) - floor.resident_bytes + PAGE);
        // Their programs are held too, and are seldom much longer than their smallest.
        code += 2 * floor.program.code_bytes();
    }

    let mut solutions = {
        let problem = Problem::new(job, first).with_common_scratch(budget);
        *had_common |= problem.common_scratch > 0;
        let goal = Goal::new(&problem, budget.checked_sub(code)?);
        let on_disk: Vec<_> = job.states.iter().map(|(id, _)| problem.must_leave(id)).collect();
        vec![Goal { room_for_others: Some(room), ..goal }.solve_sparingly(&on_disk)?]
    };
    for graph in others {
        let held: u64 = solutions.iter().map(|solution| solution.program.code_bytes()).sum();
        let left = budget.checked_sub(held + code / 2)?;
        // The first graph has left room only for the smallest program.
        let spare = left.saturating_sub(solutions[0].resident_bytes + room);
        let problem = Problem::new(job, graph).with_common_scratch(spare);
        *had_common |= problem.common_scratch > 0;
        let goal = Goal::new(&problem, left);
        solutions.push(Goal { effort: goal.effort / 4, ..goal }.solve(&solutions[0].on_disk)?);
    }
    Some(assemble(job, solutions)).filter(|plan| plan.bytes() <= budget)
}

pub(crate) fn smallest(job: &Job) -> Plan {
    let timed = |graph| {
        let mut solution = floor(job, graph);
        solution.report.seconds =
            simulate(&Problem::new(job, graph), &solution.program, &mut |_| {});
        solution
    };
    assemble(job, job.graphs.iter().map(timed).collect())
}

fn assemble(job: &Job, solutions: Vec<Solution>) -> Plan {
    let homes = homes(&Problem::new(job, &job.graphs[0]), &solutions[0].on_disk).0;
    let finish = |(graph, mut solution): (&Graph, Solution)| {
        solution.program.ops = graph.nodes.iter().map(|node| node.op.clone()).collect();
        (solution.program, solution.report)
    };
    let (programs, reports) = job.graphs.iter().zip(solutions).map(finish).unzip();
    Plan { programs, homes, reports }
}

/// The smallest program for a graph. It does not depend on the device's speeds.
fn floor(job: &Job, graph: &Graph) -> Solution {
    let job = Job { lookahead: Some(0), device: Device::default(), write_limit: None, ..*job };
    let problem = &Problem::new(&job, graph);
    let stages = &stage::cut(problem, Limits { stage: 0, node: narrowest(problem) });
    let leaning = Leaning::USUAL;
    let attempt =
        Attempt { problem, stages, lookahead: 0, wear: 0.0, leaning, room_for_others: None };
    let movable = job.states.iter().map(|(id, _)| problem.can_leave(id));
    let mut cuts = Cuts::none(&attempt, movable.collect());
    // With a disk, one turn of one node is in memory at a time.
    let values = (0..graph.values.len() as u32).map(ValueId);
    for value in values.filter(|&id| problem.is_loadable(id) && problem.whole_bytes(id) >= PAGE) {
        cuts.add(Cut { value, after: 0, until: u32::MAX, by: Return::Load });
    }
    let mut best = Solution::new(&attempt, &cuts, u64::MAX);
    let mut too_small = best.resident_bytes;
    for _ in 0..if job.swap { 0 } else { BISECTIONS } {
        let budget = too_small.midpoint(best.bytes());
        match (Goal { effort: 0, ..Goal::new(problem, budget) }).solve(&cuts.on_disk) {
            Some(smaller) => best = smaller,
            None => too_small = budget,
        }
    }
    best
}
