//! The input gradient, where `dx` has so few channels that a pixel would leave most lanes idle.
//!
//! A line of taps joins a pixel of `dy` to a *run* of neighbouring pixels of `dx`, whose floats are
//! the columns of a product. Runs overlap, so they are added in turns: each turn takes pixels of
//! `dy` that are far enough apart.

use core::ops::Range;

use fearless_simd::{Level, Simd};

use super::channels::Channels;
use super::finish::Finish;
use super::nest::{Loop, Nest, strides};
use super::portion::{self, Portion};
use super::product::{Accumulate, Product};
use super::span::{Span, pieces};
use super::tile::WIDE_ROWS;
use super::upcoming::{Region, Upcoming};
use super::vector::{MAX_LANES, load_first, store_first};
use super::{Conv, Pass, cost};
use crate::dispatch::{lanes_at, lanes_of, with_simd};
use crate::lanes::aligned;
use crate::share::Shared;
use crate::tasks::{for_each_share, share_of};
use crate::{Call, Window};

/// Floats of both images that should stay in the second-level cache through all turns.
const SLICE_FLOATS: usize = 64 << 10;
/// The most floats of packed weights, which every tile reads.
const PACKED_FLOATS: usize = 32 << 10;

/// It must be asked of the whole convolution, not of a piece.
pub(super) fn suits(conv: &Conv) -> bool {
    let Window { input, kernel, dilation, .. } = conv.window;
    // An image of one line divides by pixels, which would change the turns. Pieces of channels
    // would change the sums.
    conv.pass == Pass::InputGradient
        && conv.groups == 1
        && 2 * conv.input_channels <= MAX_LANES
        && kernel[1] > 1
        && dilation[1] == 1
        && input[0] > 1
        && portion::filters_per_unit(conv) >= conv.output_channels
        && packed_len(conv) <= PACKED_FLOATS
}

/// Floats in a line of packed weights.
pub(super) fn width(conv: &Conv) -> usize {
    (conv.window.kernel[1] * conv.input_channels).next_multiple_of(MAX_LANES)
}

/// A run that padding cuts short starts inside a line, and may read a vector past the last.
fn packed_len(conv: &Conv) -> usize {
    conv.window.kernel[0] * conv.output_channels * width(conv) + MAX_LANES
}

/// Floats of scratch, which all workers share.
pub(super) fn scratch(conv: &Conv) -> usize {
    packed_len(conv) + MAX_LANES
}

pub(super) fn run(portion: &Portion, finish: Finish<'_>, call: Call<'_, '_>) {
    let (conv, level) = (&portion.conv, call.level);
    let packed = aligned(call.scratch, packed_len(conv));
    pack(conv, call.inputs[1], packed);
    let pass = Runs { conv, level, dy: call.inputs[0], packed, dx: Shared::new(call.outputs[0]) };

    let Window { images, input, output, .. } = conv.window;
    let (images, (workers, tasks)) =
        (call.rows * images, cost::share_out(portion, call.rows, call.workers));
    let floats =
        input[0] * input[1] * conv.input_channels + output[0] * output[1] * conv.output_channels;
    // Tiles take their rows from many images if they are small.
    let wanted = (images * floats).div_ceil(SLICE_FLOATS).max(tasks.min(2 * workers.count()));
    let slices = wanted.next_multiple_of(workers.count());
    let (groups, bands) = (slices.min(images), slices.div_ceil(images.max(1)).min(input[0]));
    let count = groups * bands;
    for_each_share(workers, tasks.min(count), count, (&mut [], 0), &|share, _| {
        for slice in share {
            let images = share_of(images, slice / bands, groups);
            let lines = share_of(input[0], slice % bands, bands);
            // SAFETY: slices are disjoint, and each is in one share.
            unsafe { pass.compute(images, lines, finish) };
        }
    });
}

/// Writes `[line of taps from the last, output channel, run]`.
fn pack(conv: &Conv, weights: &[f32], packed: &mut [f32]) {
    let ([height, taps], width) = (conv.window.kernel, width(conv));
    packed.fill(0.0);
    for (output, filter) in weights.chunks_exact(conv.filter_len()).enumerate() {
        for (input, square) in filter.chunks_exact(height * taps).enumerate() {
            for (line, weights) in square.chunks_exact(taps).rev().enumerate() {
                let run = &mut packed[(line * conv.output_channels + output) * width + input..];
                for (tap, &weight) in weights.iter().enumerate() {
                    run[tap * conv.input_channels] = weight;
                }
            }
        }
    }
}

