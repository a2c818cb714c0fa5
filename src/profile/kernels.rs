//! The kinds of kernel that a profile tells apart, and their arithmetic.

use tightfit_kernels::{Conv, HeadPass, LookupPass, Op, Pass, PoolPass, RecurrentPass};

pub(super) fn kind(op: &Op) -> &'static str {
    match op {
        Op::Attention(attention) if attention.gradient => "attention gradient",
        Op::Attention(_) => "attention",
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
        Op::Head(head) if head.pass == HeadPass::WeightGradient => "head weight gradient",
        Op::Head(_) => "head and loss",
        Op::Lookup(lookup) if lookup.pass == LookupPass::Gradient => "lookup gradient",
        Op::Lookup(_) => "lookup",
        Op::Map(map) if map.fold.is_some() => "map reduction",
        Op::Map(_) => "map",
        Op::Mask(_) => "mask",
        Op::MatMul(_) => "matrix product",
        Op::MaxPool(pool) => match pool.pass {
            PoolPass::Forward => "max pool",
            PoolPass::Winners(_) => "max pool winners",
            PoolPass::Gradient | PoolPass::Route => "max pool gradient",
        },
        Op::Moments(_) => "moments",
        Op::Recurrent(layer) if layer.pass == RecurrentPass::Gradient => "recurrent gradient",
        Op::Recurrent(_) => "recurrent",
        Op::Resample(_) => "resample",
        Op::Splice(_) => "splice",
    }
}

/// The floating-point operations of the direct algorithm on one row. Every pass has the same.
pub(super) fn nominal_flops(op: &Op) -> f64 {
    2.0 * match *op {
        Op::Attention(attention) => attention.multiply_adds() as f64,
        Op::Conv(Conv { window, input_channels, output_channels, groups, .. }) => {
            let terms = window.taps() * input_channels / groups;
            window.output_pixels() as f64 * terms as f64 * output_channels as f64
        }
        Op::Head(head) => head.multiply_adds() as f64,
        Op::MatMul(product) => product.multiply_adds() as f64,
        Op::Recurrent(layer) => layer.multiply_adds() as f64,
        _ => 0.0,
    }
}
