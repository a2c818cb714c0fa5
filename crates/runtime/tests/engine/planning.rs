//! What the planner promises, and how a run fails.

use std::collections::BTreeSet;

use tightfit_files::Access;
use tightfit_kernels::Op;
use tightfit_planner::{Activity, Device, Job, Plan, check};
use tightfit_program::{Action, Phase, Space};
use tightfit_runtime::Batch;

use crate::harness::{Machine, UNLIMITED};
use crate::networks::Network;

#[test]
fn with_room_nothing_is_swapped_or_recomputed() {
    for network in (0..10).map(Network::random) {
        let plan = network.job().plan(UNLIMITED);
        assert_eq!(plan.capacity(Space::Disk), 0);
        assert!(
            plan.programs[0].code.iter().all(|instruction| instruction.phase != Phase::Recompute)
        );
    }
}

#[test]
fn every_budget_from_the_smallest_up_is_met() {
    for (seed, swap) in [(1, true), (2, true), (3, false)] {
        let network = Network::random(seed);
        let job = Job { batch: 64, swap, ..network.job() };
        let (least, most) = (job.smallest().bytes(), job.plan(UNLIMITED).bytes());
        assert!(least < most / if swap { 10 } else { 2 }, "{least} of {most}");
        for budget in (0..=8).map(|eighths| least + (most - least) * eighths * eighths / 64) {
            let plan = job.plan(budget);
            check(&job, &plan).unwrap();
            assert!(plan.bytes() <= budget);
        }
    }
}

/// Where the kernels that need scratch have it.
fn scratch_offsets(job: Job, budget: u64) -> BTreeSet<u64> {
    let mut offsets = BTreeSet::new();
    job.simulate(&job.plan(budget), 0, &mut |event| {
        if let Activity::Compute(compute) = event.activity {
            offsets.extend((compute.scratch.bytes > 0).then_some(compute.scratch.offset));
        }
    });
    offsets
}

#[test]
fn workers_keep_their_scratch_in_one_place_unless_memory_is_short() {
    for network in (0..4).map(Network::random) {
        let job = Job { threads: 3, ..network.job() };
        assert_eq!(scratch_offsets(job, UNLIMITED).len(), 1);
        assert!(scratch_offsets(job, job.smallest().bytes() * 5 / 4).len() > 1);
    }
}

#[test]
fn workers_parts_of_common_scratch_lie_apart() {
    let network = Network::random(0);
    let job = Job { threads: 3, scratch: |_, threads| threads * 1024, ..network.job() };
    let mut sizes = BTreeSet::new();
    job.simulate(&job.plan(UNLIMITED), 0, &mut |event| {
        if let Activity::Compute(compute) = event.activity {
            sizes.insert(compute.scratch.bytes);
        }
    });
    assert_eq!(sizes.last(), Some(&(3 * (4096 + 65536))));
}

#[test]
fn common_scratch_gives_way_before_the_smallest_plan_is_taken() {
    let mut rescued = 0;
    for network in (0..4).map(Network::random) {
        let scratch = |op: &Op, _| if matches!(op, Op::Conv(_)) { 1024 } else { 0 };
        let job = Job { threads: 3, batch: 64, swap: false, scratch, ..network.job() };
        let smallest = job.smallest();
        for budget in (0..16).map(|step| smallest.bytes() + step * 2048) {
            let apart = Job { has_caches: false, ..job }.plan(budget).programs;
            let together = job.plan(budget).programs;
            assert!(together != smallest.programs || apart == smallest.programs, "{budget}");
            rescued += usize::from(together == apart && apart != smallest.programs);
        }
    }
    assert!(rescued > 0);
}

/// The work that the first program repeats, for each row.
fn recomputed_work(plan: &Plan) -> u64 {
    let program = &plan.programs[0];
    let repeated = program.code.iter().filter(|instruction| instruction.phase == Phase::Recompute);
    let work = repeated.map(|instruction| match instruction.action {
        Action::Compute { op, .. } => program.ops[op as usize].kernel().work(),
        _ => 0,
    });
    work.sum()
}

fn with_disk(job: Job, speed: f64) -> Job {
    let device =
        Device { read_bytes_per_second: speed, write_bytes_per_second: speed, ..job.device };
    Job { device, ..job }
}

