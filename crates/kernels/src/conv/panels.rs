//! Matrices in the layout that tiles read.

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::vector::{MAX_LANES, lanes, load, load_first, load_transposed, store, unrolled};
use crate::dispatch::with_simd;
use crate::prefetch::prefetch;

/// Columns of up to this many floats end before the processor learns to fetch them ahead.
const SHORT_COLUMN: usize = 320;

/// The shape of a packed matrix: `[panel, line, column of the panel]`.
///
/// Columns are padded with zeros to whole vectors.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub lines: usize,
    /// Floats in a line of a panel: a multiple of the lanes.
    pub width: usize,
}

impl Panels {
    /// Floats between panels.
    pub fn stride(&self) -> usize {
        self.lines * self.width
    }

    /// Where `column` is in the first line.
    pub fn offset(&self, column: usize) -> usize {
        column / self.width * self.stride() + column % self.width
    }

    /// Packs the first `columns` floats of lines that start `stride` apart in `matrix`.
    pub fn copy(
        &self,
        level: Level,
        matrix: &[f32],
        stride: usize,
        columns: usize,
        to: &mut [f32],
    ) {
        assert!((self.lines - 1) * stride + columns <= matrix.len());
        assert!(columns.div_ceil(self.width) * self.stride() <= to.len());
        // SAFETY: both lengths were just checked.
        with_simd!(level, simd => unsafe { self.copy_vectors(simd, matrix, stride, columns, to) });
    }

    /// # Safety
    /// The lengths must be as [`Self::copy`] checks them.
    #[inline(always)]
    unsafe fn copy_vectors<S: Simd>(
        &self,
        simd: S,
        matrix: &[f32],
        stride: usize,
        columns: usize,
        to: &mut [f32],
    ) {
        let lanes = lanes::<S>();
        assert!(self.width.is_multiple_of(lanes));
        for line in 0..self.lines {
            let (mut at, mut room) = (line * self.width, self.width);
            for column in (0..columns).step_by(lanes) {
                // SAFETY: the caller checked that `matrix` has these columns, and `to` their panel.
                unsafe {
                    let from = matrix.as_ptr().add(line * stride + column);
                    let vector = match columns - column {
                        rest if rest < lanes => load_first(simd, from, rest),
                        _ => load(simd, from),
                    };
                    store::<S>(vector, to.as_mut_ptr().add(at));
                }
                (at, room) = (at + lanes, room - lanes);
                if room == 0 {
                    (at, room) = (at + self.stride() - self.width, self.width);
                }
            }
        }
    }

    /// Whether it suits [`Self::copy_transposed`].
    pub fn takes_transposed(&self) -> bool {
        self.width.is_multiple_of(MAX_LANES) && self.lines >= MAX_LANES
    }

    /// Packs `columns` columns, a multiple of [`MAX_LANES`], that start `stride` apart in `matrix`.
    pub fn copy_transposed(
        &self,
        level: Level,
        matrix: &[f32],
        stride: usize,
        columns: usize,
        to: &mut [f32],
    ) {
        assert!(self.takes_transposed() && columns.is_multiple_of(MAX_LANES));
        assert!(columns == 0 || (columns - 1) * stride + self.lines <= matrix.len());
        assert!(columns.div_ceil(self.width) * self.stride() <= to.len());
        with_simd!(level, simd => for column in (0..columns).step_by(MAX_LANES) {
            let (from, to) = (&matrix[column * stride..], &mut to[self.offset(column)..]);
            // SAFETY: both lengths were just checked.
            unsafe { self.transpose_columns(simd, from.as_ptr(), stride, to.as_mut_ptr()) };
        });
    }

    /// Packs [`MAX_LANES`] columns together, so that each cache line of the panel is written once.
    ///
    /// # Safety
    /// The columns must be readable at `from`, and the lines of a panel writable at `to`.
    #[inline(always)]
    unsafe fn transpose_columns<S: Simd>(
        self,
        simd: S,
        from: *const f32,
        stride: usize,
        to: *mut f32,
    ) {
        let (side, next) = (lanes::<S>(), from.wrapping_add(MAX_LANES * stride));
        for square in 0..self.lines.div_ceil(side) {
            // The last square overlaps the one before it.
            let line = (square * side).min(self.lines - side);
            if stride <= SHORT_COLUMN {
                unrolled!(i < lanes::<S>() => prefetch(next.wrapping_add((line + i) * MAX_LANES)));
            }
            unrolled!(vector < MAX_LANES / lanes::<S>() => {
                // SAFETY: the caller's promise.
                unsafe {
                    let from = from.add(vector * side * stride + line);
                    let to = to.add(line * self.width + vector * side);
                    let square = load_transposed(simd, |lane| from.add(lane * stride));
                    unrolled!(i < lanes::<S>() => store::<S>(square[i], to.add(i * self.width)));
                }
            });
        }
    }
}
