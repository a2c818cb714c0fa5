use fastrand::Rng;
use tightfit_kernels::{Gate, MaxPool, Op, PoolPass, Window};
use tightfit_shaders::{Unsupported, supports};

use crate::harness::{Case, Operand, Tolerance};

/// Checks every pass, on an input with ties, NaN and infinity.
fn check(window: Window, channels: usize, rows: usize, rng: &mut Rng) {
    let [x_len, y_len] = [window.input_pixels(), window.output_pixels()].map(|n| n * channels);
    let mut x = Operand::random(rows * x_len, x_len, rng);
    x.values.iter_mut().for_each(|value| *value = (*value * 8.0).round() + 0.5);
    for special in [f32::NAN, f32::NEG_INFINITY, f32::INFINITY] {
        x.values[rng.usize(..rows * x_len)] = special;
    }
    let dy = Operand::random(rows * y_len, y_len, rng);
    let op = |pass| MaxPool { window, channels, pass };
    let mut check = |pass, inputs: &[&Operand], len: usize| {
        let inputs = inputs.iter().map(|&input| input.clone()).collect();
        let case = Case::new(Op::MaxPool(op(pass)), rows, inputs, &[(rows * len, len)]);
        case.check(Tolerance::EXACT, rng);
        Operand { values: case.on_cpu().remove(0), row: len }
    };
    check(PoolPass::Forward, &[&x], y_len);
    check(PoolPass::Gradient, &[&x, &dy], x_len);
    let finding = op(PoolPass::Winners(Gate { above: Some(0.0), below: Some(8.0) }));
    if finding.can_store_winners() {
        let winners = check(finding.pass, &[&x], finding.winners_len());
        check(PoolPass::Route, &[&winners, &dy], x_len);
    }
}

fn square(side: usize, kernel: usize, stride: usize, padding: usize) -> Window {
    let output = [(side + 2 * padding - kernel) / stride + 1; 2];
    let [input, kernel, stride, dilation, padding] =
        [side, kernel, stride, 1, padding].map(|n| [n; 2]);
    Window { images: 1, input, output, kernel, stride, dilation, padding }
}

#[test]
fn random_windows_pool_and_route() {
    let rng = &mut Rng::with_seed(1);
    for round in 0..16 {
        let mut pair = |most: usize| [(); 2].map(|()| rng.usize(1..=most));
        let (mut input, kernel, stride, dilation) = (pair(11), pair(4), pair(3), pair(2));
        let padding = pair(3).map(|padding| padding - 1);
        let mut output: [usize; 2] = std::array::from_fn(|axis| {
            let span = (kernel[axis] - 1) * dilation[axis] + 1;
            (input[axis] + 2 * padding[axis]).saturating_sub(span).div_ceil(stride[axis]) + 1
        });
        if round % 4 == 1 {
            (input[0], output[0]) = (1, 1);
        }
        let images = if round % 4 == 3 { 2 } else { 1 };
        let window = Window { images, input, output, kernel, stride, dilation, padding };
        check(window, [1, 3, 4, 5, 18][round % 5], 2, rng);
    }
}

#[test]
fn gradients_take_more_windows_than_scratch_holds() {
    let rng = &mut Rng::with_seed(2);
    check(square(41, 3, 2, 1), 161, 2, rng);
    check(square(20, 17, 1, 1), 3, 11, rng);
}

#[test]
fn windows_too_large_for_one_thread_are_refused() {
    let op = MaxPool { window: square(300, 300, 1, 0), channels: 1, pass: PoolPass::Forward };
    let refusal = supports(&Op::MaxPool(op), &wgpu::Limits::default());
    assert!(matches!(refusal, Err(Unsupported::Limit { what: "iterations in one thread", .. })));
}
