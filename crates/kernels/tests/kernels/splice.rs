//! Concatenation, slicing and padding.

use fastrand::Rng;
use tightfit_kernels::Reach::Whole;
use tightfit_kernels::{Axis, Kernel, Part, Splice};

use crate::harness::{Batch, Expected, Operand, band};

fn check(op: &Splice, rows: usize, rng: &mut Rng) {
    let (lines, row) = (rows * op.lines, op.lines * op.width);
    let mut expected = vec![Expected::exactly(0.0); rows * row];
    let mut inputs = Vec::new();
    for part in &op.parts {
        let input = Operand::random(lines * part.width, op.lines * part.width, rng);
        for (line, at) in (0..lines).flat_map(|line| (0..part.len).map(move |at| (line, at))) {
            let value = input.values[line * part.width + part.from + at];
            expected[line * op.width + part.to + at] = Expected::exactly(value);
        }
        inputs.push(input);
    }
    Batch::new(op, rows, inputs, &[(rows * row, row)]).check(&[expected], &format!("{op:?}"), rng);
}

#[test]
fn named_cases() {
    let whole = |to, len| Part { width: len, from: 0, to, len };
    let cases = [
        (1, 5, vec![]),
        (9000, 2, vec![whole(0, 1), whole(1, 1)]),
        (700, 96, vec![whole(0, 64), whole(64, 32)]),
        (1, 100_000, vec![whole(5000, 70_001), whole(75_001, 3)]),
        (50, 3, vec![Part { width: 40, from: 37, to: 0, len: 3 }]),
    ];
    for (lines, width, parts) in cases {
        check(&Splice { lines, width, parts }, 3, &mut Rng::with_seed(1));
    }
}

#[test]
fn one_line_divides_along_its_width() {
    let cases = [(0, 30, 160, band(1, 30, 0)), (25, 0, 50, band(1, 0, 50)), (0, 200, 300, Whole)];
    for (from, to, width, reach) in cases {
        let part = Part { width: 100, from, to, len: width.min(100) };
        let op = Splice { lines: 1, width, parts: vec![part] };
        assert_eq!(op.division(Axis::Lines).unwrap().inputs[0], reach);
        (0..20).for_each(|seed| check(&op, 2, &mut Rng::with_seed(seed)));
    }
}

#[test]
fn random_cases() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let longest = rng.choice([3, 20, 3000]).unwrap();
        let (mut parts, mut width, gap) = (Vec::new(), 0, rng.usize(..2) * longest);
        for _ in 0..rng.u8(1..5) {
            let (from, to, len) =
                (rng.usize(..4), width + rng.usize(..=gap), rng.usize(1..longest));
            parts.push(Part { width: from + len + rng.usize(..4), from, to, len });
            width = to + len;
        }
        let lines = rng.usize(1..12_000 / longest);
        check(&Splice { lines, width: width + rng.usize(..=gap), parts }, rng.usize(1..4), rng);
    }
}
