//! The weight gradient of a wide dense layer, where vectors are narrow.
//!
//! Here `x` lies along the vectors, so tiles add to `dw` where it is. A tile takes only a few floats
//! from each pixel of `dy`, which would each cost a cache line, so they are packed side by side.

use core::ops::Range;

use super::Conv;
use super::channels::{Channels, MAX_PANEL};
use super::finish::Finish;
use super::leaves::LEAF_PIXELS;
use super::nest::Nest;
use super::panels::Panels;
use super::product::{Accumulate, Product};
use super::span::{even_size, pieces};
use super::tile::WIDE_ROWS;
use super::upcoming::{Region, Upcoming};
use super::vector::MAX_LANES;
use super::weight_pass::WeightPass;
use crate::Workers;
use crate::lanes::aligned;
use crate::tasks::{for_each_task, share_of};

/// The most input channels of a task, whose panels should stay in the second-level cache.
const COLUMNS: usize = 3 * MAX_PANEL;
/// The fewest that repay packing `dy`.
const FEWEST_COLUMNS: usize = 2 * MAX_PANEL;
/// Tiles that are packed together.
const TILES: usize = 8;
/// Their filters, which fill whole cache lines.
const GROUP: usize = TILES * WIDE_ROWS;
/// Pixels of room for a tile. The spare ones keep tiles in different sets of the cache.
const TILE_PIXELS: usize = LEAF_PIXELS + 3;
/// Floats of scratch for one worker.
pub(super) const SCRATCH: usize = LEAF_PIXELS * COLUMNS + TILE_PIXELS * GROUP + MAX_LANES;

/// A tile's floats of `dy`, for each pixel of a leaf.
type Packed = [[f32; WIDE_ROWS]; TILE_PIXELS];

pub(super) fn suits(conv: &Conv) -> bool {
    conv.is_pointwise()
        && conv.groups == 1
        && conv.input_channels >= FEWEST_COLUMNS
        && conv.output_channels >= 4 * GROUP
}

/// Adds all leaves, of which there must be some, in about `tasks` tasks.
pub(super) fn run(pass: &WeightPass<'_>, workers: &dyn Workers, tasks: usize, scratch: &mut [f32]) {
    let (inputs, filters) = (pass.portion.conv.input_channels, pass.portion.filters.len());
    // Each block packs `dy` again, and each part of the filters packs `x`.
    let wanted = inputs.div_ceil(COLUMNS).next_multiple_of(workers.count());
    let limit = inputs.div_ceil(wanted).next_multiple_of(MAX_LANES).max(FEWEST_COLUMNS);
    let width = even_size(inputs, limit, MAX_LANES);
    let (blocks, groups) = (inputs.div_ceil(width), filters.div_ceil(GROUP));
    let is_even = |parts: &usize| (blocks * parts).is_multiple_of(workers.count());
    let parts = (tasks.div_ceil(blocks)..groups).find(is_even).unwrap_or(groups);
    for_each_task(workers, blocks * parts, scratch, SCRATCH, |task, scratch| {
        let (first, own) = (task % blocks * width, share_of(groups, task / blocks, parts));
        let columns = first..inputs.min(first + width);
        let rows = own.start * GROUP..filters.min(own.end * GROUP);
        // SAFETY: each task has its own pair of rows and columns.
        unsafe { add_block(pass, rows, columns, aligned(scratch, SCRATCH - MAX_LANES)) };
    });
}

/// # Safety
/// Nothing else may use these rows and columns of `dw` meanwhile.
unsafe fn add_block(
    pass: &WeightPass<'_>,
    rows: Range<usize>,
    columns: Range<usize>,
    scratch: &mut [f32],
) {
    let Conv { window, input_channels: inputs, output_channels: outputs, .. } = pass.portion.conv;
    let (panels, tiles) = scratch.split_at_mut(LEAF_PIXELS * COLUMNS);
    let tiles: &mut [Packed] = tiles.as_chunks_mut().0.as_chunks_mut().0;
    let channels = &Channels::plain(pass.channels.lanes);
    for index in 0..pass.leaves.count() {
        let leaf = pass.leaves.get(index);
        let (first, pixels) = (leaf.first_pixel(&window), leaf.pixels());
        let accumulate = match pass.leaves.chained {
            _ if index == 0 && pass.starts_sum => Accumulate::Overwrite,
            true => Accumulate::Continue,
            false => Accumulate::AddSubtotal,
        };
        let x = &pass.x[first * inputs + columns.start..];
        let dy = &pass.dy[first * outputs + pass.portion.filters.start + rows.start..];
        let shape = Panels { lines: pixels, width: channels.panel() };
        shape.copy(pass.level, x, inputs, columns.len(), panels);
        let next_x = x.as_ptr().wrapping_add(pixels * inputs);
        let next_x = Region::new(next_x, columns.len(), pixels, inputs);
        let dy_from = |at| Region::new(dy.as_ptr().wrapping_add(at), GROUP, pixels, outputs);
        for group in pieces(rows.len(), GROUP) {
            pack(dy[group.start..].chunks(outputs).take(pixels), group.len(), tiles);
            let upcoming = Upcoming::new(match group.end < rows.len() {
                true => [dy_from(group.end), Region::NONE],
                false => [dy_from(pixels * outputs), next_x],
            });
            for (tile, own) in tiles.iter().zip(pieces(group.len(), WIDE_ROWS)) {
                let product = Product {
                    channels,
                    source: tile.as_flattened(),
                    panels,
                    panel_stride: shape.stride(),
                    result: pass.dw,
                    origin: (rows.start + group.start + own.start) * inputs + columns.start,
                    columns: columns.len(),
                    rows: Nest::single(own.len(), 1, inputs),
                    terms: Nest::single(pixels, WIDE_ROWS, shape.width),
                    upcoming: &upcoming,
                    accumulate,
                    finish: Finish::default(),
                };
                // SAFETY: the caller's promise.
                unsafe { product.run(pass.level, 0, 1) };
            }
        }
    }
}

/// Deals the first `len` floats of each pixel to the tiles.
fn pack<'a>(pixels: impl Iterator<Item = &'a [f32]>, len: usize, tiles: &mut [Packed]) {
    for (pixel, floats) in pixels.enumerate() {
        let (whole, rest) = floats[..len].as_chunks();
        tiles.iter_mut().zip(whole).for_each(|(tile, floats)| tile[pixel] = *floats);
        if !rest.is_empty() {
            tiles[whole.len()][pixel][..rest.len()].copy_from_slice(rest);
        }
    }
}
