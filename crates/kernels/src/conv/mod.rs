//! Convolution and its two gradients. Dense layers are 1x1 convolutions.

use serde::{Deserialize, Serialize};

use crate::Window;

/// One pass of `y = x * w`.
///
/// `x` and `y` are channels-last. `w` keeps the layout of model files:
/// `[output channel, input channel of the group, kernel height, kernel width]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conv {
    /// From `x` to `y`, whatever the pass.
    pub window: Window,
    /// Channels of `x`.
    pub input_channels: usize,
    /// Channels of `y`.
    pub output_channels: usize,
    /// Groups of channels that do not mix.
    pub groups: usize,
    /// Which of `y`, `x` and `w` is computed.
    pub pass: Pass,
    /// Empty for [`Pass::WeightGradient`].
    pub epilogue: Epilogue,
}

/// Which operand of a convolution is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pass {
    /// `[x, w] -> y`.
    Forward,
    /// `[dy, w] -> dx`. This is also transposed convolution.
    InputGradient,
    /// `[x, dy] -> dw`, summed over rows.
    WeightGradient,
}

/// Work done on a result before it is stored, in the order of these fields.
///
/// Each flag that is set takes one more input, in the same order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Epilogue {
    /// Multiply by one value for each channel of the result.
    pub scale: bool,
    /// Add one value for each channel of the result.
    pub bias: bool,
    /// Add a tensor shaped like the result.
    pub addend: bool,
    /// Limit to `[low, high]`. NaN stays NaN.
    pub clamp: Option<[f32; 2]>,
}

impl crate::Kernel for Conv {
    fn work(&self) -> u64 {
        unimplemented!()
    }

    fn run(&self, _: crate::Call<'_, '_>) {
        unimplemented!()
    }
}
