//! The forward pass and the input gradient.
//!
//! A task owns a block of columns for a part of the tiles. For each chunk of source channels, it
//! transforms the weights once, and then takes a few tiles at a time through all three steps.

use core::ops::Range;

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::patch::{Corner, Layout, Source};
use super::stack::{Products, Stack};
use super::transform::{FromPatch, FromTaps, ToTile, Transform};
use super::{BLOCK, PATCH, POINTS, TILE, tiled_size};
use crate::conv::channels::Channels;
use crate::conv::finish::Finish;
use crate::conv::image_pass::Blocking;
use crate::conv::pack::WeightBlock;
use crate::conv::portion::Portion;
use crate::conv::span::{even_size, pieces};
use crate::conv::tile::WIDE_ROWS;
use crate::conv::upcoming::Region;
use crate::conv::vector::{MAX_LANES, lanes, load_first, store_first, unrolled};
use crate::conv::{Conv, Pass, cost, image_pass};
use crate::dispatch::{lanes_of, with_simd};
use crate::lanes::aligned;
use crate::prefetch::{prefetch, prefetch_to_write};
use crate::share::Shared;
use crate::tasks::{for_each_task, share_of};
use crate::{Call, Workers};

/// Tiles that a task needs to make transforming its weights cheap in comparison, and bearable.
const PART_TILES: [usize; 2] = [96, 24];
/// Tiles that make it negligible, so that a spare task is worth having.
const FREE_TILES: usize = 384;

/// Source channels in a chunk.
pub(in crate::conv) fn chunk_depth(conv: &Conv) -> usize {
    image_pass::chunk_within(conv, BLOCK)
}

/// Floats of scratch for one worker: the points of the weights, of some patches, and of their sums.
pub(in crate::conv) fn scratch(conv: &Conv) -> usize {
    let (depth, columns) = (chunk_depth(conv), Channels::with_lanes(conv, MAX_LANES).width);
    let columns = columns.min(BLOCK);
    let stacks = [(depth, columns), (WIDE_ROWS, depth), (WIDE_ROWS, columns)];
    stacks.iter().map(|&(lines, columns)| Stack::floats(lines, columns)).sum::<usize>() + MAX_LANES
}

pub(in crate::conv) fn run(portion: &Portion, finish: Finish<'_>, call: Call<'_, '_>) {
    let (conv, level, channels) = (&portion.conv, call.level, Channels::new(portion, call.level));
    let (workers, tasks) = cost::share_out(portion, call.rows, call.workers);
    let tiles = call.rows * conv.window.images * super::tiles(conv);
    let groups = tiles.div_ceil(WIDE_ROWS);
    let (columns, parts) = cut(&channels, tiles, workers, tasks);
    let blocks = channels.blocks(columns);

    let padding = conv.window.padding.map(|padding| padding as isize);
    let (source_size, margins) = match conv.pass {
        Pass::InputGradient => (conv.window.output, padding.map(|padding| 2 - padding)),
        Pass::Forward | Pass::WeightGradient => (conv.window.input, padding),
    };
    let blocking =
        Blocking { portion, channels, columns, depth: chunk_depth(conv), width: columns };
    let (inputs, result) = (call.inputs, Shared::new(call.outputs[0]));
    for_each_task(workers, blocks * parts, call.scratch, scratch(conv), |task, scratch| {
        let groups = share_of(groups, task / blocks, parts);
        let own = groups.start * WIDE_ROWS..tiles.min(groups.end * WIDE_ROWS);
        // Blocks that are under way together start apart. At the same pixels, each core would keep
        // fetching lines that another is writing.
        let together = workers.count().div_ceil(parts);
        let first = own.start + own.len() * (task % blocks * together / blocks) / together;
        for (mut block, next) in blocking.chunks(task % blocks, inputs[1]) {
            block.width = block.columns.len().next_multiple_of(channels.lanes);
            let WeightBlock { ref columns, ref depth, width, .. } = block;
            let mut scratch = aligned(scratch, scratch.len() - MAX_LANES);
            let mut take = |lines, width| Stack::take(&mut scratch, lines, width);
            let mut chunk = Chunk {
                level,
                source: Source {
                    floats: inputs[0],
                    layout: Layout::new(source_size, channels.depth, depth.clone()),
                },
                margins,
                target: Target {
                    floats: result,
                    layout: Layout::new(tiled_size(conv), channels.width, columns.clone()),
                    adds: depth.start > 0,
                    finish: if depth.end == channels.depth { finish } else { Finish::default() },
                },
                weights: take(depth.len(), width),
                patches: take(WIDE_ROWS, depth.len().next_multiple_of(channels.lanes)),
                sums: take(WIDE_ROWS, width),
            };
            chunk.transform_weights(&block, inputs[1]);
            // SAFETY: each task has its own pair of columns and tiles.
            unsafe { chunk.run(own.clone(), first, next) };
        }
    });
}

