//! Convolution against a naive reference, on every level, tiling and number of workers.

use std::ops::Range;

use tightfit_kernels::{Axis, Conv, Epilogue, Kernel, Level, Pass, Reach, Serial, Window};

use crate::harness::{Batch, Expected, Operand, levels};

const PASSES: [Pass; 3] = [Pass::Forward, Pass::InputGradient, Pass::WeightGradient];
const FULL_EPILOGUE: Epilogue =
    Epilogue { scale: true, bias: true, addend: true, clamp: Some([-0.5, 2.0]) };

struct Problem {
    conv: Conv,
    rows: usize,
    inputs: Vec<Operand>,
    output: Operand,
}

impl Problem {
    fn new(conv: Conv, rows: usize, rng: &mut fastrand::Rng) -> Self {
        let Conv { window, input_channels, output_channels, groups, pass, epilogue } = conv;
        let per_row = |row: usize| (rows * row, row);
        let x = per_row(window.input_pixels() * input_channels);
        let y = per_row(window.output_pixels() * output_channels);
        let w = (output_channels * input_channels / groups * window.taps(), 0);
        let (mut inputs, output, channels) = match pass {
            Pass::Forward => (vec![x, w], y, (output_channels, 0)),
            Pass::InputGradient => (vec![y, w], x, (input_channels, 0)),
            Pass::WeightGradient => (vec![x, y], w, (0, 0)),
        };
        inputs.extend(epilogue.scale.then_some(channels));
        inputs.extend(epilogue.bias.then_some(channels));
        inputs.extend(epilogue.addend.then_some(output));
        let mut random = |(len, row)| Operand::random(len, row, rng);
        Self {
            conv,
            rows,
            output: random(output),
            inputs: inputs.into_iter().map(random).collect(),
        }
    }

    /// Calls `visit(x, w, y)` with the indices of every multiplication of the forward pass.
    fn for_each_term(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let Conv { window, input_channels, output_channels, groups, .. } = self.conv;
        let (inputs, outputs) = (input_channels / groups, output_channels / groups);
        let ([height, width], taps) = (window.output, window.taps());
        let read = |axis: usize, output: usize, tap: usize| {
            (output * window.stride[axis] + tap * window.dilation[axis])
                .checked_sub(window.padding[axis])
                .filter(|&input| input < window.input[axis])
        };
        for pixel in 0..self.rows * window.output_pixels() {
            for tap in 0..taps {
                let down = read(0, pixel / width % height, tap / window.kernel[1]);
                let across = read(1, pixel % width, tap % window.kernel[1]);
                let (Some(down), Some(across)) = (down, across) else { continue };
                let source =
                    (pixel / width / height * window.input[0] + down) * window.input[1] + across;
                for output in 0..output_channels {
                    let x = source * input_channels + output / outputs * inputs;
                    for input in 0..inputs {
                        let w = (output * inputs + input) * taps + tap;
                        visit(x + input, w, pixel * output_channels + output);
                    }
                }
            }
        }
    }

    fn reference(&self) -> Vec<Expected> {
        let mut sums = vec![Expected::default(); self.output.values.len()];
        let (left, right) = (&self.inputs[0].values, &self.inputs[1].values);
        self.for_each_term(|x, w, y| {
            let (result, left, right) = match self.conv.pass {
                Pass::Forward => (y, left[x], right[w]),
                Pass::InputGradient => (x, left[y], right[w]),
                Pass::WeightGradient => (w, left[x], right[y]),
            };
            sums[result].add(f64::from(left) * f64::from(right));
        });
        sums
    }

