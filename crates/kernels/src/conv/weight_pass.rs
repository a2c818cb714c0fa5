//! The weight gradient.
//!
//! A task owns a block of `dw`, which it keeps packed in scratch while it passes over all pixels,
//! a leaf at a time. Large images are cut into leaves by their size alone, and each leaf's subtotal
//! is added in turn. Tiny images continue one chain, so any number of them can make a leaf.

use core::ops::Range;

use fearless_simd::Level;

use super::channels::{Channels, Fetch, MAX_PANEL};
use super::lanes::{MAX_LANES, aligned};
use super::pack::{Panels, WeightBlock};
use super::product::{Accumulate, Finish, Loop, Nest, Product, strides};
use super::span::{Span, even_size, pieces};
use super::{Conv, cost};
use crate::Call;
use crate::share::{Shared, for_each_task};

/// The most pixels in a leaf. It sets the order of summation.
const LEAF_PIXELS: usize = 256;
/// The most pixels in an image that is summed without subtotals. It sets the order too.
const CHAIN_PIXELS: usize = 64;
/// Floats of `dw` in a block, which should stay in the second-level cache beside a leaf.
const BLOCK_FLOATS: usize = 576 * MAX_PANEL;
/// Fewer than in the other passes, because every task reads every pixel.
const TASKS_PER_WORKER: usize = 3;

/// The size of the blocks of `dw`.
#[derive(Clone, Copy)]
struct BlockSize {
    columns: usize,
    depth: usize,
}

impl BlockSize {
    /// The largest, whose columns are whole panels on any level.
    fn largest(conv: &Conv) -> Self {
        let (channels, taps) = (Channels::with_lanes(conv, MAX_LANES), conv.window.taps());
        let columns = channels.reach().next_power_of_two().clamp(MAX_LANES, MAX_PANEL);
        let columns = if columns * taps > BLOCK_FLOATS { MAX_LANES } else { columns };
        let limit = BLOCK_FLOATS / columns / taps;
        let unit = if limit >= MAX_LANES { MAX_LANES } else { 1 };
        Self { columns, depth: even_size(channels.depth, limit, unit).min(channels.depth) }
    }

    fn blocks(&self, channels: &Channels) -> usize {
        channels.blocks(self.columns) * channels.depth.div_ceil(self.depth)
    }

    /// Shrinks until there are `tasks` blocks, first in the ways that cost the least speed.
    fn shrink(mut self, channels: &Channels, tasks: usize, workers: usize) -> Self {
        let floors = [
            (tasks, self.columns, MAX_LANES),
            (tasks, 2 * MAX_LANES, MAX_LANES),
            (workers, 2 * channels.lanes, 1),
            (workers, channels.lanes, 1),
        ];
        for (wanted, columns, depth) in floors {
            while self.blocks(channels) < wanted.min(tasks) {
                if self.columns > columns {
                    self.columns /= 2;
                } else if self.depth > depth {
                    self.depth = (self.depth / 2).next_multiple_of(depth);
                } else {
                    break;
                }
            }
        }
        self
    }
}

/// Floats of scratch for one worker: a block of `dw`, and a leaf of `dy`.
pub(super) fn scratch(conv: &Conv) -> usize {
    let BlockSize { columns, depth } = BlockSize::largest(conv);
    (depth * conv.window.taps() + LEAF_PIXELS) * columns + MAX_LANES
}

pub(super) fn run(conv: &Conv, call: Call<'_, '_>) {
    let (level, channels) = (call.level, Channels::new(conv, call.level));
    let (workers, tasks) = cost::share_out(conv, call.rows, call.workers, TASKS_PER_WORKER);
    let size = BlockSize::largest(conv).shrink(&channels, tasks, workers.count());
    let chunks = channels.depth.div_ceil(size.depth);
    let pass = WeightPass {
        conv,
        level,
        channels,
        images: call.rows * conv.window.images,
        x: call.inputs[0],
        dy: call.inputs[1],
    };
    let (dw, first_row) = (Shared::new(call.outputs[0]), call.first_row);
    for_each_task(workers, size.blocks(&channels), call.scratch, scratch(conv), |task, scratch| {
        let columns = channels.block(size.columns, task / chunks);
        let first = task % chunks * size.depth;
        let depth = first..channels.depth.min(first + size.depth);
        let width = columns.len().next_multiple_of(channels.lanes);
        let block = WeightBlock { conv, columns, depth, width };
        let (sums, leaf) = aligned(scratch).split_at_mut(block.panels().stride());
        if first_row == 0 {
            sums.fill(0.0);
        } else {
            // SAFETY: each task has its own block.
            unsafe { block.pack_shared(level, dw, sums) };
        }
        pass.add_leaves(&block, sums, leaf);
        // SAFETY: each task has its own block.
        unsafe { block.unpack(level, sums, dw) };
    });
}

