//! How a convolution divides, and what is left of it in a piece.

use core::ops::Range;

use fearless_simd::Level;

use super::channels::Channels;
use super::leaves::Leaves;
use super::vector::MAX_LANES;
use super::{Conv, Pass, image_pass, pairs, repeats, runs, winograd};
use crate::dispatch::lanes_at;
use crate::lines::Lines;
use crate::{Axis, Division, Piece, Reach};

/// What one call computes.
pub(super) struct Portion {
    /// The convolution between the pixels that the call is given.
    pub conv: Conv,
    /// The output channels whose weights it is given.
    pub filters: Range<usize>,
    /// That of the whole convolution.
    pub way: Way,
}

/// How a convolution is computed. It follows from the shape alone.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Direct,
    Winograd,
    Repeats,
    /// In [`pairs`] if a vector holds a pixel, and otherwise directly.
    Pairs,
    /// In [`runs`] if a pixel leaves lanes idle, and otherwise directly.
    Runs,
}

impl Way {
    pub fn of(conv: &Conv) -> Self {
        match conv {
            _ if winograd::suits(conv) => Self::Winograd,
            _ if repeats::suits(conv) => Self::Repeats,
            _ if pairs::suits(conv) => Self::Pairs,
            _ if runs::suits(conv) => Self::Runs,
            _ => Self::Direct,
        }
    }
}

impl Portion {
    /// `conv` must be flattened, as everywhere in this file.
    pub fn new(conv: Conv, piece: Option<&Piece>) -> Self {
        let whole = Self { way: Way::of(&conv), ..Self::direct(conv) };
        match piece {
            None => whole,
            Some(Piece { axis: Axis::Lines, units }) => {
                let window = lines(&conv).expect("the lines do not divide").crop(units);
                Self { conv: Conv { window, ..conv }, ..whole }
            }
            Some(Piece { axis: Axis::Channels, units }) => {
                let unit = filters_per_unit(&conv);
                let filters = units.start * unit..conv.output_channels.min(units.end * unit);
                assert!(!filters.is_empty(), "no such piece: {units:?}");
                Self { filters, ..whole }
            }
        }
    }

    pub fn direct(conv: Conv) -> Self {
        Self { conv, filters: 0..conv.output_channels, way: Way::Direct }
    }

    pub fn is_paired(&self, level: Level) -> bool {
        let Channels { width, lanes, .. } = Channels::new(self, level);
        self.way == Way::Pairs && width <= lanes
    }

    pub fn is_in_runs(&self, level: Level) -> bool {
        self.way == Way::Runs && !self.conv.input_channels.is_multiple_of(lanes_at(level))
    }

    /// Floats that it is given of `w`.
    pub fn weights(&self) -> usize {
        super::checked_product([self.filters.len(), self.conv.filter_len()])
    }

    /// The [columns](super::channels::Channels) that it computes.
    pub fn columns(&self) -> Range<usize> {
        let Conv { input_channels, output_channels, groups, pass, .. } = self.conv;
        let (inputs, outputs) = (input_channels / groups, output_channels / groups);
        let Range { start, end } = self.filters;
        match pass {
            Pass::InputGradient => start / outputs * inputs..end.div_ceil(outputs) * inputs,
            Pass::Forward | Pass::WeightGradient => start..end,
        }
    }

    /// The source channels of each group that it sums over.
    pub fn depth(&self) -> Range<usize> {
        let Conv { input_channels, output_channels, groups, pass, .. } = self.conv;
        match pass {
            Pass::InputGradient if groups == 1 => self.filters.clone(),
            Pass::InputGradient => 0..output_channels / groups,
            Pass::Forward | Pass::WeightGradient => 0..input_channels / groups,
        }
    }
}

/// See [`Kernel::division`](crate::Kernel::division).
pub(super) fn division(conv: &Conv, axis: Axis) -> Option<Division> {
    let (units, [x, w, y]) = match axis {
        Axis::Lines => {
            let lines = lines(conv)?;
            let (x, y) = (lines.input(conv.input_channels), lines.output(conv.output_channels));
            (lines.units, [x, Reach::Whole, y])
        }
        Axis::Channels => {
            let (unit, filter) = (filters_per_unit(conv), conv.filter_len());
            let units = conv.output_channels.div_ceil(unit);
            let w = Reach::band(units, unit * filter, [0; 2], conv.output_channels * filter);
            (units, [Reach::Whole, w, Reach::Whole])
        }
    };
    let (factors, result) = conv.pass.operands([x, w, y]);
    let mut division = Division::new(units, &factors, &[result])?;
    if conv.epilogue.addend {
        let by_channel = usize::from(conv.epilogue.scale) + usize::from(conv.epilogue.bias);
        division.inputs[factors.len() + by_channel] = result;
    }
    Some(division)
}

pub(super) fn lines(conv: &Conv) -> Option<Lines> {
    let unit = if winograd::suits(conv) { winograd::TILE } else { 1 };
    let lines = match conv.pass {
        Pass::Forward => Lines::forward(conv.window),
        Pass::InputGradient => Lines::backward(conv.window),
        Pass::WeightGradient => {
            // A piece finishes each leaf that starts in it.
            let (lines, leaves) = (Lines::forward(conv.window)?, Leaves::new(conv));
            (!leaves.chained).then(|| lines.running_on(leaves.size[lines.axis] - unit))
        }
    };
    Some(lines?.in_units_of(unit))
}

/// Output channels in a unit of [`Axis::Channels`]. That of the input gradient is a multiple of
/// the others', so that all passes can share a loop.
pub(super) fn filters_per_unit(conv: &Conv) -> usize {
    if conv.groups > 1 {
        return MAX_LANES.next_multiple_of(conv.output_channels / conv.groups);
    }
    let backward = &Conv { pass: Pass::InputGradient, ..*conv };
    let chunk = match winograd::suits(backward) {
        true => winograd::image_pass::chunk_depth(backward),
        false => image_pass::chunk_depth(backward),
    };
    let vectors_fit = chunk >= conv.output_channels || chunk.is_multiple_of(MAX_LANES);
    if conv.pass != Pass::InputGradient && vectors_fit { MAX_LANES } else { chunk }
}
