//! Copies of runs: concatenation, slicing and zero padding.

use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::tasks::{Block, for_each_block};
use crate::{Axis, Call, Division, Kernel, Reach};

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
        work_of(self.lines, self.width, &self.parts)
    }

    /// A unit is a line, or a float of the output if there is only one line.
    fn division(&self, axis: Axis) -> Option<Division> {
        let Self { lines, width, ref parts } = *self;
        if axis != Axis::Lines || lines == 1 && parts.len() > 1 {
            return None;
        }
        let (units, pitch) = if lines == 1 { (width, 1) } else { (lines, width) };
        let output = Reach::band(units, pitch, [0, 0], lines * width);
        let mut division = Division::new(units, &[], &[output])?;
        for (reach, part) in division.inputs.iter_mut().zip(parts) {
            *reach = match lines {
                1 => part.reach_of_floats(width),
                _ => Reach::band(lines, part.width, [0, 0], lines * part.width),
            };
        }
        Some(division)
    }

    fn run(&self, call: Call<'_, '_>) {
        match (call.lines(self), &self.parts[..]) {
            (None, parts) => splice(call.rows * self.lines, self.width, parts, call),
            (Some((lines, _)), parts) if self.lines > 1 => {
                splice(lines.len(), self.width, parts, call);
            }
            (Some((columns, division)), [part]) => {
                let given = division.inputs[0].floats(&columns, part.width);
                splice(1, columns.len(), &[part.within(given, &columns)], call);
            }
            (Some((columns, _)), parts) => splice(1, columns.len(), parts, call),
        }
    }
}

fn work_of(lines: usize, width: usize, parts: &[Part]) -> u64 {
    (lines * (7 * width + 20 * parts.len())) as u64
}

fn splice(lines: usize, width: usize, parts: &[Part], call: Call<'_, '_>) {
    let (inputs, [output]) = (call.inputs, call.outputs) else { panic!("a splice has one output") };
    assert_eq!(output.len(), lines * width, "length of the output");
    assert_eq!(inputs.len(), parts.len(), "number of inputs");
    let mut end = 0;
    for (part, input) in parts.iter().zip(inputs) {
        assert_eq!(input.len(), lines * part.width, "length of an input");
        assert!(part.from + part.len <= part.width && part.to >= end, "a misplaced part");
        end = part.to + part.len;
    }
    assert!(end <= width, "a misplaced part");

    let has_gaps = parts.iter().map(|part| part.len).sum::<usize>() < width;
    for_each_block(call.workers, work_of(lines, width, parts), output, width, &|block, target| {
        // A block is in cache, so clearing it all costs less than finding the gaps.
        if has_gaps {
            target.fill(0.0);
        }
        for (part, input) in parts.iter().zip(inputs) {
            part.copy(input, &block, target);
        }
    });
}

impl Part {
    /// What a piece needs of the input, if a unit is one of the `width` floats of a single line.
    fn reach_of_floats(&self, width: usize) -> Reach {
        let margins = [self.to.saturating_sub(self.from), self.from.saturating_sub(self.to)];
        if margins[0] < self.width {
            Reach::band(width, 1, margins, self.width)
        } else {
            Reach::Whole
        }
    }

    /// What is left of it between the `given` floats of its input and some `columns` of the output.
    fn within(&self, given: Range<usize>, columns: &Range<usize>) -> Self {
        let (start, end) = (self.to.max(columns.start), (self.to + self.len).min(columns.end));
        if start >= end {
            return Self { width: given.len(), from: 0, to: 0, len: 0 };
        }
        let from = self.from + start - self.to - given.start;
        Self { width: given.len(), from, to: start - columns.start, len: end - start }
    }

    /// Copies what falls inside `block`, whose floats are `target`.
    fn copy(&self, input: &[f32], Block { lines, columns }: &Block, target: &mut [f32]) {
        let Self { from, to, len, .. } = self.within(0..self.width, columns);
        if len == 0 {
            return;
        }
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
