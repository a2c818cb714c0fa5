//! The epilogue. Each step is rounded on its own, as if it were not fused.

use fearless_simd::prelude::*;

use super::vector::{cycle, load_first, unrolled};
use crate::lanes::clamp;

/// The operands of an [`Epilogue`](super::Epilogue).
#[derive(Clone, Copy, Default)]
pub(super) struct Finish<'a> {
    /// By column.
    pub scale: Option<&'a [f32]>,
    /// By column.
    pub bias: Option<&'a [f32]>,
    /// Laid out as the result is.
    pub addend: Option<&'a [f32]>,
    pub clamp: Option<[f32; 2]>,
}

impl<'a> Finish<'a> {
    /// Panics unless the operands cover so many columns, and so many floats of the result.
    #[inline(always)]
    pub fn check(&self, columns: usize, floats: usize) {
        assert!(self.addend.is_none_or(|addend| floats <= addend.len()));
        assert!([self.scale, self.bias].iter().flatten().all(|values| columns <= values.len()));
    }

    /// The same for `N` columns, along which the channels repeat. `room` holds the copies.
    pub fn cycled<const N: usize>(self, room: &'a mut [[f32; N]; 2]) -> Self {
        let copy = |values: Option<&[f32]>, room: &'a mut [f32; N]| {
            *room = cycle(values?, 1);
            Some(&room[..])
        };
        let [scale, bias] = room;
        Self { scale: copy(self.scale, scale), bias: copy(self.bias, bias), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.scale.or(self.bias).or(self.addend).is_none() && self.clamp.is_none()
    }

    /// The epilogue of `count` columns from `column` on.
    ///
    /// # Safety
    /// They must have been checked, and be no more than a vector.
    #[inline(always)]
    pub unsafe fn vector<S: Simd>(&self, simd: S, column: usize, count: usize) -> Finisher<'a, S> {
        let (mut scale, mut bias) = (None, None);
        for (vector, values) in [(&mut scale, self.scale), (&mut bias, self.bias)] {
            if let Some(values) = values {
                // SAFETY: the caller's promise.
                *vector = Some(unsafe { load_first(simd, values.as_ptr().add(column), count) });
            }
        }
        Finisher { simd, count, scale, bias, addend: self.addend, clamp: self.clamp }
    }
}

/// The epilogue of one vector of columns.
pub(super) struct Finisher<'a, S: Simd> {
    simd: S,
    count: usize,
    scale: Option<S::f32s>,
    bias: Option<S::f32s>,
    addend: Option<&'a [f32]>,
    clamp: Option<[f32; 2]>,
}

impl<S: Simd> Finisher<'_, S> {
    /// Finishes the results that belong at `at`.
    ///
    /// # Safety
    /// Those floats must have been checked.
    #[inline(always)]
    pub unsafe fn apply(&self, sum: S::f32s, at: usize) -> S::f32s {
        // SAFETY: the caller's promise.
        unsafe { self.apply_to_all([sum], at, 0)[0] }
    }

    /// As [`Self::apply`], for results that belong `step` apart.
    ///
    /// # Safety
    /// Their floats must have been checked.
    #[inline(always)]
    pub unsafe fn apply_to_all<const N: usize>(
        &self,
        mut sums: [S::f32s; N],
        at: usize,
        step: usize,
    ) -> [S::f32s; N] {
        if let Some(scale) = self.scale {
            unrolled!(i < N => sums[i] *= scale);
        }
        if let Some(bias) = self.bias {
            unrolled!(i < N => sums[i] += bias);
        }
        if let Some(addend) = self.addend {
            // SAFETY: the caller's promise.
            unrolled!(i < N => sums[i] += unsafe {
                load_first(self.simd, addend.as_ptr().add(at + i * step), self.count)
            });
        }
        if let Some(limits) = self.clamp {
            unrolled!(i < N => sums[i] = clamp(self.simd, sums[i], limits));
        }
        sums
    }
}
