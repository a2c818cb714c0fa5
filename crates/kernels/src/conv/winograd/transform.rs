//! The transforms along one axis, and their nesting over two.
//!
//! They evaluate polynomials at 0, ±A, ±B and infinity. The usual 1 and 2 round several times worse.

use fearless_simd::prelude::*;

use super::{PATCH, TILE};
use crate::conv::vector::unrolled;

const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;
/// What interpolation multiplies the points at 0, ±A and ±B by. The weights' side bears them.
const SCALES: [f32; 3] =
    [1.0 / (A2 * B2), 1.0 / (2.0 * A2 * (A2 - B2)), 1.0 / (2.0 * B2 * (B2 - A2))];

/// A linear map from `N` vectors to `M`.
pub(super) trait Transform<const N: usize, const M: usize> {
    fn line<S: Simd>(values: [S::f32s; N]) -> [S::f32s; M];

    /// Maps the columns of a square, and then each line that makes, which `store` takes in turn.
    #[inline(always)]
    fn square<S: Simd>(
        simd: S,
        load: impl Fn(usize, usize) -> S::f32s,
        mut store: impl FnMut(usize, [S::f32s; M]),
    ) {
        let zero = S::f32s::splat(simd, 0.0);
        let mut lines = [[zero; N]; M];
        unrolled!(across < N => {
            let mut column = [zero; N];
            unrolled!(down < N => column[down] = load(down, across));
            let column = Self::line::<S>(column);
            unrolled!(down < M => lines[down][across] = column[down]);
        });
        for (down, line) in lines.into_iter().enumerate() {
            store(down, Self::line::<S>(line));
        }
    }
}

/// From a patch of the source to points.
pub(super) struct FromPatch;
/// From a filter's taps to points.
pub(super) struct FromTaps;
/// From a tile of `dy` to points: the transpose of [`ToTile`].
pub(super) struct FromTile;
/// From points to a tile of results.
pub(super) struct ToTile;
/// From points to the gradient of a filter's taps: the transpose of [`FromTaps`].
pub(super) struct ToTaps;

impl Transform<PATCH, PATCH> for FromPatch {
    #[inline(always)]
    fn line<S: Simd>([d0, d1, d2, d3, d4, d5]: [S::f32s; PATCH]) -> [S::f32s; PATCH] {
        let (even_a, odd_a) = (d2.mul_add(-B2, d4), d1.mul_add(-B2, d3));
        let (even_b, odd_b) = (d2.mul_add(-A2, d4), d1.mul_add(-A2, d3));
        [
            d0.mul_add(A2 * B2, d2.mul_add(-A2 - B2, d4)),
            odd_a.mul_add(A, even_a),
            odd_a.mul_add(-A, even_a),
            odd_b.mul_add(B, even_b),
            odd_b.mul_add(-B, even_b),
            d1.mul_add(A2 * B2, d3.mul_add(-A2 - B2, d5)),
        ]
    }
}

impl Transform<3, PATCH> for FromTaps {
    #[inline(always)]
    fn line<S: Simd>([g0, g1, g2]: [S::f32s; 3]) -> [S::f32s; PATCH] {
        let [at_0, at_a, at_b] = SCALES;
        let (even_a, even_b) = (g2.mul_add(A2, g0) * at_a, g2.mul_add(B2, g0) * at_b);
        [
            g0 * at_0,
            g1.mul_add(A * at_a, even_a),
            g1.mul_add(-A * at_a, even_a),
            g1.mul_add(B * at_b, even_b),
            g1.mul_add(-B * at_b, even_b),
            g2,
        ]
    }
}

impl Transform<TILE, PATCH> for FromTile {
    #[inline(always)]
    fn line<S: Simd>([y0, y1, y2, y3]: [S::f32s; TILE]) -> [S::f32s; PATCH] {
        let (even_a, odd_a) = (y2.mul_add(A2, y0), y3.mul_add(A2, y1));
        let (even_b, odd_b) = (y2.mul_add(B2, y0), y3.mul_add(B2, y1));
        [
            y0,
            odd_a.mul_add(A, even_a),
            odd_a.mul_add(-A, even_a),
            odd_b.mul_add(B, even_b),
            odd_b.mul_add(-B, even_b),
            y3,
        ]
    }
}

impl Transform<PATCH, TILE> for ToTile {
    #[inline(always)]
    fn line<S: Simd>([m0, m1, m2, m3, m4, m5]: [S::f32s; PATCH]) -> [S::f32s; TILE] {
        let (even_a, odd_a, even_b, odd_b) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
        [
            m0 + even_a + even_b,
            odd_a.mul_add(A, odd_b * B),
            even_a.mul_add(A2, even_b * B2),
            odd_a.mul_add(A2 * A, odd_b.mul_add(B2 * B, m5)),
        ]
    }
}

impl Transform<PATCH, 3> for ToTaps {
    #[inline(always)]
    fn line<S: Simd>([m0, m1, m2, m3, m4, m5]: [S::f32s; PATCH]) -> [S::f32s; 3] {
        let [at_0, at_a, at_b] = SCALES;
        let (even_a, odd_a, even_b, odd_b) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
        [
            even_a.mul_add(at_a, even_b.mul_add(at_b, m0 * at_0)),
            odd_a.mul_add(A * at_a, odd_b * (B * at_b)),
            even_a.mul_add(A2 * at_a, even_b.mul_add(B2 * at_b, m5)),
        ]
    }
}
