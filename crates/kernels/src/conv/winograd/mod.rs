//! Winograd's F(4x4, 3x3): a *tile* of 4x4 results takes 36 multiplications for each pair of
//! channels, instead of 144.
//!
//! The 6x6 *patch* that a tile reads, and the weights, are each transformed to 36 *points*. Each
//! point is a matrix product over channels, and the products are transformed back. Tiles start at
//! multiples of 4, so a result's rounding follows from its position alone.

mod ahead;
pub(super) mod image_pass;
mod patch;
mod stack;
mod transform;
pub(super) mod weight_pass;

use super::{Conv, Pass};

/// The side of a tile.
pub(super) const TILE: usize = 4;
/// The side of a patch.
const PATCH: usize = TILE + 2;
pub(super) const POINTS: usize = PATCH * PATCH;
/// The most channels, of either image, that are transformed together. As a number of source
/// channels, it sets the order of summation.
pub(super) const BLOCK: usize = 64;
/// With fewer channels, the transforms take longer than the products.
const MIN_CHANNELS: usize = 16;
/// The weight gradient is transformed back for each image, which takes this many tiles to repay.
const MIN_LEAF_TILES: usize = 9;

/// Whether a pass is computed this way. It must be asked of the whole convolution, not of a piece.
pub(super) fn suits(conv: &Conv) -> bool {
    let window = &conv.window;
    let plain = (window.kernel, window.stride, window.dilation) == ([3; 2], [1; 2], [1; 2]);
    let wide = conv.groups == 1 && conv.input_channels.min(conv.output_channels) >= MIN_CHANNELS;
    let tiles = tiles(conv);
    // The direct way skips padding, and this way fills whole tiles.
    let direct: usize = tiled_size(conv).iter().map(|side| (3 * side).saturating_sub(2)).product();
    let repaid = conv.pass != Pass::WeightGradient || tiles >= MIN_LEAF_TILES;
    plain && wide && repaid && (1..=direct).contains(&(tiles * POINTS * 3 / 2))
}

/// The tiles of one image.
pub(super) fn tiles(conv: &Conv) -> usize {
    tiled_size(conv).iter().map(|side| side.div_ceil(TILE)).product()
}

/// The size of the image that is cut into tiles.
fn tiled_size(conv: &Conv) -> [usize; 2] {
    if conv.pass == Pass::InputGradient { conv.window.input } else { conv.window.output }
}
