//! Max pooling and its gradient.

use serde::{Deserialize, Serialize};

use crate::Window;

/// `[x] -> y`, or with `gradient`, `[x, dy] -> dx`. All are channels-last.
///
/// Padding is never chosen, NaN always is, and a tie goes to the first tap. The gradient finds
/// the winners again, so that no indices are stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaxPool {
    /// From `x` to `y`.
    pub window: Window,
    /// Channels of each operand.
    pub channels: usize,
    /// Whether this is the backward pass.
    pub gradient: bool,
}

impl crate::Kernel for MaxPool {
    fn work(&self) -> u64 {
        unimplemented!()
    }

    fn run(&self, _: crate::Call<'_, '_>) {
        unimplemented!()
    }
}
