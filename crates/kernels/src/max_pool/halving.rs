//! The commonest pooling: windows of 2x2 that lie side by side.
//!
//! They need no search for their taps, and each element of `dx` has at most one term. Vectors have
//! the processor's own width, which wastes the least on few channels.

use core::ops::Range;

use fearless_simd::prelude::*;

use super::{MaxPool, NO_WINNER};
use crate::Window;
use crate::lanes::{LANES, load_as, store};
use crate::prefetch::{CLAIM_FLOATS, claim, prefetch_ahead};

impl MaxPool {
    pub(super) fn halves(&self) -> bool {
        let Window { input, output, kernel, stride, dilation, padding, .. } = self.window;
        (kernel, stride, dilation, padding) == ([2; 2], [2; 2], [1; 2], [0; 2])
            && (0..2).all(|axis| 2 * output[axis] <= input[axis])
    }

    /// As [`Self::route`]. It writes `dx` in order, so that pixels narrower than a vector may
    /// spill. It `claims` its lines or else prefetches them; other windows clear theirs anyway.
    #[inline(always)]
    pub(super) fn route_to_corners<S: Simd>(
        self,
        simd: S,
        (winners, dy): (&[u8], &[f32]),
        band: Range<usize>,
        dx: &mut [f32],
        claims: bool,
    ) {
        let (Window { input, output, .. }, zero) = (self.window, S::f32s::splat(simd, 0.0));
        let (channels, bytes) = (self.channels, self.winner_bytes());
        let (mut image, mut line) = (band.start / input[0], band.start % input[0]);
        let together = (CLAIM_FLOATS / self.line_len()).max(1);
        let mut unclaimed = 0;
        for index in 0..band.len() {
            let dx = &mut dx[index * self.line_len()..];
            if claims && index == unclaimed {
                unclaimed = band.len().min(index + together);
                claim(&mut dx[..(unclaimed - index) * self.line_len()]);
            }
            let first = (image * output[0] + line / 2) * output[1];
            let reached = if line / 2 < output[0] { output[1] } else { 0 };
            let corners = [0, 1].map(|across| S::u32s::splat(simd, (line % 2 * 2 + across) as u32));
            self.for_each_start::<S>(
                reached,
                #[inline(always)]
                |column, channel| {
                    if !claims {
                        prefetch_ahead(dx, 2 * column * channels + channel);
                    }
                    // A spill would spoil the second corner's vectors that are already there.
                    let channel = channel.min(channels.saturating_sub(S::f32s::LEN));
                    let numbers = widened(simd, winners, (first + column) * bytes + channel);
                    // A sum that starts from 0 is never -0.
                    let sum = zero
                        + load_as::<S, S::f32s>(simd, dy, (first + column) * channels + channel);
                    for (across, &corner) in corners.iter().enumerate() {
                        let at = (2 * column + across) * channels + channel;
                        store(numbers.simd_eq(corner).select(sum, zero), dx, at);
                    }
                },
            );
            if 2 * reached < input[1] {
                dx[2 * reached * channels..self.line_len()].fill(0.0);
            }
            (image, line) = if line + 1 == input[0] { (image + 1, 0) } else { (image, line + 1) };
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
            self.for_each_start::<S>(
                width,
                #[inline(always)]
                |column, channel| {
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
                },
            );
        }
    }

    /// Calls `visit(pixel, channel)` for each vector of `pixels` pixels, in order.
    #[inline(always)]
    fn for_each_start<S: Simd>(self, pixels: usize, mut visit: impl FnMut(usize, usize)) {
        // A loop over one vector would take longer than its body.
        if self.channels <= S::f32s::LEN {
            for pixel in 0..pixels {
                visit(pixel, 0);
            }
            return;
        }
        for pixel in 0..pixels {
            for vector in 0..self.channels.div_ceil(S::f32s::LEN) {
                visit(pixel, vector * S::f32s::LEN);
            }
        }
    }
}

/// The `bytes` from `at` on, one to a lane.
#[inline(always)]
fn widened<S: Simd>(simd: S, bytes: &[u8], at: usize) -> S::u32s {
    #[cold]
    #[inline(never)]
    fn padded(rest: &[u8]) -> [u8; LANES] {
        core::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(NO_WINNER))
    }
    let bytes = &bytes[at..];
    let bytes = bytes.first_chunk().copied().unwrap_or_else(|| padded(bytes));
    S::u32s::from_fn(simd, |lane| bytes[lane].into())
}
