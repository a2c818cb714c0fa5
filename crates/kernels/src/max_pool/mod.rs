//! Max pooling and its gradient.

mod gradient;
mod halving;
mod largest;
mod search;

use core::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use serde::{Deserialize, Serialize};

use crate::dispatch::{narrowed_to, with_simd};
use crate::lanes::LANES;
use crate::lines::Lines;
use crate::prefetch::claim_pays;
use crate::tasks::for_each_band;
use crate::{Axis, Call, Division, Gate, Kernel, Window};

/// Stands for a winner that the gate dropped.
const NO_WINNER: u8 = u8::MAX;

/// One pass of max pooling. All operands are channels-last.
///
/// Padding is never chosen, NaN always is, and a tie goes to the first tap.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaxPool {
    /// From `x` to `y`, whatever the pass.
    pub window: Window,
    /// Channels of `x` and `y`.
    pub channels: usize,
    /// What is computed.
    pub pass: PoolPass,
}

/// What a [`MaxPool`] computes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PoolPass {
    /// `[x] -> y`.
    Forward,
    /// `[x, dy] -> dx`, which finds the winners again.
    Gradient,
    /// `[x] -> winners`: for each element of `y` that passes the gate, its tap in one byte.
    Winners(Gate),
    /// `[winners, dy] -> dx`. It has the bits of `Gradient`, or 0 where `x` fails the gate.
    Route,
}

impl Kernel for MaxPool {
    fn work(&self) -> u64 {
        let Self { window, channels, pass } = *self;
        let search = window.output_pixels() * window.taps() * channels.next_multiple_of(LANES) * 6;
        let scatter = (window.input_pixels() * 8 + window.output_pixels() * 90) * channels;
        let in_squares = window.input_pixels() * channels.next_multiple_of(LANES / 2) * 10;
        match pass {
            PoolPass::Gradient => (search + scatter) as u64,
            _ if self.halves() => in_squares as u64,
            PoolPass::Forward | PoolPass::Winners(_) => search as u64,
            PoolPass::Route => scatter as u64,
        }
    }

    fn division(&self, axis: Axis) -> Option<Division> {
        let lines = self.lines().filter(|_| axis == Axis::Lines)?;
        let (x, y) = (lines.input(self.channels), lines.output(self.channels));
        let winners = lines.output(self.winner_floats());
        let dx = Lines::backward(self.window)?.input(self.channels);
        match self.pass {
            PoolPass::Forward => Division::new(lines.units, &[x], &[y]),
            PoolPass::Gradient => Division::new(lines.units, &[x, y], &[dx]),
            PoolPass::Winners(_) => Division::new(lines.units, &[x], &[winners]),
            PoolPass::Route => Division::new(lines.units, &[winners, y], &[dx]),
        }
    }

    fn run(&self, call: Call<'_, '_>) {
        let Some(piece) = &call.piece else {
            return self.run_lines(0..call.rows * self.window.images * self.window.input[0], call);
        };
        let lines = self.lines().expect("the lines do not divide");
        let (cropped, given) = (lines.crop(&piece.units), lines.input_lines(&piece.units));
        let window = if lines.axis == 0 { cropped } else { cropped.transposed() };
        let [start, end] = [piece.units.start, piece.units.end]
            .map(|unit| given.end.min(unit * window.stride[0]) - given.start);
        Self { window, ..*self }.run_lines(start..end, call);
    }
}

impl MaxPool {
    /// Whether a byte can tell all taps apart, as the passes with winners need.
    pub fn can_store_winners(&self) -> bool {
        self.window.taps() <= usize::from(NO_WINNER)
    }

    /// Floats in the winners of one row.
    pub fn winners_len(&self) -> usize {
        self.window.output_pixels() * self.winner_floats()
    }

