//! The micro-kernel: a few rows by a few vectors of a [`Product`], summed in registers.

use core::ops::Range;

use fearless_simd::prelude::*;

use super::channels::Fetch;
use super::product::{Accumulate, Product};
use super::vector::{MAX_LANES, lanes, load, load_first, permuted, store, store_first, unrolled};
use crate::lanes::clamp;
use crate::prefetch::{prefetch, prefetch_to_write};

/// Rows in a full tile of several vectors.
pub(super) const WIDE_ROWS: usize = 6;
/// Rows in a full tile of one vector, which needs more to keep the multipliers busy.
const NARROW_ROWS: usize = 8;
/// The widest tiles are as quick with a row fewer, so a few such even out any number of rows.
pub(super) const EVEN_ROWS: usize = WIDE_ROWS - 1;
/// The fewest rows that hide the latency of a multiply-add.
pub(super) const SHORT_ROWS: usize = 4;

/// Fewer terms than this take less time than memory does to answer.
const SHORT_SUM: usize = 64;

/// Computes some rows of a range of panels, each of as many vectors as it was made for.
pub(super) type Tiles<S> = unsafe fn(S, &Product<'_>, Range<usize>, Range<usize>);

// An enum cannot be a const parameter.
const BROADCAST: u8 = Fetch::Broadcast as u8;
const GROUPED: u8 = Fetch::Grouped as u8;
const LANEWISE: u8 = Fetch::Lanewise as u8;
const SPREAD: u8 = Fetch::Spread as u8;

/// Rows in a full tile of `vectors` vectors.
pub(super) fn height(vectors: usize, lanes: usize) -> usize {
    match vectors {
        1 => NARROW_ROWS,
        // With a fourth row, the compiler runs out of AVX2's registers.
        3 if lanes == 8 => 3,
        _ => WIDE_ROWS,
    }
}

/// The smallest tile with exactly `vectors` vectors and, if possible, at least `rows` rows.
#[inline(always)]
pub(super) fn select<S: Simd>(fetch: Fetch, rows: usize, vectors: usize) -> Tiles<S> {
    #[inline(always)]
    fn wide<S: Simd, const FETCH: u8, const VECTORS: usize>(rows: usize) -> Tiles<S> {
        match rows {
            ..=2 => tiles::<S, FETCH, 2, VECTORS>,
            3..=SHORT_ROWS => tiles::<S, FETCH, SHORT_ROWS, VECTORS>,
            EVEN_ROWS
                if const {
                    FETCH == BROADCAST && VECTORS == Fetch::Broadcast.max_vectors(lanes::<S>())
                } =>
            {
                tiles::<S, FETCH, EVEN_ROWS, VECTORS>
            }
            _ => tiles::<S, FETCH, WIDE_ROWS, VECTORS>,
        }
    }
    #[inline(always)]
    fn narrow<S: Simd, const FETCH: u8>(rows: usize) -> Tiles<S> {
        match rows {
            ..=SHORT_ROWS => tiles::<S, FETCH, SHORT_ROWS, 1>,
            _ => tiles::<S, FETCH, NARROW_ROWS, 1>,
        }
    }
    #[inline(always)]
    fn by_vectors<S: Simd, const FETCH: u8>(rows: usize, vectors: usize) -> Tiles<S> {
        match vectors {
            1 => narrow::<S, FETCH>(rows),
            3 if const { FETCH == BROADCAST && lanes::<S>() == 8 } => tiles::<S, FETCH, 3, 3>,
            _ if const {
                let fetch = if FETCH == BROADCAST { Fetch::Broadcast } else { Fetch::Lanewise };
                fetch.max_vectors(lanes::<S>()) == 2
            } =>
            {
                wide::<S, FETCH, 2>(rows)
            }
            2 => wide::<S, FETCH, 2>(rows),
            3 => wide::<S, FETCH, 3>(rows),
            _ => wide::<S, FETCH, 4>(rows),
        }
    }
    match fetch {
        Fetch::Broadcast => by_vectors::<S, BROADCAST>(rows, vectors),
        Fetch::Lanewise => by_vectors::<S, LANEWISE>(rows, vectors),
        Fetch::Grouped => narrow::<S, GROUPED>(rows),
        Fetch::Spread => narrow::<S, SPREAD>(rows),
    }
}

/// # Safety
/// `product`'s bounds must have been checked, `rows` and `panels` must be among its own, the panels
/// must be equally wide, and nothing else may use that part of its result.
unsafe fn tiles<S: Simd, const FETCH: u8, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    product: &Product<'_>,
    rows: Range<usize>,
    panels: Range<usize>,
) {
    simd.vectorize(
        #[inline(always)]
        move || {
            // No store can change a copy, so what follows from it is worked out once.
            let (product, width) = (&{ *product }, product.channels.panel());
            let last = (product.columns - panels.start * width - (VECTORS - 1) * lanes::<S>())
                .min(lanes::<S>());
            let mut walk = product.rows.walk(rows);
            while let Some(offsets) = walk.next::<ROWS>() {
                let mut rows = Rows { source: [0; ROWS], result: [0; ROWS] };
                unrolled!(row < ROWS => {
                    let (source, result) = offsets[row];
                    (rows.source[row], rows.result[row]) = (source, product.origin + result);
                });
                for panel in panels.clone() {
                    let column = panel * width;
                    let tile =
                        Tile::<S, ROWS, VECTORS> { simd, product, rows: &rows, column, last };
                    // SAFETY: the caller's promise.
                    unsafe { tile.run::<FETCH>(panel) };
                }
            }
        },
    );
}

