//! A sparse linear map along one axis: resizing, average pooling, reflection and gathering.

use alloc::vec::Vec;

use fearless_simd::{f32x16, prelude::*};
use serde::{Deserialize, Serialize};

use crate::lanes::{LANES, load, store, vectors};
use crate::share::with_simd;
use crate::tasks::{Block, for_each_block};
use crate::{Call, Kernel};

/// Vectors, or single floats, that are summed side by side, to share the cost of reading a tap.
const STRIP: usize = 4;

/// `[x] -> y`, where `y[o, j, i]` sums `weight * x[o, source, i]` over the taps of `j`, in order.
///
/// A position with no taps is 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resample {
    /// The product of one row's extents before the axis.
    pub outer: usize,
    /// The axis's extent in `x`.
    pub extent: usize,
    /// The product of the extents after the axis.
    pub inner: usize,
    /// For each position of `y`, where its `taps` end.
    pub ends: Vec<u32>,
    /// Pairs of source and weight.
    pub taps: Vec<(u32, f32)>,
}

impl Kernel for Resample {
    fn work(&self) -> u64 {
        let per_tap = (3 * self.inner).max(30);
        (self.outer * (self.taps.len() * per_tap + self.ends.len() * 5 * self.inner)) as u64
    }

    fn run(&self, call: Call<'_, '_>) {
        let (&[x], [y]) = (call.inputs, call.outputs) else { panic!("expected `[x] -> y`") };
        let outer = call.rows * self.outer;
        assert_eq!(x.len(), outer * self.extent * self.inner, "length of x");
        assert_eq!(y.len(), outer * self.ends.len() * self.inner, "length of y");
        assert!(self.taps.iter().all(|tap| (tap.0 as usize) < self.extent), "a tap is outside x");
        let (level, work) = (call.level, self.work() * call.rows as u64);
        if self.inner == 1 {
            for_each_block(call.workers, work, y, self.ends.len(), &|block, target| {
                self.sum_floats(x, &block, target);
            });
        } else {
            for_each_block(call.workers, work, y, self.inner, &|block, target| {
                with_simd!(level, simd => self.sum_lines(simd, x, &block, target));
            });
        }
    }
}

impl Resample {
    /// For each line of `y` from `first` on: where its `o` starts in `x`, and its taps.
    #[inline(always)]
    fn lines_from(&self, first: usize) -> impl Iterator<Item = (usize, &[(u32, f32)])> {
        let (mut outer, mut position) = (first / self.ends.len(), first % self.ends.len());
        let mut start = position.checked_sub(1).map_or(0, |before| self.ends[before] as usize);
        core::iter::from_fn(
            #[inline(always)]
            move || {
                if position == self.ends.len() {
                    (outer, position, start) = (outer + 1, 0, 0);
                }
                let taps = &self.taps[start..self.ends[position] as usize];
                (position, start) = (position + 1, start + taps.len());
                Some((outer * self.extent * self.inner, taps))
            },
        )
    }

    /// Computes a block of `y`, seen as `[outer, positions]`.
    fn sum_floats(&self, x: &[f32], block: &Block, target: &mut [f32]) {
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
                    *sum += line[source as usize] * weight;
                }
            }
            for (line, sum) in sums.into_iter().enumerate() {
                target[line * width + column] = sum;
            }
        }
    }

    #[inline(always)]
    fn sum_lines<S: Simd>(&self, simd: S, x: &[f32], block: &Block, target: &mut [f32]) {
        let width = block.columns.len();
        let in_strips = width - width % (STRIP * LANES);
        let lines = (0..block.lines.len()).zip(self.lines_from(block.lines.start));
        for (line, (start, taps)) in lines {
            let start = start + block.columns.start;
            for column in (0..in_strips).step_by(STRIP * LANES) {
                let mut sums = [f32x16::splat(simd, 0.0); STRIP];
                for &(source, weight) in taps {
                    let strip =
                        &x[start + source as usize * self.inner + column..][..STRIP * LANES];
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
                    sum += load(simd, x, start + source as usize * self.inner + column) * weight;
                }
                store(sum, target, line * width + column);
            }
        }
    }
}