    fn batch(&self) -> Batch<'_> {
        let output = (self.output.values.len(), self.output.row);
        Batch::new(&self.conv, self.rows, self.inputs.clone(), &[output])
    }

    /// The epilogue of `plain`, a step at a time.
    fn unfused(&self, mut plain: Vec<f32>) -> Vec<f32> {
        let epilogue = self.conv.epilogue;
        let mut operands = self.inputs[2..].iter();
        let mut apply = |wanted: bool, step: fn(f32, f32) -> f32| {
            if wanted {
                let operand = operands.next().unwrap().values.iter().cycle();
                plain.iter_mut().zip(operand).for_each(|(value, &by)| *value = step(*value, by));
            }
        };
        apply(epilogue.scale, |value, scale| value * scale);
        apply(epilogue.bias, |value, bias| value + bias);
        apply(epilogue.addend, |value, addend| value + addend);
        if let Some([low, high]) = epilogue.clamp {
            plain.iter_mut().for_each(|value| *value = value.clamp(low, high));
        }
        plain
    }

    fn without_epilogue(&self) -> Self {
        Self {
            conv: Conv { epilogue: Epilogue::default(), ..self.conv },
            rows: self.rows,
            inputs: self.inputs[..2].to_vec(),
            output: self.output.clone(),
        }
    }

    fn check(&self, name: &str, rng: &mut fastrand::Rng) {
        self.check_against(self.reference(), name, rng);
    }

    /// The plain pass must match the reference, and every way to run the fused one must give the
    /// bits of the plain pass followed by the epilogue.
    fn check_against(&self, reference: Vec<Expected>, name: &str, rng: &mut fastrand::Rng) {
        let (plain, reference) = (self.without_epilogue(), [reference]);
        let context = format!("{name}, {:?}", self.conv);
        for level in levels() {
            let actual = plain.batch().check_values(level, &reference, &context, rng).remove(0);
            self.batch().check_bits(level, &[self.unfused(actual)], &context, rng);
        }
    }
}

/// A window with the same padding on all sides.
fn window(
    input: [usize; 2],
    kernel: [usize; 2],
    stride: usize,
    dilation: usize,
    pad: usize,
) -> Window {
    let padding = kernel.map(|taps| if taps == 1 { 0 } else { pad });
    let output = [0, 1].map(|axis| {
        (input[axis] + 2 * padding[axis] - (kernel[axis] - 1) * dilation - 1) / stride + 1
    });
    Window {
        images: 1,
        input,
        output,
        kernel,
        stride: [stride; 2],
        dilation: [dilation; 2],
        padding,
    }
}

fn conv(
    window: Window,
    [inputs, outputs, groups]: [usize; 3],
    pass: Pass,
    epilogue: Epilogue,
) -> Conv {
    let epilogue = if pass == Pass::WeightGradient { Epilogue::default() } else { epilogue };
    Conv { window, input_channels: inputs, output_channels: outputs, groups, pass, epilogue }
}

