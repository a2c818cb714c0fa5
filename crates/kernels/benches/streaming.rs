//! Speed of the memory-bound kernels on one core, by case and level.
//!
//! `cargo bench -p tightfit-kernels --bench streaming -- [WORD]...` runs the cases whose names
//! hold one of the words. Beside the time of a call is what `Kernel::work` predicts.

mod timing;

use tightfit_kernels::Binary::{Add, Div, Less, Mul, Sub};
use tightfit_kernels::Step::{Binary, Clamp, Constant, Input, Previous, Scalar, Select, Uniform};
use tightfit_kernels::{
    Access, Call, Fold, FoldKind, Gate, Level, Map, Mask, MaskPass, MaxPool, Moments, Op, Part,
    PoolPass, Resample, Splice, Step, Unary, Window,
};
use timing::{AsIfTwo, aligned_floats, best_time};

/// An op, and the floats in each operand of a tile.
struct Case {
    name: String,
    op: Op,
    rows: usize,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

/// How an input of a map over `[pixels, channels]` is read.
#[derive(Clone, Copy)]
enum Read {
    Dense,
    Weight,
    Channel,
    SampleChannel,
    Pixel,
    Transposed,
}

/// A map's inputs, its steps after those that read them, and its results.
type Formula<'a> = (&'a [Read], &'a [Step], &'a [u8]);

fn map(name: &str, shape: [usize; 3], formula: Formula<'_>, fold: Option<Fold>) -> Case {
    let ([rows, pixels, channels], (reads, steps, results)) = (shape, formula);
    let access = |read: &Read| {
        let (row_stride, strides) = match read {
            Read::Dense => (pixels * channels, [channels, 1]),
            Read::Weight => (0, [channels, 1]),
            Read::Channel => (0, [0, 1]),
            Read::SampleChannel => (channels, [0, 1]),
            Read::Pixel => (pixels, [1, 0]),
            Read::Transposed => (pixels * channels, [1, pixels]),
        };
        Access { row_stride, strides: strides.to_vec() }
    };
    let steps = (0..reads.len() as u8).map(Input).chain(steps.iter().copied()).collect();
    let inputs: Vec<_> = reads.iter().map(access).collect();
    let len = |Access { row_stride, strides }: &Access| {
        (rows - 1) * row_stride + (pixels - 1) * strides[0] + (channels - 1) * strides[1] + 1
    };
    let folded = fold.map_or(0, |fold| fold.axes << 1 | u8::from(fold.rows));
    let output = (0..3).filter(|axis| folded >> axis & 1 == 0).map(|axis| shape[axis]).product();
    Case {
        name: format!("{name} {rows}x{pixels}x{channels}"),
        rows,
        inputs: inputs.iter().map(len).collect(),
        outputs: vec![output; results.len()],
        op: Op::Map(Map {
            dims: vec![pixels, channels],
            inputs,
            steps,
            results: results.to_vec(),
            fold,
        }),
    }
}

