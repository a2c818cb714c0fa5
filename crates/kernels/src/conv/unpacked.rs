//! The forward pass of a dense layer on so few rows that packing its weights would take longer
//! than using them. Squares of weights are transposed in registers instead. Sums have the order of
//! [`image_pass`].

use core::ops::Range;

use fearless_simd::prelude::*;

use super::finish::Finish;
use super::portion::Portion;
use super::span::pieces;
use super::vector::{MAX_LANES, lanes, load_transposed, store_first, unrolled};
use super::{Pass, cost, image_pass};
use crate::Call;
use crate::dispatch::{lanes_of, with_simd};
use crate::prefetch::prefetch;
use crate::share::Shared;
use crate::tasks::for_each_share;

/// Up to this many rows take about as long as one, whose sum is a single chain.
const MOST_ROWS: usize = 4;

pub(super) fn suits(portion: &Portion, rows: usize) -> bool {
    let conv = &portion.conv;
    conv.pass == Pass::Forward
        && conv.is_pointwise()
        && conv.groups == 1
        && (1..=MOST_ROWS).contains(&(rows * conv.window.output_pixels()))
}

pub(super) fn run(portion: &Portion, finish: Finish<'_>, call: Call<'_, '_>) {
    let Portion { conv, filters, .. } = portion;
    let layer = Layer {
        x: call.inputs[0],
        weights: call.inputs[1],
        y: Shared::new(call.outputs[0]),
        finish,
        rows: call.rows * conv.window.output_pixels(),
        inputs: conv.input_channels,
        outputs: conv.output_channels,
        first_filter: filters.start,
        chunk: image_pass::chunk_depth(conv),
    };
    let (workers, tasks) = cost::share_out(portion, call.rows, call.workers);
    let (level, lines) = (call.level, filters.len().div_ceil(MAX_LANES));
    for_each_share(workers, tasks.min(lines), lines, (&mut [], 0), &|share, _| {
        let [start, end] = [share.start, share.end].map(|at| filters.start + at * MAX_LANES);
        let own = start..end.min(filters.end);
        with_simd!(level, simd => for first in own.step_by(lanes_of(simd)) {
            let columns = first..filters.end.min(first + lanes_of(simd));
            // SAFETY: the operands have been checked, and shares are disjoint.
            unsafe {
                match layer.rows {
                    1 => layer.compute::<_, 1>(simd, columns),
                    _ => layer.compute::<_, MOST_ROWS>(simd, columns),
                }
            }
        });
    });
}

struct Layer<'a> {
    x: &'a [f32],
    /// From those of `first_filter` on.
    weights: &'a [f32],
    y: Shared<'a>,
    finish: Finish<'a>,
    rows: usize,
    inputs: usize,
    outputs: usize,
    first_filter: usize,
    /// Inputs in a subtotal.
    chunk: usize,
}

impl Layer<'_> {
    /// Computes at most a vector of columns. Spare rows and lanes repeat the last.
    ///
    /// # Safety
    /// The operands must be as the fields say, and nothing else may use those columns of `y`.
    #[inline(always)]
    unsafe fn compute<S: Simd, const ROWS: usize>(&self, simd: S, columns: Range<usize>) {
        let first = self.weights[(columns.start - self.first_filter) * self.inputs..].as_ptr();
        let (mut filters, mut rows) = ([first; MAX_LANES], [self.x.as_ptr(); ROWS]);
        unrolled!(lane < lanes::<S>() => {
            filters[lane] = first.wrapping_add(lane.min(columns.len() - 1) * self.inputs);
        });
        unrolled!(row < ROWS => {
            rows[row] = self.x[row.min(self.rows - 1) * self.inputs..].as_ptr();
        });
        let next_filters = first.wrapping_add(lanes::<S>() * self.inputs);

        let zeros = [S::f32s::splat(simd, 0.0); ROWS];
        let mut totals = zeros;
        for chunk in pieces(self.inputs, self.chunk) {
            let mut sums = zeros;
            let mut add = |weights: S::f32s, input: usize| {
                unrolled!(row < ROWS => {
                    // SAFETY: each row has all inputs.
                    let x = S::f32s::splat(simd, unsafe { *rows[row].add(input) });
                    sums[row] = x.mul_add(weights, sums[row]);
                });
            };
            let ragged = chunk.end - chunk.len() % lanes::<S>();
            for input in (chunk.start..ragged).step_by(lanes::<S>()) {
                unrolled!(line < lanes::<S>() * lanes::<S>() / MAX_LANES => {
                    prefetch(next_filters.wrapping_add(input * lanes::<S>() + line * MAX_LANES));
                });
                // SAFETY: each filter has all inputs.
                let square = unsafe { load_transposed(simd, |lane| filters[lane].add(input)) };
                unrolled!(lane < lanes::<S>() => add(square[lane], input + lane));
            }
            for input in ragged..chunk.end {
                // SAFETY: as above.
                add(S::f32s::from_fn(simd, |lane| unsafe { *filters[lane].add(input) }), input);
            }
            unrolled!(row < ROWS => {
                totals[row] = if chunk.start == 0 { sums[row] } else { sums[row] + totals[row] };
            });
        }

        // SAFETY: the caller's promise.
        unsafe {
            let finish = self.finish.vector(simd, columns.start, columns.len());
            for (row, &total) in totals.iter().enumerate().take(self.rows) {
                let at = row * self.outputs + columns.start;
                store_first::<S>(finish.apply(total, at), self.y.as_ptr().add(at), columns.len());
            }
        }
    }
}
