//! Copies of runs: concatenation, slicing and zero padding.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// Builds each line of the output from one run of the same line of each input.
///
/// What no part covers is 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Splice {
    /// Lines in one row.
    pub lines: usize,
    /// Floats in a line of the output.
    pub width: usize,
    /// One for each input, in rising order of `to`, without overlap.
    pub parts: Vec<Part>,
}

/// The run that one input gives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Floats in a line of the input.
    pub width: usize,
    /// Where the run starts in the input's line.
    pub from: usize,
    /// Where it starts in the output's line.
    pub to: usize,
    /// Its length.
    pub len: usize,
}

impl crate::Kernel for Splice {
    fn work(&self) -> u64 {
        unimplemented!()
    }

    fn run(&self, _: crate::Call<'_, '_>) {
        unimplemented!()
    }
}
