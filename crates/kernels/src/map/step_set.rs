//! Sets of steps.

use core::ops::BitOrAssign;

/// Numbers below [`Map::MAX_STEPS`](super::Map::MAX_STEPS). It iterates in rising order.
#[derive(Clone, Copy, Default)]
pub(super) struct StepSet(u64);

impl StepSet {
    /// The steps before `count`, which is not 0.
    pub(super) fn first(count: usize) -> Self {
        Self(u64::MAX >> (u64::BITS as usize - count))
    }

    pub(super) fn insert(&mut self, step: usize) {
        self.0 |= 1 << step;
    }

    pub(super) fn contains(self, step: usize) -> bool {
        self.0 >> step & 1 == 1
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOrAssign for StepSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Iterator for StepSet {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let lowest = (self.0 != 0).then_some(self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(lowest)
    }
}
