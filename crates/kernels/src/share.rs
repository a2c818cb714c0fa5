//! Sharing work, outputs and scratch among workers.

use core::marker::PhantomData;
use core::ops::Range;

use crate::Workers;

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

/// A slice whose disjoint parts are written by several workers at once.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a> {
    start: *mut f32,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the floats are reached only through `unsafe` code, which keeps the workers apart.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    pub(crate) fn new(slice: &'a mut [f32]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    pub(crate) fn len(self) -> usize {
        self.len
    }

    /// The first float, for parts that are not contiguous.
    pub(crate) fn as_ptr(self) -> *mut f32 {
        self.start
    }

    /// # Safety
    /// Nothing else may use `range` while the result lives.
    #[inline(always)]
    pub(crate) unsafe fn part(self, range: Range<usize>) -> &'a mut [f32] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's promise.
        unsafe { core::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}

/// Runs `job(task, scratch)` for each task, lending each worker `each` floats of `scratch`.
pub(crate) fn for_each_task(
    workers: &dyn Workers,
    tasks: usize,
    scratch: &mut [f32],
    each: usize,
    job: impl Fn(usize, &mut [f32]) + Sync,
) {
    let scratch = Shared::new(scratch);
    workers.for_each(tasks, &|task, worker| {
        // SAFETY: calls that overlap in time have different workers.
        job(task, unsafe { scratch.part(worker * each..(worker + 1) * each) });
    });
}
