//! Max pooling and its gradient.

use fastrand::Rng;
use tightfit_kernels::{Gate, MaxPool, PoolPass, Window};

use crate::harness::{Batch, Expected, Operand, levels};
use crate::mask::{passes, random_gate};

/// The index in `x` that element `index` of `y` takes, chosen as PyTorch does.
fn winner(window: Window, channels: usize, x: &[f32], index: usize) -> Option<usize> {
    let (pixel, [height, width]) = (index / channels, window.output);
    let read = |axis: usize, output: usize, tap: usize| {
        (output * window.stride[axis] + tap * window.dilation[axis])
            .checked_sub(window.padding[axis])
            .filter(|&input| input < window.input[axis])
    };
    let taps = (0..window.taps()).filter_map(|tap| {
        let down = read(0, pixel / width % height, tap / window.kernel[1])?;
        let across = read(1, pixel % width, tap % window.kernel[1])?;
        let line = pixel / width / height * window.input[0] + down;
        Some((line * window.input[1] + across) * channels + index % channels)
    });
    taps.reduce(|best, tap| if x[tap] > x[best] || x[tap].is_nan() { tap } else { best })
}

fn check(window: Window, channels: usize, rows: usize, rng: &mut Rng) {
    let (x_row, y_row) = (window.input_pixels() * channels, window.output_pixels() * channels);
    // So few values make many ties.
    let values = (0..rows * x_row).map(|_| match rng.u8(..40) {
        0 => f32::NAN,
        1..6 => f32::NEG_INFINITY,
        _ => f32::from(rng.i8(-6..3)),
    });
    let x = Operand { values: values.collect(), row: x_row };
    let dy = Operand::random(rows * y_row, y_row, rng);
    let mut y = vec![Expected::exactly(f32::NEG_INFINITY); rows * y_row];
    let mut dx = vec![Expected::default(); rows * x_row];
    for (index, y) in y.iter_mut().enumerate() {
        if let Some(winner) = winner(window, channels, &x.values, index) {
            *y = Expected::exactly(x.values[winner]);
            dx[winner].add(f64::from(dy.values[index]));
        }
    }
    let op = |pass| MaxPool { window, channels, pass };
    let (forward, gradient) = (op(PoolPass::Forward), op(PoolPass::Gradient));
    let context = format!("{forward:?}");
    Batch::new(&forward, rows, vec![x.clone()], &[(rows * y_row, y_row)]).check(
        &[y],
        &context,
        rng,
    );
    let gradient = Batch::new(&gradient, rows, vec![x, dy], &[(rows * x_row, x_row)]);
    gradient.check(&[dx], &context, rng);
    check_winners(forward, &gradient, random_gate(rng), rng);
}

/// Stored winners must give the bits of `gradient` where `x` passes the gate, and 0 elsewhere.
fn check_winners(pool: MaxPool, gradient: &Batch, gate: Gate, rng: &mut Rng) {
    let [x, dy] = &gradient.inputs[..] else { unreachable!() };
    let (rows, row, context) = (gradient.rows, pool.winners_len(), format!("{pool:?}, {gate:?}"));
    let gated = |(dx, &x): (f32, &f32)| if passes(gate, x) { dx } else { 0.0 };
    let dx = [gradient.run_once().remove(0).into_iter().zip(&x.values).map(gated).collect()];

    let [find, route] =
        [PoolPass::Winners(gate), PoolPass::Route].map(|pass| MaxPool { pass, ..pool });
    let find = Batch::new(&find, rows, vec![x.clone()], &[(rows * row, row)]);
    let winners = find.run_once();
    let inputs = vec![Operand { values: winners[0].clone(), row }, dy.clone()];
    let route = Batch::new(&route, rows, inputs, &[(x.values.len(), x.row)]);
    for level in levels() {
        find.check_bits(level, &winners, &context, rng);
        route.check_bits(level, &dx, &context, rng);
    }
}

#[test]
fn named_cases() {
    let rng = &mut Rng::with_seed(1);
    // Size, kernel, stride, padding and channels.
    let cases = [
        [56, 3, 2, 1, 64],
        [28, 2, 2, 0, 6],
        [161, 2, 2, 0, 6],
        [11, 2, 2, 0, 16],
        [9, 2, 2, 0, 1],
        [6, 2, 2, 0, 37],
        [2, 2, 2, 0, 3],
        [20, 5, 1, 2, 147],
        [3, 2, 1, 3, 1],
        [33, 15, 9, 2, 5],
    ];
    for [size, kernel, stride, padding, channels] in cases {
        let window = Window {
            images: 1,
            input: [size; 2],
            output: [(size + 2 * padding - kernel) / stride + 1; 2],
            kernel: [kernel; 2],
            stride: [stride; 2],
            dilation: [1; 2],
            padding: [padding; 2],
        };
        check(window, channels, 3, rng);
    }
}

#[test]
fn random_cases() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let mut pair = |low: usize, high: usize| [rng.usize(low..high), rng.usize(low..high)];
        let mut window = Window {
            images: pair(1, 3)[0],
            input: pair(1, 20),
            output: pair(1, 14),
            kernel: pair(1, 5),
            stride: pair(1, 4),
            dilation: pair(1, 4),
            padding: pair(0, 5),
        };
        if seed % 4 == 0 {
            (window.input[0], window.output[0]) = (1, 1);
        }
        check(window, rng.usize(1..90), rng.usize(1..5), rng);
    }
}
