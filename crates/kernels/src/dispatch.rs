//! Choosing the instruction set.

use fearless_simd::{Level, Simd, SimdBase};

/// Evaluates `$body` with `$simd` bound to the best token in `$level`.
///
/// Only three levels are compiled, because code pages count against the budget. Whatever `$body`
/// calls must be `#[inline(always)]` to be built for that level.
macro_rules! with_simd {
    ($level:expr, $simd:ident => $body:expr) => {
        'dispatch: {
            use fearless_simd::Simd as _;
            let level: fearless_simd::Level = $level;
            #[cfg(target_arch = "x86_64")]
            if let Some($simd) = level.as_avx512() {
                break 'dispatch $simd.vectorize(
                    #[inline(always)]
                    || $body,
                );
            }
            #[cfg(target_arch = "x86_64")]
            if let Some($simd) = level.as_avx2() {
                break 'dispatch $simd.vectorize(
                    #[inline(always)]
                    || $body,
                );
            }
            #[cfg(target_arch = "x86_64")]
            let baseline = level.as_sse2().expect("x86-64 has SSE2");
            #[cfg(target_arch = "aarch64")]
            let baseline = level.as_neon().expect("AArch64 has NEON");
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            let baseline = fearless_simd::Fallback::new();
            let $simd = baseline;
            break 'dispatch $simd.vectorize(
                #[inline(always)]
                || $body,
            );
        }
    };
}
pub(crate) use with_simd;

/// Floats in a vector, where there is a token but no name for its type.
pub(crate) fn lanes_of<S: Simd>(_: S) -> usize {
    <S::f32s as SimdBase<S>>::LEN
}

/// Floats in a vector of the token that [`with_simd`] picks.
#[inline]
pub(crate) fn lanes_at(level: Level) -> usize {
    with_simd!(level, simd => lanes_of(simd))
}

/// `level`, or AVX2 if a vector of that holds `floats`. Loads of a wider one would straddle
/// more cache lines. Only for kernels whose bits are the same on every level.
pub(crate) fn narrowed_to(level: Level, floats: usize) -> Level {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = level.as_avx2().filter(|&avx2| floats <= lanes_of(avx2)) {
        return Level::Avx2(avx2);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = floats;
    level
}
