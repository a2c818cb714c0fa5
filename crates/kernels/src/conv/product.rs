//! The strided matrix product that the direct way is made of.

use core::ops::Range;

use fearless_simd::{Level, Simd};

use super::channels::{Channels, Fetch};
use super::finish::Finish;
use super::tile::{self, SHORT_ROWS};
use super::upcoming::Upcoming;
use super::vector::lanes;
use crate::dispatch::with_simd;
use crate::share::Shared;
use crate::tasks::share_of;

/// Rows that fill tiles of every height.
const SLICE_ROWS: usize = 24;

/// One of three nested loops, which steps through the source and one other operand.
#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub count: usize,
    pub source: usize,
    pub other: usize,
}

impl Loop {
    pub const ONCE: Self = Self { count: 1, source: 0, other: 0 };
}

/// Three loops, outermost first.
#[derive(Clone, Copy)]
pub(super) struct Nest(pub [Loop; 3]);

impl Nest {
    /// Visits the same offsets in the same order as `loops`, with the inner loop at its longest.
    pub fn new(loops: [Loop; 3]) -> Self {
        let mut merged = [Loop::ONCE; 3];
        let mut at = 2;
        for outer in loops.into_iter().rev().filter(|outer| outer.count != 1) {
            let Loop { count, source, other } = merged[at];
            if count == 1 {
                merged[at] = outer;
            } else if (outer.source, outer.other) == (count * source, count * other) {
                merged[at].count *= outer.count;
            } else {
                at -= 1;
                merged[at] = outer;
            }
        }
        Self(merged)
    }

    /// Only an inner loop.
    pub fn single(count: usize, source: usize, other: usize) -> Self {
        Self([Loop::ONCE, Loop::ONCE, Loop { count, source, other }])
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|each| each.count).product()
    }

    /// The last offsets, in the source and the other operand, of a nest that is not empty.
    fn last(&self) -> (usize, usize) {
        self.0.iter().fold((0, 0), |(source, other), each| {
            (source + (each.count - 1) * each.source, other + (each.count - 1) * each.other)
        })
    }

    /// The offsets from step `start` on, without end.
    #[inline(always)]
    pub fn offsets(self, start: usize) -> impl FnMut() -> (usize, usize) {
        let [outer, middle, inner] = self.0;
        let (line, mut k) = (start / inner.count, start % inner.count);
        let (mut i, mut j) = (line / middle.count, line % middle.count);
        let (mut source, mut other) = (0, 0);
        let mut new_line = true;
        #[inline(always)]
        move || {
            if new_line {
                source = i * outer.source + j * middle.source + k * inner.source;
                other = i * outer.other + j * middle.other + k * inner.other;
            }
            let offsets = (source, other);
            (source, other, k) = (source + inner.source, other + inner.other, k + 1);
            new_line = k == inner.count;
            if new_line {
                (i, j, k) = if j + 1 == middle.count { (i + 1, 0, 0) } else { (i, j + 1, 0) };
            }
            offsets
        }
    }
}

/// Floats between the images, lines and pixels of channels-last images of `size`.
pub(super) fn strides(size: [usize; 2], channels: usize) -> [usize; 3] {
    [size[0] * size[1] * channels, size[1] * channels, channels]
}

/// How a product meets what its result already holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Accumulate {
    /// The sum starts from zero.
    Overwrite,
    /// The sum starts from the result.
    Continue,
    /// The sum starts from zero, and is then added to the result.
    AddSubtotal,
}

/// `result[row, column] = sum of source[row + term] * panels[term, column]`, in the order of `terms`.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub channels: &'a Channels,
    /// Starts at the first column's first factor.
    pub source: &'a [f32],
    /// Holds whole vectors, even where the columns do not fill one.
    pub panels: &'a [f32],
    /// Floats between panels, each of which has [`Channels::panel`] columns.
    pub panel_stride: usize,
    pub result: Shared<'a>,
    /// Where the first row's first column is in `result` and in the addend.
    pub origin: usize,
    pub columns: usize,
    /// Steps through `source` and `result`.
    pub rows: Nest,
    /// Steps through `source` and `panels`.
    pub terms: Nest,
    pub upcoming: &'a Upcoming,
    pub accumulate: Accumulate,
    pub finish: Finish<'a>,
}

