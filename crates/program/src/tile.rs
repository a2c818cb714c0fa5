//! The turns of a loop: tiles of a batch's rows, and pieces of each.

use core::num::NonZeroU32;
use core::ops::Range;

use serde::{Deserialize, Serialize};

/// How a loop or a transfer goes through a batch: all pieces of some rows, then the next rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tiling {
    /// Rows in each tile; the last may have fewer.
    pub rows: u32,
    /// Tiles with the same rows.
    pub pieces: u32,
}

impl Tiling {
    /// Tiles of whole rows.
    pub fn of_rows(rows: u32) -> Self {
        Self { rows, pieces: 1 }
    }

    /// How many tiles a batch of `rows` has.
    pub fn count(self, rows: u32) -> u32 {
        rows.div_ceil(self.rows) * self.pieces
    }

    /// Tile `index` of a batch of `rows`, if it has that many.
    pub fn tile(self, index: u32, rows: u32) -> Option<Tile> {
        let (group, piece) = (index / self.pieces, index % self.pieces);
        let first_row = group.checked_mul(self.rows).filter(|&first| first < rows)?;
        Some(Tile { index, group, piece, first_row, rows: self.rows.min(rows - first_row) })
    }
}

/// One turn of a loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    /// Which turn it is.
    pub index: u32,
    /// Which group of rows it has.
    pub group: u32,
    /// Which piece of those it is.
    pub piece: u32,
    /// Its first row.
    pub first_row: u32,
    /// How many rows it has.
    pub rows: u32,
}

impl Tile {
    /// What code outside a loop works on.
    pub const ONLY: Self = Self { index: 0, group: 0, piece: 0, first_row: 0, rows: 1 };
}

/// A range that moves on with each piece.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Band {
    /// How far it moves, and its length without margins.
    pub step: NonZeroU32,
    /// How far it reaches into the pieces before and after.
    pub margins: [u32; 2],
}

impl Band {
    /// The floats that one unit of a division reaches, if they can be counted.
    pub fn of_unit(pitch: usize, [before, after]: [usize; 2]) -> Option<Self> {
        let step = NonZeroU32::new(pitch.try_into().ok()?)?;
        Some(Self { step, margins: [before.try_into().ok()?, after.try_into().ok()?] })
    }

    /// The floats that a band of units reaches, where one reaches `unit`.
    pub fn in_floats(self, unit: Self) -> Self {
        let margin = |side: usize| {
            self.margins[side].saturating_mul(unit.step.get()).saturating_add(unit.margins[side])
        };
        Self { step: self.step.saturating_mul(unit.step), margins: [0, 1].map(margin) }
    }

    /// Where a piece would start without its margin.
    pub fn origin(self, piece: u32) -> u64 {
        u64::from(piece) * u64::from(self.step.get())
    }

    /// What a piece covers of `0..len`.
    pub fn range(self, piece: u32, len: u64) -> Range<u64> {
        let [before, after] = self.margins.map(u64::from);
        let end = len.min(self.origin(piece + 1) + after);
        self.origin(piece).saturating_sub(before).min(end)..end
    }
}
