//! Dividing a map along its first dim of more than one place. Each place is a unit.

use core::ops::Range;

use super::Map;
use super::fold::Leaves;
use super::plan::Plan;
use super::space::{PerAxis, Space};
use crate::{Division, MAX_INPUTS, Reach};

/// The most floats that a fold may carry between pieces. Whole calls pay for that scratch too.
const MOST_CARRIED: usize = 8192;

/// How many floats of each operand come before those that a call is given.
#[derive(Clone, Copy, Default)]
pub(super) struct Origins {
    pub(super) inputs: [usize; MAX_INPUTS],
    pub(super) outputs: usize,
}

/// What a piece of a map is.
#[derive(Clone, Copy)]
pub(super) enum Pieces {
    /// The dim is kept, so a piece is a smaller map.
    Bands,
    /// The dim is folded, so a piece takes the leaves that start in it.
    Leaves(LeafLength),
}

/// A leaf is `parts / parts_per_unit` units long.
#[derive(Clone, Copy)]
pub(super) struct LeafLength {
    parts: usize,
    parts_per_unit: usize,
    /// Floats that are carried from piece to piece.
    carried: usize,
}

impl LeafLength {
    /// The leaves of a sequence that start in `units`.
    pub(super) fn starting_in(self, units: &Range<usize>) -> Range<usize> {
        let before = |unit: usize| (unit * self.parts_per_unit).div_ceil(self.parts);
        before(units.start)..before(units.end)
    }

    /// How many units a leaf may reach past the one that it starts in.
    fn overhang(self) -> usize {
        (self.parts - 1).div_ceil(self.parts_per_unit)
    }
}

impl Pieces {
    /// None if the map does not divide. `plan` is for one row.
    pub(super) fn new(map: &Map, plan: &Plan) -> Option<Self> {
        let dim = map.dims.iter().position(|&extent| extent > 1)?;
        if map.fold.is_none_or(|fold| fold.axes >> dim & 1 == 0) {
            // Bands that later rows continue could not be run twice.
            return (!map.folds_rows()).then_some(Self::Bands);
        }
        let (Plan { space, cut, .. }, leaves) = (plan, Leaves::new(map, plan));
        let (axis, carried) = (space.folded.start, leaves.footprint.carried(leaves.blocks()));
        let parts = leaves.chunks_per_leaf * if cut.axis == axis { cut.span } else { 1 };
        let parts_per_unit = cut.chunks(space, axis + 1..space.folded.end);
        let length = LeafLength { parts, parts_per_unit, carried };
        (leaves.per_sequence > 1 && carried <= MOST_CARRIED).then_some(Self::Leaves(length))
    }

    /// Floats of scratch that last from one piece to the next.
    pub(super) fn carried(self) -> usize {
        match self {
            Self::Bands => 0,
            Self::Leaves(length) => length.carried,
        }
    }

    /// The axis of `space` that the units run along.
    fn axis(self, space: &Space) -> usize {
        match self {
            Self::Bands => 1,
            Self::Leaves(_) => space.folded.start,
        }
    }

    pub(super) fn division(self, map: &Map, space: &Space) -> Option<Division> {
        let axis = self.axis(space);
        let units = space.extents[axis];
        let mut division = Division::new(units, &[], &[])?;
        let overhang = match self {
            Self::Bands => {
                let band = Reach::band(units, space.output_strides[axis], [0, 0], space.output_len);
                division.outputs[..map.results.len()].fill(band);
                0
            }
            Self::Leaves(length) => {
                division.carries = true;
                length.overhang()
            }
        };
        for (reach, strides) in division.inputs.iter_mut().zip(&space.input_strides) {
            let (pitch, len) = (strides[axis], row_reach(space, strides));
            let is_outermost = len <= units * pitch;
            if is_outermost {
                *reach = Reach::band(units, pitch, [0, overhang * pitch], len.max(strides[0]));
            }
        }
        Some(division)
    }
}

/// How many floats of an input one row spans.
pub(super) fn row_reach(space: &Space, strides: &PerAxis) -> usize {
    1 + (1..space.rank).map(|axis| (space.extents[axis] - 1) * strides[axis]).sum::<usize>()
}
