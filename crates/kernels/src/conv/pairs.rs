//! Results with so few channels that one pixel cannot keep the multipliers busy.
//!
//! Neighbouring pixels of `n` channels are one pixel of `2n`, of a convolution with twice the stride
//! and a wider kernel. Each half of its filters is the old filter, shifted, among zeros.

use super::finish::Finish;
use super::portion::{self, Portion};
use super::vector::MAX_LANES;
use super::{Conv, Pass, image_pass, weight_pass};
use crate::{Call, Window};

/// Whether a pass gains from pairs, where a vector holds a pixel. It must be asked of the whole
/// convolution, not of a piece.
pub(super) fn suits(conv: &Conv) -> bool {
    let Window { output, kernel, stride, dilation, .. } = conv.window;
    let narrow = conv.groups == 1 && 2 * conv.output_channels <= MAX_LANES;
    // No piece may split a pair, as those of channels or of an image of one line could.
    let whole = output[0] > 1
        && output[1].is_multiple_of(2)
        && portion::filters_per_unit(conv) >= conv.output_channels;
    let overlapping = dilation[1] == 1 && kernel[1] > 2 * stride[1];
    let pass_suits = || match conv.pass {
        Pass::Forward => image_pass::chunk_depth(conv) >= conv.input_channels,
        Pass::InputGradient => false,
        Pass::WeightGradient => weight_pass::takes_whole_lines_by_leaf(conv),
    };
    narrow && whole && overlapping && pass_suits()
}

/// The convolution of pairs.
pub(super) fn paired(conv: &Conv) -> Conv {
    let mut pairs = *conv;
    pairs.window.kernel[1] += pairs.window.stride[1];
    pairs.window.stride[1] *= 2;
    pairs.window.output[1] /= 2;
    pairs.output_channels *= 2;
    pairs
}

/// Floats of scratch for the forward pass.
pub(super) fn scratch(conv: &Conv, workers: usize) -> usize {
    let pairs = paired(conv);
    let each = image_pass::scratch(&pairs).max(image_pass::scratch(conv));
    pairs.output_channels * pairs.filter_len() + workers * each
}

/// Runs the forward pass.
pub(super) fn run(conv: &Conv, finish: Finish<'_>, call: Call<'_, '_>) {
    let pairs = paired(conv);
    let (filters, scratch) = call.scratch.split_at_mut(pairs.output_channels * pairs.filter_len());
    spread(conv, call.inputs[1], filters);
    let mut cycles = [[0.0; MAX_LANES]; 2];
    let finish = finish.cycled(&mut cycles);
    let (inputs, outputs) = (&[call.inputs[0], filters], &mut [&mut *call.outputs[0]]);
    let call = Call { inputs, outputs, scratch, piece: None, ..call };
    image_pass::run(&Portion::direct(pairs), finish, call);
}

/// Writes the filters of the pairs.
fn spread(conv: &Conv, weights: &[f32], filters: &mut [f32]) {
    let (width, shift) = (conv.window.kernel[1], conv.window.stride[1]);
    filters.fill(0.0);
    for (half, filters) in filters.chunks_exact_mut(filters.len() / 2).enumerate() {
        for (wide, line) in filters.chunks_exact_mut(width + shift).zip(weights.chunks_exact(width))
        {
            wide[half * shift..][..width].copy_from_slice(line);
        }
    }
}

/// Turns the packed gradient of the pairs' filters into that of `conv`'s, which have one channel.
pub(super) fn join_gradient(conv: &Conv, of_pairs: &[f32], sums: &mut [f32]) {
    let ([lines, taps], shift) = (conv.window.kernel, conv.window.stride[1]);
    let (width, wide) = (sums.len() / (lines * taps), of_pairs.len() / (lines * (taps + shift)));
    let columns = conv.output_channels;
    sums.fill(0.0);
    for (sums, of_pairs) in
        sums.chunks_exact_mut(taps * width).zip(of_pairs.chunks_exact((taps + shift) * wide))
    {
        for tap in 0..taps {
            let (first, second) = (&of_pairs[tap * wide..], &of_pairs[(tap + shift) * wide..]);
            let halves = first.iter().zip(&second[columns..2 * columns]);
            for (sum, (first, second)) in sums[tap * width..].iter_mut().zip(halves) {
                *sum = first + second;
            }
        }
    }
}
