//! A sparse linear map along one axis: resizing, average pooling, reflection and gathering.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// `[x] -> y`, where `y[o, j, i]` sums `weight * x[o, source, i]` over the taps of `j`, in order.
///
/// A position with no taps is 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resample {
    /// The product of one row's extents before the axis.
    pub outer: usize,
    /// The axis's extent in `x`.
    pub extent: usize,
    /// The product of the extents after the axis.
    pub inner: usize,
    /// For each position of `y`, where its `taps` end.
    pub ends: Vec<u32>,
    /// Pairs of source and weight.
    pub taps: Vec<(u32, f32)>,
}

impl crate::Kernel for Resample {
    fn work(&self) -> u64 {
        unimplemented!()
    }

    fn run(&self, _: crate::Call<'_, '_>) {
        unimplemented!()
    }
}
