//! The order in which the weight gradient sums over pixels.
//!
//! Large images are cut into leaves by the op's shape alone, and each leaf's subtotal is added in turn.
//! Tiny images continue one chain, so any number of them can make a leaf.

use core::ops::Range;

use super::channels::MAX_PANEL;
use super::span::even_size;
use super::winograd::TILE;
use super::winograd::weight_pass::LEAF_TILES;
use super::{Conv, bordered, repeats, weight_pass, winograd};
use crate::Window;

/// The most pixels in a leaf of the direct way. It sets the order of summation.
pub(super) const LEAF_PIXELS: usize = 256;
/// The same, where a convolution [has long leaves](has_long_leaves).
const LONG_LEAF_PIXELS: usize = 1024;
/// Input channels that are too few to share out, as those of a picture are.
pub(super) const THIN_CHANNELS: usize = 4;
/// The most pixels in an image that is summed without subtotals. It sets the order too.
const CHAIN_PIXELS: usize = 64;

/// Workers share a picture's gradient [by leaf](super::by_leaf), and meet to merge every few.
fn has_long_leaves(conv: &Conv) -> bool {
    conv.groups == 1
        && (2..=THIN_CHANNELS).contains(&conv.input_channels)
        && conv.output_channels <= MAX_PANEL
        && weight_pass::never_packs(conv)
}

/// Whole images, whole lines of one, or part of a line; for the other ways, of several lines.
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

/// The leaves of some images.
#[derive(Clone)]
pub(super) struct Leaves {
    /// The height and width of all but the last.
    pub size: [usize; 2],
    /// Whether they continue one chain, and so have no subtotals.
    pub chained: bool,
    /// Whether they are cut by output, so that taps make up for the lack of channels as rows.
    /// A result then has a subtotal for each span, which rules out a chain across images.
    pub by_output: bool,
    /// Whether each has its padding [written out](bordered), and so is one span.
    pub bordered: bool,
    /// Along each axis, from the start of the first to past the start of the last.
    starts: [Range<usize>; 2],
    images: usize,
    /// The size of an image, or of what a piece is given of it.
    extent: [usize; 2],
    /// Images in a leaf.
    together: usize,
}

impl Leaves {
    /// Those of one image.
    pub fn new(conv: &Conv) -> Self {
        let [height, width] = conv.window.output;
        if repeats::suits(conv) {
            return Self::of_size(repeats::leaf_size(conv), 1, [height, width]);
        }
        let by_output = conv.input_channels == conv.groups && conv.window.taps() > 1;
        let (side, most) = match conv {
            _ if winograd::suits(conv) => (TILE, LEAF_TILES),
            _ if has_long_leaves(conv) => (1, LONG_LEAF_PIXELS),
            _ => (1, LEAF_PIXELS),
        };
        let [down, across] = [height, width].map(|pixels| pixels.div_ceil(side));
        let size = [even_size(down, most / across.max(1), 1), even_size(across, most, 1)];
        let size = size.map(|squares| squares * side);
        Self {
            chained: height * width <= CHAIN_PIXELS && !by_output && side == 1,
            by_output,
            bordered: bordered::suits(conv, size),
            ..Self::of_size(size, 1, [height, width])
        }
    }

    /// Rectangles of `size` that cover `images` images of `extent`.
    pub fn of_size(size: [usize; 2], images: usize, extent: [usize; 2]) -> Self {
        let (chained, by_output, bordered) = (false, false, false);
        let starts = extent.map(|pixels| 0..pixels);
        Self { size, chained, by_output, bordered, starts, images, extent, together: 1 }
    }

    /// Those that start in `lines` along `axis`, with positions counted from the first of `lines`.
    pub fn starting_in(mut self, axis: usize, lines: &Range<usize>) -> Self {
        self.starts[axis] =
            lines.start.next_multiple_of(self.size[axis]) - lines.start..lines.len();
        self
    }

    /// The same in each of `images` images of `extent`.
    pub fn in_images(self, images: usize, extent: [usize; 2]) -> Self {
        let fit = if self.chained { LEAF_PIXELS / (extent[0] * extent[1]).max(1) } else { 1 };
        Self { images, extent, together: even_size(images, fit, 1), ..self }
    }

    pub fn count(&self) -> usize {
        self.images.div_ceil(self.together) * self.along(0) * self.along(1)
    }

    /// One of them, by its place in the order of summation.
    pub fn get(&self, index: usize) -> Leaf {
        let (line, across) = (index / self.along(1), index % self.along(1));
        let (image, down) = (line / self.along(0) * self.together, line % self.along(0));
        let range = |axis: usize, place: usize| {
            let start = self.starts[axis].start + place * self.size[axis];
            start..self.extent[axis].min(start + self.size[axis])
        };
        let images = image..self.images.min(image + self.together);
        Leaf { images, down: range(0, down), across: range(1, across) }
    }

    /// The one that comes `places` after number `index`, if any does.
    pub fn after(&self, index: usize, places: usize) -> Option<Leaf> {
        (index + places < self.count()).then(|| self.get(index + places))
    }

    fn along(&self, axis: usize) -> usize {
        self.starts[axis].len().div_ceil(self.size[axis])
    }
}
