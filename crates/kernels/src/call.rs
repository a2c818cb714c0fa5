//! What a kernel borrows.

use core::ops::Range;

use fearless_simd::Level;

use crate::{Axis, Division, Kernel, Piece};

/// A fixed set of threads.
///
/// # Safety
/// Kernels hand out memory by task and by worker, so `for_each` must do exactly as it says.
pub unsafe trait Workers: Sync {
    /// How many there are, the caller included.
    fn count(&self) -> usize;

    /// Calls `job(task, worker)` once for each task in `0..tasks`, in any order, and returns when
    /// all are done. Calls that overlap in time have different `worker`s, all below `count()`.
    fn for_each(&self, tasks: usize, job: &(dyn Fn(usize, usize) + Sync));
}

/// The calling thread alone.
pub struct Serial;

// SAFETY: each task runs once, and none overlap.
unsafe impl Workers for Serial {
    fn count(&self) -> usize {
        1
    }

    fn for_each(&self, tasks: usize, job: &(dyn Fn(usize, usize) + Sync)) {
        (0..tasks).for_each(|task| job(task, 0));
    }
}

/// One tile's operands. A per-sample operand holds `rows` samples, one after another.
pub struct Call<'a, 'b> {
    /// The instruction set to use.
    pub level: Level,
    /// The threads to use.
    pub workers: &'a dyn Workers,
    /// The op's inputs, in its order.
    pub inputs: &'a [&'b [f32]],
    /// The op's outputs, in its order.
    pub outputs: &'a mut [&'b mut [f32]],
    /// At least [`Kernel::scratch`](crate::Kernel::scratch) floats, with any contents.
    pub scratch: &'a mut [f32],
    /// The place of the tile's first sample in its batch.
    pub first_row: usize,
    /// Samples in the tile; 1 for an op with no per-sample operand.
    pub rows: usize,
    /// If only part of the work is wanted. Each operand is then what its
    /// [`Reach`](crate::Reach) gives.
    pub piece: Option<Piece>,
    /// Values that change from step to step, such as the learning rate.
    pub scalars: &'a [f32],
    /// The key of this step's random numbers.
    pub seed: u64,
}

impl Call<'_, '_> {
    /// The units of the piece, if there is one, and the division along lines that they are of.
    ///
    /// # Panics
    /// If the piece is not one of that division.
    pub(crate) fn lines(&self, op: &dyn Kernel) -> Option<(Range<usize>, Division)> {
        let Piece { axis, units } = self.piece.clone()?;
        assert!(axis == Axis::Lines && self.rows == 1, "a piece must be lines of one row");
        let division = op.division(axis).expect("the op does not divide");
        assert!(!units.is_empty() && units.end <= division.units, "no such units");
        Some((units, division))
    }
}
