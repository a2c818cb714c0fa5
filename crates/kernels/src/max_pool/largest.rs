//! Storing the largest element of each window, or its tap.

use core::ops::Range;

use fearless_simd::prelude::*;

use super::{MaxPool, NO_WINNER};
use crate::Gate;
use crate::lanes::{LANES, store};
use crate::prefetch::prefetch_ahead;

impl MaxPool {
    /// Computes `y`, which is these lines of the output, counted through all images.
    #[inline(always)]
    pub(super) fn forward<S: Simd>(self, simd: S, x: &[f32], lines: Range<usize>, y: &mut [f32]) {
        self.for_each_largest(
            simd,
            x,
            lines,
            #[inline(always)]
            |pixel, channel, best, _| {
                prefetch_ahead(y, pixel * self.channels + channel);
                store(best, y, pixel * self.channels + channel);
            },
        );
    }

    /// Computes `winners`, which is these lines of them, counted through all images.
    #[inline(always)]
    pub(super) fn find_winners<S: Simd>(
        self,
        simd: S,
        x: &[f32],
        gate: Gate,
        lines: Range<usize>,
        winners: &mut [u8],
    ) {
        let (lanes, none) = (S::f32s::LEN, S::u32s::splat(simd, NO_WINNER.into()));
        self.for_each_largest(
            simd,
            x,
            lines,
            #[inline(always)]
            |pixel, channel, best, numbers| {
                // Spare bytes must not depend on what lies beside the pixel.
                let rest = S::u32s::splat(simd, (self.channels - channel) as u32);
                let real = S::u32s::from_fn(simd, |lane| lane as u32).simd_lt(rest);
                let numbers = (gate.passes(best) & real).select(numbers, none);
                let halves = numbers.narrow(numbers);
                let bytes = halves.narrow(halves);
                let target = &mut winners[pixel * self.winner_bytes() + channel..];
                match target.get_mut(..lanes) {
                    Some(target) => target.copy_from_slice(&bytes.as_slice()[..lanes]),
                    None => target.copy_from_slice(&bytes.as_slice()[..target.len()]),
                }
            },
        );
    }

    /// Calls `visit(pixel, channel, largest, tap numbers)` in order, for some lines of the output.
    #[inline(always)]
    fn for_each_largest<S: Simd>(
        self,
        simd: S,
        x: &[f32],
        lines: Range<usize>,
        mut visit: impl FnMut(usize, usize, S::f32s, S::u32s),
    ) {
        if self.halves() {
            return self.for_each_square(simd, x, lines, visit);
        }
        let lanes = S::f32s::LEN;
        self.for_each_vector(
            simd,
            x,
            lines,
            #[inline(always)]
            |pixel, channel, best, numbers| {
                for at in (0..LANES / lanes).map(|part| part * lanes) {
                    if channel + at < self.channels {
                        let best = S::f32s::from_slice(simd, &best.as_slice()[at..][..lanes]);
                        let numbers = S::u32s::from_slice(simd, &numbers[at..][..lanes]);
                        visit(pixel, channel + at, best, numbers);
                    }
                }
            },
        );
    }
}
