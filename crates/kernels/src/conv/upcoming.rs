//! What the next products will read. Tiles fetch a little of it with each term, so that memory
//! works while the processor does.

use core::cell::Cell;

use super::vector::MAX_LANES;
use crate::prefetch::prefetch;

/// Evenly spaced runs of floats, which need not exist.
#[derive(Clone, Copy)]
pub(super) struct Region {
    first: *const f32,
    /// Floats from one fetch to the next: a cache line, or a part of one.
    step: usize,
    /// Fetches in a run.
    run: usize,
    /// Floats between the starts of runs.
    stride: usize,
    fetches: usize,
}

impl Region {
    pub const NONE: Self =
        Self { first: core::ptr::null(), step: MAX_LANES, run: 1, stride: 0, fetches: 0 };

    pub fn new(first: *const f32, len: usize, runs: usize, stride: usize) -> Self {
        let (len, runs) = if len == stride { (len * runs, 1) } else { (len, runs) };
        let run = len.div_ceil(MAX_LANES);
        Self { first, step: MAX_LANES, run, stride, fetches: run * runs }
    }

    /// The same floats in as many fetches as fit in `terms`. Those that come faster than memory
    /// answers hold up the arithmetic.
    pub fn spread_over(self, terms: usize) -> Self {
        let each = 1 << (terms / self.fetches.max(1)).clamp(1, MAX_LANES).ilog2();
        Self { step: self.step / each, run: self.run * each, fetches: self.fetches * each, ..self }
    }

    pub fn fetches(&self) -> usize {
        self.fetches
    }

    /// Its fetches from `fetch` on, without end.
    #[inline(always)]
    pub fn stream(&self, fetch: usize) -> Stream {
        let (runs, skipped) = (fetch / self.run, fetch % self.run);
        Stream {
            at: self.first.wrapping_add(runs * self.stride + skipped * self.step),
            step: self.step,
            left: self.run - skipped,
            run: self.run,
            gap: self.stride.wrapping_sub(self.run * self.step),
        }
    }
}

pub(super) struct Stream {
    at: *const f32,
    step: usize,
    /// Fetches that are left of this run.
    left: usize,
    run: usize,
    gap: usize,
}

impl Stream {
    #[inline(always)]
    pub fn advance(&mut self) {
        prefetch(self.at);
        (self.at, self.left) = (self.at.wrapping_add(self.step), self.left - 1);
        if self.left == 0 {
            (self.at, self.left) = (self.at.wrapping_add(self.gap), self.run);
        }
    }
}

pub(super) struct Upcoming {
    regions: [Region; 2],
    taken: Cell<usize>,
}

impl Upcoming {
    pub fn new(regions: [Region; 2]) -> Self {
        Self { regions, taken: Cell::new(0) }
    }

    /// The next `count` fetches, unless all have been taken.
    #[inline(always)]
    pub fn take(&self, count: usize) -> Option<Stream> {
        let mut fetch = self.taken.get();
        for region in &self.regions {
            if fetch < region.fetches {
                self.taken.update(|taken| taken + count.min(region.fetches - fetch));
                return Some(region.stream(fetch));
            }
            fetch -= region.fetches;
        }
        None
    }
}