struct Runs<'a> {
    conv: &'a Conv,
    level: Level,
    dy: &'a [f32],
    packed: &'a [f32],
    dx: Shared<'a>,
}

impl Runs<'_> {
    /// Computes all lines of some images, or some lines of one.
    ///
    /// # Safety
    /// Nothing else may use them meanwhile.
    unsafe fn compute(&self, images: Range<usize>, lines: Range<usize>, finish: Finish<'_>) {
        let Conv { window, input_channels: channels, .. } = *self.conv;
        let [image, line, _] = strides(window.input, channels);
        let floats =
            images.start * image + lines.start * line..(images.end - 1) * image + lines.end * line;
        // SAFETY: the caller's promise.
        unsafe { self.dx.part(floats.clone()) }.fill(0.0);
        for down in Span::input_gradient(&window, 0).map(|span| span.within(&lines)) {
            for across in Span::forward(&window, 1) {
                if [down.results, down.terms, across.terms].iter().all(|run| run.count > 0) {
                    // SAFETY: the caller's promise.
                    unsafe { self.add_turns(&images, down, across) };
                }
            }
        }
        if !finish.is_empty() {
            // SAFETY: the caller's promise.
            with_simd!(self.level, simd => unsafe { self.finish(simd, floats, finish) });
        }
    }

    /// Applies the epilogue to whole pixels of `dx`.
    ///
    /// # Safety
    /// Nothing else may use them meanwhile.
    #[inline(always)]
    unsafe fn finish<S: Simd>(&self, simd: S, floats: Range<usize>, finish: Finish<'_>) {
        let (dx, channels) = (self.dx.as_ptr(), self.conv.input_channels);
        assert!(floats.end <= self.dx.len());
        finish.check(channels, floats.end);
        for columns in pieces(channels, lanes_of(simd)) {
            // SAFETY: these floats were just checked, and are ours alone.
            unsafe {
                let finish = finish.vector(simd, columns.start, columns.len());
                for at in (floats.start + columns.start..floats.end).step_by(channels) {
                    let sum = load_first(simd, dx.add(at), columns.len());
                    store_first::<S>(finish.apply(sum, at), dx.add(at), columns.len());
                }
            }
        }
    }

    /// Adds the runs of a span of `dy`'s pixels to a span of `dx`'s lines.
    ///
    /// # Safety
    /// Nothing else may use those lines of the images meanwhile.
    unsafe fn add_turns(&self, images: &Range<usize>, down: Span, across: Span) {
        let Conv { window, input_channels, output_channels, .. } = *self.conv;
        let (dx, dy) =
            (strides(window.input, input_channels), strides(window.output, output_channels));
        let (width, channels) = (width(self.conv), &Channels::plain(lanes_at(self.level)));
        let per_tap = output_channels * width;
        let turns = across.terms.count.div_ceil(window.stride[1]);
        for turn in 0..turns.min(across.results.count) {
            let source =
                images.start * dy[0] + down.source * dy[1] + (across.results.first + turn) * dy[2];
            let pixel = across.source + turn * across.per_result;
            let mut rows = [
                Loop { count: images.len(), source: dy[0], other: dx[0] },
                Loop {
                    count: down.results.count,
                    source: down.per_result * dy[1],
                    other: down.results.step * dx[1],
                },
                Loop {
                    count: (across.results.count - turn).div_ceil(turns),
                    source: turns * dy[2],
                    other: turns * across.per_result * dx[2],
                },
            ];
            // A tile finds its rows soonest inside one long loop.
            if rows[2].count < WIDE_ROWS {
                rows.rotate_left(1);
            }
            let product = Product {
                channels,
                source: &self.dy[source..],
                panels: &self.packed[down.terms.first * per_tap + across.terms.first * dx[2]..],
                panel_stride: channels.panel(),
                result: self.dx,
                origin: images.start * dx[0] + down.results.first * dx[1] + pixel * dx[2],
                columns: across.terms.count * dx[2],
                rows: Nest::new(rows),
                terms: Nest::new([
                    Loop::ONCE,
                    Loop {
                        count: down.terms.count,
                        source: down.per_term * dy[1],
                        other: down.terms.step * per_tap,
                    },
                    Loop { count: output_channels, source: 1, other: width },
                ]),
                upcoming: &Upcoming::new([Region::NONE; 2]),
                accumulate: Accumulate::AddSubtotal,
                finish: Finish::default(),
            };
            // SAFETY: the caller's promise.
            unsafe { product.run(self.level, 0, 1) };
        }
    }
}
