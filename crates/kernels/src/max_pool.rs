//! Max pooling and its gradient.

use core::ops::Range;

use fearless_simd::{f32x16, prelude::*, u32x16};
use serde::{Deserialize, Serialize};

use crate::lanes::{LANES, load, maximum, store};
use crate::lines::Lines;
use crate::share::with_simd;
use crate::tasks::for_each_band;
use crate::{Axis, Call, Division, Kernel, Window};

/// Vectors of channels that are searched side by side, to share the cost of finding a tap.
const STRIP: usize = 4;

/// `[x] -> y`, or with `gradient`, `[x, dy] -> dx`. All are channels-last.
///
/// Padding is never chosen, NaN always is, and a tie goes to the first tap. The gradient finds
/// the winners again, so that no indices are stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaxPool {
    /// From `x` to `y`.
    pub window: Window,
    /// Channels of each operand.
    pub channels: usize,
    /// Whether this is the backward pass.
    pub gradient: bool,
}

impl Kernel for MaxPool {
    fn work(&self) -> u64 {
        let Self { window, channels, gradient } = *self;
        let search = window.output_pixels() * window.taps() * channels.next_multiple_of(LANES) * 6;
        let scatter = (window.input_pixels() * 8 + window.output_pixels() * 90) * channels;
        (search + if gradient { scatter } else { 0 }) as u64
    }

    fn division(&self, axis: Axis) -> Option<Division> {
        let lines = self.lines().filter(|_| axis == Axis::Lines)?;
        let (x, y) = (lines.input(self.channels), lines.output(self.channels));
        if self.gradient {
            let dx = Lines::backward(self.window)?.input(self.channels);
            Division::new(lines.units, &[x, y], &[dx])
        } else {
            Division::new(lines.units, &[x], &[y])
        }
    }

    fn run(&self, call: Call<'_, '_>) {
        let Some(piece) = &call.piece else {
            return self.run_lines(0..call.rows * self.window.images * self.window.input[0], call);
        };
        let lines = self.lines().expect("the lines do not divide");
        let (cropped, given) = (lines.crop(&piece.units), lines.input_lines(&piece.units));
        let window = if lines.axis == 0 { cropped } else { cropped.transposed() };
        let [start, end] = [piece.units.start, piece.units.end]
            .map(|unit| given.end.min(unit * window.stride[0]) - given.start);
        Self { window, ..*self }.run_lines(start..end, call);
    }
}

impl MaxPool {
    fn lines(&self) -> Option<Lines> {
        if self.gradient {
            Lines::backward(self.window).map(Lines::with_windows)
        } else {
            Lines::forward(self.window)
        }
    }

    /// Runs on all operands, of which `dx` has only the lines in `band`.
    fn run_lines(&self, band: Range<usize>, call: Call<'_, '_>) {
        let Self { window, channels, gradient } = *self;
        let [output] = call.outputs else { panic!("max pooling has one output") };
        let x_len = call.rows * window.input_pixels() * channels;
        let y_len = call.rows * window.output_pixels() * channels;
        assert!(u32::try_from(self.image_len()).is_ok(), "an image is too large");
        let (level, work) = (call.level, self.work() * call.rows as u64);
        match (gradient, call.inputs) {
            (false, &[x]) => {
                assert_eq!([x.len(), output.len()], [x_len, y_len], "lengths of x and y");
                let width = window.output[1] * channels;
                for_each_band(call.workers, work, output, width, &|lines, y| {
                    with_simd!(level, simd => self.forward(simd, x, lines, y));
                });
            }
            (true, &[x, dy]) => {
                let lengths = [x.len(), dy.len(), output.len()];
                assert_eq!(
                    lengths,
                    [x_len, y_len, band.len() * self.line_len()],
                    "lengths of x, dy and dx"
                );
                for_each_band(call.workers, work, output, self.line_len(), &|lines, dx| {
                    let lines = band.start + lines.start..band.start + lines.end;
                    with_simd!(level, simd => self.backward(simd, x, dy, lines, dx));
                });
            }
            _ => panic!("wrong number of inputs"),
        }
    }
}

/// The taps of one window along one axis that are not padding.
#[derive(Clone, Copy)]
struct Taps {
    /// The input position of the first.
    first: usize,
    count: usize,
}

