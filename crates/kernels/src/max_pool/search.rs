//! Finding the largest element of each window.

use core::ops::Range;

use fearless_simd::{f32x16, mask32x16, prelude::*, u32x16};

use super::{MaxPool, NO_WINNER};
use crate::lanes::{LANES, load, maximum, store};
use crate::{Gate, Window};

/// Vectors of channels that are searched side by side, to share the cost of finding a tap.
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

    /// For `N` vectors of channels of one window: the largest values, and for each the offset in
    /// `image` of its tap's first channel, or if `NUMBERED`, its tap's [number](Self::tap_columns).
    #[inline(always)]
    pub(super) fn search<S: Simd, const N: usize, const NUMBERED: bool>(
        &self,
        simd: S,
        image: &[f32],
        [down, across]: [Taps; 2],
        channel: usize,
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
                    (&image[tap + channel..][..N * LANES], 0)
                };
                for (vector, (best, winners)) in best.iter_mut().zip(&mut winners).enumerate() {
                    let value = load(simd, source, at + vector * LANES);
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

    /// Computes `y`, which is these lines of the output, counted through all images.
    #[inline(always)]
    pub(super) fn forward<S: Simd>(self, simd: S, x: &[f32], lines: Range<usize>, y: &mut [f32]) {
        let [height, width] = self.window.output;
        for (index, line) in lines.enumerate() {
            let image = &x[line / height * self.image_len()..];
            let down = self.taps(0, line % height);
            for column in 0..width {
                let taps = [down, self.taps(1, column)];
                let (pixel, mut channel) = ((index * width + column) * self.channels, 0);
                while channel < self.in_strips::<S>() {
                    for best in self.search::<S, STRIP, false>(simd, image, taps, channel).0 {
                        store(best, y, pixel + channel);
                        channel += LANES;
                    }
                }
                while channel < self.channels {
                    let ([best], _) = self.search::<S, 1, false>(simd, image, taps, channel);
                    store(best, y, pixel + channel);
                    channel += LANES;
                }
            }
        }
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
        let [height, width] = self.window.output;
        for (index, line) in lines.enumerate() {
            let image = &x[line / height * self.image_len()..];
            let down = self.taps(0, line % height);
            for column in 0..width {
                let taps = [down, self.taps(1, column)];
                let (pixel, mut channel) = ((index * width + column) * self.winner_bytes(), 0);
                while channel < self.in_strips::<S>() {
                    let (best, numbers) = self.search::<S, STRIP, true>(simd, image, taps, channel);
                    for (best, numbers) in best.into_iter().zip(numbers) {
                        store_winners(
                            simd,
                            gate.passes(best),
                            numbers,
                            &mut winners[pixel + channel..],
                        );
                        channel += LANES;
                    }
                }
                while channel < self.channels {
                    let ([best], [numbers]) = self.search::<S, 1, true>(simd, image, taps, channel);
                    // Spare bytes must not depend on what lies beside the pixel.
                    let rest = u32x16::splat(simd, LANES.min(self.channels - channel) as u32);
                    let real = u32x16::from_fn(simd, |lane| lane as u32).simd_lt(rest);
                    store_winners(
                        simd,
                        gate.passes(best) & real,
                        numbers,
                        &mut winners[pixel + channel..],
                    );
                    channel += LANES;
                }
            }
        }
    }
}

/// Writes a byte for each lane that `target` has room for.
#[inline(always)]
fn store_winners<S: Simd>(simd: S, kept: mask32x16<S>, numbers: [u32; LANES], target: &mut [u8]) {
    let none = u32x16::splat(simd, NO_WINNER.into());
    let numbers = kept.select(u32x16::load_array(simd, numbers), none).to_array();
    let bytes = numbers.map(|number| number as u8);
    match target.first_chunk_mut() {
        Some(lanes) => *lanes = bytes,
        None => target.copy_from_slice(&bytes[..target.len()]),
    }
}
