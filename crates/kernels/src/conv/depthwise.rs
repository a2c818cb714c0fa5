//! Depthwise convolution of the usual widths, and its input gradient where there is no stride.
//!
//! A few neighbouring results share each load of the source, which a [`Product`] would repeat for
//! every tap. Sums have the order of [`image_pass`], so either may compute any piece.
//!
//! [`Product`]: super::product::Product

use core::ops::Range;

use fearless_simd::prelude::*;

use super::channels::{Channels, Fetch};
use super::finish::Finish;
use super::pack::WeightBlock;
use super::portion::Portion;
use super::span::Span;
use super::vector::{MAX_LANES, lanes, load, store, unrolled};
use super::{Pass, cost, image_pass};
use crate::dispatch::with_simd;
use crate::lanes::aligned;
use crate::share::Shared;
use crate::tasks::{for_each_task, share_of};
use crate::{Call, Level, Window};

/// Neighbouring results in a strip. Their sums, a line of taps and a pixel fit in 16 registers.
const STRIP: usize = 7;
/// Pixels that a task needs for each tap, to make packing all weights cheap in comparison.
const PIXELS_PER_TAP: usize = 4;
/// How many times more a worker needs before a spare task is worth packing them again.
const SPARE_PART: usize = 8;

pub(super) fn suits(portion: &Portion, level: Level) -> bool {
    let (conv, channels) = (&portion.conv, Channels::new(portion, level));
    let packed = conv.window.taps() * channels.count.next_multiple_of(MAX_LANES);
    channels.fetch == Fetch::Lanewise
        && channels.count >= channels.lanes
        && as_forward(portion).is_some_and(|window| has_strips(&window))
        && packed + MAX_LANES <= image_pass::scratch(conv)
}

/// The window from the source to the result. The input gradient's taps are packed in reverse.
fn as_forward(portion: &Portion) -> Option<Window> {
    let window = portion.conv.window;
    if portion.conv.pass == Pass::Forward {
        return Some(window);
    }
    let Window { input, output, kernel, dilation, padding, .. } = window;
    let rest = |axis: usize| ((kernel[axis] - 1) * dilation[axis]).checked_sub(padding[axis]);
    let padding = [rest(0)?, rest(1)?];
    (window.stride == [1; 2]).then_some(Window { input: output, output: input, padding, ..window })
}

/// Whether a line holds a strip, and no window is more than half outside it.
fn has_strips(window: &Window) -> bool {
    let Window { input, output, kernel, stride, dilation, padding, .. } = *window;
    matches!((kernel[1], stride[1], dilation[1]), (3 | 5, 1 | 2, 1))
        && output[0] > 0
        && output[1] >= STRIP
        && padding[1] <= kernel[1] / 2
        && (output[1] - 1) * stride[1] + kernel[1] / 2 < padding[1] + input[1]
}

pub(super) fn run(portion: &Portion, finish: Finish<'_>, call: Call<'_, '_>) {
    let (level, all) = (call.level, portion.columns());
    let window = as_forward(portion).expect("the pass suits");
    let (source, weights, result) = (call.inputs[0], call.inputs[1], Shared::new(call.outputs[0]));
    let (workers, tasks) = cost::share_out(portion, call.rows, call.workers);

    // Small images are shared out by channels, as the pointwise layers around them are.
    let lines = call.rows * window.images * window.output[0];
    let most_parts = (lines * window.output[1] / (PIXELS_PER_TAP * window.taps())).min(lines);
    let units = (all.len() / MAX_LANES).max(1);
    let (parts, blocks) = match most_parts / workers.count() {
        0 => (1, tasks.min(units)),
        each => (tasks.min(each.div_ceil(SPARE_PART) * workers.count()), 1),
    };
    let each = image_pass::scratch(&portion.conv);
    for_each_task(workers, parts * blocks, call.scratch, each, |task, scratch| {
        let own = share_of(units, task % blocks, blocks);
        let end = if own.end == units { all.end } else { all.start + own.end * MAX_LANES };
        let columns = all.start + own.start * MAX_LANES..end;
        let width = columns.len().next_multiple_of(MAX_LANES);
        let packed = aligned(scratch, window.taps() * width);
        WeightBlock { portion, columns: columns.clone(), depth: 0..1, width }
            .pack(level, weights, packed);
        let channels = portion.conv.groups;
        let block = Block { window, channels, columns, source, packed, width, result, finish };
        // SAFETY: the operands have been checked, and each task has its own lines and columns.
        unsafe { block.compute(level, share_of(lines, task / blocks, parts)) };
    });
}

/// Some columns of the pass, which are at least a vector.
struct Block<'a> {
    window: Window,
    channels: usize,
    columns: Range<usize>,
    source: &'a [f32],
    /// The columns' weights, with `width` floats for each tap.
    packed: &'a [f32],
    width: usize,
    result: Shared<'a>,
    finish: Finish<'a>,
}

/// A line of the result, and the lines of taps that are not padding there.
struct Line {
    result: usize,
    /// Where the first of those reads the source.
    source: usize,
    taps: Range<usize>,
}