/// The columns of a block, and the parts of the tiles, for about `tasks` tasks. Each block transforms
/// the patches again, and each part the weights.
fn cut(channels: &Channels, tiles: usize, workers: &dyn Workers, tasks: usize) -> (usize, usize) {
    let fewest = cost::fewest_tasks(workers, tasks);
    let [cheap_parts, dear_parts] = PART_TILES.map(|least| (tiles / least).max(1));
    // Processors with narrower vectors tend to have smaller caches. With few tiles, the time goes to
    // writing the weights' points, which a wide block pushes out of any.
    let is_roomy = channels.lanes == MAX_LANES && tiles >= PART_TILES[1];
    let limit = if is_roomy && channels.blocks(BLOCK) * cheap_parts >= fewest {
        BLOCK
    } else if channels.blocks(BLOCK / 2) * dear_parts >= workers.count() {
        BLOCK / 2
    } else {
        MAX_LANES
    };
    let columns = even_size(channels.count, limit, MAX_LANES);
    let parts_for = |tasks: usize| tasks.div_ceil(channels.blocks(columns));
    // With equally many parts for each worker, it keeps to its own pixels from layer to layer.
    let free_parts = (tiles / FREE_TILES).max(1).next_multiple_of(workers.count());
    let parts = (parts_for(tasks).min(cheap_parts).min(free_parts))
        .max(parts_for(fewest).min(dear_parts))
        .max(parts_for(workers.count()));
    (columns, parts.min(tiles.div_ceil(WIDE_ROWS)))
}

/// The terms that one chunk of source channels adds to one block of columns.
struct Chunk<'a> {
    level: Level,
    source: Source<'a>,
    /// How far above and to the left of its tile a patch starts.
    margins: [isize; 2],
    target: Target<'a>,
    weights: Stack<'a>,
    patches: Stack<'a>,
    sums: Stack<'a>,
}

/// The corners of a few tiles, and of their patches.
#[derive(Default)]
struct Group {
    tiles: [Corner; WIDE_ROWS],
    patches: [Corner; WIDE_ROWS],
    len: usize,
}

impl Chunk<'_> {
    fn transform_weights(&mut self, block: &WeightBlock<'_>, weights: &[f32]) {
        let (first, width, packed) = (block.depth.start, block.width, self.sums.as_scratch());
        for lines in pieces(block.depth.len(), MAX_LANES) {
            let (columns, depth) = (block.columns.clone(), first + lines.start..first + lines.end);
            WeightBlock { columns, depth, ..*block }.pack(self.level, weights, packed);
            let (packed, per_tap) = (&*packed, lines.len() * width);
            with_simd!(self.level, simd => for (at, line) in lines.clone().enumerate() {
                for column in (0..width).step_by(lanes_of(simd)) {
                    let mut points = self.weights.points(simd, line, column);
                    let taps = &packed[at * width + column..][..8 * per_tap + lanes_of(simd)];
                    FromTaps::square(
                        simd,
                        #[inline(always)]
                        |down, across| vector_at(simd, taps, (down * 3 + across) * per_tap),
                        #[inline(always)]
                        |down, line| points.set_line(down, line),
                    );
                }
            });
        }
    }

    /// Goes round `tiles`, starting with `first`.
    ///
    /// # Safety
    /// Nothing else may use the target's columns of these tiles meanwhile.
    unsafe fn run(&mut self, tiles: Range<usize>, first: usize, next_weights: Region) {
        let mut weights = next_weights.stream(0);
        let by_point = next_weights.fetches().div_ceil(POINTS * tiles.len().div_ceil(WIDE_ROWS));
        let mut corners =
            corners(self.target.layout.size, (first..tiles.end).chain(tiles.start..first));
        let mut next_group = || {
            let mut group = Group::default();
            for tile in corners.by_ref().take(WIDE_ROWS) {
                let pixel = [0, 1].map(|axis| tile.pixel[axis] - self.margins[axis]);
                (group.tiles[group.len], group.patches[group.len]) =
                    (tile, Corner { pixel, ..tile });
                group.len += 1;
            }
            group
        };
        let (source, target) = (&self.source, &self.target);
        let mut group = next_group();
        while group.len > 0 {
            let (patches, next) = (&group.patches[..group.len], next_group());
            source.gather::<FromPatch, PATCH>(self.level, patches, &mut self.patches);
            let products = Products {
                left: &self.patches,
                transposed: false,
                rows: 0..group.len,
                right: &self.weights,
                terms: source.layout.channels.len(),
            };
            // Memory works on what comes next, and on these results, while the processor multiplies.
            let upcoming = next.patches.map(|corner| source.address(corner));
            products.run(self.level, &mut self.sums, &mut |point| {
                (0..by_point).for_each(|_| weights.advance());
                let pixel = [point / PATCH, point % PATCH];
                for &corner in &upcoming[..next.len] {
                    source.layout.cache_lines(corner, pixel).for_each(prefetch);
                }
                if let Some(&tile) = group.tiles[..group.len].get(pixel[0])
                    && pixel[1] < TILE
                {
                    target.prefetch_line(tile, pixel[1]);
                }
            });
            with_simd!(self.level, simd => for (line, &tile) in group.tiles[..group.len].iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { target.scatter(simd, &mut self.sums, line, tile) };
            });
            group = next;
        }
    }
}