#[test]
fn named_cases() {
    let same = |size| window([size, size], [3, 3], 1, 1, 1);
    let pointwise = |size, stride| window([size, size], [1, 1], stride, 1, 0);
    let cases = [
        ("dense", pointwise(1, 1), [700, 75, 1], 13),
        ("dense, more rows than a leaf", pointwise(1, 1), [20, 10, 1], 300),
        ("dense over a sequence", Window { images: 300, ..pointwise(1, 1) }, [24, 40, 1], 2),
        ("wide dense, in one chain", pointwise(1, 1), [130, 193, 1], 270),
        ("wide dense, in blocks", pointwise(3, 1), [421, 200, 1], 2),
        ("wide dense, in leaves", window([1, 290], [1, 1], 1, 1, 0), [141, 197, 1], 2),
        ("stem", window([40, 38], [7, 7], 2, 1, 3), [3, 64, 1], 2),
        ("stem in long leaves", window([75, 70], [3, 3], 2, 1, 1), [3, 48, 1], 2),
        ("stem in lines longer than a leaf", window([3, 1100], [3, 3], 1, 1, 1), [4, 16, 1], 1),
        ("long leaves of several blocks", window([32, 32], [13, 13], 1, 1, 0), [4, 64, 1], 1),
        ("several chunks and blocks", same(5), [150, 140, 1], 3),
        ("several leaves and parts", same(26), [16, 32, 1], 3),
        ("stride 2", window([9, 10], [3, 3], 2, 1, 1), [72, 80, 1], 3),
        ("pointwise", pointwise(9, 1), [40, 200, 1], 3),
        ("pointwise, stride 2", pointwise(8, 2), [48, 600, 1], 2),
        ("one channel", window([28, 28], [5, 5], 1, 1, 2), [1, 6, 1], 4),
        ("one channel, strided and dilated", window([25, 21], [3, 2], 2, 3, 4), [1, 19, 1], 3),
        ("one channel in one line", window([1, 700], [1, 9], 1, 1, 1), [1, 20, 1], 2),
        ("one channel in long lines", window([5, 300], [3, 3], 1, 1, 1), [1, 9, 1], 2),
        ("one channel amid padding", window([2, 3], [2, 2], 1, 1, 20), [1, 11, 1], 2),
        ("pairs forward, and runs back", window([14, 14], [5, 5], 1, 1, 0), [6, 8, 1], 3),
        ("pairs of one channel", window([40, 30], [4, 3], 1, 1, 1), [1, 1, 1], 3),
        ("one channel in tall leaves", window([300, 5], [3, 3], 1, 1, 1), [1, 7, 1], 2),
        ("pairs with a stride", window([21, 35], [5, 7], 2, 1, 3), [1, 4, 1], 3),
        ("pairs with wide padding", window([9, 8], [3, 3], 1, 1, 2), [2, 3, 1], 2),
        ("pairs from many channels", window([6, 10], [3, 3], 1, 1, 1), [120, 2, 1], 2),
        ("runs from many channels", window([6, 10], [3, 3], 1, 1, 1), [3, 120, 1], 2),
        ("narrow, in pieces of 4 filters", window([14, 14], [13, 13], 1, 1, 6), [1, 8, 1], 2),
        ("narrow, in pieces of 2 filters", window([10, 10], [17, 17], 1, 1, 8), [1, 4, 1], 2),
        ("narrow, in pieces of 1 filter", window([10, 10], [25, 25], 1, 1, 12), [1, 2, 1], 2),
        ("runs, with a stride", window([23, 30], [7, 7], 2, 1, 3), [3, 20, 1], 2),
        ("runs with gaps between them", window([13, 17], [2, 2], 3, 1, 1), [5, 9, 1], 3),
        ("runs in slices of images", window([14, 14], [5, 5], 1, 1, 0), [6, 16, 1], 50),
        ("runs in bands of lines", window([150, 90], [3, 3], 1, 1, 1), [7, 4, 1], 1),
        ("runs of several images", Window { images: 3, ..same(5) }, [7, 9, 1], 2),
        ("three vectors", window([11, 11], [5, 5], 1, 1, 2), [21, 24, 1], 3),
        ("dense on one row, in chunks", pointwise(1, 1), [2309, 75, 1], 1),
        ("dense on a few rows", Window { images: 3, ..pointwise(1, 1) }, [1200, 531, 1], 1),
        ("dilated", window([20, 20], [3, 3], 1, 8, 8), [12, 28, 1], 2),
        ("stride and dilation share a factor", window([19, 19], [3, 3], 4, 2, 2), [5, 7, 1], 2),
        ("a line longer than a leaf", window([1, 700], [1, 9], 1, 1, 4), [6, 20, 1], 2),
        ("one line, strided and dilated", window([1, 1100], [1, 4], 2, 3, 2), [3, 18, 1], 2),
        ("lines longer than a leaf", window([4, 300], [3, 3], 1, 1, 1), [2, 5, 1], 2),
        ("lines that no window reads", Window { output: [19, 30], ..same(30) }, [3, 5, 1], 2),
        ("windows past the last line", Window { output: [45, 30], ..same(30) }, [3, 5, 1], 2),
        ("dense, with chunks limited by weights", pointwise(1, 1), [21_000, 35, 1], 2),
        ("a kernel larger than the image", window([2, 3], [7, 7], 1, 1, 3), [9, 17, 1], 7),
        ("a kernel larger than a block", window([30, 60], [30, 30], 30, 1, 0), [3, 40, 1], 2),
        ("more taps than a chunk", window([1, 1503], [1, 1500], 1, 1, 0), [2, 70, 1], 2),
        ("windows of nothing but padding", window([3, 3], [2, 2], 1, 1, 4), [4, 4, 1], 2),
        ("depthwise", same(18), [88, 88, 88], 3),
        ("depthwise, with no lines", Window { output: [0, 9], ..same(9) }, [16, 16, 16], 2),
        ("depthwise, stride 2", window([11, 11], [5, 5], 2, 1, 2), [147, 147, 147], 3),
        ("depthwise with a multiplier", same(9), [19, 38, 19], 2),
        ("depthwise with an odd multiplier", same(6), [5, 15, 5], 2),
        ("groups of 4", same(12), [132, 132, 33], 3),
        ("groups of 8", same(7), [40, 40, 5], 3),
        ("groups of 16", same(7), [72, 144, 9], 3),
        ("wide groups", same(6), [40, 140, 2], 2),
    ];
    let rng = &mut fastrand::Rng::with_seed(1);
    for (name, window, channels, rows) in cases {
        for pass in PASSES {
            Problem::new(conv(window, channels, pass, FULL_EPILOGUE), rows, rng).check(name, rng);
        }
    }
}

