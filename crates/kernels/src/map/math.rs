//! Elementary functions of vectors, good to a few units in the last place.

use core::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use fearless_simd::{f32x16, i32x16, prelude::*};

use crate::lanes::clamp;

/// ln 2 in two parts. The first is short enough that its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
const MANTISSA_BITS: u32 = 23;
const EXPONENT_BIAS: i32 = 127;
/// From here up, every float is an integer.
const TWO_TO_23: f32 = (1 << MANTISSA_BITS) as f32;

#[inline(always)]
fn splat<S: Simd>(like: f32x16<S>, value: f32) -> f32x16<S> {
    f32x16::splat(like.simd, value)
}

/// The polynomial with these coefficients, the constant first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: f32x16<S>, coefficients: [f32; N]) -> f32x16<S> {
    let mut sum = splat(x, coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[power]);
    }
    sum
}

#[inline(always)]
fn power_of_two<S: Simd>(exponent: i32x16<S>) -> f32x16<S> {
    ((exponent + EXPONENT_BIAS) << MANTISSA_BITS).bitcast()
}

/// `(n, f)` such that `e^x = 2^n (1 + f)` and `f` is small.
#[inline(always)]
fn split_exp<S: Simd>(x: f32x16<S>) -> (i32x16<S>, f32x16<S>) {
    // Adding this rounds to an integer, and leaves it in the low bits.
    const ROUNDER: f32 = 1.5 * TWO_TO_23;
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x));
    let taylor = [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    let exponent = shifted.bitcast::<i32x16<S>>() - ROUNDER.to_bits().cast_signed();
    (exponent, (r * r).mul_add(polynomial(r, taylor), r))
}

#[inline(always)]
pub(super) fn exp<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let (n, f) = split_exp(clamp(x.simd, x, [-105.0, 89.0]));
    // In two factors, the scale reaches both subnormals and infinity.
    let half = n >> 1;
    (f + 1.0) * power_of_two(half) * power_of_two(n - half)
}

/// [`exp`] of numbers that are at most 0, as in a softmax. What would be subnormal is 0.
#[inline(always)]
pub(crate) fn decay<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    // Its exponent rounds to one below the least, whose power has no bits set.
    let lowest = splat(x, -88.0);
    let (n, f) = split_exp(x.simd_lt(lowest).select(lowest, x));
    let scale = power_of_two(n);
    f.mul_add(scale, scale)
}

#[inline(always)]
pub(super) fn expm1<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let (n, f) = split_exp(clamp(x.simd, x, [-20.0, 89.0]));
    // Halved, because 2^128 is not a float.
    let half_scale = power_of_two(n - 1);
    let half = f.mul_add(half_scale, half_scale - 0.5);
    x.abs().simd_lt(1e-8).select(x, half + half)
}

#[inline(always)]
pub(crate) fn log<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let subnormal = x.simd_lt(f32::MIN_POSITIVE);
    let bits: i32x16<S> = subnormal.select(x * TWO_TO_23, x).bitcast();
    // x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2.
    let exponent = (bits - FRAC_1_SQRT_2.to_bits().cast_signed()) >> MANTISSA_BITS;
    let f = (bits - (exponent << MANTISSA_BITS)).bitcast::<f32x16<S>>() - 1.0;
    let n: f32x16<S> = exponent.to_float();
    let n = subnormal.select(n - MANTISSA_BITS as f32, n);
    // ln(1 + f) = 2 atanh(s) = 2s + s * series, and 2s = f - s * f.
    let s = f / (f + 2.0);
    let series = s * s * polynomial(s * s, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let finite = n.mul_add(LN_2[0], s.mul_add(series - f, n * LN_2[1]) + f);
    let not_positive = x.simd_eq(0.0).select(splat(x, f32::NEG_INFINITY), splat(x, f32::NAN));
    x.simd_gt(0.0).select(x.simd_lt(f32::INFINITY).select(finite, x), not_positive)
}

#[inline(always)]
pub(super) fn log1p<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let sum = x + 1.0;
    // What rounding the sum lost, times the slope. It is NaN where the logarithm is infinite.
    let lost = (x - (sum - 1.0)) / sum;
    let corrected = log(sum) + lost.simd_eq(lost).select(lost, splat(x, 0.0));
    sum.simd_eq(1.0).select(x, corrected)
}

#[inline(always)]
pub(crate) fn tanh<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let (n, f) = split_exp(clamp(x.simd, x.abs() * 2.0, [0.0, 20.0]));
    let scale = power_of_two(n);
    let expm1 = f.mul_add(scale, scale - 1.0);
    (expm1 / (expm1 + 2.0)).copysign(x)
}

#[inline(always)]
pub(crate) fn sigmoid<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let small = exp(-x.abs());
    x.simd_lt(0.0).select(small, splat(x, 1.0)) / (small + 1.0)
}

#[inline(always)]
pub(super) fn erf<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    /// A least-squares fit of `erf(x) / x - 1` in `x^2`, for `x` up to 1.
    const NEAR: [f32; 7] = [
        1.2837917e-1,
        -3.761263e-1,
        1.1283626e-1,
        -2.68554e-2,
        5.1912186e-3,
        -8.0348464e-4,
        7.933494e-5,
    ];
    /// A fit of `ln erfc(x)` in `x - 1`, weighted by `erfc`, for `x` from 1 to 4.
    const FAR: [f32; 7] = [
        -1.8496056,
        -2.6389668,
        -8.4311825e-1,
        -4.150099e-2,
        9.891284e-3,
        -1.8263554e-3,
        1.8559762e-4,
    ];
    let size = clamp(x.simd, x.abs(), [0.0, 4.0]);
    let near = size.mul_add(polynomial(size * size, NEAR), size);
    let (n, f) = split_exp(polynomial(size - 1.0, FAR));
    let far = splat(x, 1.0) - (f + 1.0) * power_of_two(n);
    size.simd_ge(1.0).select(far, near).copysign(x)
}

/// To the nearest integer, ties to even. SSE2 has no instruction for it.
#[inline(always)]
pub(super) fn round<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    // The sign comes last: Rust 1.95 can miscompile a choice between `x` and its own `copysign`.
    let size = x.abs();
    size.simd_lt(TWO_TO_23).select(size + TWO_TO_23 - TWO_TO_23, size).copysign(x)
}

#[inline(always)]
pub(super) fn floor<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let nearest = round(x);
    nearest.simd_gt(x).select(nearest - 1.0, nearest)
}
