//! Merging the statistics of two sets.

/// The mean and biased variance of some values.
#[derive(Clone, Copy)]
pub(super) struct Statistics {
    pub(super) mean: f64,
    pub(super) variance: f64,
}

impl Statistics {
    /// The statistics of both sets, of which `other` is the fraction `weight`.
    pub(super) fn merge(self, other: Self, weight: f64) -> Self {
        let (gap, rest) = (other.mean - self.mean, 1.0 - weight);
        let variance = rest * self.variance + weight * (other.variance + rest * gap * gap);
        Self { mean: self.mean + weight * gap, variance }
    }

    /// The same bits as floats, which is all that scratch can hold.
    pub(super) fn pack(self) -> [f32; 4] {
        bytemuck::cast([self.mean, self.variance])
    }

    pub(super) fn unpack(floats: [f32; 4]) -> Self {
        let [mean, variance]: [f64; 2] = bytemuck::cast(floats);
        Self { mean, variance }
    }
}