/// Where a tile's rows start. A short tile repeats its last row, and stores it more than once.
struct Rows<const ROWS: usize> {
    source: [usize; ROWS],
    result: [usize; ROWS],
}

/// Every method needs what [`tiles`] needs.
struct Tile<'a, S, const ROWS: usize, const VECTORS: usize> {
    simd: S,
    product: &'a Product<'a>,
    rows: &'a Rows<ROWS>,
    /// The first column.
    column: usize,
    /// Columns in the last vector.
    last: usize,
}

type Sums<S, const ROWS: usize, const VECTORS: usize> = [[<S as Simd>::f32s; VECTORS]; ROWS];

impl<S: Simd, const ROWS: usize, const VECTORS: usize> Tile<'_, S, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn run<const FETCH: u8>(&self, panel: usize) {
        // A second copy of the loops is worth its size only in the most common tiles.
        let is_common = FETCH == BROADCAST
            && VECTORS > 1
            && ROWS >= height(VECTORS, lanes::<S>()).min(EVEN_ROWS);
        let upcoming = Some(self.product.upcoming).filter(|_| is_common);
        // SAFETY: the caller's promise.
        unsafe {
            let start = self.start();
            let sums = match upcoming.and_then(|upcoming| upcoming.take(self.product.terms.len())) {
                Some(mut stream) => self.sum::<FETCH>(panel, start, || stream.advance()),
                None => self.sum::<FETCH>(panel, start, || ()),
            };
            self.finish(sums);
        }
    }

    #[inline(always)]
    unsafe fn start(&self) -> Sums<S, ROWS, VECTORS> {
        let mut sums = [[S::f32s::splat(self.simd, 0.0); VECTORS]; ROWS];
        // These arrive while the sums are made. A short sum is over too soon for its own results.
        let [.., inner] = self.product.rows.0;
        let ahead = if self.product.terms.len() < SHORT_SUM { ROWS * inner.other } else { 0 };
        self.for_each_line(self.product.result.as_ptr().wrapping_add(ahead), prefetch_to_write);
        if let Some(addend) = self.product.finish.addend {
            self.for_each_line(addend.as_ptr(), prefetch);
        }
        if self.product.accumulate == Accumulate::Continue {
            let result = self.product.result.as_ptr();
            // SAFETY: the tile lies inside the result.
            unrolled!(row < ROWS => sums[row] = unsafe { self.load(result, self.rows.result[row]) });
        }
        sums
    }

    #[inline(always)]
    unsafe fn sum<const FETCH: u8>(
        &self,
        panel: usize,
        mut sums: Sums<S, ROWS, VECTORS>,
        mut with_each_term: impl FnMut(),
    ) -> Sums<S, ROWS, VECTORS> {
        let (simd, product, channels) = (self.simd, self.product, self.product.channels);
        // Pointers wrap, because a product with no terms may have empty operands.
        let panel = product.panels.as_ptr().wrapping_add(panel * product.panel_stride);
        let first = match FETCH {
            BROADCAST => 0,
            LANEWISE => self.column,
            _ => channels.first_source_by_shift(self.column),
        };
        let source = product.source.as_ptr().wrapping_add(first);
        let mut starts = [source; ROWS];
        unrolled!(row < ROWS => starts[row] = source.wrapping_add(self.rows.source[row]));
        // For `SPREAD`: the floats that a vector's groups lie among, and which one each lane takes.
        let fetched = channels.first_source_by_shift(self.last - 1) + 1;
        let groups = S::u32s::from_fn(simd, |lane| lane as u32) >> channels.width.trailing_zeros();
        let spread = groups * channels.depth as u32;

        let [outer, middle, inner] = product.terms.0;
        for i in 0..outer.count {
            for j in 0..middle.count {
                let mut offset = i * outer.source + j * middle.source;
                let mut line = panel.wrapping_add(i * outer.other + j * middle.other);
                for _ in 0..inner.count {
                    let mut right = [S::f32s::splat(simd, 0.0); VECTORS];
                    for (vector, right) in right.iter_mut().enumerate() {
                        // SAFETY: each term has whole vectors in its panel.
                        *right = unsafe { load(simd, line.add(vector * lanes::<S>())) };
                    }
                    unrolled!(row < ROWS => {
                        // SAFETY: each term has a factor in the source for each row and column.
                        let left = unsafe {
                            let at = starts[row].add(offset);
                            match FETCH {
                                BROADCAST | GROUPED => [S::f32s::splat(simd, *at); VECTORS],
                                LANEWISE => self.load_line(at),
                                _ => [permuted::<S>(load_first(simd, at, fetched), spread); VECTORS],
                            }
                        };
                        for (vector, sum) in sums[row].iter_mut().enumerate() {
                            *sum = left[vector].mul_add(right[vector], *sum);
                        }
                    });
                    with_each_term();
                    offset += inner.source;
                    line = line.wrapping_add(inner.other);
                }
            }
        }
        sums
    }

    /// Applies the epilogue, each step rounded on its own as if it were not fused, and stores.
    #[inline(always)]
    unsafe fn finish(&self, mut sums: Sums<S, ROWS, VECTORS>) {
        let (finish, result) = (&self.product.finish, self.product.result.as_ptr());
        if self.product.accumulate == Accumulate::AddSubtotal {
            // SAFETY: the tile lies inside the result.
            unsafe { self.add_tile(&mut sums, result) };
        }
        if let Some(scale) = finish.scale {
            // SAFETY: there is a scale for each column.
            let scale = unsafe { self.load(scale.as_ptr(), 0) };
            unrolled!(row < ROWS => for (sum, &scale) in sums[row].iter_mut().zip(&scale) {
                *sum *= scale;
            });
        }
        if let Some(bias) = finish.bias {
            // SAFETY: there is a bias for each column.
            let bias = unsafe { self.load(bias.as_ptr(), 0) };
            unrolled!(row < ROWS => add::<S, VECTORS>(&mut sums[row], bias));
        }
        if let Some(addend) = finish.addend {
            // SAFETY: the addend is laid out as the result is.
            unsafe { self.add_tile(&mut sums, addend.as_ptr()) };
        }
        if let Some(limits) = finish.clamp {
            unrolled!(row < ROWS => for sum in &mut sums[row] {
                *sum = clamp(self.simd, *sum, limits);
            });
        }
        unrolled!(row < ROWS => {
            // SAFETY: the tile lies inside the result, and is ours alone.
            unsafe { self.store_line(sums[row], result.add(self.rows.result[row] + self.column)) };
        });
    }

    #[inline(always)]
    unsafe fn add_tile(&self, sums: &mut Sums<S, ROWS, VECTORS>, operand: *const f32) {
        unrolled!(row < ROWS => {
            // SAFETY: the caller's operand is laid out as the result is.
            add::<S, VECTORS>(&mut sums[row], unsafe { self.load(operand, self.rows.result[row]) });
        });
    }

    /// Visits the cache lines of the tile's part of `operand`.
    #[inline(always)]
    fn for_each_line(&self, operand: *const f32, visit: impl Fn(*const f32)) {
        unrolled!(row < ROWS => {
            for column in (0..VECTORS * lanes::<S>()).step_by(MAX_LANES) {
                visit(operand.wrapping_add(self.rows.result[row] + self.column + column));
            }
        });
    }

    /// The tile's columns of the row that starts at `row` in `operand`.
    #[inline(always)]
    unsafe fn load(&self, operand: *const f32, row: usize) -> [S::f32s; VECTORS] {
        // SAFETY: the caller's promise.
        unsafe { self.load_line(operand.add(row + self.column)) }
    }

    #[inline(always)]
    unsafe fn load_line(&self, from: *const f32) -> [S::f32s; VECTORS] {
        // SAFETY: the caller has a float at `from` for each of the tile's columns.
        unsafe {
            let last = load_first(self.simd, from.add((VECTORS - 1) * lanes::<S>()), self.last);
            let mut line = [last; VECTORS];
            for (index, vector) in line[..VECTORS - 1].iter_mut().enumerate() {
                *vector = load(self.simd, from.add(index * lanes::<S>()));
            }
            line
        }
    }

    #[inline(always)]
    unsafe fn store_line(&self, line: [S::f32s; VECTORS], to: *mut f32) {
        // SAFETY: the caller has a float at `to` for each of the tile's columns.
        unsafe {
            for (index, &vector) in line[..VECTORS - 1].iter().enumerate() {
                store::<S>(vector, to.add(index * lanes::<S>()));
            }
            store_first::<S>(line[VECTORS - 1], to.add((VECTORS - 1) * lanes::<S>()), self.last);
        }
    }
}

#[inline(always)]
fn add<S: Simd, const VECTORS: usize>(sums: &mut [S::f32s; VECTORS], terms: [S::f32s; VECTORS]) {
    for vector in 0..VECTORS {
        sums[vector] += terms[vector];
    }
}
