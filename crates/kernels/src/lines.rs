//! How the work of a sliding window divides along [`Axis::Lines`](crate::Axis::Lines).
//!
//! A unit is one line of the window's output and a stride of lines of its input. A piece is then
//! the same window over the lines it is given, with less padding. Units can be made longer.

use core::ops::Range;

use crate::{Reach, Window};

/// The units of a window, and the margins that its two images need.
#[derive(Clone, Copy)]
pub(crate) struct Lines {
    window: Window,
    /// Along the height, unless the images are one line high and each pixel counts as a line.
    pub axis: usize,
    pub units: usize,
    /// Lines of the output in a unit.
    pub unit: usize,
    input_margins: [usize; 2],
    output_margins: [usize; 2],
}

impl Lines {
    /// For computing the output from the input.
    pub fn forward(window: Window) -> Option<Self> {
        let lines = Self::without_margins(window)?;
        Some(Self { units: window.output[lines.axis], ..lines }.with_windows())
    }

    /// For computing something shaped like the input from something shaped like the output.
    pub fn backward(window: Window) -> Option<Self> {
        let lines = Self::without_margins(window)?;
        let (stride, padding) = (lines.stride(), lines.padding());
        Some(Self {
            units: window.input[lines.axis].div_ceil(stride),
            output_margins: [
                (lines.span() - 1).saturating_sub(padding) / stride,
                padding.div_ceil(stride),
            ],
            ..lines
        })
    }

    /// Adds `lines` after a piece's own to the output, and their windows to the input.
    pub fn running_on(self, lines: usize) -> Self {
        let [before, after] = self.output_margins;
        Self { output_margins: [before, after + lines], ..self }.with_windows()
    }

    /// Gives the input all that is read by the windows of the output's lines and margins.
    pub fn with_windows(self) -> Self {
        let [before, after] = self.output_margins.map(|lines| lines * self.stride());
        let after = (after + self.span()).saturating_sub(self.stride() + self.padding());
        Self { input_margins: [before + self.padding(), after], ..self }
    }

    /// Joins every `unit` units into one.
    pub fn in_units_of(self, unit: usize) -> Self {
        Self { units: self.units.div_ceil(unit), unit: self.unit * unit, ..self }
    }

    /// The reach in an operand shaped like the input.
    pub fn input(&self, channels: usize) -> Reach {
        self.reach(self.window.input, self.stride(), self.input_margins, channels)
    }

    /// The reach in an operand shaped like the output.
    pub fn output(&self, channels: usize) -> Reach {
        self.reach(self.window.output, 1, self.output_margins, channels)
    }

    /// The lines of the input that a piece is given.
    pub fn input_lines(&self, units: &Range<usize>) -> Range<usize> {
        self.given(self.window.input, self.stride(), self.input_margins, units)
    }

    /// The window between the lines that a piece is given.
    pub fn crop(&self, units: &Range<usize>) -> Window {
        assert!(!units.is_empty() && units.end <= self.units, "no such piece: {units:?}");
        let input = self.input_lines(units);
        let output = self.given(self.window.output, 1, self.output_margins, units);
        let mut window = self.window;
        (window.input[self.axis], window.output[self.axis]) = (input.len(), output.len());
        // This saturates only where the windows lie past the input, of which none is then given.
        window.padding[self.axis] =
            (self.padding() + input.start).saturating_sub(output.start * self.stride());
        window
    }

    fn without_margins(window: Window) -> Option<Self> {
        let axis = usize::from(window.input[0] == 1 && window.output[0] == 1);
        let (input_margins, output_margins) = ([0; 2], [0; 2]);
        let lines = Self { window, axis, units: 0, unit: 1, input_margins, output_margins };
        (window.images == 1).then_some(lines)
    }

    fn reach(&self, size: [usize; 2], pitch: usize, margins: [usize; 2], channels: usize) -> Reach {
        let line = size[1 - self.axis] * channels;
        let margins = margins.map(|lines| lines * line);
        Reach::band(self.units, self.unit * pitch * line, margins, size[self.axis] * line)
    }

    fn given(
        &self,
        size: [usize; 2],
        pitch: usize,
        margins: [usize; 2],
        units: &Range<usize>,
    ) -> Range<usize> {
        Reach::band(self.units, self.unit * pitch, margins, size[self.axis])
            .floats(units, size[self.axis])
    }

    fn stride(&self) -> usize {
        self.window.stride[self.axis]
    }

    fn padding(&self) -> usize {
        self.window.padding[self.axis]
    }

    /// Lines from a window's first tap to its last, both included.
    fn span(&self) -> usize {
        (self.window.kernel[self.axis] - 1) * self.window.dilation[self.axis] + 1
    }
}
