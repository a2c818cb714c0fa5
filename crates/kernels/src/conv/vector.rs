//! What convolution needs from vectors beyond arithmetic: partial loads and stores, and shuffles.

#[cfg(target_arch = "aarch64")]
use core::arch::aarch64::{
    float32x4_t, vcombine_f32, vdup_n_f32, vdupq_n_f32, vget_low_f32, vld1_f32, vld1q_lane_f32,
    vst1_f32, vst1q_lane_f32,
};
#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::{
    __m128, __m256i, _mm_castps_si128, _mm_movehl_ps, _mm_store_ss, _mm_storeu_ps, _mm_storeu_si64,
    _mm256_cmpgt_epi32, _mm256_loadu2_m128, _mm256_maskload_ps, _mm256_permutevar8x32_ps,
    _mm256_set1_epi32, _mm256_setr_epi32, _mm256_shuffle_ps, _mm256_unpackhi_ps,
    _mm256_unpacklo_ps, _mm512_mask_storeu_ps, _mm512_maskz_loadu_ps,
};
use core::hint::assert_unchecked;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use core::mem::transmute_copy;
use core::slice;

use fearless_simd::prelude::*;

/// The most lanes of any level, and the floats in a cache line.
pub(super) const MAX_LANES: usize = 16;

/// Floats in a vector of `S`.
pub(super) const fn lanes<S: Simd>() -> usize {
    <S::f32s as SimdBase<S>>::LEN
}

/// Runs the body for each index below a constant, which is at most 17.
///
/// A loop that the compiler chose to keep would move an array of vectors from registers to memory.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:expr) => {
        unrolled!($index < $count => $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
    };
    ($index:ident < $count:expr => $body:expr, $($value:literal)*) => {{$(
        if const { $value < $count } {
            let $index: usize = core::convert::identity($value);
            $body;
        }
    )*}};
}
pub(super) use unrolled;

/// Transposes the square that the first vectors make.
#[inline(always)]
pub(super) fn transposed<S: Simd>(mut square: [S::f32s; MAX_LANES]) -> [S::f32s; MAX_LANES] {
    let half = lanes::<S>() / 2;
    unrolled!(_round < lanes::<S>().ilog2() => {
        let before = square;
        unrolled!(i < lanes::<S>() / 2 => {
            (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[half + i]);
        });
    });
    square
}

/// Transposes the square whose lines start at `line(0)`, `line(1)` and so on.
///
/// # Safety
/// A whole vector must be readable at each.
#[inline(always)]
pub(super) unsafe fn load_transposed<S: Simd>(
    simd: S,
    line: impl Fn(usize) -> *const f32,
) -> [S::f32s; MAX_LANES] {
    let mut square = [S::f32s::splat(simd, 0.0); MAX_LANES];
    // AVX2 is slow to shuffle between the halves of a vector, so the loads do that.
    #[cfg(target_arch = "x86_64")]
    if lanes::<S>() == 8 {
        // SAFETY: the caller's promise. Only AVX2 tokens have 8 lanes.
        unrolled!(half < 2 => unsafe {
            let pair = |i| _mm256_loadu2_m128(line(i + 4).add(4 * half), line(i).add(4 * half));
            let [a, b, c, d] = [pair(0), pair(1), pair(2), pair(3)];
            let low = [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)];
            let high = [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)];
            for (at, [ab, cd]) in [(4 * half, low), (4 * half + 2, high)] {
                square[at] = transmute_copy(&_mm256_shuffle_ps::<0x44>(ab, cd));
                square[at + 1] = transmute_copy(&_mm256_shuffle_ps::<0xee>(ab, cd));
            }
        });
        return square;
    }
    // SAFETY: the caller's promise.
    unrolled!(lane < lanes::<S>() => square[lane] = unsafe { load(simd, line(lane)) });
    transposed::<S>(square)
}

/// Gives each lane the one of `vector` that `indices` names.
#[inline(always)]
pub(super) fn permuted<S: Simd>(vector: S::f32s, indices: S::u32s) -> S::f32s {
    match lanes::<S>() {
        // The portable shuffle moves bytes, which takes AVX2 several instructions.
        #[cfg(target_arch = "x86_64")]
        // SAFETY: only AVX2 tokens have 8 lanes, and a vector is nothing but its lanes.
        8 => unsafe {
            transmute_copy(&_mm256_permutevar8x32_ps(
                transmute_copy(&vector),
                transmute_copy(&indices),
            ))
        },
        _ => vector.swizzle_dyn((indices * 0x0404_0404 + 0x0302_0100).bitcast::<S::u8s>()),
    }
}

/// # Safety
/// A whole vector must be readable at `from`.
#[inline(always)]
pub(super) unsafe fn load<S: Simd>(simd: S, from: *const f32) -> S::f32s {
    // SAFETY: the caller's promise. Without the hint, loops test for null with each load.
    unsafe {
        assert_unchecked(!from.is_null());
        S::f32s::from_slice(simd, slice::from_raw_parts(from, lanes::<S>()))
    }
}

