//! The sums of a resampling.

use fearless_simd::{f32x16, prelude::*};

use crate::lanes::{LANES, load, store, vectors};
use crate::tasks::Block;

/// Vectors, or single floats, that are summed side by side, to share the cost of reading a tap.
const STRIP: usize = 4;

/// Consecutive positions of a [`Resample`](super::Resample), and the sources that `x` has for them.
pub(super) struct Section<'a> {
    pub(super) first_source: usize,
    /// How many sources there are.
    pub(super) extent: usize,
    pub(super) inner: usize,
    /// Where the taps of the first position start.
    pub(super) first_tap: usize,
    /// For each position, where its taps end.
    pub(super) ends: &'a [u32],
    /// The taps of the whole op.
    pub(super) taps: &'a [(u32, f32)],
}

impl Section<'_> {
    /// Where `source` is along the axis of `x`.
    #[inline(always)]
    fn place(&self, source: u32) -> usize {
        source as usize - self.first_source
    }

    /// For each line of `y` from `first` on: where its `o` starts in `x`, and its taps.
    #[inline(always)]
    fn lines_from(&self, first: usize) -> impl Iterator<Item = (usize, &[(u32, f32)])> {
        let (mut outer, mut position) = (first / self.ends.len(), first % self.ends.len());
        let mut start =
            position.checked_sub(1).map_or(self.first_tap, |before| self.ends[before] as usize);
        core::iter::from_fn(
            #[inline(always)]
            move || {
                if position == self.ends.len() {
                    (outer, position, start) = (outer + 1, 0, self.first_tap);
                }
                let taps = &self.taps[start..self.ends[position] as usize];
                (position, start) = (position + 1, start + taps.len());
                Some((outer * self.extent * self.inner, taps))
            },
        )
    }

    /// Computes a block of `y`, seen as `[outer, positions]`.
    pub(super) fn sum_floats(&self, x: &[f32], block: &Block, target: &mut [f32]) {
        let (width, mut x) = (block.columns.len(), &x[block.lines.start * self.extent..]);
        let mut strips = target.chunks_exact_mut(STRIP * width);
        for strip in &mut strips {
            self.sum_side_by_side::<STRIP>(x, block, strip);
            x = &x[STRIP * self.extent..];
        }
        for line in strips.into_remainder().chunks_exact_mut(width) {
            self.sum_side_by_side::<1>(x, block, line);
            x = &x[self.extent..];
        }
    }

    /// Computes the block's columns for the first `N` lines of `x`.
    fn sum_side_by_side<const N: usize>(&self, x: &[f32], block: &Block, target: &mut [f32]) {
        let lines: [_; N] = core::array::from_fn(|line| &x[line * self.extent..][..self.extent]);
        let width = block.columns.len();
        for (column, (_, taps)) in (0..width).zip(self.lines_from(block.columns.start)) {
            let mut sums = [0.0; N];
            for &(source, weight) in taps {
                for (sum, line) in sums.iter_mut().zip(lines) {
                    *sum += line[self.place(source)] * weight;
                }
            }
            for (line, sum) in sums.into_iter().enumerate() {
                target[line * width + column] = sum;
            }
        }
    }

    #[inline(always)]
    pub(super) fn sum_lines<S: Simd>(&self, simd: S, x: &[f32], block: &Block, target: &mut [f32]) {
        let width = block.columns.len();
        let in_strips = width - width % (STRIP * LANES);
        let lines = (0..block.lines.len()).zip(self.lines_from(block.lines.start));
        for (line, (start, taps)) in lines {
            let start = start + block.columns.start;
            for column in (0..in_strips).step_by(STRIP * LANES) {
                let mut sums = [f32x16::splat(simd, 0.0); STRIP];
                for &(source, weight) in taps {
                    let strip =
                        &x[start + self.place(source) * self.inner + column..][..STRIP * LANES];
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum += load(simd, strip, vector * LANES) * weight;
                    }
                }
                let strip = &mut target[line * width + column..][..STRIP * LANES];
                for (vector, &sum) in sums.iter().enumerate() {
                    store(sum, strip, vector * LANES);
                }
            }
            for column in vectors(width - in_strips).map(|at| in_strips + at) {
                let mut sum = f32x16::splat(simd, 0.0);
                for &(source, weight) in taps {
                    sum += load(simd, x, start + self.place(source) * self.inner + column) * weight;
                }
                store(sum, target, line * width + column);
            }
        }
    }
}
