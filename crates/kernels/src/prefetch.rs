//! Asking for memory before it is needed.

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses nothing, and x86-64 has SSE.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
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
