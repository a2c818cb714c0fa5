//! Estimated seconds, from the speeds of a device.

use std::ops::Add;

use crate::Job;
use crate::problem::Problem;
use crate::turns::{Portion, Turns, band_bytes};

/// The speeds of a machine. The default is a desktop core beside a modest SSD.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Device {
    /// Multiply-adds a second of a dense convolution, on one thread.
    pub work_per_second: f64,
    /// From the disk, in long runs.
    pub read_bytes_per_second: f64,
    /// To the disk, in long runs.
    pub write_bytes_per_second: f64,
    /// What each read or write takes besides.
    pub latency_seconds: f64,
}

impl Default for Device {
    fn default() -> Self {
        Self {
            work_per_second: 40e9,
            read_bytes_per_second: 400e6,
            write_bytes_per_second: 400e6,
            latency_seconds: 100e-6,
        }
    }
}

/// Starting a kernel.
const CALL_SECONDS: f64 = 4e-6;
/// Gathering its workers, and waiting for the last. A call too short to repay that runs on one.
const MEETING_SECONDS: f64 = 12e-6;
/// The work of a byte that all rows share: each call repacks weights, or rewrites their gradient.
const SHARED_BYTE: f64 = 13.0;
/// A turn's operands over this size, for each worker, have left the cache when they are next read.
const CACHE_BYTES: u64 = 2 << 20;
/// The work of a byte from further away, as far as prefetching does not hide it. All workers share
/// that bandwidth.
const UNCACHED_BYTE: f64 = 1.0;
/// The work of a byte of a large value that waits between stages. No size of tile spares it.
const COLD_BYTE: f64 = 3.0;
/// The work of a byte that moves to or from a file: its checksum, and the system's share.
const MOVED_BYTE: f64 = 4.0;

/// One call of a kernel.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    pub work: f64,
    /// Operands that all rows share, if the kernel runs for each row.
    pub shared_bytes: u64,
    /// The other operands.
    pub own_bytes: u64,
}

impl Effort {
    pub(crate) fn seconds(self, job: &Job) -> f64 {
        let uncached = self.own_bytes.saturating_sub(CACHE_BYTES * job.threads as u64);
        let speed = job.device.work_per_second;
        let alone = (self.work + self.shared_bytes as f64 * SHARED_BYTE) / speed;
        let together = alone / job.threads as f64 + MEETING_SECONDS;
        CALL_SECONDS + alone.min(together) + uncached as f64 * UNCACHED_BYTE / speed
    }
}

/// Touching `bytes` of a value whose `whole_bytes` stay in memory from stage to stage.
pub(crate) fn cold_seconds(job: &Job, bytes: u64, whole_bytes: u64) -> f64 {
    let is_cold = whole_bytes > CACHE_BYTES * job.threads as u64;
    let work = if is_cold { bytes as f64 * COLD_BYTE } else { 0.0 };
    work / job.threads as f64 / job.device.work_per_second
}

/// Running a node on the whole batch.
pub(crate) fn compute(
    problem: &Problem,
    index: usize,
    turns: Turns,
    portion: Option<Portion>,
) -> f64 {
    let node = &problem.graph.nodes[index];
    let batched = problem.graph.is_batched(node);
    let (rows, tile_rows) = if batched { (problem.job.batch, turns.tiling.rows) } else { (1, 1) };
    let calls = f64::from(rows.div_ceil(tile_rows) * turns.tiling.pieces);
    let work = problem.work[index] as f64 * portion.map_or(1.0, Portion::repetition);
    let mut effort = Effort { work: work * f64::from(rows) / calls, ..Effort::default() };
    for (operand, id) in node.operands().enumerate() {
        let band = portion.and_then(|portion| portion.band(operand));
        let bytes = band.map_or(u64::MAX, band_bytes).min(problem.row_bytes(id));
        match batched && !problem.is_batched(id) {
            true => effort.shared_bytes += bytes,
            false => effort.own_bytes += bytes * u64::from(tile_rows),
        }
    }
    calls * effort.seconds(&problem.job)
}

/// Bytes on their way between memory and a file.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub bytes: u64,
    pub requests: u32,
    pub is_write: bool,
}

impl Traffic {
    /// What it adds to each timeline.
    pub(crate) fn load(self, job: &Job) -> Load {
        let Device { work_per_second, latency_seconds, .. } = job.device;
        let speed = match self.is_write {
            true => job.device.write_bytes_per_second,
            false => job.device.read_bytes_per_second,
        };
        let bytes = self.bytes as f64;
        Load {
            compute: bytes * MOVED_BYTE / work_per_second / job.threads as f64,
            transfer: bytes / speed + f64::from(self.requests) * latency_seconds,
        }
    }
}

/// The two timelines of one stage.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub compute: f64,
    pub transfer: f64,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { compute: self.compute + other.compute, transfer: self.transfer + other.transfer }
    }
}

impl Load {
    /// The longer timeline hides the shorter, the better the further transfers run ahead.
    pub(crate) fn seconds(self, turns: u32, lookahead: u32) -> f64 {
        let exposed = match lookahead {
            0 => 1.0,
            depth => (0.15 / f64::from(depth) + 0.5 / f64::from(turns)).min(1.0),
        };
        self.compute.max(self.transfer) + exposed * self.compute.min(self.transfer)
    }
}
