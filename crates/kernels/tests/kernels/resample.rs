//! Sparse linear maps along an axis.

use fastrand::Rng;
use tightfit_kernels::Resample;

use crate::harness::{Batch, Expected, Operand};

fn check(outer: usize, [extent, positions]: [usize; 2], inner: usize, rng: &mut Rng) {
    let (mut taps, mut ends) = (Vec::new(), Vec::new());
    for _ in 0..positions {
        taps.extend((0..rng.u8(..5)).map(|_| (rng.u32(..extent as u32), rng.f32() - 0.3)));
        ends.push(taps.len() as u32);
    }
    let (rows, x_row, y_row) = (rng.usize(1..5), outer * extent * inner, outer * positions * inner);
    let x = Operand::random(rows * x_row, x_row, rng);
    let mut y = vec![Expected::default(); rows * y_row];
    for (index, y) in y.iter_mut().enumerate() {
        let (outer, position) = (index / inner / positions, index / inner % positions);
        let start = if position == 0 { 0 } else { ends[position - 1] };
        for &(source, weight) in &taps[start as usize..ends[position] as usize] {
            let x = x.values[(outer * extent + source as usize) * inner + index % inner];
            y.add(f64::from(weight) * f64::from(x));
        }
    }
    let op = Resample { outer, extent, inner, ends, taps };
    Batch::new(&op, rows, vec![x], &[(rows * y_row, y_row)]).check(&[y], &format!("{op:?}"), rng);
}

#[test]
fn named_cases() {
    let rng = &mut Rng::with_seed(1);
    check(1, [1, 1], 1, rng);
    check(301, [50, 99], 1, rng);
    check(2, [700, 9000], 1, rng);
    check(100, [50, 99], 3, rng);
    check(28, [28, 56], 64, rng);
    check(1, [7, 1], 90_001, rng);
}

#[test]
fn random_cases() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let widest = rng.choice([2, 20, 300]).unwrap();
        check(rng.usize(1..12), [rng.usize(1..20), rng.usize(1..30)], rng.usize(1..=widest), rng);
    }
}
