//! The geometry of one image: what it is resized to, and which part of that is used.

use std::ops::Range;

use super::Size;
use super::orientation::Orientation;

/// How large the resized image is. Both keep its proportions.
#[derive(Clone, Copy, Debug)]
pub(super) enum Scaling {
    ShorterSide(usize),
    Cover(Size),
}

impl Scaling {
    /// The free side is rounded down, as in torchvision.
    pub fn apply(self, original: Size) -> Size {
        let [height, width] = original.map(|side| side as u64);
        let [least_height, least_width] = match self {
            Self::ShorterSide(side) => [side as u64; 2],
            Self::Cover(size) => size.map(|side| side as u64),
        };
        let resized = if height * least_width >= width * least_height {
            [least_width * height / width, least_width]
        } else {
            [least_height, least_height * width / height]
        };
        resized.map(|side| side as usize)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rectangle {
    pub corner: Size,
    pub size: Size,
}

impl Rectangle {
    pub fn range(self, axis: usize) -> Range<usize> {
        self.corner[axis]..self.corner[axis] + self.size[axis]
    }
}

/// Sizes and places are along the axes of the file, whatever its orientation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Framing {
    pub orientation: Orientation,
    pub original: Size,
    pub resized: Size,
    /// The part of the resized image that its record holds.
    pub kept: Rectangle,
}

impl Framing {
    /// Keeps all of the resized image.
    pub fn new(original: Size, orientation: Orientation, scaling: Scaling) -> Self {
        let resized = orientation.swap(scaling.apply(orientation.swap(original)));
        Self { orientation, original, resized, kept: Rectangle { corner: [0, 0], size: resized } }
    }

    /// Whether a crop of the upright `size` fits in the resized image.
    pub fn covers(&self, size: Size) -> bool {
        self.orientation.swap(self.resized).iter().zip(size).all(|(&side, needed)| side >= needed)
    }

    /// A crop of the upright `size`. Given an axis of the upright image and the pixels to spare
    /// along it, `place` says how many come before the crop.
    pub fn crop(&self, size: Size, place: impl Fn(usize, usize) -> usize) -> Rectangle {
        let upright = self.orientation.swap(self.resized);
        let corner = [0, 1].map(|axis| {
            let spare = upright[axis] - size[axis];
            let before = place(axis, spare);
            if self.orientation.mirrored[axis] { spare - before } else { before }
        });
        Rectangle { corner: self.orientation.swap(corner), size: self.orientation.swap(size) }
    }

    /// Halves are rounded to even, as in torchvision.
    pub fn centre_crop(&self, size: Size) -> Rectangle {
        self.crop(size, |_, spare| (spare as f64 / 2.0).round_ties_even() as usize)
    }

    pub fn record_bytes(&self, channels: usize) -> u64 {
        self.kept.size[0] as u64 * self.kept.size[1] as u64 * channels as u64
    }
}
