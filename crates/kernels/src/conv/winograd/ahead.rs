//! Fetching a rectangle of pixels at an even pace. Bursts would hold up the arithmetic.

use core::ops::Range;

use super::patch::{Corner, Layout, Source};
use crate::prefetch::prefetch;

pub(super) struct Ahead<'a> {
    layout: &'a Layout,
    corner: *const f32,
    width: usize,
    /// The pixel to fetch next, counted from the corner.
    pixel: [usize; 2],
    /// All the pixels, and the turns that they are spread over.
    pace: [usize; 2],
    /// Pixels that are due, times the turns.
    owed: usize,
}

impl<'a> Ahead<'a> {
    pub fn new(
        source: &'a Source<'_>,
        image: usize,
        [down, across]: [Range<usize>; 2],
        turns: usize,
    ) -> Self {
        let pixel = [down.start as isize, across.start as isize];
        Self {
            layout: &source.layout,
            corner: source.address(Corner { image, pixel }),
            width: across.len(),
            pixel: [0, 0],
            pace: [down.len() * across.len(), turns],
            owed: 0,
        }
    }

    /// Fetches this turn's share of the pixels.
    #[inline]
    pub fn take_turn(&mut self) {
        let [pixels, turns] = self.pace;
        self.owed += pixels;
        while self.owed >= turns {
            self.layout.cache_lines(self.corner, self.pixel).for_each(prefetch);
            let [down, across] = self.pixel;
            self.pixel = if across + 1 == self.width { [down + 1, 0] } else { [down, across + 1] };
            self.owed -= turns;
        }
    }
}
