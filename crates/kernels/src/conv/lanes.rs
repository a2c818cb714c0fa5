//! Loads and stores of the first lanes of a vector, for channel counts that do not fill one.

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::{
    __m256i, _mm256_cmpgt_epi32, _mm256_maskload_ps, _mm256_maskstore_ps, _mm256_set1_epi32,
    _mm256_setr_epi32, _mm512_mask_storeu_ps, _mm512_maskz_loadu_ps,
};
#[cfg(target_arch = "x86_64")]
use core::mem::transmute_copy;
use core::slice;

use fearless_simd::prelude::*;

/// The most lanes of any level, and the floats in a cache line.
pub(super) const MAX_LANES: usize = 16;

/// Floats in a vector of `S`.
pub(super) const fn lanes<S: Simd>() -> usize {
    <S::f32s as SimdBase<S>>::LEN
}

/// # Safety
/// A whole vector must be readable at `from`.
#[inline(always)]
pub(super) unsafe fn load<S: Simd>(simd: S, from: *const f32) -> S::f32s {
    // SAFETY: the caller's promise.
    S::f32s::from_slice(simd, unsafe { slice::from_raw_parts(from, lanes::<S>()) })
}

/// # Safety
/// A whole vector must be writable at `to`.
#[inline(always)]
pub(super) unsafe fn store<S: Simd>(vector: S::f32s, to: *mut f32) {
    // SAFETY: the caller's promise.
    vector.store_slice(unsafe { slice::from_raw_parts_mut(to, lanes::<S>()) });
}

/// Loads `count` lanes, and zeroes the others.
///
/// # Safety
/// `count` floats, at most a vector, must be readable at `from`.
#[inline(always)]
pub(super) unsafe fn load_first<S: Simd>(simd: S, from: *const f32, count: usize) -> S::f32s {
    // SAFETY: only `count` floats are read. On x86-64, only AVX-512 tokens have 16 lanes and only
    // AVX2 tokens have 8, and a vector is nothing but its lanes.
    unsafe {
        match lanes::<S>() {
            #[cfg(target_arch = "x86_64")]
            16 => transmute_copy(&_mm512_maskz_loadu_ps(bit_mask(count), from)),
            #[cfg(target_arch = "x86_64")]
            8 => transmute_copy(&_mm256_maskload_ps(from, lane_mask(count))),
            all if all == count => load(simd, from),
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
            // Masked stores are slow on some processors.
            all if all == count => store::<S>(vector, to),
            #[cfg(target_arch = "x86_64")]
            16 => _mm512_mask_storeu_ps(to, bit_mask(count), transmute_copy(&vector)),
            #[cfg(target_arch = "x86_64")]
            8 => _mm256_maskstore_ps(to, lane_mask(count), transmute_copy(&vector)),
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

/// The part of `scratch` from its first cache line on, which is at most `MAX_LANES` shorter.
pub(super) fn aligned(scratch: &mut [f32]) -> &mut [f32] {
    let skip = (scratch.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % MAX_LANES;
    &mut scratch[skip..]
}
