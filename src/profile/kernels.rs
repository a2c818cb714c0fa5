//! The kinds of kernel that a profile tells apart, and their arithmetic.

use tightfit_kernels::{Conv, Op, Pass, PoolPass};

pub(super) fn kind(op: &Op) -> &'static str {
    match op {
        Op::Conv(conv) => {
            match (conv.groups > 1 && conv.groups == conv.input_channels, conv.pass) {
                (false, Pass::Forward) => "conv forward",
                (false, Pass::InputGradient) => "conv input gradient",
                (false, Pass::WeightGradient) => "conv weight gradient",
                (true, Pass::Forward) => "depthwise forward",
                (true, Pass::InputGradient) => "depthwise input gradient",
                (true, Pass::WeightGradient) => "depthwise weight gradient",
            }
        }
        Op::Map(map) if map.fold.is_some() => "map reduction",
        Op::Map(_) => "map",
        Op::Mask(_) => "mask",
        Op::MaxPool(pool) => match pool.pass {
            PoolPass::Forward => "max pool",
            PoolPass::Winners(_) => "max pool winners",
            PoolPass::Gradient | PoolPass::Route => "max pool gradient",
        },
        Op::Moments(_) => "moments",
        Op::Resample(_) => "resample",
        Op::Splice(_) => "splice",
    }
}

/// The floating-point operations of the direct algorithm on one row. Every pass has the same.
pub(super) fn nominal_flops(op: &Op) -> f64 {
    let &Op::Conv(Conv { window, input_channels, output_channels, groups, .. }) = op else {
        return 0.0;
    };
    let factors = [window.output_pixels(), window.taps(), input_channels / groups, output_channels];
    2.0 * factors.iter().map(|&factor| factor as f64).product::<f64>()
}
