//! The strided matrix product that the direct way is made of.

use core::ops::Range;

use fearless_simd::{Level, Simd};

use super::channels::{Channels, Fetch};
use super::finish::Finish;
use super::nest::Nest;
use super::tile::{self, EVEN_ROWS, SHORT_ROWS, WIDE_ROWS};
use super::upcoming::Upcoming;
use super::vector::lanes;
use crate::dispatch::with_simd;
use crate::share::Shared;
use crate::tasks::share_of;

/// Rows that make whole tiles at each [height](tile::height).
const SLICE_ROWS: usize = 24;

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
        // Small parts would be mostly short tiles.
        let unit = if all >= parts * 2 * SLICE_ROWS { 1 } else { height };
        let units = share_of(all.div_ceil(unit), part, parts);
        let rows = units.start * unit..all.min(units.end * unit);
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
                let is_widest = self.channels.fetch == Fetch::Broadcast
                    && vectors == Fetch::Broadcast.max_vectors(lanes);
                for (rows, height) in by_height(start..end, tile::height(vectors, lanes), is_widest)
                {
                    if !rows.is_empty() {
                        let run =
                            tile::select(self.channels.fetch, height.min(rows.len()), vectors);
                        // SAFETY: these rows and columns are among those that were checked.
                        unsafe { run(simd, self, rows, panels.clone()) };
                    }
                }
            }
            start = end;
        }
    }
}

/// Cuts `rows` into full tiles and the shorter ones after them, and gives the height of each kind.
#[inline(always)]
fn by_height(rows: Range<usize>, height: usize, is_widest: bool) -> [(Range<usize>, usize); 2] {
    let spare = rows.len() % height;
    let evened = (height - spare) * EVEN_ROWS;
    let (short, short_height) = match spare {
        1.. if is_widest && evened <= rows.len() => (evened, EVEN_ROWS),
        // One or two rows cannot hide the latency of a multiply-add, so none are left alone.
        1 | 2 if height == WIDE_ROWS && rows.len() > height => (height + spare, SHORT_ROWS),
        _ => (spare, spare),
    };
    [(rows.start..rows.end - short, height), (rows.end - short..rows.end, short_height)]
}
