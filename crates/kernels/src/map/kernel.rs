//! A map's cost, its scratch, and the sharing of a call among workers.

use core::ops::Range;

use super::division::{Origins, Pieces, row_reach};
use super::evaluator::{Evaluator, Tile};
use super::fold::{Folding, Leaves};
use super::plan::Plan;
use super::{Binary, Map, Step, Unary};
use crate::lanes::{LANES, aligned};
use crate::prefetch::{CLAIM_FLOATS, claim_pays};
use crate::reduction::{reduce, reduce_piece};
use crate::share::Shared;
use crate::tasks::{for_each_share, task_count};
use crate::{Axis, Call, Division, Kernel, Workers};

/// The fewest lines that are visited under one part of a wide operand before the next part.
const BAND_LINES: usize = 16;

impl Kernel for Map {
    fn scratch(&self, workers: usize) -> usize {
        let plan = Plan::new(self, 1);
        let each = match self.fold {
            Some(_) => Leaves::new(self, &plan).footprint.floats(),
            None => plan.workspace() + LANES,
        };
        Pieces::new(self, &plan).map_or(0, Pieces::carried) + workers * each
    }

    fn work(&self) -> u64 {
        row_work(self, &Plan::new(self, 1))
    }

    fn division(&self, axis: Axis) -> Option<Division> {
        let plan = (axis == Axis::Lines).then(|| Plan::new(self, 1))?;
        Pieces::new(self, &plan)?.division(self, &plan.space)
    }

    fn reads_output(&self, output: usize) -> bool {
        self.steps.contains(&Step::Previous(output as u8))
    }

    fn run(&self, call: Call<'_, '_>) {
        if call.rows == 0 {
            return;
        }
        let (mut plan, piece) = (Plan::new(self, call.rows), call.lines(self));
        let origins = locate_operands(self, &plan, piece.as_ref(), &call);
        let mut stretch = None;
        if let Some((units, _)) = &piece {
            match Pieces::new(self, &plan).expect("there is a division") {
                Pieces::Bands => plan.cut.narrow(&mut plan.space, units),
                Pieces::Leaves(length) => stretch = Some(length.starting_in(units)),
            }
        }
        let Call { level, workers, inputs, scratch, first_row, rows, scalars, seed, .. } = call;
        let outputs = Shared::outputs(call.outputs);
        let work = row_work(self, &plan) * rows as u64;
        let tasks = task_count(workers, work, plan.chunks());
        if self.fold.is_none() && claim_pays(outputs[0].len() / tasks, outputs[0].len()) {
            plan.claim_outputs(self);
        }
        let (map, plan) = (self, &plan);
        let tile = Tile { map, plan, level, inputs, outputs, origins, first_row, scalars, seed };
        let Some(fold) = self.fold else { return store_all(&tile, workers, tasks, scratch) };
        let folding = Folding { tile: &tile, kind: fold.kind, leaves: Leaves::new(map, plan) };
        match stretch {
            Some(leaves) => reduce_piece(&folding, leaves, workers, work, scratch),
            None => reduce(&folding, workers, work, scratch),
        }
    }
}

/// Checks the lengths of the operands, and finds where they start.
fn locate_operands(
    map: &Map,
    Plan { space, .. }: &Plan,
    piece: Option<&(Range<usize>, Division)>,
    call: &Call<'_, '_>,
) -> Origins {
    assert_eq!(call.inputs.len(), map.inputs.len(), "number of inputs");
    assert_eq!(call.outputs.len(), map.results.len(), "number of outputs");
    let mut origins = Origins::default();
    for (index, (input, strides)) in call.inputs.iter().zip(&space.input_strides).enumerate() {
        let len = (call.rows - 1) * strides[0] + row_reach(space, strides);
        let read = piece.map_or(0..len, |(units, by)| by.inputs[index].floats(units, len));
        assert!(read.len() <= input.len(), "an input is too short");
        origins.inputs[index] = read.start;
    }
    let len = space.output_len * if map.folds_rows() { 1 } else { call.rows };
    let written = piece.map_or(0..len, |(units, by)| by.outputs[0].floats(units, len));
    for output in call.outputs.iter() {
        assert_eq!(output.len(), written.len(), "length of an output");
    }
    Origins { outputs: written.start, ..origins }
}

fn store_all(tile: &Tile<'_>, workers: &dyn Workers, tasks: usize, scratch: &mut [f32]) {
    let plan = tile.plan;
    let period = period(tile.map, plan);
    let band_len = period * BAND_LINES.max(CLAIM_FLOATS / plan.cut.len() / period);
    let scratch = (scratch, plan.workspace() + LANES);
    for_each_share(workers, tasks, plan.chunks(), scratch, &|share, scratch| {
        let mut evaluator = Evaluator::new(tile, aligned(scratch, plan.workspace()));
        for band in share.clone().step_by(band_len) {
            let end = share.end.min(band + band_len);
            // SAFETY: each chunk is in one share, and has its own part of the outputs.
            unsafe { tile.claim(band..end) };
            for first in band..end.min(band + period) {
                for chunk in (first..end).step_by(period) {
                    // SAFETY: as above.
                    unsafe { evaluator.store(chunk) };
                }
            }
        }
    });
}

/// How far apart the chunks are that can reuse each other's steps. That is 1, unless arithmetic is
/// done on an operand that repeats from line to line, and a line is longer than a chunk.
fn period(map: &Map, plan: &Plan) -> usize {
    let axis = plan.cut.axis;
    let wide = |input: usize| {
        let (strides, mut steps) =
            (&plan.space.input_strides[input], plan.staleness.dependents[input]);
        strides[axis] != 0
            && strides[axis - 1] == 0
            && steps.any(|step| map.steps[step].is_arithmetic())
    };
    if axis > 0 && (0..map.inputs.len()).any(wide) { plan.cut.blocks } else { 1 }
}

fn row_work(map: &Map, plan: &Plan) -> u64 {
    let computing: u64 = plan.staleness.varying.map(|step| point_work(map, map.steps[step])).sum();
    let storing = map.results.len() as u64 * if map.fold.is_some() { 3 } else { 4 };
    plan.space.points(1..plan.space.rank) as u64 * (computing + storing)
}

fn point_work(map: &Map, step: Step) -> u64 {
    match step {
        Step::Input(input) => match map.inputs[usize::from(input)].strides.last() {
            Some(2..) => 20,
            _ => 5,
        },
        Step::Previous(_) | Step::Unary(Unary::Sqrt, _) | Step::Binary(Binary::Div, ..) => 5,
        Step::Uniform(_) | Step::Unary(Unary::Exp | Unary::Expm1, _) => 15,
        Step::Unary(Unary::Log | Unary::Log1p | Unary::Tanh | Unary::Sigmoid, _) => 20,
        Step::Unary(Unary::Erf, _) => 35,
        Step::Unary(Unary::Sin | Unary::Cos, _) => 500,
        Step::Binary(Binary::Pow, ..) => 2000,
        _ => 3,
    }
}