/// The corners of some tiles of images of `size`, which are numbered line by line.
fn corners(size: [usize; 2], tiles: impl Iterator<Item = usize>) -> impl Iterator<Item = Corner> {
    let [height, width] = size.map(|side| side.div_ceil(TILE));
    tiles.map(move |tile| Corner {
        image: tile / width / height,
        pixel: [tile / width % height, tile % width].map(|at| (at * TILE) as isize),
    })
}

#[inline(always)]
fn vector_at<S: Simd>(simd: S, floats: &[f32], at: usize) -> S::f32s {
    S::f32s::from_slice(simd, &floats[at..][..lanes::<S>()])
}

/// Where results go.
struct Target<'a> {
    floats: Shared<'a>,
    layout: Layout,
    /// Whether earlier chunks have left a sum there.
    adds: bool,
    finish: Finish<'a>,
}

impl Target<'_> {
    fn prefetch_line(&self, tile: Corner, down: usize) {
        let offset = self.layout.offset(tile);
        for pixel in (0..TILE).map(|across| [down, across]) {
            let of =
                |image: *const f32| self.layout.cache_lines(image.wrapping_offset(offset), pixel);
            of(self.floats.as_ptr()).for_each(prefetch_to_write);
            if let Some(addend) = self.finish.addend {
                of(addend.as_ptr()).for_each(prefetch);
            }
        }
    }

    /// Transforms a line of `sums` into a tile.
    ///
    /// # Safety
    /// Nothing else may use the layout's columns of the tile meanwhile.
    #[inline(always)]
    unsafe fn scatter<S: Simd>(&self, simd: S, sums: &mut Stack<'_>, line: usize, tile: Corner) {
        let Layout { size, strides: [per_image, per_line, per_pixel], ref channels } = self.layout;
        let [height, width] = [0, 1].map(|axis| size[axis] - tile.pixel[axis] as usize);
        self.finish.check(channels.end, (tile.image + 1) * per_image);
        assert!((tile.image + 1) * per_image <= self.floats.len());
        let (corner, result) = (self.layout.offset(tile) as usize, self.floats.as_ptr());
        for column in (0..channels.len()).step_by(lanes::<S>()) {
            let count = lanes::<S>().min(channels.len() - column);
            // SAFETY: these columns were just checked.
            let finish = unsafe { self.finish.vector(simd, channels.start + column, count) };
            let points = sums.points(simd, line, column);
            ToTile::square(
                simd,
                #[inline(always)]
                |down, across| points.get(down, across),
                #[inline(always)]
                |down, line| {
                    unrolled!(across < TILE => if down < height && across < width {
                        let at = corner + down * per_line + across * per_pixel + column;
                        // SAFETY: the pixel is inside an image that was checked, and is ours alone.
                        unsafe {
                            let mut sum = line[across];
                            if self.adds {
                                sum += load_first(simd, result.add(at), count);
                            }
                            store_first::<S>(finish.apply(sum, at), result.add(at), count);
                        }
                    })
                },
            );
        }
    }
}
