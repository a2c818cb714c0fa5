//! Plain matrix products on the convolution's micro-kernel, for other kernels to build on.
//!
//! They run on the calling thread. Each result is one chain of multiply-adds over its terms.

use core::ops::Range;

use fearless_simd::{Level, prelude::*};

use super::channels::Channels;
use super::finish::Finish;
use super::nest::Nest;
pub(crate) use super::product::Accumulate;
use super::product::Product;
use super::upcoming::{Region, Upcoming};
use super::vector::{MAX_LANES, lanes, load_first, store_first, transposed, unrolled};
use crate::dispatch::{lanes_at, with_simd};
use crate::share::Shared;

/// A matrix that is read where it lies.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    floats: &'a [f32],
    /// Lines and columns.
    size: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// The lines and columns at the start of `floats`, whose lines are `stride` apart.
    pub fn new(floats: &'a [f32], size: [usize; 2], stride: usize) -> Self {
        assert!(extent(size, stride) <= floats.len(), "a matrix overruns its floats");
        Self { floats, size, strides: [stride, 1] }
    }

    pub fn transposed(self) -> Self {
        let (Self { size: [lines, columns], .. }, [down, across]) = (self, self.strides);
        Self { size: [columns, lines], strides: [across, down], ..self }
    }

    /// Some of its lines; at least one.
    pub fn lines(self, lines: Range<usize>) -> Self {
        assert!(!lines.is_empty() && lines.end <= self.size[0], "no such lines");
        let floats = &self.floats[lines.start * self.strides[0]..];
        Self { floats, size: [lines.len(), self.size[1]], ..self }
    }
}

/// Where a matrix is written.
pub(crate) struct Target<'a> {
    floats: Shared<'a>,
    origin: usize,
    /// Floats between lines.
    stride: usize,
}

impl<'a> Target<'a> {
    pub fn new(floats: &'a mut [f32], stride: usize) -> Self {
        Self { floats: Shared::new(floats), origin: 0, stride }
    }

    /// A matrix from `origin` on, between whose lines other workers may be writing.
    ///
    /// # Safety
    /// Nothing else may use the floats that are written through it.
    pub unsafe fn within(floats: Shared<'a>, origin: usize, stride: usize) -> Self {
        Self { floats, origin, stride }
    }
}

/// Floats from the start of a matrix to its end. No extent is 0.
fn extent([lines, columns]: [usize; 2], stride: usize) -> usize {
    let last_line = (lines - 1).checked_mul(stride).expect("a matrix is too large");
    last_line.checked_add(columns).expect("a matrix is too large")
}

/// The columns that a product sums at once, rounded up to a multiple of 16.
pub(crate) fn panel_width(level: Level) -> usize {
    Channels::plain(lanes_at(level)).panel().max(MAX_LANES)
}

/// Puts `left` times `right` in `result`.
///
/// `right` cannot be transposed, and is read in whole vectors: its floats must go on until its last
/// line is a multiple of 16 long. It is read once for every few lines of `left`, so keep it small.
pub(crate) fn multiply(
    level: Level,
    [left, right]: [Matrix<'_>; 2],
    result: Target<'_>,
    accumulate: Accumulate,
) {
    assert!(left.size[1] == right.size[0] && right.strides[1] == 1, "the factors do not agree");
    let channels = Channels::plain(lanes_at(level));
    let along = |axis: usize, other| Nest::single(left.size[axis], left.strides[axis], other);
    let product = Product {
        channels: &channels,
        source: left.floats,
        panels: right.floats,
        panel_stride: channels.panel(),
        result: result.floats,
        origin: result.origin,
        columns: right.size[1],
        rows: along(0, result.stride),
        terms: along(1, right.strides[0]),
        upcoming: &Upcoming::new([Region::NONE; 2]),
        accumulate,
        finish: Finish::default(),
    };
    // SAFETY: a target's floats are its holder's alone.
    unsafe { product.run(level, 0, 1) };
}

/// Writes `source` to `target`, which transposes its floats if it is [`Matrix::transposed`].
pub(crate) fn copy(level: Level, source: Matrix<'_>, target: Target<'_>) {
    let (Target { floats, origin, stride }, [lines, columns]) = (target, source.size);
    assert!(origin + extent(source.size, stride) <= floats.len(), "a matrix overruns its floats");
    if source.strides[1] != 1 {
        // SAFETY: both matrices are in bounds, and a target's floats are its holder's alone.
        return with_simd!(level, simd => unsafe {
            transpose(simd, source, floats.as_ptr().add(origin), stride);
        });
    }
    for line in 0..lines {
        let start = origin + line * stride;
        // SAFETY: a target's floats are its holder's alone.
        let target = unsafe { floats.part(start..start + columns) };
        target.copy_from_slice(&source.floats[line * source.strides[0]..][..columns]);
    }
}

/// # Safety
/// The columns of `source` must be runs, and a matrix of its size must be writable at `to`.
#[inline(always)]
unsafe fn transpose<S: Simd>(simd: S, source: Matrix<'_>, to: *mut f32, stride: usize) {
    let [lines, columns] = source.size;
    for column in (0..columns).step_by(lanes::<S>()) {
        for line in (0..lines).step_by(lanes::<S>()) {
            let [height, width] = [lines - line, columns - column].map(|n| n.min(lanes::<S>()));
            let mut square = [S::f32s::splat(simd, 0.0); MAX_LANES];
            // SAFETY: only floats of the two matrices are touched.
            unsafe {
                unrolled!(lane < lanes::<S>() => if lane < width {
                    let from = source.floats.as_ptr().add((column + lane) * source.strides[1]);
                    square[lane] = load_first(simd, from.add(line), height);
                });
                square = transposed::<S>(square);
                unrolled!(lane < lanes::<S>() => if lane < height {
                    store_first::<S>(square[lane], to.add((line + lane) * stride + column), width);
                });
            }
        }
    }
}
