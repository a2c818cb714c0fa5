//! Nested loops over two operands, which are the rows or the terms of a product.

use core::ops::Range;

/// One of three nested loops, which steps through the source and one other operand.
#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub count: usize,
    pub source: usize,
    pub other: usize,
}

impl Loop {
    pub const ONCE: Self = Self { count: 1, source: 0, other: 0 };
}

/// Three loops, outermost first.
#[derive(Clone, Copy)]
pub(super) struct Nest(pub [Loop; 3]);

impl Nest {
    /// Visits the same offsets in the same order as `loops`, with the inner loop at its longest.
    pub fn new(loops: [Loop; 3]) -> Self {
        let mut merged = [Loop::ONCE; 3];
        let mut at = 2;
        for outer in loops.into_iter().rev().filter(|outer| outer.count != 1) {
            let Loop { count, source, other } = merged[at];
            if count == 1 {
                merged[at] = outer;
            } else if (outer.source, outer.other) == (count * source, count * other) {
                merged[at].count *= outer.count;
            } else {
                at -= 1;
                merged[at] = outer;
            }
        }
        Self(merged)
    }

    /// Only an inner loop.
    pub fn single(count: usize, source: usize, other: usize) -> Self {
        Self([Loop::ONCE, Loop::ONCE, Loop { count, source, other }])
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|each| each.count).product()
    }

    /// The last offsets, in the source and the other operand, of a nest that is not empty.
    pub fn last(&self) -> (usize, usize) {
        self.0.iter().fold((0, 0), |(source, other), each| {
            (source + (each.count - 1) * each.source, other + (each.count - 1) * each.other)
        })
    }

    /// Walks through `steps`, which must be among its own.
    pub fn walk(self, steps: Range<usize>) -> Walk {
        let [_, middle, inner] = self.0;
        let (line, skipped) = (steps.start / inner.count, steps.start % inner.count);
        let mut walk = Walk {
            nest: self,
            line: [line / middle.count, line % middle.count],
            offsets: (0, 0),
            in_line: 0,
            beyond: steps.len(),
        };
        walk.start_line(skipped);
        walk
    }
}

/// The offsets of some steps of a [`Nest`], in the source and the other operand.
pub(super) struct Walk {
    nest: Nest,
    /// Where the outer loops are.
    line: [usize; 2],
    offsets: (usize, usize),
    /// Steps that are left of the inner loop.
    in_line: usize,
    /// Steps that are left after those.
    beyond: usize,
}

impl Walk {
    /// The next `N` offsets, unless there are none. If there are too few, the last is repeated.
    #[inline(always)]
    pub fn next<const N: usize>(&mut self) -> Option<[(usize, usize); N]> {
        let mut offsets = [self.offsets; N];
        if self.in_line >= N {
            offsets = core::array::from_fn(
                #[inline(always)]
                |_| self.step(),
            );
        } else if self.in_line + self.beyond == 0 {
            return None;
        } else {
            self.cross_lines(&mut offsets);
        }
        Some(offsets)
    }

    #[inline(always)]
    fn step(&mut self) -> (usize, usize) {
        let ([.., inner], (source, other)) = (self.nest.0, self.offsets);
        (self.offsets, self.in_line) =
            ((source + inner.source, other + inner.other), self.in_line - 1);
        (source, other)
    }

    /// It is not inlined, because there are dozens of kinds of tile.
    #[inline(never)]
    fn cross_lines(&mut self, offsets: &mut [(usize, usize)]) {
        let mut last = self.offsets;
        for offset in offsets {
            if self.in_line == 0 && self.beyond > 0 {
                let [i, j] = self.line;
                self.line = if j + 1 == self.nest.0[1].count { [i + 1, 0] } else { [i, j + 1] };
                self.start_line(0);
            }
            if self.in_line > 0 {
                last = self.step();
            }
            *offset = last;
        }
    }

    fn start_line(&mut self, skipped: usize) {
        let ([outer, middle, inner], [i, j]) = (self.nest.0, self.line);
        self.offsets = (
            i * outer.source + j * middle.source + skipped * inner.source,
            i * outer.other + j * middle.other + skipped * inner.other,
        );
        self.in_line = self.beyond.min(inner.count - skipped);
        self.beyond -= self.in_line;
    }
}

/// Floats between the images, lines and pixels of channels-last images of `size`.
pub(super) fn strides(size: [usize; 2], channels: usize) -> [usize; 3] {
    [size[0] * size[1] * channels, size[1] * channels, channels]
}
