//! Sparse linear maps along an axis.

use fastrand::Rng;
use tightfit_kernels::{Axis, Kernel, Resample};

use crate::harness::{Batch, Expected, Operand, band};

/// Checks an op with taps from anywhere.
fn check(outer: usize, [extent, positions]: [usize; 2], inner: usize, rng: &mut Rng) {
    let (mut taps, mut ends) = (Vec::new(), Vec::new());
    for _ in 0..positions {
        taps.extend((0..rng.u8(..5)).map(|_| (rng.u32(..extent as u32), rng.f32() - 0.3)));
        ends.push(taps.len() as u32);
    }
    check_op(&Resample { outer, extent, inner, ends, taps }, rng);
}

fn check_op(op: &Resample, rng: &mut Rng) {
    let Resample { outer, extent, inner, ref ends, ref taps } = *op;
    let positions = ends.len();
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
    Batch::new(op, rows, vec![x], &[(rows * y_row, y_row)]).check(&[y], &format!("{op:?}"), rng);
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
fn near_taps_divide_along_the_axis() {
    // The extents, and then the units and the pitches that they should give.
    let cases = [
        ([112, 56], 56, [2, 1]),
        ([55, 27], 27, [2, 1]),
        ([65, 513], 65, [1, 8]),
        ([513, 65], 65, [8, 1]),
        ([100, 150], 50, [2, 3]),
        ([40, 44], 44, [1, 1]),
    ];
    let rng = &mut Rng::with_seed(2);
    for ([extent, positions], units, pitches) in cases {
        let near = |position: usize| {
            let middle = position * (extent - 1) / (positions - 1);
            [middle.saturating_sub(1), (middle + 1).min(extent - 1)].map(|at| (at as u32, 0.3))
        };
        for inner in [1, 7, 70] {
            let ends = (1..=positions as u32).map(|position| 2 * position).collect();
            let taps = (0..positions).flat_map(near).collect();
            let op = Resample { outer: 1, extent, inner, ends, taps };
            let division = op.division(Axis::Lines).unwrap();
            let first = division.inputs[0].floats(&(0..1), extent * inner).len();
            let second = division.inputs[0].floats(&(0..2), extent * inner).len();
            assert_eq!((division.units, second - first), (units, pitches[0] * inner));
            assert_eq!(division.outputs[0], band(pitches[1] * inner, 0, 0));
            check_op(&op, rng);
        }
    }
}

#[test]
fn a_reversal_does_not_divide() {
    let taps = (0..50).rev().map(|source| (source, 1.0)).collect();
    let op = Resample { outer: 1, extent: 50, inner: 4, ends: (1..=50).collect(), taps };
    assert_eq!(op.division(Axis::Lines), None);
}

#[test]
fn random_cases() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let widest = rng.choice([2, 20, 300]).unwrap();
        check(rng.usize(1..12), [rng.usize(1..20), rng.usize(1..30)], rng.usize(1..=widest), rng);
    }
}
