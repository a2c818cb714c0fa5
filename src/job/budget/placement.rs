//! What data costs in memory or in writes, by where it is kept.

use super::Diet;
use crate::Size;
use crate::job::{FILE_BYTES, Opened};

/// The memory that data sets take by being `in_memory`.
pub(super) fn kept_bytes(diet: &Diet, in_memory: &[bool]) -> u64 {
    let kept = diet.sets().zip(in_memory).filter(|(_, kept)| **kept);
    kept.map(|(data, _)| data.needs.cache).fold(0, u64::saturating_add)
}

/// What preparing the other data sets writes, in a file for each column.
pub(super) fn unpacked_bytes(diet: &Diet, in_memory: &[bool]) -> u64 {
    let unpacked = diet.sets().zip(in_memory).filter(|(d, kept)| d.needs.unpacked > 0 && !**kept);
    let files = |data: &Opened| (data.shapes.inputs.len() as u64 + 1) * FILE_BYTES;
    let bytes = unpacked.map(|(data, _)| data.needs.unpacked.saturating_add(files(data)));
    bytes.fold(0, u64::saturating_add)
}

pub(super) fn despite_no_swap(unpacked: u64) -> String {
    format!(
        "despite --no-swap, up to {} is written once: the data must be unpacked to be read in any \
         order, and the budget has no room for it. Raise --memory by that much, or give \
         uncompressed arrays",
        Size(unpacked)
    )
}
