//! Adding the gradient of each window to its winners.

use core::hint::select_unpredictable;
use core::ops::Range;

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::search::{STRIP, Taps};
use super::{MaxPool, NO_WINNER};
use crate::Window;
use crate::lanes::LANES;

/// A window that reaches a band of `dx`.
struct Visit {
    image: usize,
    /// Its place among the outputs of all images.
    pixel: usize,
    taps: [Taps; 2],
    /// Where its image starts in the band. It wraps if that is before the band.
    origin: usize,
}

impl MaxPool {
    /// Computes a `band` of lines of `dx`, by finding the winners in `x` again.
    #[inline(always)]
    pub(super) fn search_and_route<S: Simd>(
        self,
        simd: S,
        [x, dy]: [&[f32]; 2],
        band: Range<usize>,
        dx: &mut [f32],
    ) {
        self.for_each_window(
            band,
            dx,
            #[inline(always)]
            |Visit { image, pixel, taps, origin }, dx| {
                let image = &x[image * self.image_len()..];
                let dy = &dy[pixel * self.channels..][..self.channels];
                let mut channel = 0;
                while channel < self.in_strips::<S>() {
                    let (_, winners) =
                        self.search::<S, STRIP, false>(simd, image, taps, [channel, LANES]);
                    scatter(
                        winners.as_flattened(),
                        &dy[channel..],
                        origin.wrapping_add(channel),
                        dx,
                    );
                    channel += STRIP * LANES;
                }
                while channel < self.channels {
                    let (_, [winners]) =
                        self.search::<S, 1, false>(simd, image, taps, [channel, 0]);
                    scatter(&winners, &dy[channel..], origin.wrapping_add(channel), dx);
                    channel += LANES;
                }
            },
        );
    }

    /// Computes a `band` of lines of `dx` from stored winners.
    #[inline(always)]
    pub(super) fn route<S: Simd>(
        self,
        simd: S,
        (winners, dy): (&[u8], &[f32]),
        band: Range<usize>,
        dx: &mut [f32],
    ) {
        let ([line_step, pixel_step], columns) = (self.window.dilation, self.tap_columns());
        let mut offsets = [0; 1 << u8::BITS];
        for (number, offset) in offsets[..self.window.taps()].iter_mut().enumerate() {
            *offset = number / columns * line_step * self.line_len()
                + number % columns * pixel_step * self.channels;
        }
        // A vector visits every tap, and a single channel only its winner.
        let is_small = self.window.taps() <= 3 * S::f32s::LEN / 2;
        let in_vectors = if is_small { self.channels - self.channels % LANES } else { 0 };
        self.for_each_window(
            band,
            dx,
            #[inline(always)]
            |Visit { pixel, taps: [down, across], origin, .. }, dx| {
                let first = origin
                    .wrapping_add(down.first * self.line_len() + across.first * self.channels);
                let dy = &dy[pixel * self.channels..][..self.channels];
                let winners = &winners[pixel * self.winner_bytes()..][..self.channels];
                for line in 0..if in_vectors > 0 { down.count } else { 0 } {
                    let numbers = line * columns..line * columns + across.count;
                    for (number, &offset) in numbers.clone().zip(&offsets[numbers]) {
                        let at = first.wrapping_add(offset);
                        if let Some(dx) = dx.get_mut(at..at.wrapping_add(in_vectors)) {
                            add_if_winner(simd, number, winners, dy, dx);
                        }
                    }
                }
                for channel in in_vectors..self.channels {
                    let (winner, dy) = (winners[channel], dy[channel].to_bits());
                    // Adding -0 changes no bit, and is quicker than a branch that the data decides.
                    let term = select_unpredictable(winner == NO_WINNER, (-0.0_f32).to_bits(), dy);
                    let at = first.wrapping_add(offsets[usize::from(winner)] + channel);
                    if let Some(dx) = dx.get_mut(at) {
                        *dx += f32::from_bits(term);
                    }
                }
            },
        );
    }

    /// Clears `dx`, which is these lines of the input's gradient, counted through all images, and
    /// lets `add` add to it.
    ///
    /// Every window that reaches the band is visited, in the order of the output, so each sum has
    /// the same order wherever the bands are cut.
    #[inline(always)]
    fn for_each_window(self, band: Range<usize>, dx: &mut [f32], add: impl Fn(Visit, &mut [f32])) {
        let Window { input: [height, _], output, dilation, .. } = self.window;
        // Lines are cleared just before they are needed, so that they are still in cache.
        let mut cleared = 0;
        for image in band.start / height..band.end.div_ceil(height) {
            let origin = (image * self.image_len()).wrapping_sub(band.start * self.line_len());
            for line in 0..output[0] {
                let down = self.taps(0, line);
                let top = image * height + down.first;
                let bottom = top + down.count.saturating_sub(1) * dilation[0] + 1;
                if down.count == 0 || bottom <= band.start || top >= band.end {
                    continue;
                }
                let needed = cleared.max((bottom.min(band.end) - band.start) * self.line_len());
                dx[cleared..needed].fill(0.0);
                cleared = needed;
                for column in 0..output[1] {
                    let across = self.taps(1, column);
                    if across.count == 0 {
                        continue;
                    }
                    let pixel = (image * output[0] + line) * output[1] + column;
                    add(Visit { image, pixel, taps: [down, across], origin }, dx);
                }
            }
        }
        dx[cleared..].fill(0.0);
    }
}

/// Adds `dy` to the channels of `dx`, which are whole vectors, whose winner is tap `number`.
#[inline(always)]
fn add_if_winner<S: Simd>(simd: S, number: usize, winners: &[u8], dy: &[f32], dx: &mut [f32]) {
    let vectors = winners.as_chunks::<LANES>().0.iter().zip(dy.as_chunks().0);
    for ((winners, &dy), dx) in vectors.zip(dx.as_chunks_mut().0) {
        let wins = u32x16::from_fn(simd, |lane| winners[lane].into()).simd_eq(number as u32);
        // Selecting among sums would compile to a masked store, which is slow on some processors.
        let term = wins.select(f32x16::load_array(simd, dy), f32x16::splat(simd, -0.0));
        *dx = (f32x16::load_array(simd, *dx) + term).to_array();
    }
}

/// Adds each of `dy` to its channel of the winning tap, unless that is in another band.
#[inline(never)]
fn scatter(winners: &[u32], dy: &[f32], origin: usize, dx: &mut [f32]) {
    for (lane, (&winner, dy)) in winners.iter().zip(dy).enumerate() {
        if let Some(dx) = dx.get_mut(origin.wrapping_add(winner as usize + lane)) {
            *dx += dy;
        }
    }
}