/// Lines that hold strips, with every overhang that the edges of one may have, and some more.
#[test]
fn depthwise_cases() {
    let rng = &mut fastrand::Rng::with_seed(6);
    for (taps, stride) in [(3, 1), (3, 2), (5, 1), (5, 2)] {
        for (before, after) in (0..16).map(|index| (index / 4, index % 4)) {
            let (pixels, channels) = (rng.usize(7..17), rng.usize(4..70));
            let lines = if rng.u8(..4) == 0 { [1; 2] } else { [rng.usize(1..9), rng.usize(1..9)] };
            let window = Window {
                images: rng.usize(1..3),
                input: [lines[0], (pixels - 1) * stride + taps - before - after],
                output: [lines[1], pixels],
                kernel: [rng.usize(1..6), taps],
                stride: [rng.usize(1..=stride), stride],
                dilation: [rng.usize(1..3), 1],
                padding: [rng.usize(..3), before],
            };
            for pass in [Pass::Forward, Pass::InputGradient] {
                let conv = conv(window, [channels; 3], pass, FULL_EPILOGUE);
                Problem::new(conv, 2, rng).check("depthwise", rng);
            }
        }
    }
    for (name, size, channels) in [("by channels", 7, 963), ("by lines", 45, 40)] {
        let window = window([size; 2], [3, 3], 1, 1, 1);
        let conv = conv(window, [channels; 3], Pass::Forward, FULL_EPILOGUE);
        Problem::new(conv, 1, rng).check(name, rng);
    }
}

/// Every number of filters whose lanes repeat, in images of one leaf and of several.
#[test]
fn one_channel_cases() {
    let rng = &mut fastrand::Rng::with_seed(7);
    for case in 0..21 {
        let filters = case / 3 + 1;
        let output = match case % 3 {
            0 => [rng.usize(7..20), rng.usize(65..150)],
            1 => [rng.usize(40..50), rng.usize(32..40)],
            _ => [rng.usize(7..16), rng.usize(..16) + 32_usize.div_ceil(filters)],
        };
        let window = Window {
            images: 1 + usize::from(case % 5 == 0),
            input: output.map(|side| (side + 4).saturating_sub(rng.usize(..10)).max(1)),
            output,
            kernel: [3 + 2 * rng.usize(..2), rng.usize(1..8)],
            stride: [1; 2],
            dilation: [1; 2],
            padding: [rng.usize(..10), rng.usize(..10)],
        };
        for pass in [Pass::Forward, Pass::WeightGradient] {
            let conv = conv(window, [1, filters, 1], pass, FULL_EPILOGUE);
            Problem::new(conv, 2, rng).check(&format!("{filters} filters"), rng);
        }
    }
}

