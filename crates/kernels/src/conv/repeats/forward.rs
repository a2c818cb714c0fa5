//! The forward pass. A result is one chain, over the columns of taps and down each.

use fearless_simd::prelude::*;

use super::repeated::{Repeated, RepeatedLines};
use super::{CYCLE, Column, ROWS, columns, leaf_size};
use crate::Call;
use crate::conv::finish::Finish;
use crate::conv::leaves::{Leaf, Leaves};
use crate::conv::portion::Portion;
use crate::conv::vector::{cycle, lanes, store, store_first, unrolled};
use crate::conv::{Conv, cost};
use crate::dispatch::with_simd;
use crate::prefetch::prefetch_to_write;
use crate::share::Shared;
use crate::tasks::for_each_share;

/// Floats of scratch for one worker: a cycle for each tap, and a leaf.
pub(in crate::conv) fn scratch(conv: &Conv) -> usize {
    conv.window.taps() * CYCLE + Repeated::scratch(conv)
}

/// Computes a portion of `whole`.
pub(in crate::conv) fn run(
    whole: &Conv,
    portion: &Portion,
    finish: Finish<'_>,
    call: Call<'_, '_>,
) {
    let (conv, level, [x, w]) = (&portion.conv, call.level, [call.inputs[0], call.inputs[1]]);
    let images = call.rows * conv.window.images;
    let leaves = Leaves::of_size(leaf_size(whole), images, conv.window.output);
    let mut cycles = [[0.0; CYCLE]; 2];
    let finish = finish.cycled(&mut cycles);
    let (workers, tasks) = cost::share_out(portion, call.rows, call.workers);
    let (y, count) = (Shared::new(call.outputs[0]), leaves.count());
    let each = (call.scratch, scratch(whole));
    for_each_share(workers, tasks.min(count), count, each, &|share, scratch| {
        let ([height, width], taps) = (conv.window.kernel, conv.window.taps());
        let (weights, scratch) = scratch.split_at_mut(taps * CYCLE);
        let (weights, _) = weights.as_chunks_mut();
        for (index, weights) in weights.iter_mut().enumerate() {
            *weights = cycle(&w[index % height * width + index / height..], taps);
        }
        let pass = Forward { conv, weights, finish, y };
        let mut repeated = Repeated::new(whole, scratch);
        for leaf in share.map(|index| leaves.get(index)) {
            with_simd!(level, simd => {
                repeated.take(simd, conv, x, &leaf);
                // SAFETY: leaves are disjoint, and each is in one share.
                unsafe {
                    match height {
                        3 => pass.compute::<_, 3>(simd, repeated.lines(), &leaf),
                        _ => pass.compute::<_, 5>(simd, repeated.lines(), &leaf),
                    }
                }
            });
        }
    });
}

struct Forward<'a> {
    conv: &'a Conv,
    /// For each tap, column by column.
    weights: &'a [[f32; CYCLE]],
    /// Its scale and bias are cycles.
    finish: Finish<'a>,
    y: Shared<'a>,
}

impl Forward<'_> {
    /// # Safety
    /// Nothing else may use the leaf's part of `y` meanwhile.
    #[inline(always)]
    unsafe fn compute<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        x: RepeatedLines<'_>,
        leaf: &Leaf,
    ) {
        let (window, filters) = (&self.conv.window, self.conv.output_channels);
        let (first, pitch) = (leaf.first_pixel(window) * filters, window.output[1] * filters);
        let end = first + (leaf.down.len() - 1) * pitch + leaf.across.len() * filters;
        assert!(end <= self.y.len() && filters + lanes::<S>() <= CYCLE);
        self.finish.check(CYCLE, end);
        for top in (0..leaf.down.len()).step_by(ROWS) {
            let rows = leaf.down.len() - top;
            for Column { at, count, filter, .. } in columns::<S>(leaf.across.len(), filters) {
                let (y, corner) = (self.y.as_ptr(), first + top * pitch + at);
                let below = y.wrapping_add(corner + ROWS * pitch);
                unrolled!(row < ROWS => prefetch_to_write(below.wrapping_add(row * pitch)));
                let sums = self.sum::<S, HEIGHT>(simd, x, [top, at], filter);
                // SAFETY: these are floats of the leaf, and of the cycles, which were checked.
                unsafe {
                    let finish = self.finish.vector(simd, filter, count);
                    if rows >= ROWS && count == lanes::<S>() {
                        let sums = finish.apply_to_all(sums, corner, pitch);
                        unrolled!(row < ROWS => store::<S>(sums[row], y.add(corner + row * pitch)));
                        continue;
                    }
                    unrolled!(row < ROWS => if row < rows {
                        let at = corner + row * pitch;
                        store_first::<S>(finish.apply(sums[row], at), y.add(at), count);
                    });
                }
            }
        }
    }

    #[inline(always)]
    fn sum<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        x: RepeatedLines<'_>,
        [top, at]: [usize; 2],
        filter: usize,
    ) -> [S::f32s; ROWS] {
        let zero = S::f32s::splat(simd, 0.0);
        let (mut sums, filters) = ([zero; ROWS], self.conv.output_channels);
        for (across, cycles) in self.weights.as_chunks::<HEIGHT>().0.iter().enumerate() {
            let mut weights = [zero; HEIGHT];
            unrolled!(down < HEIGHT => {
                weights[down] = S::f32s::from_slice(simd, &cycles[down][filter..][..lanes::<S>()]);
            });
            let shifted = at + across * filters;
            let vector_of = x.vectors(simd, [top, shifted], ROWS + HEIGHT - 1);
            unrolled!(line < ROWS + HEIGHT - 1 => {
                let x = vector_of(line);
                unrolled!(down < HEIGHT => {
                    if let Some(sum) = sums.get_mut(line.wrapping_sub(down)) {
                        *sum = x.mul_add(weights[down], *sum);
                    }
                });
            });
        }
        sums
    }
}
