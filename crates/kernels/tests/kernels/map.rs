//! Maps and folds. The functions that are only approximated have their own tests, in `math`.

use fastrand::Rng;
use tightfit_kernels::Reach::Whole;
use tightfit_kernels::Step::{Constant, Input, Previous, Scalar, Select, Uniform};
use tightfit_kernels::{
    Access, Axis, Binary, Fold, FoldKind, Kernel, MAX_INPUTS, Map, Step, Unary,
};

use crate::harness::{Batch, Expected, Operand, SCALARS, band};
use crate::random::draws;

fn access(row_stride: usize, strides: &[usize]) -> Access {
    Access { row_stride, strides: strides.to_vec() }
}

fn dense(dims: &[usize]) -> Access {
    let strides = (1..=dims.len()).map(|axis| dims[axis..].iter().product()).collect();
    Access { row_stride: dims.iter().product(), strides }
}

fn map(dims: &[usize], inputs: &[Access], steps: &[Step], results: &[u8]) -> Map {
    let (inputs, steps, results) = (inputs.to_vec(), steps.to_vec(), results.to_vec());
    Map { dims: dims.to_vec(), inputs, steps, results, fold: None }
}

fn batch<'a>(map: &'a Map, rows: usize, rng: &mut Rng) -> Batch<'a> {
    let inputs = map.inputs.iter().map(|access| {
        let last = map.dims.iter().zip(&access.strides).map(|(dim, stride)| (dim - 1) * stride);
        let len = (rows - 1) * access.row_stride + last.sum::<usize>() + 1;
        Operand::random(len, access.row_stride, rng)
    });
    let inputs = inputs.collect();
    let kept = |&axis: &usize| map.fold.is_none_or(|fold| fold.axes >> axis & 1 == 0);
    let len = (0..map.dims.len()).filter(kept).map(|axis| map.dims[axis]).product();
    let (len, row) =
        if map.fold.is_some_and(|fold| fold.rows) { (len, 0) } else { (rows * len, len) };
    let outputs = map.results.iter().map(|_| Operand::random(len, row, rng)).collect();
    let in_place = map.steps.iter().any(|step| matches!(step, Previous(_)));
    Batch { kernel: map, rows, inputs, outputs, in_place, seed: rng.u64(..) }
}

fn unary(function: Unary, x: f32) -> f32 {
    match function {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sign => f32::from(i8::from(x > 0.0) - i8::from(x < 0.0)),
        Unary::Sqrt => x.sqrt(),
        Unary::Floor => x.floor(),
        Unary::Round => x.round_ties_even(),
        _ => panic!("{function:?} is not exact"),
    }
}

fn binary(function: Binary, a: f32, b: f32) -> f32 {
    match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => libm::powf(a, b),
        Binary::Max if a > b || a.is_nan() => a,
        Binary::Min if a < b || a.is_nan() => a,
        Binary::Max | Binary::Min => b,
        Binary::Less => f32::from(a < b),
        Binary::LessOrEqual => f32::from(a <= b),
        Binary::Equal => f32::from(a == b),
    }
}

