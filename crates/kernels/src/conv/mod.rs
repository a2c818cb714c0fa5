//! Convolution and its two gradients. Dense layers are 1x1 convolutions.
//!
//! The direct way makes every pass a set of strided matrix products, which read one image where it lies
//! and take their other factor from panels packed in scratch. Each axis is cut into spans
//! whose results meet the same taps, so that neither padding nor the gaps of a stride are ever
//! multiplied. Which terms a result has, and their order, follow from its position alone.
//!
//! Wide 3x3 convolutions take a shorter way, in `winograd`, and very narrow ones in `pairs`,
//! `repeats`, `runs` and `bordered`. The choice is by shape and instruction set alone. `depthwise`
//! and `unpacked` give the bits of the direct way sooner, so they are chosen for each call.

mod bordered;
mod by_leaf;
mod channels;
mod cost;
mod dense;
mod depthwise;
mod finish;
mod image_pass;
mod leaves;
pub(crate) mod matrix;
mod nest;
mod pack;
mod pairs;
mod panels;
mod portion;
mod product;
mod repeats;
mod runs;
mod span;
mod tile;
mod unpacked;
mod upcoming;
mod vector;
mod weight_pass;
mod winograd;

use serde::{Deserialize, Serialize};

use self::finish::Finish;
use self::portion::{Portion, Way};
use crate::{Axis, Call, Division, Kernel, Window};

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

impl Pass {
    /// The two factors and the result, among `[x, w, y]`.
    fn operands<T>(self, [x, w, y]: [T; 3]) -> ([T; 2], T) {
        match self {
            Self::Forward => ([x, w], y),
            Self::InputGradient => ([y, w], x),
            Self::WeightGradient => ([x, y], w),
        }
    }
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

impl Kernel for Conv {
    fn scratch(&self, workers: usize) -> usize {
        let conv = self.flattened();
        match (self.pass, Way::of(&conv)) {
            (Pass::WeightGradient, way) => workers * weight_pass::scratch(&conv, way),
            (_, Way::Direct) => workers * image_pass::scratch(&conv),
            (_, Way::Winograd) => workers * winograd::image_pass::scratch(&conv),
            (_, Way::Pairs) => pairs::scratch(&conv, workers),
            (_, Way::Repeats) => workers * repeats::forward::scratch(&conv),
            (_, Way::Runs) => runs::scratch(&conv).max(workers * image_pass::scratch(&conv)),
        }
    }

    fn work(&self) -> u64 {
        cost::work(self, Way::of(&self.flattened()))
    }

    fn division(&self, axis: Axis) -> Option<Division> {
        portion::division(&self.flattened(), axis)
    }

    fn run(&self, call: Call<'_, '_>) {
        let conv = self.flattened();
        let portion = Portion::new(conv, call.piece.as_ref());
        let finish = self.check_operands(&portion, &call);
        match self.pass {
            Pass::WeightGradient => weight_pass::run(&conv, &portion, call),
            _ if portion.way == Way::Winograd => winograd::image_pass::run(&portion, finish, call),
            _ if portion.way == Way::Repeats => {
                repeats::forward::run(&conv, &portion, finish, call)
            }
            _ if portion.is_in_runs(call.level) => runs::run(&portion, finish, call),
            _ if portion.is_paired(call.level) => pairs::run(&portion.conv, finish, call),
            _ if depthwise::suits(&portion, call.level) => depthwise::run(&portion, finish, call),
            _ if unpacked::suits(&portion, call.rows) => unpacked::run(&portion, finish, call),
            _ => image_pass::run(&portion, finish, call),
        }
    }
}

impl Conv {
    /// Floats of `w` for each output channel.
    fn filter_len(&self) -> usize {
        let [height, width] = self.window.kernel;
        checked_product([self.input_channels / self.groups, height, width])
    }

    /// Whether each pixel maps only to itself.
    fn is_pointwise(&self) -> bool {
        let Window { input, output, kernel, stride, padding, .. } = self.window;
        (kernel, stride, padding, input) == ([1, 1], [1, 1], [0, 0], output)
    }

    /// The same convolution, with all pixels of a sample in one line if it is pointwise.
    fn flattened(&self) -> Self {
        if !self.is_pointwise() {
            return *self;
        }
        let line = [1, self.window.input_pixels()];
        Self { window: Window { images: 1, input: line, output: line, ..self.window }, ..*self }
    }

    /// Panics unless the operands are as described, and returns those of the epilogue.
    fn check_operands<'a>(&self, portion: &Portion, call: &Call<'_, 'a>) -> Finish<'a> {
        let Self { window, input_channels, output_channels, groups, epilogue, .. } = portion.conv;
        let sizes =
            [window.kernel, window.stride, window.dilation, [input_channels, output_channels]];
        assert!(!sizes.as_flattened().contains(&0), "a size is 0 in {self:?}");
        assert!(
            input_channels.is_multiple_of(groups) && output_channels.is_multiple_of(groups),
            "the groups do not divide the channels of {self:?}"
        );
        let floats = |size: [usize; 2], channels| {
            checked_product([call.rows, window.images, size[0], size[1], channels])
        };
        let (x, y) = (floats(window.input, input_channels), floats(window.output, output_channels));
        let (factors, result) = self.pass.operands([x, portion.weights(), y]);
        let (_, channels) = self.pass.operands([input_channels, 0, output_channels]);
        assert!(
            self.pass != Pass::WeightGradient || epilogue == Epilogue::default(),
            "a weight gradient has no epilogue"
        );
        let mut inputs = call.inputs.iter();
        let mut take = |len: usize| {
            let input = *inputs.next().expect("a convolution lacks an input");
            assert_eq!(input.len(), len, "the length of an input of {self:?}");
            input
        };
        for len in factors {
            take(len);
        }
        let finish = Finish {
            scale: epilogue.scale.then(|| take(channels)),
            bias: epilogue.bias.then(|| take(channels)),
            addend: epilogue.addend.then(|| take(result)),
            clamp: epilogue.clamp,
        };
        assert!(inputs.next().is_none(), "too many inputs for {self:?}");
        assert!(
            call.outputs.iter().map(|output| output.len()).eq([result]),
            "the output of {self:?}"
        );
        assert!(
            call.scratch.len() >= self.scratch(call.workers.count()),
            "the scratch of {self:?}"
        );
        finish
    }
}

/// Offsets into an operand cannot overflow once its length has not.
fn checked_product<const N: usize>(factors: [usize; N]) -> usize {
    factors.into_iter().try_fold(1, usize::checked_mul).expect("an operand's length overflows")
}
