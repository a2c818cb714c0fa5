//! What a program does over time, in few enough marks to draw.

use serde::Serialize;
use tightfit_planner::{self as planner, Activity, Event, Job};
use tightfit_program::{Addressing, Compute, Move, Phase, Space};

use super::marks::{Kind, Mark, Marks, TICKS};
use super::occupancy::{Occupancy, Writer};

/// A mark is about 60 bytes of the page.
const ARENA_MARKS: usize = 30_000;
const LANE_MARKS: usize = 15_000;

/// One run of a job's first program.
#[derive(Serialize)]
pub(crate) struct Timeline {
    seconds: f64,
    /// How many ticks those seconds are.
    ticks: u32,
    arena: Vec<Mark>,
    lanes: Vec<Mark>,
}

impl Timeline {
    pub(crate) fn simulate(job: &Job, plan: &planner::Plan) -> Self {
        let homes = plan.homes.iter().filter(|home| home.space == Space::Host);
        let homes = homes.map(|home| home.offset..home.offset + home.bytes);
        let mut recorder = Recorder {
            arena: Occupancy::new(homes, Marks::new(ARENA_MARKS, plan.capacity(Space::Host))),
            lanes: Marks::new(LANE_MARKS, 0),
            idle_since: 0,
            layer: 0,
        };
        let seconds = plan.reports[0].seconds;
        let tick = |time: f64| ((time / seconds * f64::from(TICKS)).round() as u32).min(TICKS);
        job.simulate(plan, 0, &mut |Event { activity, start, end }| match activity {
            Activity::Compute(compute) => recorder.compute(&compute, tick(start), tick(end)),
            Activity::Move(request) => recorder.transfer(&request, tick(start), tick(end)),
        });
        recorder.wait_until(TICKS);
        Self {
            seconds,
            ticks: TICKS,
            arena: recorder.arena.finish(),
            lanes: recorder.lanes.finish(),
        }
    }
}

struct Recorder {
    arena: Occupancy,
    lanes: Marks,
    /// When the last computation ended.
    idle_since: u32,
    /// The layer of the latest computation.
    layer: u32,
}

impl Recorder {
    fn compute(&mut self, compute: &Compute, start: u32, end: u32) {
        let Compute { op, tile, layer, .. } = *compute;
        let kind = match compute.phase {
            Phase::Forward => Kind::Forward,
            Phase::Backward => Kind::Backward,
            Phase::Recompute => Kind::Recompute,
            Phase::Update => Kind::Update,
        };
        self.layer = layer;
        self.wait_until(start);
        self.lanes.add(Mark::new(kind, layer, start..end, 0));
        self.idle_since = end;

        for input in compute.inputs {
            self.arena.read(input.span(tile).range(), layer, end);
        }
        for output in compute.outputs {
            let sum = (output.addressing == Addressing::Shared).then_some(op);
            self.arena.write(output.span(tile).range(), Writer { kind, layer, sum }, start..end);
        }
        let writer = Writer { kind: Kind::Scratch, layer, sum: None };
        self.arena.write(compute.scratch.span(tile).range(), writer, start..end);
    }

    fn transfer(&mut self, &Move { from, to, layer, .. }: &Move, start: u32, end: u32) {
        let kind = if to.space == Space::Host { Kind::Read } else { Kind::Write };
        self.lanes.add(Mark::new(kind, layer, start..end, to.end - to.start));
        if from.space == Space::Host {
            self.arena.read(from.range(), layer, end);
        }
        if to.space == Space::Host {
            self.arena.write(to.range(), Writer { kind, layer, sum: None }, start..end);
        }
    }

    fn wait_until(&mut self, tick: u32) {
        if tick > self.idle_since {
            self.lanes.add(Mark::new(Kind::Wait, self.layer, self.idle_since..tick, 0));
        }
    }
}