/// # Safety
/// A whole vector must be writable at `to`.
#[inline(always)]
pub(super) unsafe fn store<S: Simd>(vector: S::f32s, to: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe {
        assert_unchecked(!to.is_null());
        vector.store_slice(slice::from_raw_parts_mut(to, lanes::<S>()));
    }
}

/// Loads `count` lanes, and zeroes the others.
///
/// # Safety
/// `count` floats, at most a vector, must be readable at `from`.
#[inline(always)]
pub(super) unsafe fn load_first<S: Simd>(simd: S, from: *const f32, count: usize) -> S::f32s {
    // SAFETY: only `count` floats are read. On x86-64, only AVX-512 tokens have 16 lanes and only
    // AVX2 tokens have 8. AArch64 always has NEON. A vector is nothing but its lanes.
    unsafe {
        match lanes::<S>() {
            #[cfg(target_arch = "x86_64")]
            16 => transmute_copy(&_mm512_maskz_loadu_ps(bit_mask(count), from)),
            #[cfg(target_arch = "x86_64")]
            8 => transmute_copy(&_mm256_maskload_ps(from, lane_mask(count))),
            all if all == count => load(simd, from),
            #[cfg(target_arch = "aarch64")]
            4 => transmute_copy(&load_short(from, count)),
            _ => S::f32s::from_fn(simd, |lane| if lane < count { *from.add(lane) } else { 0.0 }),
        }
    }
}

/// Stores the first `count` lanes.
///
/// # Safety
/// `count` floats, at most a vector, must be writable at `to`.
#[inline(always)]
pub(super) unsafe fn store_first<S: Simd>(vector: S::f32s, to: *mut f32, count: usize) {
    // SAFETY: only `count` floats are written; otherwise as in `load_first`.
    unsafe {
        match lanes::<S>() {
            all if all == count => store::<S>(vector, to),
            #[cfg(target_arch = "x86_64")]
            16 => _mm512_mask_storeu_ps(to, bit_mask(count), transmute_copy(&vector)),
            #[cfg(target_arch = "x86_64")]
            8 => store_in_parts(transmute_copy(&vector), to, count),
            #[cfg(target_arch = "aarch64")]
            4 => store_short(transmute_copy(&vector), to, count),
            all => (0..all).filter(|&lane| lane < count).for_each(|i| *to.add(i) = vector[i]),
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn bit_mask(count: usize) -> u16 {
    ((1_u32 << count) - 1) as u16
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn lane_mask(count: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

/// AVX2's masked store takes AMD's processors a dozen cycles.
///
/// # Safety
/// `count` floats, fewer than eight, must be writable at `to`.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn store_in_parts([mut rest, high]: [__m128; 2], mut to: *mut f32, count: usize) {
    // SAFETY: only `count` floats are written, and x86-64 always has SSE2.
    unsafe {
        if count & 4 != 0 {
            _mm_storeu_ps(to, rest);
            (rest, to) = (high, to.add(4));
        }
        if count & 2 != 0 {
            _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
            (rest, to) = (_mm_movehl_ps(rest, rest), to.add(2));
        }
        if count & 1 != 0 {
            _mm_store_ss(to, rest);
        }
    }
}

/// NEON has no masks, so this takes a pair and a single float in place of a test for each lane.
///
/// # Safety
/// `count` floats, fewer than four, must be readable at `from`.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
unsafe fn load_short(from: *const f32, count: usize) -> float32x4_t {
    // SAFETY: only `count` floats are read, and AArch64 always has NEON.
    unsafe {
        if count < 2 {
            let zero = vdupq_n_f32(0.0);
            return if count == 0 { zero } else { vld1q_lane_f32::<0>(from, zero) };
        }
        let pair = vcombine_f32(vld1_f32(from), vdup_n_f32(0.0));
        if count == 2 { pair } else { vld1q_lane_f32::<2>(from.add(2), pair) }
    }
}

/// # Safety
/// `count` floats, fewer than four, must be writable at `to`.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
unsafe fn store_short(vector: float32x4_t, to: *mut f32, count: usize) {
    // SAFETY: only `count` floats are written, and AArch64 always has NEON.
    unsafe {
        if count >= 2 {
            vst1_f32(to, vget_low_f32(vector));
            if count > 2 {
                vst1q_lane_f32::<2>(to.add(2), vector);
            }
        } else if count == 1 {
            vst1q_lane_f32::<0>(to, vector);
        }
    }
}

/// Every `step`th of `values`, over and over.
pub(super) fn cycle<const N: usize>(values: &[f32], step: usize) -> [f32; N] {
    let mut at = 0;
    core::array::from_fn(|_| {
        let value = values[at];
        at = if at + step < values.len() { at + step } else { 0 };
        value
    })
}
