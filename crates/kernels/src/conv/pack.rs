//! Copies between the file layout of weights and the panels that tiles read.

use core::ops::Range;

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::channels::MAX_PANEL;
use super::panels::Panels;
use super::portion::Portion;
use super::span::pieces;
use super::upcoming::Region;
use super::vector::{
    MAX_LANES, lanes, load, load_first, load_transposed, store, store_first, transposed, unrolled,
};
use super::{Conv, Pass};
use crate::dispatch::{lanes_of, with_simd};
use crate::prefetch::prefetch;
use crate::share::Shared;

/// The weights that join some columns to some source channels of their groups.
///
/// Packed, they have a line for each tap and source channel, in that order. The input gradient
/// counts taps from the last.
pub(super) struct WeightBlock<'a> {
    pub portion: &'a Portion,
    pub columns: Range<usize>,
    pub depth: Range<usize>,
    /// See [`Panels::width`].
    pub width: usize,
}

impl WeightBlock<'_> {
    pub fn panels(&self) -> Panels {
        Panels { lines: self.portion.conv.window.taps() * self.depth.len(), width: self.width }
    }

    /// Where the block lies among `weights`. In the input gradient, groups are left out.
    pub fn region(&self, weights: &[f32]) -> Region {
        let (conv, columns, depth) = (&self.portion.conv, self.columns.len(), self.depth.len());
        let (filters, channels) = match conv.pass {
            Pass::InputGradient if conv.groups > 1 => return Region::NONE,
            Pass::InputGradient => (depth, columns),
            Pass::Forward | Pass::WeightGradient => (columns, depth),
        };
        let first = weights.as_ptr().wrapping_add(self.start(self.columns.start));
        Region::new(first, channels * conv.window.taps(), filters, conv.filter_len())
    }

    /// Packs the block from the file layout.
    pub fn pack(&self, level: Level, weights: &[f32], packed: &mut [f32]) {
        let (conv, panels) = (&self.portion.conv, self.panels());
        if conv.pass == Pass::InputGradient && conv.window.taps() == 1 && conv.groups == 1 {
            let matrix = &weights[self.start(self.columns.start)..];
            return panels.copy(level, matrix, conv.input_channels, self.columns.len(), packed);
        }
        let mut done = 0;
        if conv.window.taps() == 1 && conv.groups == 1 && panels.takes_transposed() {
            done = self.columns.len() - self.columns.len() % MAX_LANES;
            let matrix = &weights[self.start(self.columns.start)..];
            panels.copy_transposed(level, matrix, conv.input_channels, done, packed);
        }
        let (first, len) = (weights.as_ptr().cast_mut(), weights.len());
        // SAFETY: packing only reads the weights.
        unsafe { self.transpose::<true>(level, done, first, len, packed) }
    }

    /// Packs the block from `weights`, of which other workers may be writing other blocks.
    ///
    /// # Safety
    /// Nothing else may write this block meanwhile.
    pub unsafe fn pack_shared(&self, level: Level, weights: Shared<'_>, packed: &mut [f32]) {
        // SAFETY: the caller's promise.
        unsafe { self.transpose::<true>(level, 0, weights.as_ptr(), weights.len(), packed) }
    }

    /// Writes the block back in the file layout.
    ///
    /// # Safety
    /// Nothing else may use this block of `weights` meanwhile.
    pub unsafe fn unpack(&self, level: Level, packed: &mut [f32], weights: Shared<'_>) {
        // SAFETY: the caller's promise.
        unsafe { self.transpose::<false>(level, 0, weights.as_ptr(), weights.len(), packed) }
    }

    /// Where `column`'s first weight of the block is among those of the portion.
    fn start(&self, column: usize) -> usize {
        let Conv { window, input_channels, output_channels, groups, pass, .. } = self.portion.conv;
        let (inputs, outputs) = (input_channels / groups, output_channels / groups);
        let (output, input) = match pass {
            Pass::InputGradient => (column / inputs * outputs + self.depth.start, column % inputs),
            Pass::Forward | Pass::WeightGradient => (column, self.depth.start),
        };
        ((output - self.portion.filters.start) * inputs + input) * window.taps()
    }

    /// Moves the columns after the first `skipped`, which must be whole cache lines.
    ///
    /// # Safety
    /// The block must be readable among the `len` floats at `weights` if `PACK`, or else writable.
    unsafe fn transpose<const PACK: bool>(
        &self,
        level: Level,
        skipped: usize,
        weights: *mut f32,
        len: usize,
        packed: &mut [f32],
    ) {
        let (panels, taps, depth) =
            (self.panels(), self.portion.conv.window.taps(), self.depth.len());
        assert!(self.columns.len().div_ceil(self.width) * panels.stride() <= packed.len());
        // A column's weights are one run, except in the input gradient, where each channel's are.
        let backward = self.portion.conv.pass == Pass::InputGradient;
        let (runs, run) = if backward { (depth, taps) } else { (1, depth * taps) };
        let run_stride = self.portion.conv.input_channels / self.portion.conv.groups * taps;
        let ahead = if backward { 2 * run_stride } else { 6 * MAX_LANES };
        let tap_stride = depth * self.width;
        let first_line = Lines {
            at: packed.as_mut_ptr().wrapping_add(if backward {
                (taps - 1) * tap_stride
            } else {
                0
            }),
            tap: 0,
            taps,
            tap_stride: if backward { -(tap_stride as isize) } else { tap_stride as isize },
            channel_stride: self.width,
        };
        for columns in pieces(self.columns.len() - skipped, MAX_PANEL) {
            let columns = skipped + columns.start..skipped + columns.end;
            let mut starts = [0; MAX_PANEL];
            for (index, start) in starts[..columns.len()].iter_mut().enumerate() {
                *start = self.start(self.columns.start + columns.start + index);
                assert!(*start + (runs - 1) * run_stride + run <= len);
            }
            with_simd!(level, simd => {
                assert!(self.width.is_multiple_of(lanes_of(simd)));
                for index in 0..runs {
                    for strip in pieces(columns.len(), lanes_of(simd)) {
                        let offset = index * self.width + panels.offset(columns.start + strip.start);
                        let lines = Lines { at: first_line.at.wrapping_add(offset), ..first_line };
                        let file = weights.wrapping_add(index * run_stride);
                        let strip = Strip { file, starts: &starts[strip], run, ahead };
                        // SAFETY: the runs and the panels were checked above.
                        unsafe { strip.transpose::<_, PACK>(simd, lines) };
                    }
                }
            });
        }
    }
}