/// Steps are rounded to `f32` one by one, so only sums are inexact.
fn reference(map: &Map, batch: &Batch<'_>) -> Vec<Vec<Expected>> {
    let points: usize = map.dims.iter().product();
    let draws_of = |step: &Step| match *step {
        Uniform(key) => draws(batch.seed, key, batch.rows, points),
        _ => Vec::new(),
    };
    let draws: Vec<_> = map.steps.iter().map(draws_of).collect();
    let kind = map.fold.map(|fold| fold.kind);
    let start =
        Expected::exactly(if kind == Some(FoldKind::Max) { f32::NEG_INFINITY } else { 0.0 });
    let mut outputs = vec![vec![start; batch.outputs[0].values.len()]; map.results.len()];
    let (mut values, dense) = ([0.0_f32; 256], dense(&map.dims));
    let mut place = vec![0; map.dims.len()];
    for point in 0..batch.rows * points {
        let (row, mut target) = (point / points, 0);
        for (axis, place) in place.iter_mut().enumerate() {
            *place = point / dense.strides[axis] % map.dims[axis];
            if map.fold.is_none_or(|fold| fold.axes >> axis & 1 == 0) {
                target = target * map.dims[axis] + *place;
            }
        }
        target += row * batch.outputs[0].row;
        for (index, (&step, draws)) in map.steps.iter().zip(&draws).enumerate() {
            let value = |step: u8| values[usize::from(step)];
            values[index] = match step {
                Input(input) => {
                    let Access { row_stride, strides } = &map.inputs[usize::from(input)];
                    let offset: usize = place.iter().zip(strides).map(|(a, b)| a * b).sum();
                    batch.inputs[usize::from(input)].values[row * row_stride + offset]
                }
                Previous(output) => batch.outputs[usize::from(output)].values[target],
                Constant(value) => value,
                Scalar(scalar) => SCALARS[usize::from(scalar)],
                Uniform(_) => draws[point],
                Step::Unary(function, x) => unary(function, value(x)),
                Step::Binary(function, a, b) => binary(function, value(a), value(b)),
                Step::Clamp(x, low, high) => value(x).clamp(low, high),
                Select(test, a, b) => value(if value(test) != 0.0 { a } else { b }),
            };
        }
        for (output, &result) in outputs.iter_mut().zip(&map.results) {
            let (total, value) = (&mut output[target], values[usize::from(result)]);
            match kind {
                None => *total = Expected::exactly(value),
                Some(FoldKind::Sum) => {
                    total.add(f64::from(value));
                    // Equal terms round the same way, so their errors do not cancel.
                    total.tolerance += 4e-6 * f64::from(value.abs());
                }
                Some(FoldKind::Max) => {
                    *total = Expected::exactly(binary(Binary::Max, total.value as f32, value));
                }
            }
        }
    }
    outputs
}

fn check(map: &Map, rows: usize, rng: &mut Rng) {
    let batch = batch(map, rows, rng);
    batch.check(&reference(map, &batch), &format!("{map:?}"), rng);
}

/// `(x - other) / sqrt(|other| + scalar)` as step 7, with arithmetic on `other` alone.
const NORMALISE: [Step; 8] = [
    Input(0),
    Input(1),
    Scalar(2),
    Step::Unary(Unary::Abs, 1),
    Step::Binary(Binary::Add, 3, 2),
    Step::Unary(Unary::Sqrt, 4),
    Step::Binary(Binary::Sub, 0, 1),
    Step::Binary(Binary::Div, 6, 5),
];

#[test]
fn broadcasts_and_transpositions() {
    let rng = &mut Rng::with_seed(1);
    let shapes =
        [[900, 3], [700, 6], [301, 19], [196, 64], [49, 512], [512, 49], [37, 2100], [5, 2]];
    for dims @ [pixels, channels] in shapes {
        let others = [
            access(0, &[0, 1]),
            access(channels, &[0, 1]),
            access(pixels, &[1, 0]),
            access(1, &[0, 0]),
            access(pixels * channels, &[1, pixels]),
        ];
        for other in others {
            check(&map(&dims, &[dense(&dims), other], &NORMALISE, &[7, 1]), 3, rng);
        }
    }
}

/// Programs on three inputs, with the runs of steps that are computed together.
fn chained_programs() -> [Vec<Step>; 8] {
    use Binary::{Add, Less, Mul, Sub};
    let step = Step::Binary;
    let relu6 = |x| Step::Clamp(x, 0.0, 6.0);
    [
        vec![step(Sub, 0, 1), step(Mul, 3, 2)],
        vec![step(Mul, 0, 1), step(Add, 2, 3)],
        vec![step(Mul, 0, 1), relu6(3)],
        vec![step(Sub, 0, 1), step(Mul, 2, 3), step(Add, 4, 1), step(Add, 0, 5), relu6(6)],
        // One term more than a chain has room for.
        vec![step(Mul, 0, 2), step(Add, 3, 1), step(Add, 4, 2), step(Add, 5, 0)],
        // The product is read twice, and the absolute value's register must outlast step 6.
        vec![
            Step::Unary(Unary::Abs, 0),
            step(Sub, 3, 1),
            step(Mul, 0, 2),
            step(Add, 5, 5),
            step(Mul, 4, 6),
        ],
        vec![step(Less, 0, 1), step(Mul, 0, 2), Select(3, 4, 0)],
        vec![step(Less, 1, 0), step(Mul, 0, 2), Select(3, 0, 4)],
    ]
    .map(|steps| [vec![Input(0), Input(1), Input(2)], steps].concat())
}