    fn lines(&self) -> Option<Lines> {
        match self.pass {
            PoolPass::Forward | PoolPass::Winners(_) => Lines::forward(self.window),
            // Even without `x`, windows must keep all their taps, or they would be renumbered.
            PoolPass::Gradient | PoolPass::Route => {
                Lines::backward(self.window).map(Lines::with_windows)
            }
        }
    }

    /// Runs on all operands, of which `dx` has only the lines in `band`.
    fn run_lines(&self, band: Range<usize>, call: Call<'_, '_>) {
        self.check_operands(band.len(), &call);
        let (level, work) =
            (narrowed_to(call.level, self.channels), self.work() * call.rows as u64);
        let output_len = call.outputs[0].len();
        let (inputs, width) = (call.inputs, self.window.output[1]);
        let mut for_each = |line_len, job: &(dyn Fn(Range<usize>, &mut [f32]) + Sync)| {
            for_each_band(call.workers, work, call.outputs[0], line_len, job);
        };
        let in_x = |lines: Range<usize>| band.start + lines.start..band.start + lines.end;
        match self.pass {
            PoolPass::Forward => for_each(width * self.channels, &|lines, y| {
                with_simd!(level, simd => self.forward(simd, inputs[0], lines, y));
            }),
            PoolPass::Gradient => for_each(self.line_len(), &|lines, dx| {
                let (operands, lines) = ([inputs[0], inputs[1]], in_x(lines));
                with_simd!(level, simd => self.search_and_route(simd, operands, lines, dx));
            }),
            PoolPass::Winners(gate) => for_each(width * self.winner_floats(), &|lines, floats| {
                let winners = cast_slice_mut(floats);
                with_simd!(level, simd => self.find_winners(simd, inputs[0], gate, lines, winners));
            }),
            PoolPass::Route => for_each(self.line_len(), &|lines, dx| {
                let (operands, lines) = ((cast_slice(inputs[0]), inputs[1]), in_x(lines));
                let claims = claim_pays(dx.len(), output_len);
                with_simd!(level, simd => match self.halves() {
                    true => self.route_to_corners(simd, operands, lines, dx, claims),
                    false => self.route(simd, operands, lines, dx),
                });
            }),
        }
    }

    fn check_operands(&self, dx_lines: usize, call: &Call<'_, '_>) {
        assert!(u32::try_from(self.image_len()).is_ok(), "an image is too large");
        let numbered = matches!(self.pass, PoolPass::Winners(_) | PoolPass::Route);
        assert!(!numbered || self.can_store_winners(), "too many taps in {self:?}");
        let x = call.rows * self.window.input_pixels() * self.channels;
        let y = call.rows * self.window.output_pixels() * self.channels;
        let (winners, dx) = (call.rows * self.winners_len(), dx_lines * self.line_len());
        let (inputs, output): (&[usize], _) = match self.pass {
            PoolPass::Forward => (&[x], y),
            PoolPass::Gradient => (&[x, y], dx),
            PoolPass::Winners(_) => (&[x], winners),
            PoolPass::Route => (&[winners, y], dx),
        };
        let lengths = call.inputs.iter().map(|input| input.len());
        assert!(lengths.eq(inputs.iter().copied()), "the inputs of {self:?}");
        assert!(call.outputs.iter().map(|out| out.len()).eq([output]), "the output of {self:?}");
    }

    fn line_len(&self) -> usize {
        self.window.input[1] * self.channels
    }

    fn image_len(&self) -> usize {
        self.window.input[0] * self.line_len()
    }

    /// Floats in the winners of one pixel, so that they divide as `y` does.
    fn winner_floats(&self) -> usize {
        self.channels.div_ceil(size_of::<f32>())
    }

    fn winner_bytes(&self) -> usize {
        self.winner_floats() * size_of::<f32>()
    }

    /// Taps are numbered from a window's first that is not padding, this many to a line. A window
    /// over one line has the same numbers when it is transposed.
    fn tap_columns(&self) -> usize {
        self.window.kernel[1].min(self.window.input[1]).max(1)
    }
}
