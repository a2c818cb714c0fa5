//! Asking for memory before it is needed.

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const f32) {
    // The hint for the second cache is slower on Zen 5, even for lines that are needed late.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses nothing, and x86-64 has SSE.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    // The intrinsic is not stable.
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch accesses nothing, and never faults.
    unsafe {
        core::arch::asm!(
            "prfm pldl2keep, [{}]",
            in(reg) address.addr(),
            options(nomem, nostack, preserves_flags),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// As [`prefetch`], for a line that will be written. That takes it from another core in one trip.
#[inline(always)]
pub(crate) fn prefetch_to_write(address: *const f32) {
    // The intrinsic needs a feature that is not stable.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses nothing, and a processor without this one skips it.
    unsafe {
        core::arch::asm!(
            "prefetchw [{}]",
            in(reg) address.addr(),
            options(nomem, nostack, preserves_flags),
        );
    }
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(address);
}

/// For a kernel that writes `output` in order, and has reached `at`. Stores alone would wait for
/// each line that another core has used.
#[inline(always)]
pub(crate) fn prefetch_ahead(output: &[f32], at: usize) {
    const FLOATS: usize = 768;
    prefetch_to_write(output.as_ptr().wrapping_add(at + FLOATS));
}

/// The most floats to [`claim`] at once: they should still be in the cache when written.
pub(crate) const CLAIM_FLOATS: usize = 64 << 10;

/// Whether a task gains from [claiming](claim) its `part` of an output of `whole` floats, whose
/// last readers may have been other workers. Arm's cores notice a stream of stores by themselves.
pub(crate) fn claim_pays(part: usize, whole: usize) -> bool {
    const FEWEST_FLOATS: usize = 8 << 10;
    cfg!(target_arch = "x86_64") && (FEWEST_FLOATS..whole).contains(&part)
}

/// Takes floats that will all be overwritten from the caches of other cores, and may clear them.
///
/// A string store does not fetch its lines. Between two dies of an EPYC, it takes a fifth of the
/// time of other stores, however those are prefetched.
pub(crate) fn claim(floats: &mut [f32]) {
    // `fill` leaves the choice of instructions to the C library.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it writes zeros to the slice alone, upwards since the direction flag is clear.
    unsafe {
        core::arch::asm!(
            "rep stosb",
            inout("rdi") floats.as_mut_ptr() => _,
            inout("rcx") size_of_val(floats) => _,
            in("al") 0_u8,
            options(nostack, preserves_flags),
        );
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = floats;
}
