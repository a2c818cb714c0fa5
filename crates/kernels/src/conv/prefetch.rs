//! Asking for memory before it is needed.

use core::cell::Cell;
use core::ops::Range;

use super::vector::MAX_LANES;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch(address: *const f32) {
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

/// Evenly spaced cache lines.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    at: *const f32,
    step: usize,
}

impl Stream {
    /// Prefetches the next line.
    #[inline(always)]
    pub fn advance(&mut self) {
        prefetch(self.at);
        self.at = self.at.wrapping_add(self.step);
    }
}

/// Some channels of the pixels that come next in an image.
pub(super) struct Stripe {
    first: Stream,
    /// Cache lines in each pixel.
    lines: usize,
}

impl Stripe {
    /// `first` is the part of `image` in the first pixel, and may lie past its end.
    pub fn new(image: &[f32], first: Range<usize>, step: usize) -> Self {
        let at = image.as_ptr().wrapping_add(first.start);
        Self { first: Stream { at, step }, lines: first.len().div_ceil(MAX_LANES) }
    }
}

/// What the next products will read. Each tile takes a stream, and fetches a line with each term,
/// so that memory works while the processor does.
pub(super) struct Upcoming {
    stripes: [Stripe; 2],
    taken: Cell<usize>,
}

impl Upcoming {
    pub fn new(stripes: [Stripe; 2]) -> Self {
        Self { stripes, taken: Cell::new(0) }
    }

    #[inline(always)]
    pub fn take(&self) -> Option<Stream> {
        let mut line = self.taken.replace(self.taken.get() + 1);
        for Stripe { first, lines } in &self.stripes {
            if line < *lines {
                return Some(Stream { at: first.at.wrapping_add(line * MAX_LANES), ..*first });
            }
            line -= lines;
        }
        None
    }
}
