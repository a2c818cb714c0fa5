//! Memory that shows stray reads and writes.

use std::ops::Range;

use fastrand::Rng;

/// Floats at any alignment between guards. All start as a NaN, which spoils any sum that reads it.
pub struct Guarded {
    floats: Vec<f32>,
    inside: Range<usize>,
}

impl Guarded {
    const POISON: u32 = 0x7fc1_2345;

    pub fn new(len: usize, rng: &mut Rng) -> Self {
        let start = rng.usize(64..80);
        let floats = vec![f32::from_bits(Self::POISON); start + len + 64];
        Self { floats, inside: start..start + len }
    }

    pub fn holding(values: &[f32], rng: &mut Rng) -> Self {
        let mut guarded = Self::new(values.len(), rng);
        guarded.get_mut().copy_from_slice(values);
        guarded
    }

    pub fn get(&self) -> &[f32] {
        let guards = self.floats[..self.inside.start].iter().chain(&self.floats[self.inside.end..]);
        assert!(guards.into_iter().all(|guard| guard.to_bits() == Self::POISON), "a guard changed");
        &self.floats[self.inside.clone()]
    }

    pub fn get_mut(&mut self) -> &mut [f32] {
        &mut self.floats[self.inside.clone()]
    }
}
