//! The commonest pooling: windows of 2x2 that lie side by side.
//!
//! They need no search for their taps, and each element of `dx` has at most one term. Vectors have
//! the processor's own width, which wastes the least on few channels.

use core::ops::Range;

use fearless_simd::prelude::*;

use super::{MaxPool, NO_WINNER};
use crate::Window;
use crate::lanes::{LANES, load_as, store};

impl MaxPool {
    pub(super) fn halves(&self) -> bool {
        let Window { input, output, kernel, stride, dilation, padding, .. } = self.window;
        (kernel, stride, dilation, padding) == ([2; 2], [2; 2], [1; 2], [0; 2])
            && (0..2).all(|axis| 2 * output[axis] <= input[axis])
    }

    /// As [`Self::route`]. It writes `dx` in order, so that ragged vectors may spill.
    #[inline(always)]
    pub(super) fn route_to_corners<S: Simd>(
        self,
        simd: S,
        (winners, dy): (&[u8], &[f32]),
        band: Range<usize>,
        dx: &mut [f32],
    ) {
        let (Window { input, output, .. }, zero) = (self.window, S::f32s::splat(simd, 0.0));
        for (index, line) in band.enumerate() {
            let (image, line) = (line / input[0], line % input[0]);
            let dx = &mut dx[index * self.line_len()..];
            let first = (image * output[0] + line / 2) * output[1];
            let reached = if line / 2 < output[0] { 2 * output[1] } else { 0 };
            for column in 0..reached {
                let (pixel, corner) = (first + column / 2, line % 2 * 2 + column % 2);
                let mut channel = 0;
                while channel < self.channels {
                    let numbers = widened(simd, &winners[pixel * self.winner_bytes() + channel..]);
                    let dy: S::f32s = load_as(simd, dy, pixel * self.channels + channel);
                    // A sum that starts from 0 is never -0.
                    let sum = numbers.simd_eq(corner as u32).select(zero + dy, zero);
                    store(sum, dx, column * self.channels + channel);
                    channel += S::f32s::LEN;
                }
            }
            dx[reached * self.channels..self.line_len()].fill(0.0);
        }
    }

    /// As [`Self::for_each_largest`].
    #[inline(always)]
    pub(super) fn for_each_square<S: Simd>(
        self,
        simd: S,
        x: &[f32],
        lines: Range<usize>,
        mut visit: impl FnMut(usize, usize, S::f32s, S::u32s),
    ) {
        let ([height, width], below) = (self.window.output, self.line_len());
        for (index, line) in lines.enumerate() {
            let top = &x[line / height * self.image_len() + 2 * (line % height) * below..];
            for column in 0..width {
                let mut channel = 0;
                while channel < self.channels {
                    let at = 2 * column * self.channels + channel;
                    let mut best: S::f32s = load_as(simd, top, at);
                    let mut corner = S::u32s::splat(simd, 0);
                    for (number, step) in
                        [(1, self.channels), (2, below), (3, below + self.channels)]
                    {
                        let value: S::f32s = load_as(simd, top, at + step);
                        let wins = value.simd_gt(best) | value.is_nan();
                        best = wins.select(value, best);
                        corner = wins.select(S::u32s::splat(simd, number), corner);
                    }
                    visit(index * width + column, channel, best, corner);
                    channel += S::f32s::LEN;
                }
            }
        }
    }
}

/// The first of `bytes`, one to a lane.
#[inline(always)]
fn widened<S: Simd>(simd: S, bytes: &[u8]) -> S::u32s {
    #[cold]
    #[inline(never)]
    fn padded(rest: &[u8]) -> [u8; LANES] {
        core::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(NO_WINNER))
    }
    let bytes = bytes.first_chunk().copied().unwrap_or_else(|| padded(bytes));
    S::u32s::from_fn(simd, |lane| bytes[lane].into())
}
