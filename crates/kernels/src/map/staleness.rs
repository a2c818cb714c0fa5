//! Which steps must be computed again for the next chunk.

use super::step_set::StepSet;
use super::{Map, Step};
use crate::MAX_INPUTS;

/// A step that is neither `varying` nor `cached` has one value at all points.
#[derive(Default)]
pub(super) struct Staleness {
    /// The steps that are computed for every chunk.
    pub(super) varying: StepSet,
    /// The steps that depend on broadcast inputs alone, and last until one of those moves.
    pub(super) cached: StepSet,
    /// For each input, the cached steps that depend on it.
    pub(super) dependents: [StepSet; MAX_INPUTS],
    /// The [`Step::Previous`] steps.
    pub(super) previous: StepSet,
}

impl Staleness {
    pub(super) fn new(map: &Map) -> Self {
        let mut this = Self::default();
        let per_sample = map.likely_rows() > 1;
        // Bit `i` is set for a step that depends on broadcast input `i`.
        let mut sources = [0_u16; Map::MAX_STEPS];
        for (index, step) in map.steps.iter().enumerate() {
            let (mut varies, mut inputs) = (false, 0);
            step.for_each_operand(|operand| {
                varies |= this.varying.contains(operand);
                inputs |= sources[operand];
            });
            match *step {
                Step::Uniform(_) => varies = true,
                Step::Previous(_) => {
                    varies = true;
                    this.previous.insert(index);
                }
                Step::Input(input) => {
                    let access = &map.inputs[usize::from(input)];
                    let shared = access.row_stride == 0;
                    if !shared || access.strides.iter().any(|&stride| stride != 0) {
                        varies = !(shared && per_sample || access.strides.contains(&0));
                        inputs = 1 << input;
                    }
                }
                _ => {}
            }
            // A result is needed at full length, even if it has one value.
            if varies || inputs == 0 && map.results.contains(&(index as u8)) {
                this.varying.insert(index);
            } else if inputs != 0 {
                this.cached.insert(index);
                sources[index] = inputs;
                while inputs != 0 {
                    this.dependents[inputs.trailing_zeros() as usize].insert(index);
                    inputs &= inputs - 1;
                }
            }
        }
        this
    }
}
