//! The weight gradient.
//!
//! A task owns a block of `dw`, which it keeps packed in scratch while it passes over all pixels,
//! a leaf at a time. Where there is only one thin block, tasks take leaves instead: see [`by_leaf`].
//! Wide dense layers have [`dense`].

use fearless_simd::Level;

use super::channels::{Channels, Fetch, MAX_PANEL};
use super::finish::Finish;
use super::leaves::{LEAF_PIXELS, Leaf, Leaves, THIN_CHANNELS};
use super::nest::{Loop, Nest, strides};
use super::pack::WeightBlock;
use super::panels::Panels;
use super::portion::{self, Portion, Way};
use super::product::{Accumulate, Product};
use super::span::{Span, even_size};
use super::upcoming::{Region, Upcoming};
use super::vector::MAX_LANES;
use super::{Conv, by_leaf, cost, dense, repeats, winograd};
use crate::lanes::aligned;
use crate::lines::Lines;
use crate::share::Shared;
use crate::tasks::for_each_task;
use crate::{Axis, Call, Piece};

/// Floats of `dw` in a block, which should stay in the second-level cache beside a leaf.
const BLOCK_FLOATS: usize = 576 * MAX_PANEL;
/// Rows of a block that use `dy` too seldom to repay packing it.
const FEW_ROWS: usize = 64;
/// Pixels of `dy` that lie no more floats apart do not crowd the same sets of the caches.
const CLOSE_PIXELS: usize = 2 * MAX_PANEL;
/// Fewer than in the other passes, because every task reads every pixel.
const TASKS_PER_WORKER: usize = 2;

/// The size of the blocks of `dw`.
#[derive(Clone, Copy)]
struct BlockSize {
    columns: usize,
    depth: usize,
}

impl BlockSize {
    /// The largest, whose columns are the [widest panel](Channels::widest_panel).
    fn largest(conv: &Conv, way: Way) -> Self {
        let (channels, taps) = (Channels::with_lanes(conv, MAX_LANES), conv.window.taps());
        let columns = channels.widest_panel(BLOCK_FLOATS / taps);
        let depth =
            if way == Way::Winograd { winograd::BLOCK } else { BLOCK_FLOATS / columns / taps };
        Self { columns, depth: channels.even_depth(depth) }
    }

    fn blocks(&self, channels: &Channels) -> usize {
        channels.blocks(self.columns) * channels.depth.div_ceil(self.depth)
    }

    /// Shrinks until there are `tasks` blocks, first in the ways that cost the least speed.
    fn shrink(mut self, channels: &Channels, taps: usize, tasks: usize, workers: usize) -> Self {
        let cheap = Self { depth: MAX_LANES, ..self };
        while self.blocks(channels) < tasks && self.halve(cheap) {}
        // Smaller blocks are slower, so from here on an equal number for each worker will do.
        let enough = |blocks: usize| blocks >= tasks || blocks.is_multiple_of(workers);
        let enough_rows = MAX_LANES.div_ceil(taps);
        for (vectors, depth) in [(2, MAX_LANES), (2, enough_rows), (1, enough_rows), (1, 1)] {
            let floor = Self { columns: vectors * channels.lanes, depth };
            while !enough(self.blocks(channels)) && self.halve(floor) {}
        }
        // With so few blocks, equal work matters more than whole cache lines.
        if channels.depth <= 2 * self.depth {
            self.depth = even_size(channels.depth, self.depth, 1);
        }
        self
    }

    /// As [`Self::shrink`], by the longer side. It suits a pass that transforms both factors.
    fn shrink_evenly(mut self, channels: &Channels, tasks: usize, workers: usize) -> Self {
        for (wanted, side) in [(tasks, 2 * MAX_LANES), (tasks.min(workers), MAX_LANES)] {
            let floor = |size: Self| Self { columns: size.depth.max(side), depth: side };
            while self.blocks(channels) < wanted && self.halve(floor(self)) {}
        }
        self
    }

    /// Halves one side, unless both have reached `floor`.
    fn halve(&mut self, floor: Self) -> bool {
        if self.columns > floor.columns {
            self.columns /= 2;
        } else if self.depth > floor.depth {
            self.depth = (self.depth / 2).next_multiple_of(floor.depth);
        } else {
            return false;
        }
        true
    }
}

/// Floats of scratch for one worker: a block of `dw`, and what a leaf needs.
pub(super) fn scratch(conv: &Conv, way: Way) -> usize {
    let BlockSize { columns, depth } = BlockSize::largest(conv, way);
    let leaf = match way {
        Way::Repeats => return repeats::gradient::footprint(conv).floats(),
        Way::Winograd => winograd::weight_pass::scratch(Leaves::new(conv).size, depth, columns),
        _ if is_by_leaf(conv) => by_leaf::footprint(conv, way, columns).floats(),
        _ => LEAF_PIXELS * columns,
    };
    let floats = depth * conv.window.taps() * columns + leaf + MAX_LANES;
    if dense::suits(conv) { floats.max(dense::SCRATCH) } else { floats }
}

