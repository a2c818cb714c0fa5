//! Cuts one axis of a window into spans, inside which padding needs no test.

use core::mem::swap;
use core::ops::Range;

use crate::Window;

/// Evenly spaced indices.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

/// Results along an axis that all sum over the same terms.
///
/// Term `j` of result `i` reads the image at `source + i * per_result + j * per_term`.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub results: Run,
    /// Empty if the results see nothing but padding.
    pub terms: Run,
    pub source: usize,
    pub per_result: usize,
    pub per_term: usize,
}

impl Span {
    /// The spans of `y`, whose terms are taps and whose source is `x`.
    pub fn forward(window: &Window, axis: usize) -> impl Iterator<Item = Self> {
        Sweep {
            results: Run { first: 0, step: 1, count: window.output[axis] },
            terms: Run { first: 0, step: 1, count: window.kernel[axis] },
            origin: -(window.padding[axis] as isize),
            per_result: window.stride[axis],
            per_term: window.dilation[axis],
            extent: window.input[axis],
        }
    }

    /// The spans of `dx`, whose terms are taps counted from the last and whose source is `dy`.
    ///
    /// Positions a stride apart are reached by the same taps, so each such phase is swept alone.
    pub fn input_gradient(window: &Window, axis: usize) -> impl Iterator<Item = Self> {
        let (stride, dilation) = (window.stride[axis], window.dilation[axis]);
        let (taps, inputs, extent) = (window.kernel[axis], window.input[axis], window.output[axis]);
        let last_tap = window.padding[axis] as isize - ((taps - 1) * dilation) as isize;
        let step = (1..stride).find(|step| (step * dilation).is_multiple_of(stride));
        let step = step.unwrap_or(stride);
        (0..stride.min(inputs)).flat_map(move |phase| {
            let distance = |tap: usize| last_tap + (phase + tap * dilation) as isize;
            let first = (0..taps).find(|&tap| distance(tap) % stride as isize == 0).unwrap_or(taps);
            Sweep {
                results: Run {
                    first: phase,
                    step: stride,
                    count: (inputs - phase).div_ceil(stride),
                },
                terms: Run { first, step, count: (taps - first).div_ceil(step) },
                origin: distance(first) / stride as isize,
                per_result: 1,
                per_term: step * dilation / stride,
                extent,
            }
        })
    }

    /// The part of it whose results are among `wanted`, which may have none.
    pub fn within(self, wanted: &Range<usize>) -> Self {
        let Run { first, step, count } = self.results;
        let [start, end] =
            [wanted.start, wanted.end].map(|at| at.saturating_sub(first).div_ceil(step).min(count));
        let results = Run { first: first + start * step, step, count: end - start };
        Self { results, source: self.source + start * self.per_result, ..self }
    }

    /// The spans of taps, whose terms are `outputs` counted from its start and whose source is `x`.
    ///
    /// Each tap is in one span. With `by_output`, each output is instead, so that spans have more
    /// results and fewer terms.
    pub fn weight_gradient(
        window: &Window,
        axis: usize,
        outputs: &Range<usize>,
        by_output: bool,
    ) -> impl Iterator<Item = Self> + use<> {
        let mut sweep = Sweep {
            results: Run { first: 0, step: 1, count: window.kernel[axis] },
            terms: Run { first: 0, step: 1, count: outputs.len() },
            origin: (outputs.start * window.stride[axis]) as isize - window.padding[axis] as isize,
            per_result: window.dilation[axis],
            per_term: window.stride[axis],
            extent: window.input[axis],
        };
        if by_output {
            swap(&mut sweep.results, &mut sweep.terms);
            swap(&mut sweep.per_result, &mut sweep.per_term);
        }
        sweep.filter(|span| span.terms.count > 0).map(move |mut span| {
            if by_output {
                swap(&mut span.results, &mut span.terms);
                swap(&mut span.per_result, &mut span.per_term);
            }
            span
        })
    }
}

/// Like a [`Span`], but some terms may fall outside `0..extent`. It yields the spans that remain.
struct Sweep {
    results: Run,
    terms: Run,
    origin: isize,
    per_result: usize,
    per_term: usize,
    extent: usize,
}

impl Iterator for Sweep {
    type Item = Span;

    fn next(&mut self) -> Option<Span> {
        if self.results.count == 0 {
            return None;
        }
        // For each edge of the image: how many terms of the next result lie before it, and for
        // how many results that stays so.
        let [(start, start_holds), (end, end_holds)] = [0, self.extent as isize].map(|edge| {
            let gap = (edge - self.origin).max(0) as usize;
            match gap.div_ceil(self.per_term).min(self.terms.count) {
                0 => (0, usize::MAX),
                before => (before, (gap - (before - 1) * self.per_term).div_ceil(self.per_result)),
            }
        });
        let count = self.results.count.min(start_holds).min(end_holds);
        let first = self.terms.first + start * self.terms.step;
        let span = Span {
            results: Run { count, ..self.results },
            terms: Run { first, step: self.terms.step, count: end - start },
            source: (self.origin + (start * self.per_term) as isize).max(0) as usize,
            per_result: self.per_result,
            per_term: self.per_term,
        };
        self.results.first += count * self.results.step;
        self.results.count -= count;
        self.origin += (count * self.per_result) as isize;
        Some(span)
    }
}

/// `0..len` in pieces of `size`, the last of which may be shorter.
pub(super) fn pieces(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}

/// The size, a multiple of `unit`, that cuts `len` most evenly into pieces of at most `limit`.
///
/// A `limit` below `unit` gives `unit`.
pub(super) fn even_size(len: usize, limit: usize, unit: usize) -> usize {
    let units = len.div_ceil(unit).max(1);
    units.div_ceil(units.div_ceil((limit / unit).max(1))) * unit
}
