//! Lends parts of the host space to kernels.

#![expect(unsafe_code, reason = "one block of memory is lent out in disjoint parts")]

use core::ptr::NonNull;

use tightfit_kernels::{Call, Level, MAX_INPUTS, MAX_OUTPUTS, Op, Workers};

use crate::{Compute, Space, Span};

/// What every kernel of one run shares.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    /// The instruction set.
    pub level: Level,
    /// The threads.
    pub workers: &'a dyn Workers,
    /// Values that change from run to run.
    pub scalars: &'a [f32],
    /// The key of this run's random numbers.
    pub seed: u64,
}

/// Operands that leave the arena, or an output that overlaps another operand.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("a program's operands overlap or lie outside the arena")]
pub struct BadOperands;

/// The memory of [`Space::Host`], which its owner keeps alive.
#[derive(Clone, Copy)]
pub struct Arena(NonNull<[f32]>);

// SAFETY: it is only an address; every use of the memory is `unsafe` and argues for itself.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Arena {
    /// Remembers where the memory is.
    pub fn new(memory: &mut [f32]) -> Self {
        Self(NonNull::from(memory))
    }

    /// The floats of a span, if it is aligned and inside the arena.
    pub fn locate(self, span: Span) -> Result<NonNull<[f32]>, BadOperands> {
        let size = size_of::<f32>() as u64;
        let aligned = span.start.is_multiple_of(size) && span.end.is_multiple_of(size);
        let inside = span.start <= span.end && span.end / size <= self.0.len() as u64;
        if span.space != Space::Host || !aligned || !inside {
            return Err(BadOperands);
        }
        // SAFETY: the offset is inside the memory, as just checked.
        let start = unsafe { self.0.cast::<f32>().add((span.start / size) as usize) };
        Ok(NonNull::slice_from_raw_parts(start, ((span.end - span.start) / size) as usize))
    }

    /// Runs a kernel.
    ///
    /// # Safety
    /// The memory must be alive. Meanwhile, no one else may write an operand or read an output.
    pub unsafe fn compute(
        self,
        op: &Op,
        compute: Compute<'_>,
        environment: Environment<'_>,
    ) -> Result<(), BadOperands> {
        let Compute { inputs, outputs, scratch, tile, .. } = compute;
        let written = || outputs.iter().chain([&scratch]).map(|place| place.span(tile));
        let read = || inputs.iter().map(|place| place.span(tile));
        let clashes = |(index, span): (usize, Span)| {
            written().skip(index + 1).chain(read()).any(|other| span.overlaps(&other))
        };
        let too_many = inputs.len() > MAX_INPUTS || outputs.len() > MAX_OUTPUTS;
        if too_many || written().enumerate().any(clashes) {
            return Err(BadOperands);
        }

        let mut sources: [&[f32]; MAX_INPUTS] = Default::default();
        for (slot, span) in sources.iter_mut().zip(read()) {
            // SAFETY: in bounds, and written neither by this kernel nor, as promised, by others.
            *slot = unsafe { self.locate(span)?.as_ref() };
        }
        let mut targets: [&mut [f32]; MAX_OUTPUTS + 1] = Default::default();
        for (slot, span) in targets.iter_mut().zip(written()) {
            // SAFETY: in bounds, apart from the other operands, and ours alone as promised.
            *slot = unsafe { self.locate(span)?.as_mut() };
        }
        let scratch = core::mem::take(&mut targets[outputs.len()]);
        op.kernel().run(Call {
            level: environment.level,
            workers: environment.workers,
            inputs: &sources[..inputs.len()],
            outputs: &mut targets[..outputs.len()],
            scratch,
            first_row: tile.first_row as usize,
            rows: tile.rows as usize,
            piece: compute.piece(),
            scalars: environment.scalars,
            seed: environment.seed,
        });
        Ok(())
    }
}
