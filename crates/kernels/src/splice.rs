//! Copies of runs: concatenation, slicing and zero padding.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::tasks::{Block, for_each_block};
use crate::{Call, Kernel};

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

impl Kernel for Splice {
    fn work(&self) -> u64 {
        (self.lines * (7 * self.width + 20 * self.parts.len())) as u64
    }

    fn run(&self, call: Call<'_, '_>) {
        let [output] = call.outputs else { panic!("a splice has one output") };
        let (inputs, lines) = (call.inputs, call.rows * self.lines);
        assert_eq!(output.len(), lines * self.width, "length of the output");
        assert_eq!(inputs.len(), self.parts.len(), "number of inputs");
        let mut end = 0;
        for (part, input) in self.parts.iter().zip(inputs) {
            assert_eq!(input.len(), lines * part.width, "length of an input");
            assert!(part.from + part.len <= part.width && part.to >= end, "a misplaced part");
            end = part.to + part.len;
        }
        assert!(end <= self.width, "a misplaced part");

        let has_gaps = self.parts.iter().map(|part| part.len).sum::<usize>() < self.width;
        let work = self.work() * call.rows as u64;
        for_each_block(call.workers, work, output, self.width, &|block, target| {
            // A block is in cache, so clearing it all costs less than finding the gaps.
            if has_gaps {
                target.fill(0.0);
            }
            for (part, input) in self.parts.iter().zip(inputs) {
                part.copy(input, &block, target);
            }
        });
    }
}

impl Part {
    /// Copies what falls inside `block`, whose floats are `target`.
    fn copy(&self, input: &[f32], Block { lines, columns }: &Block, target: &mut [f32]) {
        let (start, end) = (self.to.max(columns.start), (self.to + self.len).min(columns.end));
        if start >= end {
            return;
        }
        let (from, to, len) = (self.from + start - self.to, start - columns.start, end - start);
        let sources = input[lines.start * self.width..].chunks_exact(self.width);
        let runs = sources.zip(target.chunks_exact_mut(columns.len()));
        let runs = runs.map(|(source, target)| (&source[from..][..len], &mut target[to..][..len]));
        match len {
            1 => runs.for_each(|(source, target)| target[0] = source[0]),
            2..4 => runs.for_each(copy_ends::<2>),
            4..8 => runs.for_each(copy_ends::<4>),
            8..=16 => runs.for_each(copy_ends::<8>),
            _ => runs.for_each(|(source, target)| target.copy_from_slice(source)),
        }
    }
}

/// Copies a run of `N` to `2 * N` floats as its two ends, which saves a call to `memcpy`.
fn copy_ends<const N: usize>((source, target): (&[f32], &mut [f32])) {
    let last = source.len() - N;
    target[..N].copy_from_slice(&source[..N]);
    target[last..][..N].copy_from_slice(&source[last..][..N]);
}
