//! How a stage's loop goes through its work, and what each node touches in one turn.

use std::num::NonZeroU32;

use tightfit_program::{Band, Share, Tiling};

use crate::pace::{Divided, Grain};
use crate::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Turns {
    pub tiling: Tiling,
    /// If there are several pieces, their size.
    pub split: Option<Split>,
}

impl Turns {
    pub(crate) fn of_rows(rows: u32) -> Self {
        Self { tiling: Tiling::of_rows(rows), split: None }
    }
}

/// Pieces of `strides / 2^shift` strides of a chain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Split {
    pub grain: Grain,
    pub chain: u32,
    pub strides: u32,
    pub shift: u32,
}

impl Split {
    pub(crate) fn pieces(self, problem: &Problem) -> u64 {
        let length = problem.paces(self.grain).lengths[self.chain as usize];
        (u64::from(length) << self.shift).div_ceil(self.strides.into())
    }

    /// How a node takes part, if it can.
    pub(crate) fn portion<'a>(self, problem: &'a Problem, node: usize) -> Option<Portion<'a>> {
        let divided = problem.paces(self.grain).nodes[node].as_ref()?;
        let scaled = divided.pace.checked_mul(self.strides)?;
        let units = NonZeroU32::new(scaled >> self.shift)?;
        let fits = divided.reaches.iter().flatten().all(|r| r.step.checked_mul(units).is_some());
        (divided.chain == self.chain && scaled.trailing_zeros() >= self.shift && fits)
            .then_some(Portion { divided, units: Band { step: units, margins: [0; 2] } })
    }
}

/// What a node does in one turn of a loop over pieces.
#[derive(Clone, Copy)]
pub(crate) struct Portion<'a> {
    pub divided: &'a Divided,
    units: Band,
}

impl Portion<'_> {
    /// Takes in enough of the neighbouring units to give an output the margins that its readers
    /// need.
    pub(crate) fn widen(&mut self, operand: usize, needed: Band) {
        let Some(reach) = self.divided.reaches[operand] else { return };
        let margins = needed.margins.map(|floats| floats.div_ceil(reach.step.get()));
        self.units = hull(self.units, Band { margins, ..self.units });
    }

    pub(crate) fn with_margins(self, margins: [u32; 2]) -> Self {
        Self { units: Band { margins, ..self.units }, ..self }
    }

    pub(crate) fn share(self) -> Share {
        Share { axis: self.divided.axis, units: self.divided.units, band: self.units }
    }

    /// The floats of an operand that a turn touches, unless that is all.
    pub(crate) fn band(self, operand: usize) -> Option<Band> {
        Some(self.units.in_floats(self.divided.reaches[operand]?))
    }

    /// The work of all pieces, as a multiple of the node's.
    pub(crate) fn repetition(self) -> f64 {
        let (units, step) = (f64::from(self.divided.units), f64::from(self.units.step.get()));
        let margins: f64 = self.units.margins.iter().map(|&side| f64::from(side)).sum();
        1.0 + margins.min(units) * ((units / step).ceil() - 1.0) / units
    }
}

/// The least band that covers two with the same step.
pub(crate) fn hull(a: Band, b: Band) -> Band {
    Band { margins: [0, 1].map(|side| a.margins[side].max(b.margins[side])), ..a }
}

/// The bytes of a band that is clear of both ends.
pub(crate) fn band_bytes(band: Band) -> u64 {
    4 * (u64::from(band.step.get()) + u64::from(band.margins[0]) + u64::from(band.margins[1]))
}
