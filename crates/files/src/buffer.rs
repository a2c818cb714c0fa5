//! Memory at an address that direct I/O accepts.

use std::ops::{Deref, DerefMut};

use crate::BUFFER_BYTES;

/// Devices that ask for more alignment than this get buffered I/O.
pub(crate) const MAX_ALIGNMENT: usize = 16 << 10;

/// What the offsets, lengths and addresses of transfers must be multiples of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Alignment {
    pub block: usize,
    pub address: usize,
}

impl Alignment {
    /// Buffered I/O takes anything.
    pub const NONE: Self = Self { block: 1, address: 1 };
    /// Suits every file.
    pub const STRICTEST: Self = Self { block: MAX_ALIGNMENT, address: MAX_ALIGNMENT };

    /// How far `offset` lies into its block.
    pub fn lead(self, offset: u64) -> usize {
        (offset % self.block as u64) as usize
    }

    /// How many leading bytes of `memory` can move to or from `offset` with no bounce.
    pub fn aligned_len(self, memory: &[u8], offset: u64) -> usize {
        let aligned = self.lead(offset) == 0 && memory.as_ptr().addr().is_multiple_of(self.address);
        if aligned { memory.len() - memory.len() % self.block } else { 0 }
    }
}

/// [`BUFFER_BYTES`] of aligned memory.
pub(crate) struct Buffer {
    storage: Box<[u8]>,
    start: usize,
}

impl Buffer {
    pub fn new(alignment: Alignment) -> Self {
        let storage = vec![0; BUFFER_BYTES + alignment.address].into_boxed_slice();
        let address = storage.as_ptr().addr();
        Self { start: address.next_multiple_of(alignment.address) - address, storage }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..][..BUFFER_BYTES]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..][..BUFFER_BYTES]
    }
}