#[test]
fn chained_steps_change_no_bit() {
    let rng = &mut Rng::with_seed(10);
    let awkward = [0.0, -0.0, 0.0, -0.0, 1.0, -1.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    let bits = |x: f32| (!x.is_nan()).then_some(x.to_bits());
    for (steps, dims) in chained_programs()
        .iter()
        .flat_map(|steps| [[1, 3], [7, 5], [301, 19]].map(|dims| (steps, dims)))
    {
        let last = steps.len() as u8 - 1;
        // A step that is a result as well cannot be inside a chain.
        for results in [&[last][..], &[last, last - 1]] {
            for other in [dense(&dims), access(0, &[0, 1]), access(0, &[0, 0])] {
                let map = map(&dims, &[dense(&dims), other.clone(), other], steps, results);
                let mut batch = batch(&map, 3, rng);
                for value in batch.inputs.iter_mut().flat_map(|input| &mut input.values) {
                    if rng.bool() {
                        *value = rng.choice(awkward).unwrap();
                    }
                }
                let expected = reference(&map, &batch);
                batch.check(&expected, &format!("{map:?}"), rng);
                for (found, expected) in batch.run_once().iter().zip(&expected) {
                    let expected = expected.iter().map(|expected| bits(expected.value as f32));
                    assert!(found.iter().map(|&x| bits(x)).eq(expected), "{map:?}");
                }
            }
        }
    }
}

#[test]
fn small_rows() {
    let rng = &mut Rng::with_seed(2);
    for dims in [&[][..], &[1], &[10], &[3, 5], &[17]] {
        for rows in [1, 2, 64, 150] {
            let shared = Access { row_stride: 0, ..dense(dims) };
            let plain = map(dims, &[dense(dims), shared], &NORMALISE, &[7]);
            let fold = Some(Fold { kind: FoldKind::Sum, axes: 0, rows: true });
            check(&plain, rows, rng);
            check(&Map { fold, ..plain }, rows, rng);
        }
    }
}

#[test]
fn updates_see_old_values() {
    let rng = &mut Rng::with_seed(3);
    let (add, mul) = (Binary::Add, Binary::Mul);
    let late_read = [Input(0), Step::Binary(mul, 0, 0), Previous(0), Step::Binary(add, 1, 2)];
    let cases: [(&[Step], &[u8]); 4] = [
        (&[Previous(0), Input(0), Step::Binary(add, 0, 1)], &[2]),
        (&[Previous(0), Previous(1)], &[1, 0]),
        (&late_read, &[1, 3]),
        (&[Input(0), Constant(2.0), Previous(3), Step::Binary(mul, 1, 2)], &[3, 0, 3, 1]),
    ];
    for (steps, results) in cases {
        for len in [1, 15, 16, 17, 1030, 100_003, 600_011] {
            check(&map(&[len], &[dense(&[len])], steps, results), 1, rng);
        }
    }
}

#[test]
fn named_folds() {
    let cases: [(&[usize], u8, bool, usize); 17] = [
        (&[3136, 64], 0b01, true, 2),
        (&[784, 6], 0b01, true, 40),
        (&[4000, 19], 0b01, true, 2),
        (&[70, 1100], 0b01, true, 2),
        (&[49, 512], 0b01, false, 5),
        (&[10], 0b1, false, 70),
        (&[1000], 0b1, false, 70),
        (&[999, 21], 0b10, false, 3),
        (&[999, 21], 0b10, true, 3),
        (&[300, 7], 0b11, true, 9),
        (&[1_200_001], 0b1, true, 1),
        (&[9000], 0b0, true, 9),
        (&[3, 40, 5, 33], 0b1010, true, 3),
        (&[70, 3, 90, 7], 0b0101, false, 2),
        (&[900, 3, 50], 0b101, false, 2),
        (&[1, 23, 2500], 0b110, true, 2),
        (&[2, 70_000], 0b11, false, 1),
    ];
    let rng = &mut Rng::with_seed(4);
    for (dims, axes, folds_rows, rows) in cases {
        let mut last_axis = access(0, &vec![0; dims.len()]);
        last_axis.strides[dims.len() - 1] = 1;
        let plain = map(dims, &[dense(dims), last_axis], &NORMALISE, &[7, 0, 5]);
        for kind in [FoldKind::Sum, FoldKind::Max] {
            let fold = Some(Fold { kind, axes, rows: folds_rows });
            check(&Map { fold, ..plain.clone() }, rows, rng);
        }
    }
}

#[test]
fn one_nan_wins_a_maximum() {
    let rng = &mut Rng::with_seed(9);
    for dims in [[3, 10], [40, 37], [3, 3000]] {
        for axes in 0..4 {
            let fold = Some(Fold { kind: FoldKind::Max, axes, rows: true });
            let map = Map { fold, ..map(&dims, &[dense(&dims)], &[Input(0)], &[0]) };
            for _ in 0..8 {
                let mut batch = batch(&map, 3, rng);
                *rng.choice(&mut batch.inputs[0].values).unwrap() = f32::NAN;
                batch.check(&reference(&map, &batch), &format!("{map:?}"), rng);
            }
        }
    }
}

#[test]
fn rows_are_summed_apart_and_then_in_order() {
    let rng = &mut Rng::with_seed(5);
    let summing = |rows| {
        let fold = Some(Fold { kind: FoldKind::Sum, axes: 1, rows });
        Map { fold, ..map(&[9000, 8], &[dense(&[9000, 8])], &[Input(0)], &[0]) }
    };
    let (apart, together) = (summing(false), summing(true));
    let by_row = batch(&apart, 4, rng);
    let mut expected = [0.0; 8];
    by_row.run_once()[0].iter().enumerate().for_each(|(index, sum)| expected[index % 8] += sum);
    assert_eq!(Batch::new(&together, 4, by_row.inputs, &[(8, 0)]).run_once()[0], expected);
}

#[test]
fn long_sums_stay_accurate() {
    let (len, rng) = (2_000_000, &mut Rng::with_seed(6));
    let steps = [Input(0), Step::Binary(Binary::Mul, 0, 0)];
    let fold = Some(Fold { kind: FoldKind::Sum, axes: 1, rows: false });
    let map = Map { fold, ..map(&[len], &[access(0, &[1])], &steps, &[1]) };
    let batch = batch(&map, 1, rng);
    let exact: f64 = batch.inputs[0].values.iter().map(|&x| f64::from(x * x)).sum();
    assert!((f64::from(batch.run_once()[0][0]) / exact - 1.0).abs() < 5e-7);
}

fn random_access(dims: &[usize], rng: &mut Rng) -> Access {
    if rng.u8(..3) == 0 {
        return dense(dims);
    }
    let mut order: Vec<_> = (0..dims.len()).rev().collect();
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let (mut strides, mut len) = (vec![0; dims.len()], 1);
    for axis in order {
        if rng.u8(..3) > 0 {
            strides[axis] = len * if rng.u8(..8) == 0 { 2 } else { 1 };
            len = strides[axis] * dims[axis];
        }
    }
    Access { row_stride: if rng.bool() { len } else { 0 }, strides }
}

fn random_step(map: &Map, outputs: u8, rng: &mut Rng) -> Step {
    use Binary::{Add, Div, Equal, Less, LessOrEqual, Max, Min, Mul, Pow, Sub};
    use Unary::{Abs, Floor, Neg, Round, Sign, Sqrt};
    let known = map.steps.len() as u8;
    let [a, b, c] = [(); 3].map(|()| rng.u8(..known.max(1)));
    // Sums of huge values overflow in `f32` only, so folds do without the steps that make them.
    let binaries = [Add, Sub, Mul, Add, Sub, Mul, Max, Min, Less, LessOrEqual, Equal, Div, Pow];
    let binaries = &binaries[..binaries.len() - if map.fold.is_some() { 2 } else { 0 }];
    match rng.u8(..if known == 0 { 9 } else { 24 }) {
        0 => Constant(rng.f32() * 4.0 - 2.0),
        1 => Scalar(rng.u8(..3)),
        2 => Uniform(rng.u32(..)),
        3 if map.fold.is_none() => Previous(rng.u8(..outputs)),
        3..9 => Input(rng.u8(..map.inputs.len() as u8)),
        9 => Step::Clamp(a, -0.25, 0.5),
        10 => Select(a, b, c),
        11..14 => Step::Unary(rng.choice([Neg, Abs, Sign, Sqrt, Floor, Round]).unwrap(), a),
        _ => Step::Binary(*rng.choice(binaries).unwrap(), a, b),
    }
}

#[test]
fn random_cases() {
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let mut room = rng.choice([100, 3000, 40_000]).unwrap();
        let mut dims = Vec::new();
        for _ in 0..rng.choice([0, 1, 2, 2, 2, 3, 3, 4, 5, Map::MAX_RANK]).unwrap() {
            let longest = rng.choice([3, 20, 100, 3000]).unwrap().min(room);
            dims.push(rng.usize(1..=longest));
            room /= dims[dims.len() - 1];
        }
        rng.shuffle(&mut dims);
        let inputs: Vec<_> = (0..rng.choice([1, 2, 3, 4, MAX_INPUTS]).unwrap())
            .map(|_| random_access(&dims, rng))
            .collect();
        let mut map = map(&dims, &inputs, &[], &[]);
        let (kind, axes) =
            (rng.choice([FoldKind::Sum, FoldKind::Max]).unwrap(), rng.u16(..1 << dims.len()));
        map.fold = rng.bool().then_some(Fold { kind, axes: axes as u8, rows: rng.bool() });
        let (steps, outputs) = (rng.choice([1, 4, 8, 8, 20, 64]).unwrap(), rng.u8(1..=4));
        for _ in 0..steps {
            map.steps.push(random_step(&map, outputs, rng));
        }
        map.results = (0..outputs).map(|_| rng.u8(steps / 3..steps)).collect();
        check(&map, rng.usize(1..=room.clamp(3, 80)), rng);
    }
}

