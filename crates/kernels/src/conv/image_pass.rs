//! The passes whose result is an image: forward, and the input gradient.
//!
//! A task owns a block of columns for a part of the pixels. Source channels are cut into chunks by
//! their number alone. A result adds up one subtotal for each chunk, which is a chain of
//! multiply-adds over taps and then channels.

use fearless_simd::Level;

use super::channels::{Channels, MAX_PANEL};
use super::finish::Finish;
use super::nest::{Loop, Nest, strides};
use super::pack::WeightBlock;
use super::portion::Portion;
use super::product::{Accumulate, Product};
use super::span::{Span, even_size};
use super::tile::WIDE_ROWS;
use super::upcoming::{Region, Upcoming};
use super::vector::MAX_LANES;
use super::{Conv, Pass, cost};
use crate::Call;
use crate::lanes::aligned;
use crate::share::Shared;
use crate::tasks::for_each_task;

/// The most terms in a chunk, unless one channel has more taps. It sets the order of summation.
const CHUNK_TERMS: usize = 1152;
/// The most weights in a chunk of the input gradient, unless a vector of channels has more. A piece
/// needs a whole chunk of them at once. It sets the order too.
const CHUNK_WEIGHTS: usize = 640 << 10;
/// Floats of packed weights, which should stay in the second-level cache beside the images.
const PACKED_FLOATS: usize = CHUNK_TERMS * MAX_PANEL;
/// Floats of the result that should stay in that cache too.
const SLICE_FLOATS: usize = 32 << 10;
/// Pixels that a task needs to make packing its weights cheap in comparison.
const MIN_PART_PIXELS: usize = 256;

/// Source channels in a chunk, whose weights are packed together.
pub(super) fn chunk_depth(conv: &Conv) -> usize {
    chunk_within(conv, CHUNK_TERMS / conv.window.taps())
}

/// Source channels in a chunk, if possible no more than `limit`.
pub(super) fn chunk_within(conv: &Conv, mut limit: usize) -> usize {
    if conv.pass == Pass::InputGradient {
        limit = limit.min((CHUNK_WEIGHTS / conv.filter_len()).max(MAX_LANES));
    }
    Channels::with_lanes(conv, MAX_LANES).even_depth(limit)
}

/// Floats of scratch for one worker.
pub(super) fn scratch(conv: &Conv) -> usize {
    let channels = Channels::with_lanes(conv, MAX_LANES);
    let lines = chunk_depth(conv) * conv.window.taps();
    lines * max_columns(&channels, lines, PACKED_FLOATS) + MAX_LANES
}

/// The most columns of `lines` lines that fit in `floats`, but at least a vector of any level.
fn max_columns(channels: &Channels, lines: usize, floats: usize) -> usize {
    let fit = floats / lines;
    even_size(channels.reach(), fit, channels.widest_panel(fit))
}

pub(super) fn run(portion: &Portion, finish: Finish<'_>, call: Call<'_, '_>) {
    let (conv, window) = (&portion.conv, &portion.conv.window);
    let (source_size, result_size) = match conv.pass {
        Pass::InputGradient => (window.output, window.input),
        Pass::Forward | Pass::WeightGradient => (window.input, window.output),
    };
    let images = call.rows * window.images;
    let channels = Channels::new(portion, call.level);
    let widest = Channels::with_lanes(conv, MAX_LANES);
    let depth = chunk_depth(conv);
    let (workers, tasks) = cost::share_out(portion, call.rows, call.workers);

    // Wide blocks read the source less often, but each part of the pixels packs its own weights.
    let pixels = images * result_size[0] * result_size[1];
    let max_parts = most_parts(portion, pixels, workers.count());
    let lines = depth * window.taps();
    let mut limit = max_columns(&widest, lines, PACKED_FLOATS);
    if channels.lanes < MAX_LANES {
        // Processors with narrower vectors tend to have smaller caches.
        limit = limit.min(max_columns(&widest, lines, PACKED_FLOATS / 2));
    }
    let panel = channels.panel().min(limit).min(channels.reach().next_multiple_of(channels.lanes));
    let wanted = channels.count.div_ceil(tasks.div_ceil(max_parts));
    let columns = even_size(channels.reach(), wanted.min(limit), panel);
    let blocks = channels.blocks(columns);
    let parts = match max_parts >= workers.count() {
        true => tasks.div_ceil(blocks).next_multiple_of(workers.count()).min(max_parts),
        false => tasks.div_ceil(blocks).min(max_parts.max(workers.count().div_ceil(blocks))),
    };
    // The phases of a stride interleave, so each slice must stay in the cache until the last.
    let has_phases = conv.pass == Pass::InputGradient && window.stride != [1; 2];
    let slices =
        if has_phases { (pixels / parts * columns).div_ceil(SLICE_FLOATS).max(1) } else { 1 };

    let pass = ImagePass {
        conv,
        level: call.level,
        channels,
        images,
        source: call.inputs[0],
        source_size,
        result: Shared::new(call.outputs[0]),
        result_size,
        finish,
        parts,
        slices,
    };
    let (weights, blocking) =
        (call.inputs[1], Blocking { portion, channels, columns, depth, width: panel });
    for_each_task(workers, blocks * parts, call.scratch, scratch(conv), |task, scratch| {
        let packed = aligned(scratch, scratch.len() - MAX_LANES);
        for (block, next) in blocking.chunks(task % blocks, weights) {
            block.pack(pass.level, weights, packed);
            let tiles = pixels / parts / WIDE_ROWS * block.columns.len().div_ceil(panel);
            let upcoming = Upcoming::new([next.spread_over(tiles * lines), Region::NONE]);
            // SAFETY: each task has its own pair of columns and part.
            unsafe { pass.run_block(&block, packed, &upcoming, task / blocks) };
        }
    });
}

