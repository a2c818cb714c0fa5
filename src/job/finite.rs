//! Refuses samples that would spoil a whole loss.

use tightfit_data::{Column, DataError, Dataset};

/// Data whose inputs are checked as they are read. Labels are checked beforehand.
pub(super) struct Finite<'a>(pub Box<dyn Dataset + 'a>);

impl Dataset for Finite<'_> {
    fn samples(&self) -> usize {
        self.0.samples()
    }

    fn shape(&self, column: Column) -> Option<&[usize]> {
        self.0.shape(column)
    }

    fn read(
        &mut self,
        column: Column,
        sample: usize,
        augment: Option<u64>,
        out: &mut [f32],
    ) -> Result<(), DataError> {
        self.0.read(column, sample, augment, out)?;
        // Not stopping at the first lets the loop be vectorised.
        if column == Column::Labels || out.iter().fold(true, |all, value| all & value.is_finite()) {
            return Ok(());
        }
        let sample = self.describe(sample);
        Err(DataError::failed(format!(
            "{sample} holds a number that is not finite; mend or remove it"
        )))
    }

    fn describe(&self, sample: usize) -> String {
        self.0.describe(sample)
    }
}
