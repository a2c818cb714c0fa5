//! The gradient of a clamp, from one bit for each element.

use fearless_simd::{f32x16, mask32x16, prelude::*};
use serde::{Deserialize, Serialize};

use crate::dispatch::with_simd;
use crate::lanes::{Floats, LANES, load, store, vectors};
use crate::tasks::for_each_block;
use crate::{Axis, Call, Division, Kernel, Reach};

/// Bits in a float.
const WORD: usize = 32;

/// The results of a clamp through which its gradient passes. NaN fails any limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// They are greater than this.
    pub above: Option<f32>,
    /// They are less than this.
    pub below: Option<f32>,
}

impl Gate {
    #[inline(always)]
    pub(crate) fn passes<S: Simd, V: Floats<S>>(self, y: V) -> V::Mask {
        let mut passes = V::Mask::splat(y.token(), true);
        if let Some(low) = self.above {
            passes &= y.simd_gt(V::splat(y.token(), low));
        }
        if let Some(high) = self.below {
            passes &= y.simd_lt(V::splat(y.token(), high));
        }
        passes
    }
}

/// Makes or applies a mask: a bit for each element of a row, packed in floats from the lowest up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mask {
    /// Elements in a row.
    pub len: usize,
    /// Which of the two.
    pub pass: MaskPass,
}

/// What a [`Mask`] does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MaskPass {
    /// `[y] -> mask`, which is set where `y` passes the gate.
    Make(Gate),
    /// `[mask, dy] -> dx`, which is `dy` where the mask is set, and 0 elsewhere.
    Apply,
}

impl Mask {
    /// Floats in the mask of a row of `len` elements.
    pub fn packed_len(len: usize) -> usize {
        len.div_ceil(WORD)
    }
}

impl Kernel for Mask {
    fn work(&self) -> u64 {
        let floats_moved = if self.pass == MaskPass::Apply { 2 } else { 1 };
        6 * floats_moved * self.len as u64
    }

    fn division(&self, axis: Axis) -> Option<Division> {
        let units = Self::packed_len(self.len);
        let floats = Reach::band(units, WORD, [0; 2], self.len);
        let mask = Reach::band(units, 1, [0; 2], units);
        match (axis, self.pass) {
            (Axis::Lines, MaskPass::Make(_)) => Division::new(units, &[floats], &[mask]),
            (Axis::Lines, MaskPass::Apply) => Division::new(units, &[mask, floats], &[floats]),
            (Axis::Channels, _) => None,
        }
    }

    fn run(&self, call: Call<'_, '_>) {
        let len = call.piece.as_ref().map_or(self.len, |piece| {
            self.len.min(piece.units.end * WORD) - piece.units.start * WORD
        });
        let [output] = call.outputs else { panic!("a mask has one output") };
        let (level, words) = (call.level, Self::packed_len(len));
        let (floats_len, mask_len) = (call.rows * len, call.rows * words);
        let work = Self { len, ..*self }.work() * call.rows as u64;
        match (self.pass, call.inputs) {
            (MaskPass::Make(gate), &[y]) => {
                assert_eq!(
                    [y.len(), output.len()],
                    [floats_len, mask_len],
                    "lengths of y and mask"
                );
                for_each_block(call.workers, work, output, words, &|block, mask| {
                    for (row, mask) in block.lines.zip(mask.chunks_mut(block.columns.len())) {
                        let y = &y[row * len..][block.columns.start * WORD..len];
                        with_simd!(level, simd => make(simd, gate, y, mask));
                    }
                });
            }
            (MaskPass::Apply, &[mask, dy]) => {
                let lengths = [mask.len(), dy.len(), output.len()];
                assert_eq!(
                    lengths,
                    [mask_len, floats_len, floats_len],
                    "lengths of mask, dy and dx"
                );
                for_each_block(call.workers, work, output, len, &|block, dx| {
                    let first = block.columns.start;
                    assert!(first.is_multiple_of(WORD), "a block starts inside a word");
                    for (row, dx) in block.lines.zip(dx.chunks_mut(block.columns.len())) {
                        let (mask, dy) =
                            (&mask[row * words + first / WORD..], &dy[row * len + first..]);
                        with_simd!(level, simd => apply(simd, mask, dy, dx));
                    }
                });
            }
            _ => panic!("wrong number of inputs"),
        }
    }
}

#[inline(always)]
fn make<S: Simd>(simd: S, gate: Gate, y: &[f32], mask: &mut [f32]) {
    for (word, y) in mask.iter_mut().zip(y.chunks(WORD)) {
        let mut bits = 0;
        for at in vectors(y.len()) {
            bits |= gate.passes(load(simd, y, at)).to_bitmask() << at;
        }
        *word = f32::from_bits((bits & ((1 << y.len()) - 1)) as u32);
    }
}

#[inline(always)]
fn apply<S: Simd>(simd: S, mask: &[f32], dy: &[f32], dx: &mut [f32]) {
    for at in vectors(dx.len()) {
        let bits = (mask[at / WORD].to_bits() >> (at % WORD)) & ((1 << LANES) - 1);
        let passes = mask32x16::from_bitmask(simd, bits.into());
        store(passes.select(load(simd, dy, at), f32x16::splat(simd, 0.0)), dx, at);
    }
}