fn plain_maps() -> Vec<Case> {
    use Read::{Channel, Dense, Pixel, SampleChannel, Transposed, Weight};
    let relu = [Clamp(0, 0.0, f32::INFINITY)];
    let normalise = [
        Constant(1.0),
        Binary(Add, 2, 5),
        Step::Unary(Unary::Sqrt, 6),
        Binary(Div, 3, 7),
        Binary(Sub, 0, 1),
        Binary(Mul, 9, 8),
        Binary(Add, 10, 4),
        Clamp(11, 0.0, f32::INFINITY),
    ];
    let momentum = [
        Previous(0),
        Previous(1),
        Scalar(0),
        Binary(Mul, 2, 3),
        Binary(Add, 4, 0),
        Binary(Mul, 5, 3),
        Binary(Sub, 1, 6),
    ];
    let dropout = [Uniform(0), Constant(0.5), Binary(Less, 1, 2), Select(3, 0, 2)];
    let (image, product) = ([1, 3136, 64], [Binary(Mul, 0, 1)]);
    let mut cases = vec![
        map("relu", [1, 1, 64], (&[Dense], &relu, &[1]), None),
        map("relu", [64, 1, 10], (&[Dense], &relu, &[1]), None),
        map("relu", [1, 1, 50_176], (&[Dense], &relu, &[1]), None),
        map("relu", [4, 1, 200_704], (&[Dense], &relu, &[1]), None),
        map("dropout", image, (&[Dense], &dropout, &[4]), None),
        map("excite", [4, 196, 240], (&[Dense, SampleChannel], &product, &[2]), None),
        map("per pixel", [1, 16_384, 10], (&[Dense, Pixel], &product, &[2]), None),
    ];
    for len in [64, 500_000] {
        cases.push(map("momentum", [1, 1, len], (&[Weight], &momentum, &[7, 5]), None));
    }
    for shape in [image, [4, 3136, 64], [48, 3136, 64], [32, 784, 6], [1, 8192, 19], [2, 49, 2048]]
    {
        let reads = [Dense, Channel, Channel, Channel, Channel];
        cases.push(map("batch norm and relu", shape, (&reads, &normalise, &[12]), None));
    }
    for shape in [[1, 50_176, 3], [1, 3, 50_176], [8, 49, 512], [8, 512, 49]] {
        cases.push(map("transpose", shape, (&[Transposed], &[], &[0]), None));
    }
    for function in [Unary::Exp, Unary::Log, Unary::Tanh, Unary::Sigmoid, Unary::Erf] {
        let steps = [Step::Unary(function, 0)];
        cases.push(map(&format!("{function:?}"), image, (&[Dense], &steps, &[1]), None));
    }
    cases
}

fn folds() -> Vec<Case> {
    use Read::{Channel, Dense, Weight};
    let sum = |axes, rows| Some(Fold { kind: FoldKind::Sum, axes, rows });
    let max = Some(Fold { kind: FoldKind::Max, axes: 0b10, rows: false });
    let (copy, square): (Formula<'_>, _) = ((&[Dense], &[], &[0]), [Binary(Mul, 0, 0)]);
    let mut cases = vec![
        map("bias gradient", [1, 3136, 64], copy, sum(0b01, true)),
        map("average pool", [8, 49, 512], copy, sum(0b01, false)),
        map("class maximum", [1, 16_384, 10], copy, max),
        map("class maximum", [128, 1, 1000], copy, max),
        map("norm", [1, 1, 2_000_000], (&[Weight], &square, &[1]), sum(0b11, false)),
        map("norm", [1, 1, 64], (&[Weight], &square, &[1]), sum(0b11, false)),
        map("sum of rows", [32, 1, 4096], copy, sum(0, true)),
        map("sum of rows", [64, 1, 1], copy, sum(0, true)),
    ];
    for shape in [[1, 3136, 64], [4, 3136, 64], [32, 784, 6], [8, 49, 512]] {
        let steps = [Binary(Sub, 1, 2), Binary(Mul, 0, 3)];
        let formula: Formula<'_> = (&[Dense, Dense, Channel], &steps, &[0, 4]);
        cases.push(map("batch norm gradient", shape, formula, sum(0b01, true)));
    }
    cases
}

fn others() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add =
        |name, op, rows, inputs, outputs| cases.push(Case { name, op, rows, inputs, outputs });
    for [rows, pixels, channels] in [[1, 3136, 64], [4, 3136, 64], [32, 784, 6], [8, 49, 512]] {
        let (name, op) =
            (format!("moments {rows}x{pixels}x{channels}"), Moments { pixels, channels });
        add(name, Op::Moments(op), rows, vec![rows * pixels * channels], vec![channels; 2]);
    }
    let relu = Gate { above: Some(0.0), below: None };
    for [rows, size, kernel, channels] in [[1, 112, 3, 64], [32, 28, 2, 6], [64, 10, 2, 16]] {
        let window = Window {
            images: 1,
            input: [size; 2],
            output: [size / 2; 2],
            kernel: [kernel; 2],
            stride: [2; 2],
            dilation: [1; 2],
            padding: [kernel % 2; 2],
        };
        let (x, shape) =
            (rows * size * size * channels, format!("{rows}x{size}x{size}x{channels}"));
        let op = |pass| Op::MaxPool(MaxPool { window, channels, pass });
        let (y, winners) = (x / 4, x / 4 / channels * channels.div_ceil(4));
        add(format!("max pool {shape}"), op(PoolPass::Forward), rows, vec![x], vec![y]);
        add(
            format!("max pool gradient {shape}"),
            op(PoolPass::Gradient),
            rows,
            vec![x, y],
            vec![x],
        );
        add(
            format!("max pool winners {shape}"),
            op(PoolPass::Winners(relu)),
            rows,
            vec![x],
            vec![winners],
        );
        add(
            format!("max pool route {shape}"),
            op(PoolPass::Route),
            rows,
            vec![winners, y],
            vec![x],
        );
    }
    let len = 56 * 56 * 64;
    let (op, words) = (|pass| Op::Mask(Mask { len, pass }), Mask::packed_len(len));
    add("mask, make".into(), op(MaskPass::Make(relu)), 1, vec![len], vec![words]);
    add("mask, apply".into(), op(MaskPass::Apply), 1, vec![words, len], vec![len]);
    for inner in [1, 64] {
        let (outer, len) = (1024 / inner, 1024 * 64);
        let taps = (0..256).map(|tap| ((tap / 4 + tap % 2) % 64, 0.5)).collect();
        let op = Resample {
            outer,
            extent: 64,
            inner,
            ends: (1..=128).map(|end| 2 * end).collect(),
            taps,
        };
        add(format!("upsample, inner {inner}"), Op::Resample(op), 1, vec![len], vec![2 * len]);
        let parts = [0, inner].map(|to| Part { width: inner, from: 0, to, len: inner }).to_vec();
        let op = Splice { lines: len / inner, width: 2 * inner, parts };
        add(
            format!("concatenate, runs of {inner}"),
            Op::Splice(op),
            1,
            vec![len; 2],
            vec![2 * len],
        );
    }
    cases
}

