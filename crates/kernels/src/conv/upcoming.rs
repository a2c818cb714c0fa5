//! What the next products will read. Tiles fetch a cache line of it with each term, so that memory
//! works while the processor does.

use core::cell::Cell;

use super::vector::MAX_LANES;
use crate::prefetch::prefetch;

/// Evenly spaced runs of floats, which need not exist.
#[derive(Clone, Copy)]
pub(super) struct Region {
    first: *const f32,
    /// Cache lines in a run.
    run: usize,
    /// Floats between the starts of runs.
    stride: usize,
    lines: usize,
}

impl Region {
    pub const NONE: Self = Self { first: core::ptr::null(), run: 1, stride: 0, lines: 0 };

    pub fn new(first: *const f32, len: usize, runs: usize, stride: usize) -> Self {
        let (len, runs) = if len == stride { (len * runs, 1) } else { (len, runs) };
        let run = len.div_ceil(MAX_LANES);
        Self { first, run, stride, lines: run * runs }
    }

    pub fn lines(&self) -> usize {
        self.lines
    }

    /// Its lines from `line` on, without end.
    #[inline(always)]
    pub fn stream(&self, line: usize) -> Stream {
        let (runs, skipped) = (line / self.run, line % self.run);
        Stream {
            at: self.first.wrapping_add(runs * self.stride + skipped * MAX_LANES),
            left: self.run - skipped,
            run: self.run,
            gap: self.stride.wrapping_sub(self.run * MAX_LANES),
        }
    }
}

pub(super) struct Stream {
    at: *const f32,
    /// Lines that are left of this run.
    left: usize,
    run: usize,
    gap: usize,
}

impl Stream {
    /// Prefetches the next line.
    #[inline(always)]
    pub fn advance(&mut self) {
        prefetch(self.at);
        (self.at, self.left) = (self.at.wrapping_add(MAX_LANES), self.left - 1);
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

    /// The next `lines` lines, unless all have been taken.
    #[inline(always)]
    pub fn take(&self, lines: usize) -> Option<Stream> {
        let mut line = self.taken.get();
        for region in &self.regions {
            if line < region.lines {
                self.taken.update(|taken| taken + lines.min(region.lines - line));
                return Some(region.stream(line));
            }
            line -= region.lines;
        }
        None
    }
}
