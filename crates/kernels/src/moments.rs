//! Batch statistics.

use serde::{Deserialize, Serialize};

/// `[x] -> [mean, biased variance]` of each channel, over all pixels of all rows.
///
/// The outputs hold the statistics of the rows so far, and each row is merged into them in turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    /// Pixels in one row of the channels-last `x`.
    pub pixels: usize,
    /// Channels of `x`.
    pub channels: usize,
}

impl crate::Kernel for Moments {
    fn work(&self) -> u64 {
        unimplemented!()
    }

    fn run(&self, _: crate::Call<'_, '_>) {
        unimplemented!()
    }
}
