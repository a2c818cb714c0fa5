//! The geometry of windows, as model files give it.

use tightfit_kernels::Window;

use crate::{Result, require};

/// Sizes from a file are held under this, so that no arithmetic on them overflows.
const MAX_EXTENT: usize = 1 << 24;

/// How a window moves along each spatial axis of an `[N, C, ...]` tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Sliding {
    /// The distance between windows.
    pub strides: Vec<usize>,
    /// The distance between taps.
    pub dilations: Vec<usize>,
    /// Padding before and after.
    pub pads: Vec<[usize; 2]>,
    /// Whether a last window that overhangs the padding counts, as in PyTorch's `ceil_mode`.
    pub ceil: bool,
}

impl Sliding {
    /// The same stride and padding along `axes` axes, with no dilation.
    pub fn even(axes: usize, stride: usize, padding: usize) -> Self {
        let (strides, pads) = (vec![stride; axes], vec![[padding; 2]; axes]);
        Self { strides, dilations: vec![1; axes], pads, ceil: false }
    }

    pub(super) fn check(&self, shape: &[usize], kernel: &[usize]) -> Result<()> {
        let axes = kernel.len();
        require!(
            axes > 0 && shape.len() == axes + 2,
            "a window of {kernel:?} does not suit an input of shape {shape:?}"
        );
        require!(
            [self.strides.len(), self.dilations.len(), self.pads.len()] == [axes; 3],
            "strides, dilations and pads must each cover {axes} axes"
        );
        let mut steps = self.strides.iter().chain(&self.dilations).chain(kernel);
        require!(
            steps.all(|step| (1..MAX_EXTENT).contains(step))
                && self.pads.as_flattened().iter().all(|&pad| pad < MAX_EXTENT),
            "kernel sizes, strides and dilations must be positive, and they and the pads under \
             {MAX_EXTENT}"
        );
        Ok(())
    }

    /// The distance from a window's first tap to just past its last.
    pub(super) fn span(&self, kernel: &[usize], axis: usize) -> usize {
        (kernel[axis] - 1) * self.dilations[axis] + 1
    }

    /// The spatial extents of the output.
    pub(super) fn output(&self, shape: &[usize], kernel: &[usize]) -> Result<Vec<usize>> {
        self.check(shape, kernel)?;
        let extent = |axis: usize| {
            let ([before, after], stride) = (self.pads[axis], self.strides[axis]);
            let (input, span) = (shape[axis + 2], self.span(kernel, axis));
            let reach = input + before + after + if self.ceil { stride - 1 } else { 0 };
            require!(reach >= span, "a window of {kernel:?} is larger than its input {shape:?}");
            let count = (reach - span) / stride + 1;
            let last_is_outside = self.ceil && (count - 1) * stride >= input + before;
            Ok(count - usize::from(last_is_outside))
        };
        (0..kernel.len()).map(extent).collect()
    }

    /// The kernels' form, where one axis is an image of height 1.
    pub(super) fn window(
        &self,
        input: &[usize],
        output: &[usize],
        kernel: &[usize],
    ) -> Result<Window> {
        require!(kernel.len() <= 2, "windows over {} axes are not supported", kernel.len());
        let pair = |items: &[usize], missing| match *items {
            [height, width] => [height, width],
            _ => [missing, items[0]],
        };
        Ok(Window {
            images: input[0],
            input: pair(&input[2..], 1),
            output: pair(&output[2..], 1),
            kernel: pair(kernel, 1),
            stride: pair(&self.strides, 1),
            dilation: pair(&self.dilations, 1),
            padding: pair(&self.pads.iter().map(|pad| pad[0]).collect::<Vec<_>>(), 0),
        })
    }
}