/// The most parts to cut the pixels into. With equally many for each worker, it keeps to its own
/// pixels from layer to layer, which spares more traffic between cores than packing small weights
/// twice costs.
fn most_parts(portion: &Portion, pixels: usize, workers: usize) -> usize {
    let (conv, parts) = (&portion.conv, (pixels / MIN_PART_PIXELS).max(1));
    let has_few_weights = portion.weights() < pixels * (conv.input_channels + conv.output_channels);
    match parts >= workers {
        true => parts - parts % workers,
        false if has_few_weights && pixels >= workers * 4 * WIDE_ROWS => workers,
        false => parts,
    }
}

/// How the weights of a call are cut into blocks of columns, and those into chunks.
pub(super) struct Blocking<'a> {
    pub portion: &'a Portion,
    pub channels: Channels,
    pub columns: usize,
    pub depth: usize,
    /// See [`WeightBlock::width`].
    pub width: usize,
}

impl Blocking<'_> {
    /// The chunks of a block, each with the weights that its worker is likely to need next.
    pub fn chunks(
        &self,
        block: usize,
        weights: &[f32],
    ) -> impl Iterator<Item = (WeightBlock<'_>, Region)> {
        let Self { portion, ref channels, columns, depth, width } = *self;
        let chunk = move |block, first: usize| WeightBlock {
            portion,
            columns: channels.block(columns, block),
            depth: first..channels.depth.min(first + depth),
            width,
        };
        let all = portion.depth();
        all.clone().step_by(depth).map(move |first| {
            let next = match first + depth < all.end {
                true => Some(chunk(block, first + depth)),
                false => {
                    (block + 1 < channels.blocks(columns)).then(|| chunk(block + 1, all.start))
                }
            };
            (chunk(block, first), next.map_or(Region::NONE, |next| next.region(weights)))
        })
    }
}

struct ImagePass<'a> {
    conv: &'a Conv,
    level: Level,
    channels: Channels,
    images: usize,
    source: &'a [f32],
    source_size: [usize; 2],
    result: Shared<'a>,
    result_size: [usize; 2],
    finish: Finish<'a>,
    parts: usize,
    /// How many slices a part is computed in.
    slices: usize,
}

impl ImagePass<'_> {
    /// Adds one block of weights' terms to one part of the pixels.
    ///
    /// # Safety
    /// Nothing else may work on the same columns and part meanwhile.
    unsafe fn run_block(
        &self,
        block: &WeightBlock<'_>,
        packed: &[f32],
        upcoming: &Upcoming,
        part: usize,
    ) {
        for slice in part * self.slices..(part + 1) * self.slices {
            self.for_each_span(0, &mut |down| {
                self.for_each_span(1, &mut |across| {
                    let product = self.product(block, packed, upcoming, down, across);
                    // SAFETY: spans do not overlap, nor do the slices of one.
                    unsafe { product.run(self.level, slice, self.parts * self.slices) };
                });
            });
        }
    }

    fn for_each_span(&self, axis: usize, visit: &mut dyn FnMut(Span)) {
        match self.conv.pass {
            Pass::InputGradient => Span::input_gradient(&self.conv.window, axis).for_each(visit),
            _ => Span::forward(&self.conv.window, axis).for_each(visit),
        }
    }

    /// The product for the pixels, of all images, where two spans cross.
    fn product<'a>(
        &'a self,
        block: &WeightBlock<'_>,
        packed: &'a [f32],
        upcoming: &'a Upcoming,
        down: Span,
        across: Span,
    ) -> Product<'a> {
        let (channels, column, depth) = (&self.channels, block.columns.start, &block.depth);
        let source = strides(self.source_size, channels.sources());
        let result = strides(self.result_size, channels.columns());
        let panel = strides(self.conv.window.kernel, depth.len() * block.width);
        let pixels = |span: Span, axis: usize| Loop {
            count: span.results.count,
            source: span.per_result * source[axis],
            other: span.results.step * result[axis],
        };
        let taps = |span: Span, axis: usize| Loop {
            count: span.terms.count,
            source: span.per_term * source[axis],
            other: span.terms.step * panel[axis],
        };
        let images = Loop { count: self.images, source: source[0], other: result[0] };
        let chunk = Loop { count: depth.len(), source: 1, other: block.width };
        let first_pixel = down.source * source[1] + across.source * source[2];
        let first_source = first_pixel + channels.first_source(column) + depth.start;
        let first_tap = down.terms.first * panel[1] + across.terms.first * panel[2];
        let finish = Finish {
            scale: self.finish.scale.map(|scale| &scale[column..]),
            bias: self.finish.bias.map(|bias| &bias[column..]),
            ..self.finish
        };
        Product {
            channels,
            // Spans with no terms may start anywhere.
            source: self.source.get(first_source..).unwrap_or_default(),
            panels: packed.get(first_tap..).unwrap_or_default(),
            panel_stride: block.panels().stride(),
            result: self.result,
            origin: down.results.first * result[1] + across.results.first * result[2] + column,
            columns: block.columns.len(),
            rows: Nest::new([images, pixels(down, 1), pixels(across, 2)]),
            terms: Nest::new([taps(down, 1), taps(across, 2), chunk]),
            upcoming,
            accumulate: if depth.start == 0 {
                Accumulate::Overwrite
            } else {
                Accumulate::AddSubtotal
            },
            finish: if depth.end == channels.depth { finish } else { Finish::default() },
        }
    }
}
