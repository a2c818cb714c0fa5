//! The weight gradient: each point sums over the tiles of a leaf, and is then transformed back.

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::patch::{Corner, Layout, Source};
use super::stack::{Products, Stack};
use super::transform::{FromPatch, FromTile, ToTaps, Transform};
use super::{PATCH, POINTS, TILE};
use crate::conv::leaves::Leaf;
use crate::conv::pack::WeightBlock;
use crate::conv::span::pieces;
use crate::conv::tile::WIDE_ROWS;
use crate::conv::vector::{lanes, unrolled};
use crate::dispatch::{lanes_at, with_simd};
use crate::prefetch::prefetch;

/// The most tiles in a leaf. It sets the order of summation.
pub(in crate::conv) const LEAF_TILES: usize = 28;

/// Floats that a leaf of `size` needs for a block of `dw`.
pub(in crate::conv) fn scratch(size: [usize; 2], depth: usize, columns: usize) -> usize {
    let tiles = size[0] / TILE * (size[1] / TILE);
    Stack::floats(tiles, depth) + Stack::floats(tiles, columns) + Stack::floats(WIDE_ROWS, columns)
}

/// Adds a leaf's subtotal to `sums`, which hold a packed block of `dw`.
pub(in crate::conv) fn add_leaf(
    level: Level,
    [x, dy]: [&[f32]; 2],
    block: &WeightBlock<'_>,
    leaf: &Leaf,
    sums: &mut [f32],
    mut scratch: &mut [f32],
) {
    let (conv, depth) = (&block.portion.conv, block.depth.len());
    let window = &conv.window;
    let x = Source {
        floats: x,
        layout: Layout::new(window.input, conv.input_channels, block.depth.clone()),
    };
    let dy = Source {
        floats: dy,
        layout: Layout::new(window.output, conv.output_channels, block.columns.clone()),
    };
    let (mut tiles, mut patches) =
        ([Corner::default(); LEAF_TILES], [Corner::default(); LEAF_TILES]);
    let mut count = 0;
    for down in leaf.down.clone().step_by(TILE) {
        for across in leaf.across.clone().step_by(TILE) {
            let (image, pixel) = (leaf.images.start, [down as isize, across as isize]);
            let padded = [0, 1].map(|axis| pixel[axis] - window.padding[axis] as isize);
            (tiles[count], patches[count]) =
                (Corner { image, pixel }, Corner { image, pixel: padded });
            count += 1;
        }
    }

    let lanes = lanes_at(level);
    let mut take = |lines, width| Stack::take(&mut scratch, lines, width);
    let (mut left, mut right) =
        (take(count, depth.next_multiple_of(lanes)), take(count, block.width));
    let mut points = take(WIDE_ROWS, block.width);
    x.gather::<FromPatch, PATCH>(level, &patches[..count], &mut left);
    dy.gather::<FromTile, TILE>(level, &tiles[..count], &mut right);

    // Memory works on the pixels that come next while the processor multiplies.
    let pixels = (leaf.down.len() + 2) * leaf.across.len();
    let by_point = pixels.div_ceil(POINTS * depth.div_ceil(WIDE_ROWS));
    let next = |source: &Source<'_>| {
        let pixel = match leaf.across.end == window.output[1] {
            true => [leaf.down.end as isize, 0],
            false => [leaf.down.start as isize, leaf.across.end as isize],
        };
        source.address(Corner { image: leaf.images.start, pixel })
    };
    let (upcoming, mut pixel) = ([(&x, next(&x)), (&dy, next(&dy))], [0, 0]);
    let mut fetch_next = |_| {
        for _ in 0..by_point {
            for (source, corner) in upcoming {
                source.layout.cache_lines(corner, pixel).for_each(prefetch);
            }
            let is_last = pixel[1] + 1 == leaf.across.len();
            pixel = if is_last { [pixel[0] + 1, 0] } else { [pixel[0], pixel[1] + 1] };
        }
    };
    for rows in pieces(depth, WIDE_ROWS) {
        let products = Products {
            left: &left,
            transposed: true,
            rows: rows.clone(),
            right: &right,
            terms: count,
        };
        products.run(level, &mut points, &mut fetch_next);
        with_simd!(level, simd => for (line, channel) in rows.enumerate() {
            add_taps(simd, &mut points, line, block, &mut sums[channel * block.width..]);
        });
    }
}

/// Transforms a line of `points`, and adds it to the channel at which `sums` start.
#[inline(always)]
fn add_taps<S: Simd>(
    simd: S,
    points: &mut Stack<'_>,
    line: usize,
    block: &WeightBlock<'_>,
    sums: &mut [f32],
) {
    let per_tap = block.depth.len() * block.width;
    for column in (0..block.width).step_by(lanes::<S>()) {
        let points = points.points(simd, line, column);
        ToTaps::square(
            simd,
            #[inline(always)]
            |down, across| points.get(down, across),
            #[inline(always)]
            |down, taps| {
                unrolled!(across < 3 => {
                    let sum = &mut sums[(down * 3 + across) * per_tap + column..][..lanes::<S>()];
                    (S::f32s::from_slice(simd, sum) + taps[across]).store_slice(sum);
                })
            },
        );
    }
}
