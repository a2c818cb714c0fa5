//! Spreads the prefetching of a later chunk over the chains of this one, so that memory is never
//! idle and never has a queue.

use super::chain::Chain;
use crate::lanes::LANES;
use crate::{MAX_INPUTS, MAX_OUTPUTS};

/// How far ahead operands are prefetched.
const CHUNKS_AHEAD: usize = 2;

/// What one chain prefetches. It need not exist.
#[derive(Clone, Copy)]
pub(super) struct Upcoming {
    /// One for each of the chain's [fetches](Chain::fetches).
    pub(super) starts: [*const f32; Chain::MAX_FETCHES],
    /// Floats that each moves on by, for each vector that is computed.
    pub(super) pace: usize,
}

/// The [`Upcoming::pace`] at which so many `fetches` cover a chunk of so many `streams`.
pub(super) fn pace(fetches: usize, streams: usize) -> usize {
    LANES.div_ceil((fetches / streams.max(1)).max(1))
}

/// Deals out parts of the *streams*: the operands that move on with every chunk.
pub(super) struct Lookahead {
    /// Where the next part of each starts.
    streams: [*const f32; MAX_INPUTS + MAX_OUTPUTS],
    count: usize,
    turn: usize,
    part_len: usize,
    pace: usize,
}

impl Lookahead {
    /// `starts` are those of the current chunk, which has `len` points.
    #[inline]
    pub(super) fn new(starts: impl Iterator<Item = *const f32>, len: usize, pace: usize) -> Self {
        let mut streams = [core::ptr::null(); MAX_INPUTS + MAX_OUTPUTS];
        let mut count = 0;
        for start in starts {
            (streams[count], count) = (start.wrapping_add(CHUNKS_AHEAD * len), count + 1);
        }
        Self { streams, count, turn: 0, part_len: len / LANES * pace, pace }
    }

    /// The next `parts`. Any other fetch goes to `idle`, which is in the cache.
    #[inline]
    pub(super) fn deal(&mut self, parts: usize, idle: *const f32) -> Upcoming {
        let mut starts = [idle; Chain::MAX_FETCHES];
        for start in starts.iter_mut().take(parts.min(self.count)) {
            *start = self.streams[self.turn];
            self.streams[self.turn] = start.wrapping_add(self.part_len);
            self.turn = if self.turn + 1 == self.count { 0 } else { self.turn + 1 };
        }
        Upcoming { starts, pace: self.pace }
    }
}