/// Whether workers take leaves, because `dw` is one block of few channels.
fn is_by_leaf(conv: &Conv) -> bool {
    let BlockSize { columns, depth } = BlockSize::largest(conv, Way::Direct);
    let is_thin = match conv.groups {
        1 => conv.input_channels <= depth.min(THIN_CHANNELS),
        groups => groups == conv.input_channels && groups == conv.output_channels,
    };
    is_thin && conv.output_channels <= columns && !Leaves::new(conv).chained
}

/// Whether [`WeightPass::panels`] always reads `dy` where it lies, and so takes no scratch.
pub(super) fn never_packs(conv: &Conv) -> bool {
    conv.output_channels.is_multiple_of(MAX_LANES) && conv.output_channels <= CLOSE_PIXELS
}

/// Whether workers take leaves of whole lines, of one channel.
pub(super) fn takes_whole_lines_by_leaf(conv: &Conv) -> bool {
    is_by_leaf(conv)
        && conv.input_channels == 1
        && Leaves::new(conv).size[1] == conv.window.output[1]
}

/// Computes a portion of `whole`, whose shape sets the leaves.
pub(super) fn run(whole: &Conv, portion: &Portion, call: Call<'_, '_>) {
    let (conv, level, channels) = (&portion.conv, call.level, Channels::new(portion, call.level));
    let mut leaves =
        Leaves::new(whole).in_images(call.rows * conv.window.images, conv.window.output);
    let mut starts_sum = call.first_row == 0;
    if let Some(Piece { axis: Axis::Lines, units }) = &call.piece {
        let Lines { axis, unit, .. } = portion::lines(whole).expect("the portion is made of them");
        leaves = leaves.starting_in(axis, &(units.start * unit..units.end * unit));
        starts_sum &= units.start == 0;
    }
    if leaves.count() == 0 && !starts_sum {
        return;
    }
    let (x, dy, dw) = (call.inputs[0], call.inputs[1], Shared::new(call.outputs[0]));
    let pass = &WeightPass { portion, level, channels, leaves, x, dy, dw, starts_sum };
    if portion.way == Way::Repeats {
        return repeats::gradient::run(whole, pass, (call.workers, call.rows), call.scratch);
    }
    let largest = BlockSize::largest(conv, portion.way);
    if is_by_leaf(whole) {
        let footprint = by_leaf::footprint(conv, portion.way, largest.columns);
        let add = |block: &WeightBlock<'_>, sums: &mut [f32], scratch: &mut [f32]| {
            by_leaf::add(pass, block, footprint, sums, (call.workers, call.rows), scratch);
        };
        // SAFETY: there is no other block.
        return unsafe { pass.with_block(largest, 0, call.scratch, add) };
    }
    let (workers, tasks) = cost::share_out(portion, call.rows, call.workers);
    let few_tasks = tasks.min(TASKS_PER_WORKER * workers.count());
    if dense::suits(whole) && channels.lanes < MAX_LANES && pass.leaves.count() > 0 {
        return dense::run(pass, workers, few_tasks, call.scratch);
    }
    let size = if portion.way == Way::Winograd {
        largest.shrink_evenly(&channels, cost::fewest_tasks(workers, tasks), workers.count())
    } else {
        largest.shrink(&channels, conv.window.taps(), few_tasks, workers.count())
    };
    for_each_task(
        workers,
        size.blocks(&channels),
        call.scratch,
        scratch(whole, portion.way),
        |task, scratch| {
            let add = |block: &WeightBlock<'_>, sums: &mut [f32], scratch: &mut [f32]| {
                for index in 0..pass.leaves.count() {
                    let (leaf, next) = (&pass.leaves.get(index), pass.leaves.after(index, 1));
                    match portion.way == Way::Winograd {
                        true => {
                            winograd::weight_pass::add_leaf(pass, block, leaf, next, sums, scratch)
                        }
                        false => {
                            pass.add_leaf(block, leaf, &pass.upcoming(block, next), sums, scratch)
                        }
                    }
                }
            };
            // SAFETY: each task has its own block.
            unsafe { pass.with_block(size, task, scratch, add) };
        },
    );
}

#[derive(Clone)]
pub(super) struct WeightPass<'a> {
    pub portion: &'a Portion,
    pub level: Level,
    pub channels: Channels,
    pub leaves: Leaves,
    pub x: &'a [f32],
    pub dy: &'a [f32],
    pub dw: Shared<'a>,
    /// Whether `dw` holds nothing yet.
    pub starts_sum: bool,
}