impl Block<'_> {
    /// Computes `lines`, which are counted through all images.
    ///
    /// # Safety
    /// The operands must be as the window describes them, and it must [have strips](has_strips).
    /// Nothing else may use these lines' columns of the result meanwhile.
    unsafe fn compute(&self, level: Level, lines: Range<usize>) {
        let Window { input, output, kernel, stride, .. } = self.window;
        for image in lines.start / output[0]..lines.end.div_ceil(output[0]) {
            let top = image * output[0];
            let own = lines.start.saturating_sub(top)..lines.end - top;
            for span in Span::forward(&self.window, 0).map(|span| span.within(&own)) {
                for at in 0..span.results.count {
                    let source = image * input[0] + span.source + at * span.per_result;
                    let line = &Line {
                        result: (top + span.results.first + at) * output[1] * self.channels,
                        source: source * input[1] * self.channels,
                        taps: span.terms.first..span.terms.first + span.terms.count,
                    };
                    // SAFETY: the caller's promise.
                    with_simd!(level, simd => unsafe {
                        match (kernel[1], stride[1]) {
                            (3, 1) => self.compute_line::<_, 3, 1>(simd, line),
                            (3, _) => self.compute_line::<_, 3, 2>(simd, line),
                            (_, 1) => self.compute_line::<_, 5, 1>(simd, line),
                            _ => self.compute_line::<_, 5, 2>(simd, line),
                        }
                    });
                }
            }
        }
    }

    /// # Safety
    /// As for [`Self::compute`], with the window's width and stride.
    #[inline(always)]
    unsafe fn compute_line<S: Simd, const TAPS: usize, const STRIDE: usize>(
        &self,
        simd: S,
        line: &Line,
    ) {
        let Self { window, channels, width, finish, .. } = *self;
        let Window { input: [_, extent], output: [_, pixels], padding: [_, padding], .. } = window;
        let (first_column, count) = (self.columns.start, self.columns.len());
        let (result, source) = (self.result.as_ptr(), self.source.as_ptr());
        let weights = self.packed.as_ptr().wrapping_add(line.taps.start * TAPS * width);
        let (lines, line_step) = (line.taps.len(), window.dilation[0] * extent * channels);
        // The last strip and the last vector overlap those before them.
        for left in (0..pixels.div_ceil(STRIP)).map(|at| (at * STRIP).min(pixels - STRIP)) {
            let start = (left * STRIDE).wrapping_sub(padding);
            let inside = padding.saturating_sub(left * STRIDE)..extent.wrapping_sub(start);
            let strip = Strip { inside, channels, lines, line_step, width };
            let source =
                source.wrapping_add(line.source).wrapping_add(start.wrapping_mul(channels));
            for vector in 0..count.div_ceil(lanes::<S>()) {
                let own = (vector * lanes::<S>()).min(count - lanes::<S>());
                let (column, weights) = (first_column + own, weights.wrapping_add(own));
                let at = line.result + left * channels + column;
                // SAFETY: the strip is inside the result, and ours alone.
                unsafe {
                    let sums =
                        strip.sum::<S, TAPS, STRIDE>(simd, source.wrapping_add(column), weights);
                    let sums =
                        finish.vector(simd, column, lanes::<S>()).apply_to_all(sums, at, channels);
                    unrolled!(i < STRIP => store::<S>(sums[i], result.add(at + i * channels)));
                }
            }
        }
    }
}

/// What a strip reads of the source, for any vector of channels.
struct Strip {
    /// The pixels of each line that are not padding. All but half a window at each end must be.
    inside: Range<usize>,
    channels: usize,
    lines: usize,
    line_step: usize,
    /// Floats between the weights of two taps.
    width: usize,
}

impl Strip {
    /// # Safety
    /// A vector must be readable for each pixel that is inside, and for each tap.
    #[inline(always)]
    unsafe fn sum<S: Simd, const TAPS: usize, const STRIDE: usize>(
        &self,
        simd: S,
        mut source: *const f32,
        mut weights: *const f32,
    ) -> [S::f32s; STRIP] {
        let mut sums = [S::f32s::splat(simd, 0.0); STRIP];
        for _ in 0..self.lines {
            let mut taps = [sums[0]; TAPS];
            // SAFETY: the caller's promise.
            unrolled!(i < TAPS => taps[i] = unsafe { load(simd, weights.add(i * self.width)) });
            unrolled!(pixel < (STRIP - 1) * STRIDE + TAPS => {
                // A branch would keep the compiler from interleaving the sums.
                let nearest = match pixel {
                    _ if pixel < TAPS / 2 => pixel.max(self.inside.start),
                    _ if pixel > (STRIP - 1) * STRIDE + TAPS / 2 => pixel.min(self.inside.end - 1),
                    _ => pixel,
                };
                let is_inside = S::u32s::splat(simd, 0u32.wrapping_sub((nearest == pixel) as u32));
                // SAFETY: the caller's promise.
                let x = unsafe { load(simd, source.wrapping_add(nearest * self.channels)) };
                unrolled!(tap < TAPS => if let Some(at) = pixel.checked_sub(tap)
                    && at.is_multiple_of(STRIDE)
                    && let Some(sum) = sums.get_mut(at / STRIDE)
                {
                    *sum = is_inside.simd_eq(0).select(*sum, x.mul_add(taps[tap], *sum));
                });
            });
            source = source.wrapping_add(self.line_step);
            weights = weights.wrapping_add(TAPS * self.width);
        }
        sums
    }
}
