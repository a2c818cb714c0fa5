//! The points of a tile, cut into the chunks that are evaluated at once.
//!
//! Axis 0 is the rows. A chunk has one place on each axis before the *cut* axis, a range of the
//! cut axis, and all of the later ones. So a chunk holds whole pixels, or whole rows, if they fit,
//! and an operand that is broadcast over them looks the same in every chunk.

use core::ops::Range;

use super::Map;
use crate::MAX_INPUTS;
use crate::lanes::LANES;

const MAX_AXES: usize = Map::MAX_RANK + 1;

/// One number for each axis.
pub(super) type PerAxis = [usize; MAX_AXES];

/// The axes in the order of evaluation, without those of extent 1.
///
/// Folded axes are moved together, to just before the kept axes that end `dims`.
pub(super) struct Space {
    pub(super) rank: usize,
    pub(super) extents: PerAxis,
    /// Where axis 1 starts, if the space is a band of a row.
    pub(super) first_place: usize,
    pub(super) folded: Range<usize>,
    pub(super) input_strides: [PerAxis; MAX_INPUTS],
    pub(super) output_strides: PerAxis,
    /// The strides of a point's flat index in `dims`.
    pub(super) index_strides: PerAxis,
    /// Floats that one row gives to each output.
    pub(super) output_len: usize,
}

impl Space {
    pub(super) fn new(map: &Map, rows: usize) -> Self {
        let mask = map.fold.map_or(0, |fold| fold.axes);
        let is_folded = |dim: usize| mask >> dim & 1 == 1;
        let dims = || (0..map.dims.len()).filter(|&dim| map.dims[dim] > 1);
        let tail = dims().rfind(|&dim| is_folded(dim)).map_or(0, |dim| dim + 1);
        let leading = dims().filter(|&dim| dim < tail && !is_folded(dim)).count();
        let folded = 1 + leading..1 + leading + dims().filter(|&dim| is_folded(dim)).count();

        let mut space = Self {
            rank: 1 + dims().count(),
            extents: [rows; MAX_AXES],
            first_place: 0,
            folded: folded.clone(),
            input_strides: [[0; MAX_AXES]; MAX_INPUTS],
            output_strides: [0; MAX_AXES],
            index_strides: [0; MAX_AXES],
            output_len: 1,
        };
        // Each of the three groups of axes is filled from its end.
        let mut ends = [folded.start, folded.end, space.rank];
        let mut points = 1;
        for dim in dims().rev() {
            let group = if dim >= tail { 2 } else { usize::from(is_folded(dim)) };
            ends[group] -= 1;
            let axis = ends[group];
            space.extents[axis] = map.dims[dim];
            space.index_strides[axis] = points;
            points *= map.dims[dim];
            if !is_folded(dim) {
                space.output_strides[axis] = space.output_len;
                space.output_len *= map.dims[dim];
            }
            for (strides, access) in space.input_strides.iter_mut().zip(&map.inputs) {
                strides[axis] = access.strides[dim];
            }
        }
        for (strides, access) in space.input_strides.iter_mut().zip(&map.inputs) {
            strides[0] = access.row_stride;
        }
        if !map.folds_rows() {
            space.output_strides[0] = space.output_len;
        }
        space
    }

    pub(super) fn points(&self, axes: Range<usize>) -> usize {
        self.extents[axes].iter().product()
    }
}

/// How a space is cut. Only `blocks` depends on the number of rows.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub(super) axis: usize,
    /// Places of that axis in a full chunk.
    pub(super) span: usize,
    /// Chunks along that axis.
    pub(super) blocks: usize,
    /// Points in one of its places.
    pub(super) inner: usize,
}

/// Some points that are evaluated together.
pub(super) struct Chunk {
    /// The first point.
    pub(super) start: PerAxis,
    /// Places of the cut axis.
    pub(super) span: usize,
    /// Points in all.
    pub(super) len: usize,
}

impl Cut {
    /// Cuts `space` into chunks of at most `most_points` points and `most_rows` rows.
    pub(super) fn new(space: &Space, most_points: usize, most_rows: usize) -> Self {
        let (mut axis, mut inner) = (space.rank - 1, 1);
        while axis > 0 && inner * space.extents[axis] <= most_points {
            inner *= space.extents[axis];
            axis -= 1;
        }
        let (extent, fits) = (space.extents[axis], most_points / inner);
        // Chunks of whole vectors keep the operands' alignment.
        let whole = LANES >> inner.trailing_zeros().min(LANES.ilog2());
        let unit = if fits >= whole { whole } else { 1 };
        let longest = fits - fits % unit;
        let span = match axis {
            0 => longest.min(most_rows),
            _ => extent.div_ceil(extent.div_ceil(longest)).next_multiple_of(unit),
        };
        Self { axis, span, blocks: extent.div_ceil(span), inner }
    }

    /// Limits `space`, which is one row, to some `places` of axis 1. No chunk grows.
    pub(super) fn narrow(&mut self, space: &mut Space, places: &Range<usize>) {
        (space.first_place, space.extents[1]) = (places.start, places.len());
        space.output_len = places.len() * space.output_strides[1];
        self.blocks = space.extents[self.axis].div_ceil(self.span);
        self.inner = space.points(self.axis + 1..space.rank);
    }

    /// Points in a full chunk.
    pub(super) fn len(&self) -> usize {
        self.span * self.inner
    }

    /// How many chunks there are along `axes`.
    pub(super) fn chunks(&self, space: &Space, axes: Range<usize>) -> usize {
        let along = |axis| if axis == self.axis { self.blocks } else { space.extents[axis] };
        (axes.start..axes.end.min(self.axis + 1)).map(along).product()
    }

    /// Chunk number `index`, in the order of the axes.
    #[inline]
    pub(super) fn chunk(&self, space: &Space, mut index: usize) -> Chunk {
        let mut start = [0; MAX_AXES];
        let mut along = self.blocks;
        for axis in (1..=self.axis).rev() {
            (start[axis], index) = (index % along, index / along);
            along = space.extents[axis - 1];
        }
        start[0] = index;
        start[self.axis] *= self.span;
        let span = self.span.min(space.extents[self.axis] - start[self.axis]);
        start[1] += space.first_place;
        Chunk { start, span, len: span * self.inner }
    }

    /// Where `chunk` starts in an operand.
    #[inline]
    pub(super) fn offset(&self, chunk: &Chunk, strides: &PerAxis) -> usize {
        let along = |axis: usize| chunk.start[axis] * strides[axis];
        // Few cuts are deeper than axis 1, and a chunk starts at 0 on later axes than both.
        along(0) + along(1) + if self.axis > 1 { (2..MAX_AXES).map(along).sum() } else { 0 }
    }

    /// Whether the points of a chunk are consecutive in an operand.
    pub(super) fn is_dense(&self, space: &Space, strides: &PerAxis) -> bool {
        let mut expected = 1;
        for axis in (self.axis + 1..space.rank).rev() {
            if strides[axis] != expected {
                return false;
            }
            expected *= space.extents[axis];
        }
        self.span == 1 || strides[self.axis] == expected
    }

    /// The extents of `chunk`, from the cut axis on.
    pub(super) fn extents(&self, space: &Space, chunk: &Chunk) -> PerAxis {
        let mut extents = space.extents;
        extents[self.axis] = chunk.span;
        extents
    }
}