impl Product<'_> {
    /// Computes one of `parts` nearly equal parts of the rows.
    ///
    /// # Safety
    /// Nothing else may use those rows' columns of `result` meanwhile.
    pub unsafe fn run(&self, level: Level, part: usize, parts: usize) {
        let (all, height) = (self.rows.len(), self.tile_height());
        let tiles = share_of(all.div_ceil(height), part, parts);
        let rows = tiles.start * height..all.min(tiles.end * height);
        if rows.is_empty() {
            return;
        }
        self.check_bounds();
        // SAFETY: the bounds were just checked, and the caller keeps others away.
        with_simd!(level, simd => unsafe { self.run_tiles(simd, rows) });
    }

    fn tile_height(&self) -> usize {
        let lanes = self.channels.lanes;
        tile::height(self.columns.min(self.channels.panel()).div_ceil(lanes), lanes)
    }

    fn check_bounds(&self) {
        let channels = self.channels;
        let (last_row, last_result) = self.rows.last();
        let end = self.origin + last_result + self.columns;
        assert!(self.columns > 0 && end <= self.result.len());
        self.finish.check(self.columns, end);
        if self.terms.len() > 0 {
            let (last_source, last_term) = self.terms.last();
            let last_factor = match channels.fetch {
                Fetch::Broadcast => last_row + last_source,
                _ => last_row + last_source + channels.first_source(self.columns - 1),
            };
            assert!(last_factor < self.source.len());
            let (whole, panel) = ((self.columns - 1) / channels.panel(), channels.panel());
            let rest = (self.columns - whole * panel).next_multiple_of(channels.lanes);
            assert!(whole == 0 || self.panel_stride >= panel);
            assert!(whole * self.panel_stride + last_term + rest <= self.panels.len());
        }
    }

    /// # Safety
    /// As for [`Self::run`], after its checks.
    #[inline(always)]
    unsafe fn run_tiles<S: Simd>(&self, simd: S, rows: Range<usize>) {
        let (lanes, panel) = (lanes::<S>(), self.channels.panel());
        assert_eq!(lanes, self.channels.lanes);
        let (whole, rest) = (self.columns / panel, self.columns % panel);
        // The last panel should find the source in the cache.
        let slice = if whole > 0 && rest > 0 { SLICE_ROWS } else { rows.len() };
        let mut start = rows.start;
        while start < rows.end {
            let end = if rows.end - start < 2 * slice { rows.end } else { start + slice };
            for (panels, columns) in [(0..whole, panel), (whole..whole + 1, rest)] {
                if panels.is_empty() || columns == 0 {
                    continue;
                }
                let vectors = columns.div_ceil(lanes);
                for rows in by_height(start..end, tile::height(vectors, lanes)) {
                    if !rows.is_empty() {
                        let run = tile::select(self.channels.fetch, rows.len(), vectors);
                        // SAFETY: these rows and columns are among those that were checked.
                        unsafe { run(simd, self, rows, panels.clone()) };
                    }
                }
            }
            start = end;
        }
    }
}

/// Cuts `rows` into full tiles and the shorter ones after them. One or two rows cannot hide the
/// latency of a multiply-add, so none are left alone.
#[inline(always)]
fn by_height(rows: Range<usize>, height: usize) -> [Range<usize>; 3] {
    let spare = rows.len() % height;
    let mut cuts = [rows.end - spare; 2];
    if rows.len() > height && height > SHORT_ROWS && matches!(spare, 1 | 2) {
        cuts = [cuts[0] - height, cuts[0] - height + SHORT_ROWS];
    }
    [rows.start..cuts[0], cuts[0]..cuts[1], cuts[1]..rows.end]
}
