//! Squares of pixels, on their way from an image to points.

use core::ops::Range;

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::stack::Stack;
use super::transform::Transform;
use super::{BLOCK, PATCH};
use crate::conv::nest::strides;
use crate::conv::vector::{MAX_LANES, lanes, load_first};
use crate::dispatch::with_simd;

/// A pixel of padding.
static ZEROS: [f32; BLOCK] = [0.0; BLOCK];

/// A pixel of one of several images, which may lie outside it.
#[derive(Clone, Copy, Default)]
pub(super) struct Corner {
    pub image: usize,
    pub pixel: [isize; 2],
}

/// Where some channels of channels-last images lie.
#[derive(Clone)]
pub(super) struct Layout {
    pub size: [usize; 2],
    /// Floats between images, lines and pixels.
    pub strides: [usize; 3],
    /// At most [`BLOCK`].
    pub channels: Range<usize>,
}

impl Layout {
    pub fn new(size: [usize; 2], all_channels: usize, channels: Range<usize>) -> Self {
        assert!(channels.len() <= BLOCK && channels.end <= all_channels);
        Self { size, strides: strides(size, all_channels), channels }
    }

    /// Where a pixel's first channel is, or would be.
    #[inline(always)]
    pub fn offset(&self, Corner { image, pixel: [down, across] }: Corner) -> isize {
        let [per_image, per_line, per_pixel] = self.strides;
        (image * per_image + self.channels.start) as isize
            + down * per_line as isize
            + across * per_pixel as isize
    }

    /// The cache lines of a pixel, counted from the one at `corner`. It need not exist.
    #[inline(always)]
    pub fn cache_lines(
        &self,
        corner: *const f32,
        [down, across]: [usize; 2],
    ) -> impl Iterator<Item = *const f32> {
        let pixel = corner.wrapping_add(down * self.strides[1] + across * self.strides[2]);
        (0..self.channels.len()).step_by(MAX_LANES).map(move |channel| pixel.wrapping_add(channel))
    }
}

/// Images to read squares from. All around them are zeros.
pub(super) struct Source<'a> {
    pub floats: &'a [f32],
    pub layout: Layout,
}

impl Source<'_> {
    /// Where a pixel's first channel is, or would be.
    pub fn address(&self, corner: Corner) -> *const f32 {
        self.floats.as_ptr().wrapping_offset(self.layout.offset(corner))
    }

    /// Transforms the square at each corner into a line of `stack`.
    pub fn gather<T: Transform<SIDE, PATCH>, const SIDE: usize>(
        &self,
        level: Level,
        corners: &[Corner],
        stack: &mut Stack<'_>,
    ) {
        with_simd!(level, simd => for (line, &corner) in corners.iter().enumerate() {
            self.gather_square::<_, T, SIDE>(simd, corner, stack, line);
        });
    }

    #[inline(always)]
    fn gather_square<S: Simd, T: Transform<SIDE, PATCH>, const SIDE: usize>(
        &self,
        simd: S,
        corner: Corner,
        stack: &mut Stack<'_>,
        line: usize,
    ) {
        let (pixels, channels) = (self.pixels::<SIDE>(corner), self.layout.channels.len());
        for channel in (0..channels).step_by(lanes::<S>()) {
            let count = lanes::<S>().min(channels - channel);
            let mut points = stack.points(simd, line, channel);
            T::square(
                simd,
                #[inline(always)]
                // SAFETY: each pixel has the layout's channels.
                |down, across| unsafe {
                    load_first(simd, pixels[down][across].add(channel), count)
                },
                #[inline(always)]
                |down, line| points.set_line(down, line),
            );
        }
    }

    #[inline(always)]
    fn pixels<const SIDE: usize>(&self, corner: Corner) -> [[*const f32; SIDE]; SIDE] {
        let Layout { size, strides: [per_image, per_line, per_pixel], .. } = self.layout;
        assert!((corner.image + 1) * per_image <= self.floats.len());
        let inside =
            |axis: usize, at: usize| at.wrapping_add_signed(corner.pixel[axis]) < size[axis];
        let (first, mut pixels) = (self.address(corner), [[ZEROS.as_ptr(); SIDE]; SIDE]);
        for (down, line) in pixels.iter_mut().enumerate() {
            for (across, pixel) in line.iter_mut().enumerate() {
                if inside(0, down) & inside(1, across) {
                    *pixel = first.wrapping_add(down * per_line + across * per_pixel);
                }
            }
        }
        pixels
    }
}
