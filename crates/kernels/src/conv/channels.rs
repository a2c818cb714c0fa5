//! How a convolution's channels map onto the lanes of vectors.

use core::ops::Range;

use fearless_simd::Level;

use super::portion::Portion;
use super::span::even_size;
use super::vector::MAX_LANES;
use super::{Conv, Pass};
use crate::dispatch::lanes_at;

/// How a vector of columns gets its factors from the source image.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fetch {
    /// All lanes are in one group, and share a float.
    Broadcast,
    /// Each vector is a group of its own, and its lanes share a float.
    Grouped,
    /// Depthwise: each lane has its own float.
    Lanewise,
    /// A vector spans several small groups, and the lanes of each share a float.
    Spread,
}

impl Fetch {
    /// Vectors across the widest tile. AVX-512 and NEON have 32 registers, the others 16, but NEON
    /// cannot multiply by a vector in memory.
    pub const fn max_vectors(self, lanes: usize) -> usize {
        match self {
            Self::Grouped | Self::Spread => 1,
            Self::Broadcast if cfg!(target_arch = "aarch64") => 4,
            _ if lanes == 16 => 4,
            _ => 2,
        }
    }
}

/// The channels of one pass. *Columns* are those that lie along vectors: the channels of `dx` in
/// the input gradient, and of `y` otherwise. The *source* is the image with the other channels.
#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub groups: usize,
    /// Columns in a group.
    pub width: usize,
    /// Source channels in a group.
    pub depth: usize,
    /// Floats in a vector.
    pub lanes: usize,
    pub fetch: Fetch,
    /// The first column to compute.
    first: usize,
    /// How many columns to compute: whole groups, unless there is only one.
    pub count: usize,
}

/// Columns in the widest tile of any level.
pub(super) const MAX_PANEL: usize = 64;

impl Channels {
    pub fn new(portion: &Portion, level: Level) -> Self {
        let all = Self::with_lanes(&portion.conv, lanes_at(level));
        let columns = portion.columns();
        Self { first: columns.start, count: columns.len(), ..all }
    }

    /// For a product of plain matrices, which asks only how columns are fetched.
    pub fn plain(lanes: usize) -> Self {
        Self { groups: 1, width: 1, depth: 1, lanes, fetch: Fetch::Broadcast, first: 0, count: 1 }
    }

    pub fn with_lanes(conv: &Conv, lanes: usize) -> Self {
        let (inputs, outputs) = (conv.input_channels, conv.output_channels);
        let (width, depth) = match conv.pass {
            Pass::InputGradient => (inputs / conv.groups, outputs / conv.groups),
            Pass::Forward | Pass::WeightGradient => (outputs / conv.groups, inputs / conv.groups),
        };
        let fetch = match (width, depth) {
            _ if conv.groups == 1 => Fetch::Broadcast,
            (1, 1) => Fetch::Lanewise,
            _ if width == lanes => Fetch::Grouped,
            _ if width < lanes && lanes.is_multiple_of(width) && depth <= width => Fetch::Spread,
            _ => Fetch::Broadcast,
        };
        Self {
            groups: conv.groups,
            width,
            depth,
            lanes,
            fetch,
            first: 0,
            count: conv.groups * width,
        }
    }

    /// Channels of the image that the columns belong to.
    pub fn columns(&self) -> usize {
        self.groups * self.width
    }

    /// Channels of the source.
    pub fn sources(&self) -> usize {
        self.groups * self.depth
    }

    /// The first source channel of `column`'s group.
    pub fn first_source(&self, column: usize) -> usize {
        column / self.width * self.depth
    }

    /// [`Self::first_source`] without a division, for groups that divide a vector.
    pub fn first_source_by_shift(&self, column: usize) -> usize {
        (column >> self.width.trailing_zeros()) * self.depth
    }

    /// The most columns that one product can cover.
    pub fn reach(&self) -> usize {
        if self.fetch == Fetch::Broadcast { self.width.min(self.count) } else { self.count }
    }

    /// Columns in the widest tile, whose sums take most of the registers.
    pub fn panel(&self) -> usize {
        // With AVX2, a shorter tile of three vectors is quicker than one of two and one of one.
        let takes_three =
            self.fetch == Fetch::Broadcast && self.lanes == 8 && self.width.div_ceil(8) == 3;
        self.lanes * if takes_three { 3 } else { self.fetch.max_vectors(self.lanes) }
    }

    /// Columns that are whole panels on every level, or at most one: as many as are useful, and if
    /// possible no more than `limit`.
    pub fn widest_panel(&self, limit: usize) -> usize {
        let fit = 1 << limit.max(1).ilog2();
        self.reach().next_power_of_two().min(fit).clamp(MAX_LANES, MAX_PANEL)
    }

    /// A size for even chunks of `depth`: if possible at most `limit`, and whole cache lines.
    pub fn even_depth(&self, limit: usize) -> usize {
        let unit = if limit >= self.depth || limit < MAX_LANES { 1 } else { MAX_LANES };
        even_size(self.depth, limit, unit)
    }

    /// How many blocks of `size` cover the columns to compute.
    pub fn blocks(&self, size: usize) -> usize {
        self.count / self.reach() * self.reach().div_ceil(size)
    }

    /// The columns of one of those blocks.
    pub fn block(&self, size: usize, index: usize) -> Range<usize> {
        let (reach, blocks) = (self.reach(), self.reach().div_ceil(size));
        let (base, start) = (self.first + index / blocks * reach, index % blocks * size);
        base + start..base + reach.min(start + size)
    }
}