fn microseconds(case: &Case, level: Level) -> f64 {
    let kernel = case.op.kernel();
    let operands = |lens: &[usize]| lens.iter().map(|&len| aligned_floats(len)).collect::<Vec<_>>();
    let (inputs, mut outputs) = (operands(&case.inputs), operands(&case.outputs));
    let inputs: Vec<_> = inputs.iter().map(|(floats, start)| &floats[*start..]).collect();
    let mut outputs: Vec<_> =
        outputs.iter_mut().map(|(floats, start)| &mut floats[*start..]).collect();
    let mut scratch = vec![0.0; kernel.scratch(2)];
    // Small calls take less time than reading the clock.
    let calls = (200_000 / case.inputs[0]).clamp(1, 200);
    let seconds = best_time(|| {
        for _ in 0..calls {
            kernel.run(Call {
                piece: None,
                level,
                workers: &AsIfTwo,
                inputs: &inputs,
                outputs: &mut outputs,
                scratch: &mut scratch,
                first_row: 0,
                rows: case.rows,
                scalars: &[0.5],
                seed: 0,
            });
        }
    });
    seconds * 1e6 / calls as f64
}

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let levels = timing::levels();
    print!("{:36}{:>9}{:>9}", "microseconds", "KiB each", "work");
    levels.iter().for_each(|(name, _)| print!("{name:>9}"));
    println!("{:>9}", "GB/s");
    for case in [plain_maps(), folds(), others()].into_iter().flatten() {
        if !words.is_empty() && !words.iter().any(|word| case.name.contains(word)) {
            continue;
        }
        let kernel = case.op.kernel();
        let predicted = (kernel.work() * case.rows as u64) as f64 * 1e-5;
        print!("{:36}{:9.1}{predicted:9.2}", case.name, kernel.scratch(1) as f64 / 256.0);
        let times: Vec<_> = levels.iter().map(|&(_, level)| microseconds(&case, level)).collect();
        times.iter().for_each(|time| print!("{time:9.2}"));
        let bytes = 4 * case.inputs.iter().chain(&case.outputs).sum::<usize>();
        println!("{:9.0}", bytes as f64 / times[0] / 1e3);
    }
}
