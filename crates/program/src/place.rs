//! Addresses.

use core::ops::Range;

use serde::{Deserialize, Serialize};

/// Somewhere that bytes can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Space {
    /// The arena, where kernels run.
    Host,
    /// The swap file.
    Disk,
    /// The model's own files, read-only, as if their states were float32 and lay end to end.
    Model,
    /// A column of this batch's samples. It can be read any number of times.
    Input(u16),
    /// A column of this batch's results. Each row is written once, in order.
    Output(u16),
}

/// Consecutive rows of a batch: one turn of a loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    /// Which turn it is.
    pub index: u32,
    /// Its first row.
    pub first_row: u32,
    /// How many rows it has.
    pub rows: u32,
}

impl Tile {
    /// What code outside a loop works on.
    pub const ONLY: Self = Self { index: 0, first_row: 0, rows: 1 };

    /// Tile `index` of a batch of `rows`, if the batch is that long.
    pub fn nth(index: u32, tile_rows: u32, rows: u32) -> Option<Self> {
        let first_row = index.checked_mul(tile_rows).filter(|&first| first < rows)?;
        Some(Self { index, first_row, rows: tile_rows.min(rows - first_row) })
    }
}

/// Where an operand is, for any tile.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// Its space.
    pub space: Space,
    /// Where it starts, in bytes.
    pub offset: u64,
    /// The size of one row, or of all of it if it is shared.
    pub bytes: u64,
    /// How a tile finds its part.
    pub addressing: Addressing,
}

/// How a tile finds its part of a place.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Addressing {
    /// Every tile uses all of it.
    Shared,
    /// It holds all rows of the batch.
    Batch,
    /// It holds the last few tiles, which take turns in its slots.
    Ring {
        /// How many slots there are.
        slots: u32,
        /// The distance between slots, in bytes.
        stride: u64,
    },
}

impl Place {
    /// A place that does not depend on the tile.
    pub fn shared(space: Space, offset: u64, bytes: u64) -> Self {
        Self { space, offset, bytes, addressing: Addressing::Shared }
    }

    /// The bytes that a tile uses.
    pub fn span(&self, tile: Tile) -> Span {
        let (skip, rows) = match self.addressing {
            Addressing::Shared => (0, 1),
            Addressing::Batch => (u64::from(tile.first_row) * self.bytes, tile.rows),
            Addressing::Ring { slots, stride } => {
                (u64::from(tile.index % slots) * stride, tile.rows)
            }
        };
        let start = self.offset + skip;
        Span { space: self.space, start, end: start + u64::from(rows) * self.bytes }
    }
}

/// A run of bytes in a space.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// Its space.
    pub space: Space,
    /// Its first byte.
    pub start: u64,
    /// One past its last byte.
    pub end: u64,
}

impl Span {
    /// Its bytes.
    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    /// Whether the two share a byte.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.space == other.space && self.start.max(other.start) < self.end.min(other.end)
    }
}
