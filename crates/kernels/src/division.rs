//! Going below one row: how an op's work divides into pieces that each touch part of an operand.
//!
//! The work is a run of *units*, and a piece is any range of them. Pieces give the same bits as a
//! whole call, wherever they are cut.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{MAX_INPUTS, MAX_OUTPUTS};

/// What the units of a division run along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Axis {
    /// The outermost axis of a row, such as the lines of an image. A call has one row.
    Lines,
    /// The outermost axis of a convolution's weights, which alone are a band. A call has any rows.
    Channels,
}

/// The part of an op's work that one call does.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    /// Which of the op's divisions.
    pub axis: Axis,
    /// Not empty, and within [`Division::units`].
    pub units: Range<usize>,
}

/// One way to divide an op.
///
/// Either all outputs are bands, or none is. If they are, pieces may run in any order and may
/// overlap. If not, the pieces of a row must cover its units once and in order, and the outputs
/// are complete after the last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Division {
    /// How many units there are; at least 2.
    pub units: usize,
    /// For each input, what a piece is given.
    pub inputs: [Reach; MAX_INPUTS],
    /// For each output, what a piece is given. A band has no margins.
    pub outputs: [Reach; MAX_OUTPUTS],
    /// Whether the scratch must stay as it is from one piece of a row to the next.
    pub carries: bool,
}

impl Division {
    /// A division into `units`, with the operands in order. It is None if there are too few units.
    pub fn new(units: usize, inputs: &[Reach], outputs: &[Reach]) -> Option<Self> {
        let mut division = Self {
            units,
            inputs: [Reach::Whole; MAX_INPUTS],
            outputs: [Reach::Whole; MAX_OUTPUTS],
            carries: false,
        };
        division.inputs[..inputs.len()].copy_from_slice(inputs);
        division.outputs[..outputs.len()].copy_from_slice(outputs);
        (units > 1).then_some(division)
    }
}

/// The part of an operand that a piece is given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// All of it.
    Whole,
    /// The floats of its units and a margin on each side, as far as the operand goes.
    Band {
        /// Floats for each unit.
        pitch: usize,
        /// Floats before those of the first unit, and after those of the last.
        margins: [usize; 2],
    },
}

impl Reach {
    /// A band of an operand of `len` floats, widened if need be so that the last unit reaches its
    /// end.
    pub fn band(units: usize, pitch: usize, [before, after]: [usize; 2], len: usize) -> Self {
        let after = after.max(len.saturating_sub(units * pitch));
        Self::Band { pitch, margins: [before.min(units * pitch), after.min(len)] }
    }

    /// The floats that a piece is given, of an operand of `len`.
    pub fn floats(self, units: &Range<usize>, len: usize) -> Range<usize> {
        let Self::Band { pitch, margins: [before, after] } = self else { return 0..len };
        let end = len.min(units.end * pitch + after);
        (units.start * pitch).saturating_sub(before).min(end)..end
    }
}
