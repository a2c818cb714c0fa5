//! Batch statistics.

use fastrand::Rng;
use tightfit_kernels::{Axis, Kernel, Moments};

use crate::harness::{Batch, Expected, Operand, band};

/// `shape(pixel, noise)` gives the values.
fn check(op: Moments, rows: usize, shape: impl Fn(usize, f32) -> f32, rng: &mut Rng) {
    let Moments { pixels, channels } = op;
    let mut x = Operand::random(rows * pixels * channels, pixels * channels, rng);
    x.values.iter_mut().enumerate().for_each(|(index, x)| *x = shape(index / channels, *x));
    let (mut means, mut variances) = (Vec::new(), Vec::new());
    for channel in 0..channels {
        let values = x.values[channel..].iter().step_by(channels).map(|&x| f64::from(x));
        let count = (rows * pixels) as f64;
        let mean = values.clone().sum::<f64>() / count;
        let variance = values.map(|x| (x - mean).powi(2)).sum::<f64>() / count;
        // The running mean is rounded after each row, and later rows are measured from it.
        let rounding = 1e-7 * mean.abs() * ((rows - 1) as f64).sqrt();
        let tolerance = rounding + 1e-7 * mean.abs() + 1e-6 * variance.sqrt();
        means.push(Expected { value: mean, tolerance });
        let tolerance = 5e-6 * variance + rounding * variance.sqrt() + 1e-14 * mean * mean;
        variances.push(Expected { value: variance, tolerance });
    }
    let batch = Batch::new(&op, rows, vec![x], &[(channels, 0); 2]);
    batch.check(&[means, variances], &format!("{op:?}"), rng);
}

#[test]
fn named_cases() {
    let rng = &mut Rng::with_seed(1);
    let cases =
        [(1, 1, 1), (1, 300, 70), (784, 6, 9), (40_001, 1, 2), (3137, 64, 2), (49, 2048, 3)];
    for (pixels, channels, rows) in cases {
        check(Moments { pixels, channels }, rows, |_, noise| noise, rng);
    }
}

#[test]
fn random_cases() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let widest = rng.choice([8, 70, 700]).unwrap();
        let channels = rng.usize(1..widest);
        let op = Moments { pixels: rng.usize(1..60_000 / widest), channels };
        check(op, rng.usize(1..6), |pixel, noise| noise + (pixel as f32).sqrt(), rng);
    }
}

#[test]
fn a_large_mean_does_not_drown_the_variance() {
    let (op, rng) = (Moments { pixels: 3000, channels: 19 }, &mut Rng::with_seed(2));
    for rows in [1, 4] {
        check(op, rows, |_, noise| 10_000.0 + noise, rng);
        check(op, rows, |pixel, noise| if pixel == 0 { 0.0 } else { 1000.0 + noise }, rng);
        check(op, rows, |_, _| 1234.567, rng);
    }
}

#[test]
fn a_piece_reaches_to_the_end_of_a_leaf() {
    let op = Moments { pixels: 1024, channels: 300 };
    let division = op.division(Axis::Lines).unwrap();
    assert_eq!((division.units, division.inputs[0]), (1024, band(300, 0, 127 * 300)));
    check(op, 2, |_, noise| noise, &mut Rng::with_seed(4));
}

#[test]
fn nan_reaches_only_its_channel() {
    let op = Moments { pixels: 100, channels: 6 };
    let mut x = Operand::random(1200, 600, &mut Rng::with_seed(3));
    x.values[6 * 50 + 2] = f32::NAN;
    for output in Batch::new(&op, 2, vec![x], &[(6, 0); 2]).run_once() {
        assert!(output.iter().enumerate().all(|(channel, value)| value.is_nan() == (channel == 2)));
    }
}
