//! The weight gradient. Each lane sums down a leaf, in two chains that take lines in turns. Then
//! the lanes of a filter are added, and last the leaves, in order.

use core::ops::Range;

use fearless_simd::prelude::*;

use super::repeated::{Repeated, RepeatedLines};
use super::{CYCLE, Column, ROWS, columns};
use crate::Workers;
use crate::conv::leaves::Leaf;
use crate::conv::vector::{lanes, load_first, unrolled};
use crate::conv::weight_pass::WeightPass;
use crate::conv::{Conv, cost};
use crate::dispatch::with_simd;
use crate::reduction::{Footprint, Sum, reduce};

/// The scratch of one worker: a cycle of sums for each tap, and a leaf.
pub(in crate::conv) fn footprint(conv: &Conv) -> Footprint {
    let workspace = conv.window.taps() * CYCLE + Repeated::scratch(conv);
    Footprint::new(workspace, 0, conv.output_channels * conv.window.taps(), usize::MAX)
}

/// Adds all leaves of `rows` rows of a portion of `whole` to `dw`.
pub(in crate::conv) fn run(
    whole: &Conv,
    pass: &WeightPass<'_>,
    (workers, rows): (&dyn Workers, usize),
    scratch: &mut [f32],
) {
    if pass.starts_sum {
        // SAFETY: no worker has begun.
        unsafe { pass.dw.part(0..pass.dw.len()) }.fill(0.0);
    }
    let compute = |leaves, workspace: &mut [f32], partials: &mut [f32]| {
        Gradient { whole, pass }.compute(leaves, workspace, partials);
    };
    let (footprint, leaves) = (footprint(whole), pass.leaves.count());
    let sum = Sum { footprint, leaves, total: pass.dw, compute };
    reduce(&sum, workers, cost::of_call(pass.portion, rows), scratch);
}

struct Gradient<'a> {
    whole: &'a Conv,
    pass: &'a WeightPass<'a>,
}

impl Gradient<'_> {
    /// Writes the partials of `leaves`, one after another.
    fn compute(&self, leaves: Range<usize>, workspace: &mut [f32], partials: &mut [f32]) {
        let WeightPass { portion, level, x, dw, .. } = *self.pass;
        let (conv, taps) = (&portion.conv, portion.conv.window.taps());
        let (sums, scratch) = workspace.split_at_mut(taps * CYCLE);
        let (sums, _) = sums.as_chunks_mut();
        let mut repeated = Repeated::new(self.whole, scratch);
        for (leaf, partial) in leaves.zip(partials.chunks_exact_mut(dw.len())) {
            let leaf = self.pass.leaves.get(leaf);
            sums.fill([0.0; CYCLE]);
            with_simd!(level, simd => {
                repeated.take(simd, conv, x, &leaf);
                match conv.window.kernel[0] {
                    3 => self.add_leaf::<_, 3>(simd, repeated.lines(), &leaf, sums),
                    _ => self.add_leaf::<_, 5>(simd, repeated.lines(), &leaf, sums),
                }
            });
            let filters = conv.output_channels;
            for (filter, partial) in partial.chunks_exact_mut(taps).enumerate() {
                partial.fill(0.0);
                for lane in (filter..filters + self.pass.channels.lanes).step_by(filters) {
                    partial.iter_mut().zip(&*sums).for_each(|(sum, cycle)| *sum += cycle[lane]);
                }
            }
        }
    }

    /// Adds each lane's terms to the cycle of their tap.
    #[inline(always)]
    fn add_leaf<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        x: RepeatedLines<'_>,
        leaf: &Leaf,
        cycles: &mut [[f32; CYCLE]],
    ) {
        let Conv { ref window, output_channels: filters, .. } = self.pass.portion.conv;
        let (dy, height) = (&self.pass.dy[leaf.first_pixel(window) * filters..], leaf.down.len());
        let (pitch, zero) = (window.output[1] * filters, S::f32s::splat(simd, 0.0));
        let width = window.kernel[1];
        for Column { at, count, filter, .. } in columns::<S>(leaf.across.len(), filters) {
            let dy = &dy[at..][..(height - 1) * pitch + count];
            for across in 0..width {
                // One set of sums would wait for its own latency.
                let mut sums = [[zero; HEIGHT]; 2];
                for top in (0..height).step_by(ROWS) {
                    let mut factors = [zero; ROWS];
                    unrolled!(row < ROWS => if top + row < height {
                        // SAFETY: the slice has `count` floats of each line.
                        factors[row] = unsafe {
                            load_first(simd, dy.as_ptr().add((top + row) * pitch), count)
                        };
                    });
                    let shifted = at + across * filters;
                    let vector_of = x.vectors(simd, [top, shifted], ROWS + HEIGHT - 1);
                    unrolled!(line < ROWS + HEIGHT - 1 => {
                        let (x, sums) = (vector_of(line), &mut sums[line % 2]);
                        unrolled!(down < HEIGHT => {
                            if let Some(&dy) = factors.get(line.wrapping_sub(down)) {
                                sums[down] = x.mul_add(dy, sums[down]);
                            }
                        });
                    });
                }
                unrolled!(down < HEIGHT => {
                    let tap = down * width + across;
                    let cycle = &mut cycles[tap][filter..][..lanes::<S>()];
                    let sum = S::f32s::from_slice(simd, cycle) + (sums[0][down] + sums[1][down]);
                    sum.store_slice(cycle);
                });
            }
        }
    }
}
