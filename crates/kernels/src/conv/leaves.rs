//! The order in which the weight gradient sums over pixels.
//!
//! Large images are cut into leaves by their size alone, and each leaf's subtotal is added in turn.
//! Tiny images continue one chain, so any number of them can make a leaf.

use core::ops::Range;

use super::span::{even_size, pieces};
use super::winograd::TILE;
use super::winograd::weight_pass::LEAF_TILES;
use super::{Conv, winograd};
use crate::Window;

/// The most pixels in a leaf. It sets the order of summation.
pub(super) const LEAF_PIXELS: usize = 256;
/// The most pixels in an image that is summed without subtotals. It sets the order too.
const CHAIN_PIXELS: usize = 64;

/// Pixels that are consecutive in `dy`: whole images, whole lines of one, or part of a line.
pub(super) struct Leaf {
    pub images: Range<usize>,
    pub down: Range<usize>,
    pub across: Range<usize>,
}

impl Leaf {
    pub fn first_pixel(&self, window: &Window) -> usize {
        (self.images.start * window.output[0] + self.down.start) * window.output[1]
            + self.across.start
    }

    pub fn pixels(&self) -> usize {
        self.images.len() * self.down.len() * self.across.len()
    }
}

/// The leaves of an image.
pub(super) struct Leaves {
    /// The height and width of all but the last.
    pub size: [usize; 2],
    /// Whether they continue one chain, and so have no subtotals.
    pub chained: bool,
    /// Whether they are cut by output, so that taps make up for the lack of channels as rows.
    /// A result then has a subtotal for each span, which rules out a chain across images.
    pub by_output: bool,
    /// Along each axis, from the start of the first to past the start of the last.
    starts: [Range<usize>; 2],
}

impl Leaves {
    pub fn new(conv: &Conv) -> Self {
        let [height, width] = conv.window.output;
        let by_output = conv.input_channels == conv.groups && conv.window.taps() > 1;
        let (side, most) =
            if winograd::suits(conv) { (TILE, LEAF_TILES) } else { (1, LEAF_PIXELS) };
        let [down, across] = [height, width].map(|pixels| pixels.div_ceil(side));
        let size = [even_size(down, most / across.max(1), 1), even_size(across, most, 1)];
        Self {
            size: size.map(|squares| squares * side),
            chained: height * width <= CHAIN_PIXELS && !by_output && side == 1,
            by_output,
            starts: [0..height, 0..width],
        }
    }

    /// Those that start in `lines` along `axis`, with positions counted from the first of `lines`.
    pub fn starting_in(mut self, axis: usize, lines: &Range<usize>) -> Self {
        self.starts[axis] =
            lines.start.next_multiple_of(self.size[axis]) - lines.start..lines.len();
        self
    }

    pub fn is_empty(&self) -> bool {
        self.starts.iter().any(Range::is_empty)
    }

    /// Visits, in order, the leaves of `images` images of `extent`.
    pub fn for_each(&self, images: usize, extent: [usize; 2], mut visit: impl FnMut(Leaf)) {
        if self.is_empty() {
            return;
        }
        let along = |axis: usize| {
            let (starts, size) = (self.starts[axis].clone(), self.size[axis]);
            starts.step_by(size).map(move |start| start..extent[axis].min(start + size))
        };
        let together = if self.chained { LEAF_PIXELS / (extent[0] * extent[1]) } else { 1 };
        for images in pieces(images, even_size(images, together, 1)) {
            for down in along(0) {
                for across in along(1) {
                    visit(Leaf { images: images.clone(), down: down.clone(), across });
                }
            }
        }
    }
}
