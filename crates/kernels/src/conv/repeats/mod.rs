//! Images of one channel under a few filters, as in the first layer for digits or spectrograms.
//!
//! If each pixel of `x` is repeated for each filter, a line of `y` is a sum of shifted lines of `x`,
//! times weights that repeat too. Vectors then run along a line without regard to its pixels, so no
//! lane is idle, and each load serves a whole column of taps.

pub(super) mod forward;
pub(super) mod gradient;
mod repeated;

use fearless_simd::prelude::*;

use super::span::even_size;
use super::vector::{MAX_LANES, lanes};
use super::{Conv, Pass, portion};
use crate::Window;

/// Lines that are computed together. With a column of taps, they fit in 16 registers.
const ROWS: usize = 7;
/// More filters fill enough lanes of the direct way to make it quicker.
const MAX_FILTERS: usize = 7;
/// The most taps across.
const MAX_WIDTH: usize = 7;
/// The most pixels in a leaf, and in a line of one. They set the order of summation.
const LEAF_PIXELS: usize = 1024;
const LEAF_WIDTH: usize = 64;
/// Floats that hold one for each filter, and a vector from any of them on.
const CYCLE: usize = MAX_FILTERS + MAX_LANES + 1;

/// It must be asked of the whole convolution, not of a piece.
pub(super) fn suits(conv: &Conv) -> bool {
    let Window { output, kernel, stride, dilation, .. } = conv.window;
    conv.pass != Pass::InputGradient
        && conv.input_channels == 1
        && conv.output_channels <= MAX_FILTERS
        && matches!(kernel, [3 | 5, ..=MAX_WIDTH])
        && (stride, dilation) == ([1; 2], [1; 2])
        && output[0] >= ROWS
        && output[1] * conv.output_channels >= 2 * MAX_LANES
        && portion::filters_per_unit(conv) >= conv.output_channels
}

/// The height and width of the leaves. The forward pass takes as many pixels at a time.
pub(super) fn leaf_size(conv: &Conv) -> [usize; 2] {
    let [height, width] = conv.window.output;
    let width = even_size(width, LEAF_WIDTH, 1);
    [even_size(height, LEAF_PIXELS / width, ROWS), width]
}

/// One vector of a line.
struct Column {
    /// Floats before it.
    at: usize,
    /// Its lanes that are inside the line.
    count: usize,
    /// Whose its first lane is.
    pixel: usize,
    filter: usize,
}

/// The vectors of a line of `pixels`.
#[inline(always)]
fn columns<S: Simd>(pixels: usize, filters: usize) -> impl Iterator<Item = Column> {
    (0..pixels * filters).step_by(lanes::<S>()).map(move |at| Column {
        at,
        count: lanes::<S>().min(pixels * filters - at),
        pixel: at / filters,
        filter: at % filters,
    })
}
