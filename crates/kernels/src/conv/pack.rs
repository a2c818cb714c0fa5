//! Copies between the layouts of operands and the panels that tiles read.

use core::array;
use core::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, f32x4};

use super::lanes::{MAX_LANES, lanes, load, load_first, store};
use super::span::pieces;
use super::{Conv, Pass};
use crate::share::{Shared, with_simd};

/// The shape of a packed matrix: `[panel, line, column of the panel]`.
///
/// Columns are padded with zeros to whole vectors.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub lines: usize,
    /// Floats in a line of a panel: a multiple of the lanes.
    pub width: usize,
}

impl Panels {
    /// Floats between panels.
    pub fn stride(&self) -> usize {
        self.lines * self.width
    }

    /// Where `column` is in the first line.
    fn offset(&self, column: usize) -> usize {
        column / self.width * self.stride() + column % self.width
    }

    /// Packs the first `columns` floats of lines that start `stride` apart in `matrix`.
    pub fn copy(
        &self,
        level: Level,
        matrix: &[f32],
        stride: usize,
        columns: usize,
        to: &mut [f32],
    ) {
        assert!((self.lines - 1) * stride + columns <= matrix.len());
        assert!(columns.div_ceil(self.width) * self.stride() <= to.len());
        // SAFETY: both lengths were just checked.
        with_simd!(level, simd => unsafe { self.copy_vectors(simd, matrix, stride, columns, to) });
    }

    #[inline(always)]
    unsafe fn copy_vectors<S: Simd>(
        &self,
        simd: S,
        matrix: &[f32],
        stride: usize,
        columns: usize,
        to: &mut [f32],
    ) {
        let lanes = lanes::<S>();
        assert!(self.width.is_multiple_of(lanes));
        for line in 0..self.lines {
            let (mut at, mut room) = (line * self.width, self.width);
            for column in (0..columns).step_by(lanes) {
                // SAFETY: the caller checked that `matrix` has these columns, and `to` their panel.
                unsafe {
                    let from = matrix.as_ptr().add(line * stride + column);
                    let vector = match columns - column {
                        rest if rest < lanes => load_first(simd, from, rest),
                        _ => load(simd, from),
                    };
                    store::<S>(vector, to.as_mut_ptr().add(at));
                }
                (at, room) = (at + lanes, room - lanes);
                if room == 0 {
                    (at, room) = (at + self.stride() - self.width, self.width);
                }
            }
        }
    }
}

/// The weights that join some columns to some source channels of their groups.
///
/// Packed, they have a line for each tap and source channel, in that order. The input gradient
/// counts taps from the last.
pub(super) struct WeightBlock<'a> {
    pub conv: &'a Conv,
    pub columns: Range<usize>,
    pub depth: Range<usize>,
    /// See [`Panels::width`].
    pub width: usize,
}

