//! The error of each function, in units in the last place, over the whole range of floats.

use fastrand::Rng;
use tightfit_kernels::{Access, Map, Serial, Step, Unary};

use crate::harness::{Batch, Operand, levels};

fn arguments(rng: &mut Rng) -> Vec<f32> {
    let edges =
        [0.0, 1e-45, f32::MIN_POSITIVE, 0.5, 1.0, 2.5, 88.72283, 88.72284, 103.9, 8_388_607.5];
    let extremes = [f32::MAX, f32::INFINITY, f32::NAN];
    let mut arguments: Vec<_> = edges.into_iter().chain(extremes).flat_map(|x| [x, -x]).collect();
    arguments.extend((0..u32::MAX).step_by(40_009).map(f32::from_bits));
    for range in [1.0, 4.0, 110.0] {
        arguments.extend((0..50_000).map(|_| (rng.f32() * 2.0 - 1.0) * range));
    }
    arguments
}

/// Infinite unless zeros, infinities and NaN are where they should be.
fn ulps(actual: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if exact == 0.0 || !rounded.is_finite() || !actual.is_finite() {
        let same = actual.to_bits() == rounded.to_bits() || actual.is_nan() && rounded.is_nan();
        return if same { 0.0 } else { f64::INFINITY };
    }
    let spacing = rounded.abs() - rounded.abs().next_down();
    (f64::from(actual) - exact).abs() / f64::from(spacing)
}

#[test]
fn functions_are_accurate_everywhere() {
    type Exact = fn(f64) -> f64;
    let cases: [(Unary, Exact, f64); 12] = [
        (Unary::Exp, f64::exp, 1.5),
        (Unary::Expm1, f64::exp_m1, 2.5),
        (Unary::Log, f64::ln, 1.5),
        (Unary::Log1p, f64::ln_1p, 2.0),
        (Unary::Tanh, f64::tanh, 3.0),
        (Unary::Sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 3.0),
        (Unary::Erf, libm::erf, 2.0),
        (Unary::Sin, f64::sin, 1.0),
        (Unary::Cos, f64::cos, 1.0),
        (Unary::Sqrt, f64::sqrt, 0.5),
        (Unary::Floor, f64::floor, 0.0),
        (Unary::Round, f64::round_ties_even, 0.0),
    ];
    let rng = &mut Rng::with_seed(1);
    let values = arguments(rng);
    let len = values.len();
    for (function, exact, bound) in cases {
        let map = Map {
            dims: vec![len],
            inputs: vec![Access { row_stride: 0, strides: vec![1] }],
            steps: vec![Step::Input(0), Step::Unary(function, 0)],
            results: vec![1],
            fold: None,
        };
        let input = Operand { values: values.clone(), row: 0 };
        let batch = Batch::new(&map, 1, vec![input], &[(len, len)]);
        for level in levels() {
            let outputs = batch.run(level, &Serial, 1, rng);
            for (&x, &actual) in values.iter().zip(&outputs[0]) {
                let error = ulps(actual, exact(f64::from(x)));
                assert!(error <= bound, "{function:?}({x:e}) = {actual:e}, {error} ULP: {level:?}");
            }
        }
    }
}
