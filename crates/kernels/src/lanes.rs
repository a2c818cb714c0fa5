//! Sixteen floats at a time, on every instruction set.
//!
//! Ragged ends go through the same vector code as the rest: a load may take floats that are not
//! wanted, and a store may spill over floats that are written later.

use fearless_simd::{f32x16, prelude::*};

pub(crate) const LANES: usize = 16;

/// A vector of at most [`LANES`] floats.
pub(crate) trait Floats<S: Simd>: SimdBase<S, Element = f32> {}
impl<S: Simd, V: SimdBase<S, Element = f32>> Floats<S> for V {}

/// The floats from `at` on, with zeros past the end of `source`.
#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, source: &[f32], at: usize) -> f32x16<S> {
    load_as(simd, source, at)
}

/// As [`load`], for a vector that may be narrower.
#[inline(always)]
pub(crate) fn load_as<S: Simd, V: Floats<S>>(simd: S, source: &[f32], at: usize) -> V {
    #[cold]
    #[inline(never)]
    fn padded(rest: &[f32]) -> [f32; LANES] {
        let mut lanes = [0.0; LANES];
        lanes[..rest.len()].copy_from_slice(rest);
        lanes
    }
    match source.get(at..at.wrapping_add(V::LEN)) {
        Some(lanes) => V::from_slice(simd, lanes),
        None => V::from_slice(simd, &padded(&source[at..])[..V::LEN]),
    }
}

/// Writes as many lanes as `target` has room for, from `at` on.
#[inline(always)]
pub(crate) fn store<S: Simd, V: Floats<S>>(value: V, target: &mut [f32], at: usize) {
    #[cold]
    #[inline(never)]
    fn truncated<S: Simd>(value: impl Floats<S>, rest: &mut [f32]) {
        rest.copy_from_slice(&value.as_slice()[..rest.len()]);
    }
    match target.get_mut(at..at.wrapping_add(V::LEN)) {
        Some(lanes) => value.store_slice(lanes),
        None => truncated(value, &mut target[at..]),
    }
}

/// Where each vector of a run of `len` floats starts.
#[inline(always)]
pub(crate) fn vectors(len: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(LANES)).map(|vector| vector * LANES)
}

/// The larger of each pair, or NaN if either is. A tie gives `b`, which is also the quicker
/// place for a running maximum.
#[inline(always)]
pub(crate) fn maximum<S: Simd>(a: f32x16<S>, b: f32x16<S>) -> f32x16<S> {
    a.simd_eq(a).select(a.simd_gt(b).select(a, b), a)
}

/// The smaller of each pair, or NaN if either is.
#[inline(always)]
pub(crate) fn minimum<S: Simd>(a: f32x16<S>, b: f32x16<S>) -> f32x16<S> {
    a.simd_eq(a).select(a.simd_lt(b).select(a, b), a)
}

/// `x` limited to `[low, high]`. NaN stays NaN.
#[inline(always)]
pub(crate) fn clamp<S: Simd, V: Floats<S> + SimdFloat<S>>(
    simd: S,
    x: V,
    [low, high]: [f32; 2],
) -> V {
    let (low, high) = (V::splat(simd, low), V::splat(simd, high));
    if cfg!(target_arch = "x86_64") {
        // There, these give their second operand if it is NaN or a tie, as the selections do.
        return high.min(low.max(x));
    }
    let raised = x.simd_lt(low).select(low, x);
    raised.simd_gt(high).select(high, raised)
}

/// `len` floats of `scratch` that start on a cache line, given `LANES` more than that.
pub(crate) fn aligned(scratch: &mut [f32], len: usize) -> &mut [f32] {
    let skipped = (scratch.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % LANES;
    &mut scratch[skipped..][..len]
}
