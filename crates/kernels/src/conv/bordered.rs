//! The weight gradient of small images of one channel.
//!
//! Padding would cut each leaf into dozens of spans, most of a few terms. It is quicker to copy
//! what the leaf reads of `x` among zeros, and to multiply those too.

use super::Conv;
use super::leaves::Leaf;
use super::pack::WeightBlock;
use super::portion::Portion;
use super::upcoming::Upcoming;
use super::weight_pass::WeightPass;
use crate::Window;

/// The most floats in a copy.
pub(super) const FLOATS: usize = 1024;

/// Whether leaves of `size` gain from it. It must be asked of the whole convolution.
pub(super) fn suits(conv: &Conv, size: [usize; 2]) -> bool {
    let [height, width] = reach(&conv.window, size);
    conv.input_channels == 1
        && conv.window.padding != [0; 2]
        && height.saturating_mul(width) <= FLOATS
}

/// The size of what outputs of `size` read, with padding.
fn reach(window: &Window, size: [usize; 2]) -> [usize; 2] {
    let Window { kernel, stride, dilation, .. } = window;
    [0, 1].map(|axis| (size[axis] - 1) * stride[axis] + (kernel[axis] - 1) * dilation[axis] + 1)
}

/// As [`WeightPass::add_leaf`], for a leaf inside one image, with [`FLOATS`] more of scratch.
pub(super) fn add_leaf(
    pass: &WeightPass<'_>,
    block: &WeightBlock<'_>,
    leaf: &Leaf,
    upcoming: &Upcoming,
    sums: &mut [f32],
    scratch: &mut [f32],
) {
    let Portion { conv, ref filters, way } = *pass.portion;
    let Window { input: [height, width], stride, padding, .. } = conv.window;
    let output = [leaf.down.len(), leaf.across.len()];
    let input = reach(&conv.window, output);
    let (copy, scratch) = scratch.split_at_mut(FLOATS);
    let copy = &mut copy[..input[0] * input[1]];
    copy.fill(0.0);

    // Positions are counted from the start of the padding.
    let left = leaf.across.start * stride[1];
    let columns = left.max(padding[1])..(left + input[1]).min(padding[1] + width);
    for (line, copy) in (leaf.down.start * stride[0]..).zip(copy.chunks_exact_mut(input[1])) {
        if (padding[0]..padding[0] + height).contains(&line) && !columns.is_empty() {
            let start = (leaf.images.start * height + line - padding[0]) * width;
            let source = &pass.x[start + columns.start - padding[1]..][..columns.len()];
            copy[columns.start - left..][..columns.len()].copy_from_slice(source);
        }
    }

    let window = Window { images: 1, input, output, padding: [0; 2], ..conv.window };
    let portion = &Portion { conv: Conv { window, ..conv }, filters: filters.clone(), way };
    let dy = &pass.dy[leaf.first_pixel(&conv.window) * conv.output_channels..];
    let whole = Leaf { images: 0..1, down: 0..output[0], across: 0..output[1] };
    WeightPass { portion, x: copy, dy, ..pass.clone() }
        .add_leaf(block, &whole, upcoming, sums, scratch);
}
