//! What a leaf reads of `x`, with its padding, and with each pixel once for each filter.

use core::hint::black_box;
use core::ops::Range;

use fearless_simd::prelude::*;

use super::{CYCLE, Column, columns, leaf_size};
use crate::Window;
use crate::conv::Conv;
use crate::conv::leaves::Leaf;
use crate::conv::vector::{MAX_LANES, lanes, load, load_first, permuted, store};
use crate::lanes::aligned;
use crate::prefetch::prefetch;

pub(super) struct Repeated<'a> {
    /// Zeros fill it up, so that whole vectors of whole tiles can be read for each tap.
    floats: &'a mut [f32],
    /// Floats between lines.
    pitch: usize,
    /// The last leaf's place in its image. Another at that place has the same zeros.
    place: Option<[Range<usize>; 2]>,
    /// For each float from the start of a pixel, how many pixels further on it is.
    owners: [u32; CYCLE],
}

impl<'a> Repeated<'a> {
    /// Floats of scratch for the leaves of `whole`.
    pub fn scratch(whole: &Conv) -> usize {
        let [lines, pitch] = Self::shape(whole);
        lines * pitch + MAX_LANES
    }

    fn shape(whole: &Conv) -> [usize; 2] {
        let ([height, width], [down, across]) = (leaf_size(whole), whole.window.kernel);
        let line = (width + across - 1) * whole.output_channels;
        [height + down - 1, line.next_multiple_of(MAX_LANES) + MAX_LANES]
    }

    pub fn new(whole: &Conv, scratch: &'a mut [f32]) -> Self {
        let [lines, pitch] = Self::shape(whole);
        let mut owners = [0; CYCLE];
        for (pixel, owners) in (0..).zip(owners.chunks_mut(whole.output_channels)) {
            owners.fill(pixel);
        }
        Self { floats: aligned(scratch, lines * pitch), pitch, place: None, owners }
    }

    /// Turns to a leaf of `conv`, which may be a piece.
    #[inline(always)]
    pub fn take<S: Simd>(&mut self, simd: S, conv: &Conv, x: &[f32], leaf: &Leaf) {
        let (Window { input, kernel, padding, .. }, filters) = (conv.window, conv.output_channels);
        let place = [leaf.down.clone(), leaf.across.clone()];
        if self.place.replace(place.clone()).as_ref() != Some(&place) {
            self.floats.fill(0.0);
        }
        // Positions are counted from the start of the padding.
        let [down, across] = [0, 1].map(|axis| {
            let end = (place[axis].end + kernel[axis] - 1).min(padding[axis] + input[axis]);
            place[axis].start.max(padding[axis])..end
        });
        if down.is_empty() || across.is_empty() {
            return;
        }
        let line = leaf.images.start * input[0] + down.start - padding[0];
        let pixels = &x[line * input[1] + across.start - padding[1]..];
        let (top, left) = (down.start - leaf.down.start, across.start - leaf.across.start);
        let (pitch, floats) = (self.pitch, &mut self.floats[top * self.pitch + left * filters..]);
        for Column { at, pixel, filter, .. } in columns::<S>(across.len(), filters) {
            let owners = S::u32s::from_slice(simd, &self.owners[filter..][..lanes::<S>()]);
            let (count, last) = (lanes::<S>().min(across.len() - pixel), down.len() - 1);
            let from = pixels[pixel..][..last * input[1] + count].as_ptr();
            let to = floats[at..][..last * pitch + lanes::<S>()].as_mut_ptr();
            for line in 0..down.len() {
                // SAFETY: both slices reach to their last line.
                unsafe {
                    let pixels = load_first(simd, from.add(line * input[1]), count);
                    store::<S>(permuted::<S>(pixels, owners), to.add(line * pitch));
                }
            }
        }
        // The next leaf is likely to follow.
        let next = pixels.as_ptr().wrapping_add(down.len() * input[1]);
        for at in (0..down.len() * across.len()).step_by(MAX_LANES) {
            prefetch(next.wrapping_add(at));
        }
    }

    pub fn lines(&self) -> RepeatedLines<'_> {
        RepeatedLines { floats: self.floats, pitch: self.pitch }
    }
}

/// What loops need of a [`Repeated`], to keep in registers.
#[derive(Clone, Copy)]
pub(super) struct RepeatedLines<'a> {
    floats: &'a [f32],
    pitch: usize,
}

impl RepeatedLines<'_> {
    /// Gives the vector at `at` in each of `count` lines from `top` on.
    #[inline(always)]
    pub fn vectors<S: Simd>(
        self,
        simd: S,
        [top, at]: [usize; 2],
        count: usize,
    ) -> impl Fn(usize) -> S::f32s {
        let pitch = self.pitch;
        let floats = &self.floats[top * pitch + at..][..(count - 1) * pitch + lanes::<S>()];
        #[inline(always)]
        move |line| {
            assert!(line < count);
            // Otherwise the compiler loads all lines first, and runs out of registers.
            black_box(());
            // SAFETY: the slice reaches to the last line's vector.
            unsafe { load(simd, floats.as_ptr().add(line * pitch)) }
        }
    }
}