#[test]
fn scratch_is_bounded_and_small_for_small_maps() {
    let kib = |dims: [usize; 2], row_stride, fold| {
        let inputs = [Access { row_stride, ..dense(&dims) }, access(0, &[0, 1])];
        Map { fold, ..map(&dims, &inputs, &NORMALISE, &[7, 6, 0]) }.scratch(1) / 256
    };
    let fold = Some(Fold { kind: FoldKind::Sum, axes: 1, rows: true });
    assert!(kib([50_000, 4096], 50_000 * 4096, None) <= 24);
    assert!(kib([50_000, 4096], 50_000 * 4096, fold) <= 64);
    assert!(kib([8, 8], 0, None) <= 2);
}

#[test]
fn maps_divide_along_their_first_dim() {
    let dims = [1, 4096, 64];
    let inputs = [dense(&dims), access(0, &[0, 0, 1]), access(4096 * 64, &[0, 1, 4096])];
    let divide = |axes, rows| {
        let fold = Some(Fold { kind: FoldKind::Sum, axes, rows });
        let division =
            Map { fold, ..map(&dims, &inputs, &NORMALISE, &[7]) }.division(Axis::Lines)?;
        assert_eq!((division.units, &division.inputs[1..3]), (4096, &[Whole; 2][..]));
        Some((division.inputs[0], division.outputs[0], division.carries))
    };
    assert_eq!(divide(0b100, false), Some((band(64, 0, 0), band(1, 0, 0), false)));
    assert_eq!(divide(0b010, true), Some((band(64, 0, 511 * 64), Whole, true)));
    assert_eq!(divide(0b100, true), None);
}

#[test]
#[should_panic(expected = "an input is too short")]
fn a_short_input_is_refused() {
    let map = map(&[9, 7], &[access(63, &[1, 9])], &[Input(0)], &[0]);
    let mut batch = batch(&map, 2, &mut Rng::with_seed(7));
    batch.inputs[0].values.pop();
    batch.run_once();
}

#[test]
#[should_panic(expected = "a step reads a later one")]
fn a_step_out_of_order_is_refused() {
    let map = map(&[20], &[], &[Step::Unary(Unary::Neg, 1), Constant(1.0)], &[0]);
    batch(&map, 1, &mut Rng::with_seed(8)).run_once();
}