/// The packed lines of one vector of columns, in the order of the file layout.
#[derive(Clone, Copy)]
struct Lines {
    /// The line of the current channel's first tap.
    at: *mut f32,
    tap: usize,
    taps: usize,
    tap_stride: isize,
    channel_stride: usize,
}

impl Lines {
    #[inline(always)]
    fn next(&mut self) -> *mut f32 {
        let line = self.at.wrapping_offset(self.tap as isize * self.tap_stride);
        self.tap += 1;
        if self.tap == self.taps {
            (self.at, self.tap) = (self.at.wrapping_add(self.channel_stride), 0);
        }
        line
    }
}

/// A run of weights in the file layout, for each of at most a vector of columns.
struct Strip<'a> {
    file: *mut f32,
    starts: &'a [usize],
    run: usize,
    /// Floats from a weight to one that is needed soon.
    ahead: usize,
}

impl Strip<'_> {
    /// Moves the runs to `lines` if `PACK`, or else back, a square at a time.
    ///
    /// # Safety
    /// The runs must be valid, and so must a vector in each of as many lines as a run is long.
    #[inline(always)]
    unsafe fn transpose<S: Simd, const PACK: bool>(&self, simd: S, mut lines: Lines) {
        let columns = self.starts.len();
        let whole = if PACK && columns == lanes::<S>() { self.run / lanes::<S>() } else { 0 };
        if whole > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.pack_squares(simd, whole, &mut lines) };
        }
        for piece in pieces(self.run, lanes::<S>()).skip(whole) {
            let file = self.file.wrapping_add(piece.start);
            let mut square = [S::f32s::splat(simd, 0.0); MAX_LANES];
            // SAFETY: the caller's promise.
            unsafe {
                if PACK && piece.len() == 1 && columns == lanes::<S>() {
                    // Nine taps leave one over, unless a vector holds them all.
                    let line = lines.next();
                    unrolled!(lane < lanes::<S>() => *line.add(lane) = *file.add(self.starts[lane]));
                } else if PACK {
                    unrolled!(lane < lanes::<S>() => if lane < columns {
                        square[lane] = load_first(simd, file.add(self.starts[lane]), piece.len());
                        prefetch(file.wrapping_add(self.starts[lane] + self.ahead));
                    });
                    square = transposed::<S>(square);
                    unrolled!(lane < lanes::<S>() => if lane < piece.len() {
                        store::<S>(square[lane], lines.next());
                    });
                } else {
                    unrolled!(lane < lanes::<S>() => if lane < piece.len() {
                        square[lane] = load(simd, lines.next());
                    });
                    square = transposed::<S>(square);
                    unrolled!(lane < lanes::<S>() => if lane < columns {
                        store_first::<S>(square[lane], file.add(self.starts[lane]), piece.len());
                    });
                }
            }
        }
    }

    /// Packs the first `count` squares, which must be whole.
    ///
    /// # Safety
    /// As for [`Self::transpose`].
    #[inline(always)]
    unsafe fn pack_squares<S: Simd>(&self, simd: S, count: usize, lines: &mut Lines) {
        let mut runs = [self.file.cast_const(); MAX_LANES];
        unrolled!(lane < lanes::<S>() => runs[lane] = self.file.wrapping_add(self.starts[lane]));
        for at in (0..count).map(|index| index * lanes::<S>()) {
            if at.is_multiple_of(MAX_LANES) {
                unrolled!(i < lanes::<S>() => prefetch(runs[i].wrapping_add(at + self.ahead)));
            }
            // SAFETY: the caller's promise.
            unsafe {
                let square = load_transposed(simd, |lane| runs[lane].add(at));
                unrolled!(i < lanes::<S>() => store::<S>(square[i], lines.next()));
            }
        }
    }
}