impl WeightPass<'_> {
    /// Packs a block of `dw`, lets `add(block, sums, scratch)` add to it, and writes it back.
    ///
    /// # Safety
    /// Nothing else may use that block meanwhile.
    unsafe fn with_block(
        &self,
        size: BlockSize,
        index: usize,
        scratch: &mut [f32],
        add: impl FnOnce(&WeightBlock<'_>, &mut [f32], &mut [f32]),
    ) {
        let Self { portion, level, ref channels, dw, .. } = *self;
        let chunks = channels.depth.div_ceil(size.depth);
        let columns = channels.block(size.columns, index / chunks);
        let first = index % chunks * size.depth;
        let depth = first..channels.depth.min(first + size.depth);
        let width = columns.len().next_multiple_of(channels.lanes);
        let block = WeightBlock { portion, columns, depth, width };
        let scratch = aligned(scratch, scratch.len() - MAX_LANES);
        let (sums, scratch) = scratch.split_at_mut(block.panels().stride());
        if self.starts_sum {
            sums.fill(0.0);
        } else {
            // SAFETY: the caller's promise.
            unsafe { block.pack_shared(level, dw, sums) };
        }
        add(&block, sums, scratch);
        // SAFETY: the caller's promise.
        unsafe { block.unpack(level, sums, dw) };
    }

    /// Adds a leaf's terms to `sums`, the direct way.
    pub fn add_leaf(
        &self,
        block: &WeightBlock<'_>,
        leaf: &Leaf,
        upcoming: &Upcoming,
        sums: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (window, channels, columns) =
            (&self.portion.conv.window, &self.channels, block.columns.len());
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
        // A piece whose windows see nothing but padding may have none of `x`.
        let first = leaf.images.start * x[0] + self.first_channel(block);
        let first_image = self.x.get(first..).unwrap_or_default();
        let Leaves { chained, by_output, .. } = self.leaves;
        let accumulate = if chained { Accumulate::Continue } else { Accumulate::AddSubtotal };
        for down in Span::weight_gradient(window, 0, &leaf.down, by_output) {
            for across in Span::weight_gradient(window, 1, &leaf.across, by_output) {
                let product = Product {
                    channels,
                    source: &first_image[down.source * x[1] + across.source * x[2]..],
                    panels: &dy[down.terms.first * panel[1] + across.terms.first * panel[2]..],
                    panel_stride: dy_strides.panel,
                    result: Shared::new(sums),
                    origin: down.results.first * result[1] + across.results.first * result[2],
                    // Idle lanes are free, and whole vectors are stored faster.
                    columns: if channels.fetch == Fetch::Broadcast { block.width } else { columns },
                    rows: Nest::new([taps(down, 1), taps(across, 2), chunk]),
                    terms: Nest::new([images, pixels(down, 1), pixels(across, 2)]),
                    upcoming,
                    accumulate,
                    finish: Finish::default(),
                };
                // SAFETY: the result is borrowed from `sums`, which is ours alone.
                unsafe { product.run(self.level, 0, 1) };
            }
        }
    }

    /// The block's part of `dy` in the `next` leaf, and roughly its part of `x`.
    pub fn upcoming(&self, block: &WeightBlock<'_>, next: Option<Leaf>) -> Upcoming {
        let Some(leaf) = next else { return Upcoming::new([Region::NONE; 2]) };
        let (window, channels) = (&self.portion.conv.window, &self.channels);
        let at = leaf.first_pixel(window) * channels.columns() + block.columns.start;
        let first = self.dy.as_ptr().wrapping_add(at);
        let dy = Region::new(first, block.columns.len(), leaf.pixels(), channels.columns());

        let ([down, across], x) = (window.stride, strides(window.input, channels.sources()));
        let at = leaf.images.start * x[0]
            + leaf.down.start * down * x[1]
            + leaf.across.start * across * x[2];
        let first = self.x.as_ptr().wrapping_add(at + self.first_channel(block));
        // Windows of one pixel skip those between them.
        let step = if window.kernel[1] == 1 { across } else { 1 };
        let pixels = leaf.pixels() * down * across / step;
        Upcoming::new([dy, Region::new(first, block.depth.len(), pixels, step * x[2])])
    }

    /// The first of the block's channels in `x`.
    fn first_channel(&self, block: &WeightBlock<'_>) -> usize {
        self.channels.first_source(block.columns.start) + block.depth.start
    }

    /// The block's columns of `dy` in a leaf, packed in `scratch` unless they are fit as they lie.
    fn panels<'a>(
        &'a self,
        block: &WeightBlock<'_>,
        leaf: &Leaf,
        scratch: &'a mut [f32],
    ) -> (&'a [f32], PanelStrides) {
        let (channels, columns) = (&self.channels, block.columns.len());
        let pixel = channels.columns();
        let dy =
            &self.dy[leaf.first_pixel(&self.portion.conv.window) * pixel + block.columns.start..];
        // A copy pays when pixels lie far apart, and each is used by many rows.
        let rows = self.portion.conv.window.taps() * block.depth.len();
        // Idle lanes may take the next pixel's floats, as their sums are dropped.
        let has_vectors = (leaf.pixels() - 1) * pixel + block.width <= dy.len();
        if has_vectors && (pixel <= CLOSE_PIXELS || rows <= FEW_ROWS) {
            return (dy, PanelStrides { line: pixel, panel: channels.panel() });
        }
        debug_assert!(!never_packs(&self.portion.conv));
        let panels = Panels { lines: leaf.pixels(), width: block.width.min(channels.panel()) };
        panels.copy(self.level, dy, pixel, columns, scratch);
        (scratch, PanelStrides { line: panels.width, panel: panels.stride() })
    }
}

/// Floats between the lines of a panel, and between panels.
struct PanelStrides {
    line: usize,
    panel: usize,
}
