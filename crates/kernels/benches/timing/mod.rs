//! What the benchmarks share.

use rustix::time::{ClockId, clock_gettime};
use tightfit_kernels::{Level, Serial, Workers};

/// Has the work cut up as for two workers, but does all of it on the thread that is timed.
pub struct AsIfTwo;

// SAFETY: each task runs once, and none overlap.
#[expect(unsafe_code, reason = "the trait is unsafe")]
unsafe impl Workers for AsIfTwo {
    fn count(&self) -> usize {
        2
    }

    fn for_each(&self, tasks: usize, job: &(dyn Fn(usize, usize) + Sync)) {
        Serial.for_each(tasks, job);
    }
}

/// The least processor time, in seconds, that `job` takes in several runs.
pub fn best_time(mut job: impl FnMut()) -> f64 {
    let now = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
    };
    let (start, mut best, mut runs) = (now(), f64::INFINITY, 0);
    while runs < 4 || now() - start < 0.025 {
        let before = now();
        job();
        (best, runs) = (best.min(now() - before), runs + 1);
    }
    best
}

/// Random floats, of which those from the returned index on start at a cache line.
pub fn aligned_floats(len: usize) -> (Vec<f32>, usize) {
    let mut floats: Vec<f32> = (0..len + 16).map(|_| fastrand::f32() - 0.5).collect();
    let start = floats.as_ptr().align_offset(64);
    floats.truncate(start + len);
    (floats, start)
}

/// The levels that this machine has, the best first.
pub fn levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let levels = [
        ("AVX-512", best.as_avx512().map(Level::Avx512)),
        ("AVX2", best.as_avx2().map(Level::Avx2)),
        ("SSE2", best.as_sse2().map(Level::Sse2)),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let levels = [("native", Some(best))];
    levels.into_iter().filter_map(|(name, level)| Some((name, level?))).collect()
}