#[test]
fn winograd_cases() {
    let same = |size| window([size, size], [3, 3], 1, 1, 1);
    let cases = [
        ("tiles, in several chunks and blocks", same(14), [150, 140, 1], 3),
        ("tiles that are cut short", window([13, 7], [3, 3], 1, 1, 1), [33, 50, 1], 5),
        ("tiles of many inputs and few outputs", same(12), [100, 20, 1], 2),
        ("tiles of one vector", same(8), [16, 16, 1], 7),
        ("tiles without padding", window([17, 21], [3, 3], 1, 1, 0), [40, 24, 1], 2),
        ("tiles of wide padding", window([9, 12], [3, 3], 1, 1, 3), [24, 40, 1], 2),
        ("tiles in lines longer than a leaf", window([11, 130], [3, 3], 1, 1, 1), [32, 20, 1], 2),
        ("tiles of several images", Window { images: 3, ..same(12) }, [32, 32, 1], 2),
        ("tiles that leave lines unread", Window { output: [19, 30], ..same(30) }, [32, 17, 1], 2),
        ("tiles past the last line", Window { output: [45, 30], ..same(30) }, [17, 32, 1], 2),
    ];
    let rng = &mut fastrand::Rng::with_seed(5);
    let mut random = || {
        let size = [rng.usize(3..20), rng.usize(3..20)];
        let mut channels = [rng.usize(16..40), rng.usize(16..140), 1];
        rng.shuffle(&mut channels[..2]);
        ("random tiles", window(size, [3, 3], 1, 1, rng.usize(0..3)), channels, 2)
    };
    let random: Vec<_> = (0..10).map(|_| random()).collect();
    for (name, window, channels, rows) in cases.into_iter().chain(random) {
        for pass in PASSES {
            let problem = Problem::new(conv(window, channels, pass, FULL_EPILOGUE), rows, rng);
            // A tile's results are rounded together, so one with few terms shares the others' error.
            let mut reference = problem.reference();
            let tolerance = reference.iter().map(|sum| sum.tolerance).fold(0.0, f64::max);
            reference.iter_mut().for_each(|sum| sum.tolerance = tolerance);
            problem.check_against(reference, name, rng);
        }
    }
}

#[test]
fn random_cases() {
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut pair = |range: Range<usize>| [rng.usize(range.clone()), rng.usize(range)];
        let mut window = Window {
            images: pair(1..3)[0],
            input: pair(1..14),
            output: pair(1..12),
            kernel: pair(1..5),
            stride: pair(1..4),
            dilation: pair(1..4),
            padding: pair(0..5),
        };
        if seed % 8 == 0 {
            (window.input[0], window.output[0]) = (1, 1);
        }
        if seed % 4 == 1 {
            // As pairs need it.
            (window.stride, window.dilation[1], window.kernel[1]) = ([1; 2], 1, rng.usize(3..7));
            (window.input[1], window.output[1]) = (2 * rng.usize(1..9), 2 * rng.usize(1..9));
        }
        let (groups, inputs, outputs) = match rng.u8(..4) {
            _ if seed % 4 == 1 => (1, 1 << rng.u8(..4), rng.usize(1..9)),
            0 => (rng.usize(2..80), 1, 1),
            1 => (rng.usize(2..12), 1 << rng.u8(..3), 1 << rng.u8(..4)),
            2 => (rng.usize(2..4), rng.usize(1..20), rng.usize(1..20)),
            _ => (1, rng.usize(1..80), rng.usize(1..80)),
        };
        let clamp = rng.bool().then_some([0.0, f32::INFINITY]);
        let epilogue = Epilogue { scale: rng.bool(), bias: rng.bool(), addend: rng.bool(), clamp };
        for pass in PASSES {
            let conv = conv(window, [groups * inputs, groups * outputs, groups], pass, epilogue);
            Problem::new(conv, rng.usize(1..5), rng).check(&format!("seed {seed}"), rng);
        }
    }
}

#[test]
fn the_direct_way_spreads_nan_only_to_the_results_that_use_it() {
    let rng = &mut fastrand::Rng::with_seed(2);
    let cases = [([10, 20, 1], 2), ([20; 3], 2), ([20; 3], 1), ([24, 24, 6], 2), ([3, 20, 1], 1)];
    for (channels, stride) in cases {
        for pass in PASSES {
            let conv = conv(window([9, 15], [3, 3], stride, 1, 1), channels, pass, FULL_EPILOGUE);
            let mut problem = Problem::new(conv, 3, rng);
            problem.inputs[0].values[7] = f32::NAN;
            problem.inputs[1].values[0] = f32::NAN;
            problem.check("NaN", rng);
        }
    }
}

