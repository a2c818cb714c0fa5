//! The weight gradient: each point sums over the tiles of a leaf, and is then transformed back.

use core::ops::Range;

use fearless_simd::prelude::*;

use super::ahead::Ahead;
use super::patch::{Corner, Layout, Source};
use super::stack::{Products, Stack};
use super::transform::{FromPatch, FromTile, ToTaps, Transform};
use super::{PATCH, POINTS, TILE};
use crate::conv::leaves::Leaf;
use crate::conv::pack::WeightBlock;
use crate::conv::span::pieces;
use crate::conv::tile::{SHORT_ROWS, WIDE_ROWS};
use crate::conv::vector::{lanes, unrolled};
use crate::conv::weight_pass::WeightPass;
use crate::dispatch::{lanes_at, with_simd};

/// The most tiles in a leaf. It sets the order of summation.
pub(in crate::conv) const LEAF_TILES: usize = 28;

/// Floats that a leaf of `size` needs for a block of `dw`.
pub(in crate::conv) fn scratch(size: [usize; 2], depth: usize, columns: usize) -> usize {
    let tiles = size[0] / TILE * (size[1] / TILE);
    Stack::floats(tiles, depth) + Stack::floats(tiles, columns) + Stack::floats(WIDE_ROWS, columns)
}

/// Adds a leaf's subtotal to `sums`, which hold a packed block of `dw`.
pub(in crate::conv) fn add_leaf(
    pass: &WeightPass<'_>,
    block: &WeightBlock<'_>,
    leaf: &Leaf,
    next: Option<Leaf>,
    sums: &mut [f32],
    mut scratch: &mut [f32],
) {
    let WeightPass { level, x, dy, .. } = *pass;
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
    let turns = POINTS * depth.div_ceil(WIDE_ROWS);
    let mut ahead = next.map(|next| {
        let [down, across] = [0, 1].map(|axis| {
            let pixels = [&next.down, &next.across][axis];
            // Patches overlap, so the leaves before have read the start of these.
            let shift = |pixel: usize| (pixel + PATCH - TILE).saturating_sub(window.padding[axis]);
            let start = if pixels.start == 0 { 0 } else { shift(pixels.start) };
            start..shift(pixels.end).min(window.input[axis])
        });
        let image = next.images.start;
        [
            Ahead::new(&x, image, [down, across], turns),
            Ahead::new(&dy, image, [next.down, next.across], turns),
        ]
    });
    let mut fetch_next = |_| ahead.iter_mut().flatten().for_each(Ahead::take_turn);
    for rows in even_rows(depth) {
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

/// Cuts `depth` rows into products. One or two alone would leave the processor waiting for loads.
fn even_rows(depth: usize) -> impl Iterator<Item = Range<usize>> {
    let short = match depth % WIDE_ROWS {
        spare @ (1 | 2) if depth > WIDE_ROWS => WIDE_ROWS + spare,
        _ => 0,
    };
    let wide = depth - short;
    pieces(wide, WIDE_ROWS)
        .chain(pieces(short, SHORT_ROWS).map(move |rows| wide + rows.start..wide + rows.end))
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
