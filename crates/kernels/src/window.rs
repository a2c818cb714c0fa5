//! The geometry that convolution and pooling share.

use serde::{Deserialize, Serialize};

/// A window that slides over channels-last images. Pairs are (height, width).
///
/// Tap `k` of output position `o` reads input position `o * stride + k * dilation - padding`.
/// Positions outside the input, on any side, are padding.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// Images in one sample; nearly always 1.
    pub images: usize,
    /// The size of an input image.
    pub input: [usize; 2],
    /// The size of an output image.
    pub output: [usize; 2],
    /// Taps along each axis.
    pub kernel: [usize; 2],
    /// The distance between windows.
    pub stride: [usize; 2],
    /// The distance between taps.
    pub dilation: [usize; 2],
    /// Padding above and to the left.
    pub padding: [usize; 2],
}

impl Window {
    /// Input positions in one sample.
    pub fn input_pixels(&self) -> usize {
        self.images * self.input[0] * self.input[1]
    }

    /// Output positions in one sample.
    pub fn output_pixels(&self) -> usize {
        self.images * self.output[0] * self.output[1]
    }

    /// The same window with its axes swapped.
    pub(crate) fn transposed(self) -> Self {
        let Self { images, input, output, kernel, stride, dilation, padding } = self;
        let [input, output, kernel, stride, dilation, padding] =
            [input, output, kernel, stride, dilation, padding].map(|[down, across]| [across, down]);
        Self { images, input, output, kernel, stride, dilation, padding }
    }

    /// Taps in the window.
    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }
}
