//! Finding the largest element of each window.

use core::ops::Range;

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::MaxPool;
use crate::Window;
use crate::lanes::{LANES, load, maximum};

/// Vectors that are searched side by side, to share the cost of finding a tap.
pub(super) const STRIP: usize = 4;

/// The taps of one window along one axis that are not padding.
#[derive(Clone, Copy)]
pub(super) struct Taps {
    /// The input position of the first.
    pub first: usize,
    pub count: usize,
}

impl MaxPool {
    #[inline(always)]
    pub(super) fn taps(&self, axis: usize, position: usize) -> Taps {
        let Window { input, kernel, stride, dilation, padding, .. } = &self.window;
        let (start, step, padding) = (position * stride[axis], dilation[axis], padding[axis]);
        let end = padding + input[axis];
        if start >= padding && start + (kernel[axis] - 1) * step < end {
            return Taps { first: start - padding, count: kernel[axis] };
        }
        let skipped = padding.saturating_sub(start).div_ceil(step);
        let reached = end.saturating_sub(start).div_ceil(step).min(kernel[axis]);
        Taps { first: start + skipped * step - padding, count: reached.saturating_sub(skipped) }
    }

    /// For `N` vectors of a window that are `pitch` apart: the largest values, and for each the
    /// offset in `image` of its tap's first channel, or if `NUMBERED`, its tap's
    /// [number](Self::tap_columns).
    #[inline(always)]
    pub(super) fn search<S: Simd, const N: usize, const NUMBERED: bool>(
        &self,
        simd: S,
        image: &[f32],
        [down, across]: [Taps; 2],
        [channel, pitch]: [usize; 2],
    ) -> ([f32x16<S>; N], [[u32; LANES]; N]) {
        let [line_step, pixel_step] = self.window.dilation;
        let first = down.first * self.line_len() + across.first * self.channels;
        let mut best = [f32x16::splat(simd, f32::NEG_INFINITY); N];
        let mut winners = [[if NUMBERED { 0 } else { first as u32 }; LANES]; N];
        for line in 0..down.count {
            let start = first + line * line_step * self.line_len();
            for pixel in 0..across.count {
                let tap = start + pixel * pixel_step * self.channels;
                let label = if NUMBERED { line * self.tap_columns() + pixel } else { tap };
                // Only a single vector may be ragged.
                let (source, at) = if N == 1 {
                    (image, tap + channel)
                } else {
                    (&image[tap + channel..][..(N - 1) * pitch + LANES], 0)
                };
                for (vector, (best, winners)) in best.iter_mut().zip(&mut winners).enumerate() {
                    let value = load(simd, source, at + vector * pitch);
                    let (old, new) =
                        (u32x16::load_array(simd, *winners), u32x16::splat(simd, label as u32));
                    let by_size = value.simd_gt(*best).select(new, old);
                    value.simd_eq(value).select(by_size, new).store_array(winners);
                    *best = maximum(value, *best);
                }
            }
        }
        (best, winners)
    }

    /// The channels that fill whole strips; none where a strip would not fit in the registers.
    #[inline(always)]
    pub(super) fn in_strips<S: Simd>(&self) -> usize {
        if S::f32s::LEN < 8 { 0 } else { self.channels - self.channels % (STRIP * LANES) }
    }

    /// As [`Self::for_each_largest`], for any window, in vectors of [`LANES`].
    #[inline(always)]
    pub(super) fn for_each_vector<S: Simd>(
        self,
        simd: S,
        x: &[f32],
        lines: Range<usize>,
        mut visit: impl FnMut(usize, usize, f32x16<S>, [u32; LANES]),
    ) {
        let [height, width] = self.window.output;
        for (index, line) in lines.enumerate() {
            let image = &x[line / height * self.image_len()..];
            let (down, mut column, mut channel) = (self.taps(0, line % height), 0, 0);
            while column < width {
                let (taps, pixel) = ([down, self.taps(1, column)], index * width + column);
                // A strip is channels of one pixel, or if those are few, of several.
                let strip = match channel < self.in_strips::<S>() {
                    true => Some([0, LANES]),
                    false => self.has_neighbours::<S>(image, taps, column).then_some([1, 0]),
                };
                if let Some([pixels, channels]) = strip {
                    let pitch = pixels * self.window.stride[1] * self.channels + channels;
                    let (best, numbers) =
                        self.search::<S, STRIP, true>(simd, image, taps, [channel, pitch]);
                    for at in 0..STRIP {
                        visit(pixel + at * pixels, channel + at * channels, best[at], numbers[at]);
                    }
                    (column, channel) = (column + STRIP * pixels, channel + STRIP * channels);
                } else {
                    let ([best], [numbers]) =
                        self.search::<S, 1, true>(simd, image, taps, [channel, 0]);
                    visit(pixel, channel, best, numbers);
                    channel += LANES;
                }
                if channel >= self.channels {
                    (column, channel) = (column + 1, 0);
                }
            }
        }
    }

    /// Whether a window starts a strip of whole ones, each of which a whole vector can be read for.
    #[inline(always)]
    fn has_neighbours<S: Simd>(
        &self,
        image: &[f32],
        [down, across]: [Taps; 2],
        column: usize,
    ) -> bool {
        let (Window { output, kernel, dilation, .. }, last) = (&self.window, column + STRIP - 1);
        S::f32s::LEN >= 8
            && self.channels <= LANES
            && last < output[1]
            && across.count == kernel[1]
            && self.taps(1, last).count == kernel[1]
            && (down.first + down.count * dilation[0]) * self.line_len() + LANES <= image.len()
    }
}