#[test]
fn weight_gradients_of_large_images_stay_accurate() {
    let rng = &mut fastrand::Rng::with_seed(3);
    let window = window([112, 112], [3, 3], 1, 1, 1);
    let mut problem =
        Problem::new(conv(window, [1, 1, 1], Pass::WeightGradient, FULL_EPILOGUE), 32, rng);
    // With terms of one sign, a single chain would be wrong in the fourth digit.
    problem
        .inputs
        .iter_mut()
        .flat_map(|input| &mut input.values)
        .for_each(|value| *value = value.abs());
    let actual = problem.batch().run(Level::new(), &Serial, 4, rng).remove(0);
    for (actual, Expected { value: exact, .. }) in actual.into_iter().zip(problem.reference()) {
        assert!((f64::from(actual) - exact).abs() < 3e-6 * exact, "{actual} is not {exact}");
    }
}

#[test]
fn scratch_is_bounded_and_small_for_small_layers() {
    for pass in PASSES {
        let kib = |window, channels| conv(window, channels, pass, FULL_EPILOGUE).scratch(1) / 256;
        assert!(kib(window([7, 7], [3, 3], 2, 1, 1), [2048, 2048, 1]) <= 400);
        assert!(kib(window([112, 112], [3, 3], 1, 1, 1), [2048, 2048, 1]) <= 720);
        assert!(kib(window([1, 1], [1, 1], 1, 1, 0), [25088, 4096, 1]) <= 400);
        assert!(kib(window([224, 224], [32, 32], 32, 1, 0), [3, 768, 1]) <= 400);
        assert!(kib(window([14, 14], [5, 5], 1, 1, 0), [6, 16, 1]) <= 56);
    }
}

#[test]
fn units_are_the_natural_ones() {
    let pitches = |window, channels, axis| {
        PASSES.map(|pass| {
            let division = conv(window, channels, pass, FULL_EPILOGUE).division(axis).unwrap();
            [division.inputs[0], division.inputs[1], division.outputs[0]].map(|reach| match reach {
                Reach::Band { pitch, .. } => pitch,
                Reach::Whole => 0,
            })
        })
    };
    let lines = |x, y| [[x, 0, y], [y, 0, x], [x, y, 0]];
    assert_eq!(pitches(window([40, 40], [3, 3], 2, 1, 1), [3, 8, 1], Axis::Lines), lines(240, 160));
    assert_eq!(pitches(window([1, 900], [1, 9], 3, 1, 4), [2, 8, 1], Axis::Lines), lines(6, 8));
    assert_eq!(pitches(window([40, 40], [1, 1], 1, 1, 0), [3, 8, 1], Axis::Lines), lines(3, 8));
    let tiled = window([40, 40], [3, 3], 1, 1, 1);
    assert_eq!(pitches(tiled, [32, 64, 1], Axis::Lines), lines(4 * 40 * 32, 4 * 40 * 64));

    let filters = |unit, chunk| [[0, unit, 0], [0, chunk, 0], [0, 0, unit]];
    let (small, dense) = (window([7, 7], [3, 3], 1, 1, 1), window([1, 1], [1, 1], 1, 1, 0));
    assert_eq!(pitches(small, [512, 512, 1], Axis::Channels), filters(16 * 4608, 64 * 4608));
    assert_eq!(pitches(small, [96, 96, 96], Axis::Channels), filters(16 * 9, 16 * 9));
    assert_eq!(pitches(dense, [25088, 4096, 1], Axis::Channels), filters(16 * 25088, 16 * 25088));
}

#[test]
#[should_panic(expected = "the length of an input")]
fn a_short_operand_is_refused() {
    let rng = &mut fastrand::Rng::with_seed(4);
    let conv = conv(window([4, 4], [3, 3], 1, 1, 1), [4, 4, 1], Pass::Forward, FULL_EPILOGUE);
    let mut problem = Problem::new(conv, 1, rng);
    problem.inputs[1].values.pop();
    problem.batch().run_once();
}