impl WeightBlock<'_> {
    pub fn panels(&self) -> Panels {
        Panels { lines: self.conv.window.taps() * self.depth.len(), width: self.width }
    }

    /// Packs the block from the file layout.
    pub fn pack(&self, level: Level, weights: &[f32], packed: &mut [f32]) {
        let (conv, panels) = (self.conv, self.panels());
        if conv.pass == Pass::InputGradient && conv.window.taps() == 1 && conv.groups == 1 {
            let matrix = &weights[self.start(self.columns.start)..];
            return panels.copy(level, matrix, conv.input_channels, self.columns.len(), packed);
        }
        self.clear_padding(packed);
        // SAFETY: packing only reads the weights.
        unsafe { self.transpose::<true>(level, weights.as_ptr().cast_mut(), weights.len(), packed) }
    }

    /// Packs the block from `weights`, of which other workers may be writing other blocks.
    ///
    /// # Safety
    /// Nothing else may write this block meanwhile.
    pub unsafe fn pack_shared(&self, level: Level, weights: Shared<'_>, packed: &mut [f32]) {
        self.clear_padding(packed);
        // SAFETY: the caller's promise.
        unsafe { self.transpose::<true>(level, weights.as_ptr(), weights.len(), packed) }
    }

    /// Writes the block back in the file layout.
    ///
    /// # Safety
    /// Nothing else may use this block of `weights` meanwhile.
    pub unsafe fn unpack(&self, level: Level, packed: &mut [f32], weights: Shared<'_>) {
        // SAFETY: the caller's promise.
        unsafe { self.transpose::<false>(level, weights.as_ptr(), weights.len(), packed) }
    }

    fn clear_padding(&self, packed: &mut [f32]) {
        let (panels, used) = (self.panels(), self.columns.len() % self.width);
        if used > 0 {
            packed[panels.offset(self.columns.len()) - used..][..panels.stride()].fill(0.0);
        }
    }

    /// Where `column`'s first weight of the block is in the file layout.
    fn start(&self, column: usize) -> usize {
        let Conv { window, input_channels, output_channels, groups, pass, .. } = *self.conv;
        let (inputs, outputs) = (input_channels / groups, output_channels / groups);
        let (output, input) = match pass {
            Pass::InputGradient => (column / inputs * outputs + self.depth.start, column % inputs),
            Pass::Forward | Pass::WeightGradient => (column, self.depth.start),
        };
        (output * inputs + input) * window.taps()
    }

    /// # Safety
    /// The block must be readable among the `len` floats at `weights` if `PACK`, or else writable.
    unsafe fn transpose<const PACK: bool>(
        &self,
        level: Level,
        weights: *mut f32,
        len: usize,
        packed: &mut [f32],
    ) {
        let (panels, taps, depth) = (self.panels(), self.conv.window.taps(), self.depth.len());
        let backward = self.conv.pass == Pass::InputGradient;
        // A column's weights are one run, except in the input gradient, where each channel's are.
        let (runs, run) = if backward { (depth, taps) } else { (1, depth * taps) };
        let run_stride = self.conv.input_channels / self.conv.groups * taps;
        assert!(self.columns.len().div_ceil(self.width) * panels.stride() <= packed.len());
        let strips = pieces(self.columns.len(), self.width).flat_map(|panel| {
            pieces(panel.len(), MAX_LANES)
                .map(move |strip| (panel.start + strip.start, strip.len()))
        });
        for (first, count) in strips {
            let mut starts = [weights; MAX_LANES];
            for (index, start) in starts[..count].iter_mut().enumerate() {
                let offset = self.start(self.columns.start + first + index);
                assert!(offset + (runs - 1) * run_stride + run <= len);
                *start = weights.wrapping_add(offset);
            }
            let strip = Strip::<PACK> { starts: &starts[..count] };
            let origin = packed[panels.offset(first)..].as_mut_ptr();
            let (mut tap, mut channel) = (0, 0);
            let mut next_line = || {
                let line = if backward { taps - 1 - tap } else { tap } * depth + channel;
                (tap, channel) =
                    if tap + 1 == taps { (0, channel + 1) } else { (tap + 1, channel) };
                origin.wrapping_add(line * panels.width)
            };
            with_simd!(level, simd => for index in 0..runs {
                let (start, quads) = (index * run_stride, run / 4);
                for quad in 0..quads {
                    let lines = [next_line(), next_line(), next_line(), next_line()];
                    // SAFETY: the runs and the panels were checked above.
                    unsafe { strip.move_four(simd, start + 4 * quad, lines) };
                }
                for rest in 4 * quads..run {
                    // SAFETY: likewise.
                    unsafe { strip.move_one(0, start + rest, next_line()) };
                }
            });
        }
    }
}

/// Neighbouring columns in the file layout, which are moved to packed lines if `PACK`, or back.
struct Strip<'a, const PACK: bool> {
    starts: &'a [*mut f32],
}

impl<const PACK: bool> Strip<'_, PACK> {
    /// # Safety
    /// Each column must have four floats at `offset`, and each line a float for each column.
    #[inline(always)]
    unsafe fn move_four<S: Simd>(&self, simd: S, offset: usize, lines: [*mut f32; 4]) {
        let (quads, _) = self.starts.as_chunks::<4>();
        // SAFETY: the caller's promise.
        unsafe {
            for (index, quad) in quads.iter().enumerate() {
                let columns: [_; 4] = array::from_fn(|i| quad[i].add(offset).cast::<[f32; 4]>());
                let lines: [_; 4] = array::from_fn(|i| lines[i].add(4 * index).cast::<[f32; 4]>());
                let (from, to) = if PACK { (columns, lines) } else { (lines, columns) };
                let (low_02, high_02) =
                    f32x4::load_array(simd, *from[0]).interleave(f32x4::load_array(simd, *from[2]));
                let (low_13, high_13) =
                    f32x4::load_array(simd, *from[1]).interleave(f32x4::load_array(simd, *from[3]));
                let (low, high) = (low_02.interleave(low_13), high_02.interleave(high_13));
                (*to[0], *to[1], *to[2], *to[3]) = (*low.0, *low.1, *high.0, *high.1);
            }
            if 4 * quads.len() < self.starts.len() {
                for (index, line) in lines.into_iter().enumerate() {
                    self.move_one(4 * quads.len(), offset + index, line);
                }
            }
        }
    }

    /// Moves one float of each column from `first` on.
    ///
    /// # Safety
    /// Each column must have a float at `offset`, and `line` a float for each column.
    #[inline(always)]
    unsafe fn move_one(&self, first: usize, offset: usize, line: *mut f32) {
        for (index, start) in self.starts.iter().enumerate().skip(first) {
            // SAFETY: the caller's promise.
            unsafe {
                let (column, line) = (start.add(offset), line.add(index));
                if PACK { *line = *column } else { *column = *line }
            }
        }
    }
}
