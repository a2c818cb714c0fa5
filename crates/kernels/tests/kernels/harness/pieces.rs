//! Runs a kernel in random pieces, each on exactly the floats that its division promises.

use std::ops::Range;

use fastrand::Rng;
use tightfit_kernels::{Axis, Call, Division, Level, Piece, Reach, Workers};

use super::{Batch, Guarded, Operand, SCALARS};

impl Batch<'_> {
    /// The outputs, computed `tile` rows at a time, and each tile in pieces.
    pub(super) fn run_in_pieces(
        &self,
        level: Level,
        workers: &dyn Workers,
        tile: usize,
        (axis, division): (Axis, &Division),
        rng: &mut Rng,
    ) -> Vec<Vec<f32>> {
        let banded = has_bands(division, self.outputs.len());
        let new_scratch = |rng: &mut Rng| Guarded::new(self.kernel.scratch(workers.count()), rng);
        let mut results = self.outputs.clone();
        if !self.in_place {
            results.iter_mut().for_each(|result| result.values.fill(f32::NAN));
        }
        for first_row in (0..self.rows).step_by(tile) {
            let tile = first_row..self.rows.min(first_row + tile);
            // Overlapping bands must each start from what the outputs held before this tile.
            let before: Vec<_> = (results.iter())
                .map(|result| result.values[result.range(&tile, self.rows)].to_vec())
                .collect();
            let mut scratch = new_scratch(rng);
            for units in random_pieces(division.units, banded, rng) {
                let given = |operand: &Operand, reach: Reach| {
                    let whole = operand.range(&tile, self.rows);
                    let part = reach.floats(&units, whole.len());
                    whole.start + part.start..whole.start + part.end
                };
                let inputs: Vec<_> = (self.inputs.iter().zip(division.inputs))
                    .map(|(input, reach)| Guarded::holding(&input.values[given(input, reach)], rng))
                    .collect();
                let mut outputs: Vec<_> = (results.iter().zip(&before).zip(division.outputs))
                    .map(|((result, before), reach)| match reach {
                        Reach::Whole => Guarded::holding(&result.values[given(result, reach)], rng),
                        _ => Guarded::holding(&before[reach.floats(&units, before.len())], rng),
                    })
                    .collect();
                if !division.carries {
                    scratch = new_scratch(rng);
                }
                self.kernel.run(Call {
                    piece: Some(Piece { axis, units: units.clone() }),
                    level,
                    workers,
                    inputs: &inputs.iter().map(Guarded::get).collect::<Vec<_>>(),
                    outputs: &mut outputs.iter_mut().map(Guarded::get_mut).collect::<Vec<_>>(),
                    scratch: scratch.get_mut(),
                    first_row,
                    rows: tile.len(),
                    scalars: &SCALARS,
                    seed: self.seed,
                });
                scratch.get();
                for (index, output) in outputs.iter().enumerate() {
                    let range = given(&results[index], division.outputs[index]);
                    results[index].values[range].copy_from_slice(output.get());
                }
            }
        }
        results.into_iter().map(|result| result.values).collect()
    }
}

/// Whether the outputs are bands. The division must keep its rules.
fn has_bands(division: &Division, outputs: usize) -> bool {
    let outputs = &division.outputs[..outputs];
    let banded = outputs.iter().all(|reach| matches!(reach, Reach::Band { margins: [0, 0], .. }));
    assert!(banded || outputs.iter().all(|&reach| reach == Reach::Whole), "{division:?}");
    assert!(division.units > 1 && !(banded && division.carries), "{division:?}");
    banded
}

/// Pieces that cover all units, one of them a single unit. Bands overlap, and come in any order.
fn random_pieces(units: usize, banded: bool, rng: &mut Rng) -> Vec<Range<usize>> {
    let single = rng.usize(..units);
    let mut cuts = vec![0, single, single + 1, units];
    cuts.extend((0..rng.u8(..3)).map(|_| rng.usize(..units)));
    cuts.sort_unstable();
    cuts.dedup();
    let mut pieces: Vec<_> = cuts.windows(2).map(|ends| ends[0]..ends[1]).collect();
    if banded {
        let start = rng.usize(..units);
        pieces.push(start..rng.usize(start + 1..=units));
        rng.shuffle(&mut pieces);
    }
    pieces
}