impl MaxPool {
    fn line_len(&self) -> usize {
        self.window.input[1] * self.channels
    }

    fn image_len(&self) -> usize {
        self.window.input[0] * self.line_len()
    }

    #[inline(always)]
    fn taps(&self, axis: usize, position: usize) -> Taps {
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
    /// `image` of its tap's first channel.
    #[inline(always)]
    fn search<S: Simd, const N: usize>(
        &self,
        simd: S,
        image: &[f32],
        [down, across]: [Taps; 2],
        channel: usize,
    ) -> ([f32x16<S>; N], [[u32; LANES]; N]) {
        let [line_step, pixel_step] = self.window.dilation;
        let first = down.first * self.line_len() + across.first * self.channels;
        let mut best = [f32x16::splat(simd, f32::NEG_INFINITY); N];
        let mut winners = [[first as u32; LANES]; N];
        for line in 0..down.count {
            let start = first + line * line_step * self.line_len();
            for pixel in 0..across.count {
                let tap = start + pixel * pixel_step * self.channels;
                // Only a single vector may be ragged.
                let (source, at) = if N == 1 {
                    (image, tap + channel)
                } else {
                    (&image[tap + channel..][..N * LANES], 0)
                };
                for (vector, (best, winners)) in best.iter_mut().zip(&mut winners).enumerate() {
                    let value = load(simd, source, at + vector * LANES);
                    let (old, new) =
                        (u32x16::load_array(simd, *winners), u32x16::splat(simd, tap as u32));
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
    fn in_strips<S: Simd>(&self) -> usize {
        if S::f32s::LEN < 8 { 0 } else { self.channels - self.channels % (STRIP * LANES) }
    }

    /// Computes `y`, which is these lines of the output, counted through all images.
    #[inline(always)]
    fn forward<S: Simd>(self, simd: S, x: &[f32], lines: Range<usize>, y: &mut [f32]) {
        let [height, width] = self.window.output;
        for (index, line) in lines.enumerate() {
            let image = &x[line / height * self.image_len()..];
            let down = self.taps(0, line % height);
            for column in 0..width {
                let taps = [down, self.taps(1, column)];
                let (pixel, mut channel) = ((index * width + column) * self.channels, 0);
                while channel < self.in_strips::<S>() {
                    for best in self.search::<S, STRIP>(simd, image, taps, channel).0 {
                        store(best, y, pixel + channel);
                        channel += LANES;
                    }
                }
                while channel < self.channels {
                    let ([best], _) = self.search(simd, image, taps, channel);
                    store(best, y, pixel + channel);
                    channel += LANES;
                }
            }
        }
    }

    /// Computes `dx`, which is these lines of the input's gradient, counted through all images.
    ///
    /// Every window that reaches the band is visited, in the order of the output, so each sum has
    /// the same order wherever the bands are cut.
    #[inline(always)]
    fn backward<S: Simd>(self, simd: S, x: &[f32], dy: &[f32], band: Range<usize>, dx: &mut [f32]) {
        let Window { input: [height, _], output, dilation, .. } = self.window;
        // Lines are cleared just before they are needed, so that they are still in cache.
        let mut cleared = 0;
        for image in band.start / height..band.end.div_ceil(height) {
            let pixels = &x[image * self.image_len()..];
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
                    let dy = &dy[pixel * self.channels..][..self.channels];
                    self.route(simd, pixels, [down, across], dy, origin, dx);
                }
            }
        }
        dx[cleared..].fill(0.0);
    }

    /// Adds the gradient of one window to its winners. `origin` is where `image` starts in `dx`,
    /// and wraps if that is before the band.
    #[inline(always)]
    fn route<S: Simd>(
        &self,
        simd: S,
        image: &[f32],
        taps: [Taps; 2],
        dy: &[f32],
        origin: usize,
        dx: &mut [f32],
    ) {
        let mut channel = 0;
        while channel < self.in_strips::<S>() {
            let (_, winners) = self.search::<S, STRIP>(simd, image, taps, channel);
            scatter(winners.as_flattened(), &dy[channel..], origin.wrapping_add(channel), dx);
            channel += STRIP * LANES;
        }
        while channel < self.channels {
            let (_, [winners]) = self.search(simd, image, taps, channel);
            scatter(&winners, &dy[channel..], origin.wrapping_add(channel), dx);
            channel += LANES;
        }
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
