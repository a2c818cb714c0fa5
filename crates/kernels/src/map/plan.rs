//! What is decided before any point is evaluated: the chunks, where each step keeps its values,
//! and when they go stale. It is cheap enough to make anew for each call.

use super::chain::Chains;
use super::lookahead;
use super::space::{Cut, Space};
use super::staleness::Staleness;
use super::{Map, Step};
use crate::lanes::LANES;
use crate::{Kernel, MAX_INPUTS, MAX_OUTPUTS};

/// Points in a chunk of a fold. It shapes the order of summation, so it ignores the steps.
const FOLD_CHUNK: usize = 1024;

/// Where a step's values are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Home {
    /// They are all the same, and fill the step's *slot*: one vector of scratch.
    Slot,
    /// In this *register*: a chunk's worth of scratch.
    Register(u8),
    /// In the input that the step reads; in its slot if the chunk is shorter than a vector.
    Input,
    /// In this output; in the step's slot if the chunk is shorter than a vector.
    Output(u8),
}

pub(super) struct Plan {
    pub(super) space: Space,
    pub(super) cut: Cut,
    pub(super) staleness: Staleness,
    pub(super) chains: Chains,
    pub(super) homes: [Home; Map::MAX_STEPS],
    /// A bit for each input that is read where it lies, and moves on with every chunk.
    streamed: u32,
    /// A bit for each output that is [claimed](crate::prefetch::claim), and so not prefetched.
    claimed: u32,
    pub(super) prefetch_pace: usize,
    registers: usize,
    steps: usize,
}

impl Plan {
    /// # Panics
    /// If `map` breaks the rules that its fields state.
    pub(super) fn new(map: &Map, rows: usize) -> Self {
        validate(map);
        let space = Space::new(map, rows);
        let staleness = Staleness::new(map);
        let cut = Cut::new(&space, chunk_points(map, &staleness), map.likely_rows());
        let homes = [Home::Slot; Map::MAX_STEPS];
        let mut plan = Self {
            space,
            cut,
            chains: Chains::new(map, staleness.varying),
            staleness,
            homes,
            streamed: 0,
            claimed: 0,
            prefetch_pace: 0,
            registers: 0,
            steps: map.steps.len(),
        };
        plan.assign_homes(map);
        plan.prefetch_pace = plan.pace(map);
        plan
    }

    pub(super) fn chunks(&self) -> usize {
        self.cut.chunks(&self.space, 0..self.space.rank)
    }

    /// Floats in a register. The spare vector takes what a gather spills.
    pub(super) fn register_len(&self) -> usize {
        self.cut.len().next_multiple_of(LANES) + LANES
    }

    pub(super) fn is_streamed(&self, input: usize) -> bool {
        self.streamed >> input & 1 == 1
    }

    /// Has every output claimed whose old values are not read.
    pub(super) fn claim_outputs(&mut self, map: &Map) {
        let overwritten = (0..map.results.len()).filter(|&output| !map.reads_output(output));
        self.claimed = overwritten.map(|output| 1 << output).sum();
        self.prefetch_pace = self.pace(map);
    }

    pub(super) fn is_claimed(&self, output: usize) -> bool {
        self.claimed >> output & 1 == 1
    }

    /// Floats in all slots and registers.
    pub(super) fn workspace(&self) -> usize {
        self.steps * LANES + self.registers * self.register_len()
    }

    /// A step never shares a register with the operands of its chain, and one that outlives a
    /// chunk has a register to itself.
    fn assign_homes(&mut self, map: &Map) {
        let mut last_use = [0; Map::MAX_STEPS];
        for index in self.chains.ends {
            last_use[index] = index as u8;
            self.chains.ending_at[index]
                .for_each_operand(|operand| last_use[operand] = index as u8);
            // Old outputs are saved before any step runs.
            if let Step::Previous(_) = map.steps[index] {
                self.homes[index] = self.new_register();
            }
        }
        map.results.iter().for_each(|&result| last_use[usize::from(result)] = u8::MAX);

        let Staleness { varying, cached, .. } = self.staleness;
        let mut free = 0_u64;
        for index in self.chains.ends {
            let (step, transient) = (&map.steps[index], varying.contains(index));
            let output = map.results.iter().position(|&result| usize::from(result) == index);
            self.homes[index] = match (*step, output) {
                (Step::Previous(_), _) => self.homes[index],
                _ if !transient && !cached.contains(index) => Home::Slot,
                (Step::Input(input), _) if self.is_dense(input) => Home::Input,
                (_, Some(output)) if transient && map.fold.is_none() && step.is_arithmetic() => {
                    Home::Output(output as u8)
                }
                _ if transient && free != 0 => {
                    let register = free.trailing_zeros();
                    free &= free - 1;
                    Home::Register(register as u8)
                }
                _ => self.new_register(),
            };
            if let (Step::Input(input), Home::Input) = (*step, self.homes[index]) {
                self.streamed |= u32::from(transient) << input;
            }
            self.chains.ending_at[index].for_each_operand(|operand| {
                if let Home::Register(register) = self.homes[operand]
                    && usize::from(last_use[operand]) == index
                    && varying.contains(operand)
                {
                    free |= 1 << register;
                }
            });
        }
    }

    fn pace(&self, map: &Map) -> usize {
        let sweeps = |&index: &usize| {
            self.staleness.varying.contains(index) && map.steps[index].is_arithmetic()
        };
        let fetches =
            self.chains.ends.filter(sweeps).map(|end| self.chains.ending_at[end].fetches());
        let targets = if map.fold.is_some() { 0 } else { map.results.len() };
        let targets = targets - self.claimed.count_ones() as usize;
        lookahead::pace(fetches.sum(), self.streamed.count_ones() as usize + targets)
    }

    fn new_register(&mut self) -> Home {
        self.registers += 1;
        Home::Register(self.registers as u8 - 1)
    }

    fn is_dense(&self, input: u8) -> bool {
        self.cut.is_dense(&self.space, &self.space.input_strides[usize::from(input)])
    }
}

fn validate(map: &Map) {
    assert!(map.dims.len() <= Map::MAX_RANK && !map.dims.contains(&0), "bad dims");
    assert!(map.inputs.len() <= MAX_INPUTS, "too many inputs");
    assert!(map.inputs.iter().all(|input| input.strides.len() == map.dims.len()), "bad strides");
    assert!(map.steps.len() <= Map::MAX_STEPS, "too many steps");
    assert!((1..=MAX_OUTPUTS).contains(&map.results.len()), "bad number of results");
    assert!(map.results.iter().all(|&step| usize::from(step) < map.steps.len()), "no such step");
    for (index, step) in map.steps.iter().enumerate() {
        step.for_each_operand(|operand| assert!(operand < index, "a step reads a later one"));
        if let Step::Previous(output) = *step {
            assert!(map.fold.is_none() && usize::from(output) < map.results.len(), "bad update");
        }
    }
}

/// Long chunks spread the cost of interpreting, as long as the registers stay in the first cache.
fn chunk_points(map: &Map, staleness: &Staleness) -> usize {
    match (staleness.cached.count(), staleness.varying.count()) {
        _ if map.fold.is_some() => FOLD_CHUNK,
        (0, ..=3) => 2048,
        (..=8, ..=8) => 1024,
        (..=16, _) => 512,
        _ => 256,
    }
}