/// Pixels that are consecutive in `dy`: whole images, whole lines of one, or part of a line.
struct Leaf {
    images: Range<usize>,
    down: Range<usize>,
    across: Range<usize>,
    accumulate: Accumulate,
}

struct WeightPass<'a> {
    conv: &'a Conv,
    level: Level,
    channels: Channels,
    images: usize,
    x: &'a [f32],
    dy: &'a [f32],
}

impl WeightPass<'_> {
    fn add_leaves(&self, block: &WeightBlock<'_>, sums: &mut [f32], scratch: &mut [f32]) {
        let [height, width] = self.conv.window.output;
        let (images, accumulate) = match height * width {
            0 => return,
            pixels @ ..=CHAIN_PIXELS => {
                (even_size(self.images, LEAF_PIXELS / pixels, 1), Accumulate::Continue)
            }
            _ => (1, Accumulate::AddSubtotal),
        };
        let (lines, line) =
            (even_size(height, LEAF_PIXELS / width, 1), even_size(width, LEAF_PIXELS, 1));
        for images in pieces(self.images, images) {
            for down in pieces(height, lines) {
                for across in pieces(width, line) {
                    let leaf =
                        Leaf { images: images.clone(), down: down.clone(), across, accumulate };
                    self.add_leaf(block, &leaf, sums, scratch);
                }
            }
        }
    }

    fn add_leaf(
        &self,
        block: &WeightBlock<'_>,
        leaf: &Leaf,
        sums: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (window, channels, columns) = (&self.conv.window, &self.channels, block.columns.len());
        let (dy, dy_strides) = self.panels(block, leaf, scratch);
        let x = strides(window.input, channels.sources());
        let panel = strides([leaf.down.len(), leaf.across.len()], dy_strides.line);
        let result = strides(window.kernel, block.depth.len() * block.width);
        let taps = |span: Span, axis: usize| Loop {
            count: span.results.count,
            source: span.per_result * x[axis],
            other: result[axis],
        };
        let pixels = |span: Span, axis: usize| Loop {
            count: span.terms.count,
            source: span.per_term * x[axis],
            other: panel[axis],
        };
        let chunk = Loop { count: block.depth.len(), source: 1, other: block.width };
        let images = Loop { count: leaf.images.len(), source: x[0], other: panel[0] };
        let first_channel = channels.first_source(block.columns.start) + block.depth.start;
        let first_image = &self.x[leaf.images.start * x[0]..];
        for down in Span::weight_gradient(window, 0, &leaf.down) {
            for across in Span::weight_gradient(window, 1, &leaf.across) {
                let product = Product {
                    channels,
                    source: &first_image
                        [down.source * x[1] + across.source * x[2] + first_channel..],
                    panels: &dy[down.terms.first * panel[1] + across.terms.first * panel[2]..],
                    panel_stride: dy_strides.panel,
                    result: Shared::new(sums),
                    origin: down.results.first * result[1] + across.results.first * result[2],
                    // Idle lanes are free, and whole vectors are stored faster.
                    columns: if channels.fetch == Fetch::Broadcast { block.width } else { columns },
                    rows: Nest::new([taps(down, 1), taps(across, 2), chunk]),
                    terms: Nest::new([images, pixels(down, 1), pixels(across, 2)]),
                    accumulate: leaf.accumulate,
                    finish: Finish::default(),
                };
                // SAFETY: the result is borrowed from `sums`, which is ours alone.
                unsafe { product.run(self.level, 0..product.rows.len()) };
            }
        }
    }

    /// The block's columns of `dy` in a leaf, packed in `scratch` unless they are fit as they lie.
    fn panels<'a>(
        &'a self,
        block: &WeightBlock<'_>,
        leaf: &Leaf,
        scratch: &'a mut [f32],
    ) -> (&'a [f32], PanelStrides) {
        let (channels, columns) = (&self.channels, block.columns.len());
        let [image, line, pixel] = strides(self.conv.window.output, channels.columns());
        let first = leaf.images.start * image + leaf.down.start * line + leaf.across.start * pixel;
        let dy = &self.dy[first + block.columns.start..];
        // Depthwise layers use each float too few times to repay a copy.
        if columns == block.width && (pixel <= MAX_PANEL || channels.fetch == Fetch::Lanewise) {
            return (dy, PanelStrides { line: pixel, panel: channels.panel() });
        }
        let lines = leaf.images.len() * leaf.down.len() * leaf.across.len();
        let panels = Panels { lines, width: block.width.min(channels.panel()) };
        panels.copy(self.level, dy, pixel, columns, scratch);
        (scratch, PanelStrides { line: panels.width, panel: panels.stride() })
    }
}

/// Floats between the lines of a panel, and between panels.
struct PanelStrides {
    line: usize,
    panel: usize,
}
