//! Estimated seconds, from the speeds of a device.

use crate::problem::Problem;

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

/// Starting a kernel and gathering its workers.
const CALL_SECONDS: f64 = 4e-6;
/// Each call of a batched kernel repacks its weights, or rewrites their gradient.
const SHARED_BYTES_PER_SECOND: f64 = 3e9;
/// A tile's operands over this size, for each worker, have left the cache when they are next read.
const CACHE_BYTES: u64 = 2 << 20;
const MEMORY_BYTES_PER_SECOND: f64 = 10e9;
const DISK_BYTES_PER_SECOND: f64 = 400e6;
const DISK_LATENCY: f64 = 100e-6;

/// Running a node on the whole batch, in tiles of `tile_rows`.
pub(crate) fn compute(problem: &Problem, node: usize, tile_rows: u32) -> f64 {
    let threads = problem.job.threads as f64;
    let row_seconds = problem.work[node] as f64 / problem.job.device.work_per_second / threads;
    let node = &problem.graph.nodes[node];
    if !problem.graph.is_batched(node) {
        return CALL_SECONDS + row_seconds;
    }
    let mut bytes = [0, 0];
    node.operands()
        .for_each(|id| bytes[usize::from(problem.is_batched(id))] += problem.row_bytes(id));
    let [shared, per_row] = bytes;
    let tile_bytes = per_row * u64::from(tile_rows);
    let uncached = tile_bytes.saturating_sub(CACHE_BYTES * problem.job.threads as u64);
    let per_tile = CALL_SECONDS
        + shared as f64 / SHARED_BYTES_PER_SECOND / threads
        + uncached as f64 / MEMORY_BYTES_PER_SECOND;
    let batch = problem.job.batch;
    f64::from(batch.div_ceil(tile_rows)) * per_tile + f64::from(batch) * row_seconds
}

/// Moving `bytes` to or from a file, in `tiles` pieces.
pub(crate) fn transfer(bytes: u64, tiles: u32) -> f64 {
    bytes as f64 / DISK_BYTES_PER_SECOND + f64::from(tiles) * DISK_LATENCY
}

/// The two timelines of one stage.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub compute: f64,
    pub transfer: f64,
}

impl Load {
    /// The longer timeline hides the shorter, the better the further transfers run ahead.
    pub(crate) fn seconds(self, tiles: u32, lookahead: u32) -> f64 {
        let depth = f64::from(lookahead);
        let exposed = (1.0 / (1.0 + 4.0 * depth) + 0.5 / f64::from(tiles)).min(1.0);
        self.compute.max(self.transfer) + exposed * self.compute.min(self.transfer)
    }
}