/// A budget that is too small to do without the disk.
fn needing_swap(job: Job) -> u64 {
    job.smallest().bytes().midpoint(Job { swap: false, ..job }.smallest().bytes())
}

#[test]
fn a_slow_disk_is_written_less_at_the_price_of_recomputing() {
    for seed in [1, 4, 8] {
        let network = Network::random(seed);
        let job = Job { batch: 64, ..network.job() };
        let budget = needing_swap(job);
        let [slow, fast] = [10e6, 100e9].map(|speed| with_disk(job, speed).plan(budget));
        let written = [&slow, &fast].map(|plan| plan.reports[0].written_bytes);
        let recomputed = [&slow, &fast].map(recomputed_work);
        assert!(2 * written[0] < written[1], "seed {seed} writes {written:?}");
        assert!(recomputed[0] > 2 * recomputed[1], "seed {seed} recomputes {recomputed:?}");
    }
}

#[test]
fn a_limit_on_writes_is_met() {
    // The last two need a price far above what so fast a disk asks, and to build on an earlier plan.
    for seed in [1, 2, 5, 3, 23] {
        let network = Network::random(seed);
        let job = with_disk(Job { batch: 64, ..network.job() }, 100e9);
        let budget = needing_swap(job);
        let limit = job.plan(budget).reports[0].written_bytes * 3 / 4;
        let plan = Job { write_limit: Some(limit), ..job }.plan(budget);
        let written = plan.reports[0].written_bytes;
        assert!(plan.bytes() <= budget, "seed {seed}");
        assert!((1..=limit).contains(&written), "seed {seed} writes {written} of {limit}");
    }
}

#[test]
fn a_program_does_not_grow_with_its_batch() {
    let network = Network::random(4);
    let len = |batch| Job { batch, ..network.job() }.smallest().programs[0].code.len();
    assert_eq!(len(1 << 11), len(1 << 13));
}

#[test]
fn loads_run_as_far_ahead_as_asked() {
    let network = Network::random(5);
    for depth in [0, 1, 3] {
        let job = Job { batch: 256, lookahead: Some(depth), ..network.job() };
        let plan = job.plan(job.plan(UNLIMITED).bytes() / 8);
        let ahead =
            plan.programs[0].code.iter().filter_map(|instruction| match instruction.action {
                Action::Start { ahead, .. } => Some(ahead),
                _ => None,
            });
        assert_eq!(ahead.max(), Some(depth));
    }
}

#[test]
fn a_failed_read_ends_the_run_and_spares_the_next() {
    let network = Network::random(6);
    let job = network.job();
    let mut machine = Machine::new(&job, job.smallest(), Access::Best);
    let (predict, rows) = (network.graphs.len() - 1, network.batch);
    let mut short = network.samples(0);
    short.inputs[0].pop();
    let batch = Batch { rows, scalars: &machine.scalars, seed: 0, feed: &mut short };
    assert_eq!(machine.executor.run(predict, batch).unwrap_err().to_string(), "no such row");

    let mut whole = network.samples(0);
    machine.run(predict, rows, 0, &mut whole);
    assert_eq!(
        whole.outputs[0].iter().filter(|value| value.is_finite()).count(),
        5 * rows as usize
    );
}

#[test]
fn no_operand_lies_in_two_chunks() {
    const CHUNK: u64 = 512 << 10;
    let mut largest = 0;
    for seed in 0..8 {
        let network = Network::random(seed);
        let job = Job { batch: 16, finest_piece: 4 << 10, scratch: |_, _| 0, ..network.job() };
        let chunked = Job { chunk: CHUNK, ..job };
        let plan = chunked.plan(UNLIMITED);
        largest = largest.max(plan.capacity(Space::Host));
        chunked.simulate(&plan, 0, &mut |event| {
            let Activity::Compute(compute) = event.activity else { return };
            for place in compute.inputs.iter().chain(compute.outputs) {
                let span = place.span(compute.tile);
                assert!(
                    span.bytes() == 0 || span.start / CHUNK == (span.end - 1) / CHUNK,
                    "{seed}: {span:?}"
                );
            }
        });
    }
    assert!(largest > 8 * CHUNK);
}
