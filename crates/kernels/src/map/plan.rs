//! What is decided before any point is evaluated: the chunks, where each step keeps its values,
//! and when they go stale. It is cheap enough to make anew for each call.

use super::space::{Cut, Space};
use super::{Map, Step};
use crate::lanes::LANES;
use crate::{MAX_INPUTS, MAX_OUTPUTS};

/// Points in a chunk of a fold. It shapes the order of summation, so it ignores the steps.
const FOLD_CHUNK: usize = 512;

/// Events that make a step stale. Bit `i` stands for input `i` having moved.
pub(super) type Triggers = u32;
/// A task has begun.
pub(super) const NEW_TASK: Triggers = 1 << MAX_INPUTS;
/// A chunk has begun.
pub(super) const NEW_CHUNK: Triggers = 2 << MAX_INPUTS;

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
    pub(super) triggers: [Triggers; Map::MAX_STEPS],
    pub(super) homes: [Home; Map::MAX_STEPS],
    registers: usize,
    steps: usize,
}

impl Plan {
    /// # Panics
    /// If `map` breaks the rules that its fields state.
    pub(super) fn new(map: &Map, rows: usize) -> Self {
        validate(map);
        let space = Space::new(map, rows);
        let triggers = triggers(map);
        let cut = Cut::new(&space, chunk_points(map, &triggers), map.likely_rows());
        let homes = [Home::Slot; Map::MAX_STEPS];
        let mut plan = Self { space, cut, triggers, homes, registers: 0, steps: map.steps.len() };
        plan.assign_homes(map);
        plan
    }

    /// Floats in a register. The spare vector takes what a gather spills.
    pub(super) fn register_len(&self) -> usize {
        self.cut.len().next_multiple_of(LANES) + LANES
    }

    /// Floats in all slots and registers.
    pub(super) fn workspace(&self) -> usize {
        self.steps * LANES + self.registers * self.register_len()
    }

    /// A step never shares a register with its operands, and one that outlives a chunk has a
    /// register to itself.
    fn assign_homes(&mut self, map: &Map) {
        let mut last_use = [0; Map::MAX_STEPS];
        for (index, step) in map.steps.iter().enumerate() {
            last_use[index] = index as u8;
            step.for_each_operand(|operand| last_use[operand] = index as u8);
            // Old outputs are saved before any step runs.
            if let Step::Previous(_) = step {
                self.homes[index] = self.new_register();
            }
        }
        map.results.iter().for_each(|&result| last_use[usize::from(result)] = u8::MAX);

        let mut free = 0_u64;
        for (index, step) in map.steps.iter().enumerate() {
            let transient = self.triggers[index] & NEW_CHUNK != 0;
            let output = map.results.iter().position(|&result| usize::from(result) == index);
            self.homes[index] = match (*step, output) {
                (Step::Previous(_), _) => self.homes[index],
                _ if self.triggers[index] == NEW_TASK => Home::Slot,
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
            step.for_each_operand(|operand| {
                if let Home::Register(register) = self.homes[operand]
                    && usize::from(last_use[operand]) == index
                    && self.triggers[operand] & NEW_CHUNK != 0
                {
                    free |= 1 << register;
                }
            });
        }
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

fn triggers(map: &Map) -> [Triggers; Map::MAX_STEPS] {
    let per_sample = map.likely_rows() > 1;
    let mut triggers = [0; Map::MAX_STEPS];
    for (index, step) in map.steps.iter().enumerate() {
        let mut events = NEW_TASK;
        step.for_each_operand(|operand| events |= triggers[operand]);
        match *step {
            Step::Previous(_) | Step::Uniform(_) => events |= NEW_CHUNK,
            Step::Input(input) => {
                let access = &map.inputs[usize::from(input)];
                let shared = access.row_stride == 0;
                if !shared || access.strides.iter().any(|&stride| stride != 0) {
                    let repeats = shared && per_sample || access.strides.contains(&0);
                    events |= if repeats { 1 << input } else { NEW_CHUNK };
                }
            }
            _ => {}
        }
        // A result is needed at full length, which a slot does not have.
        if events == NEW_TASK && map.results.contains(&(index as u8)) {
            events |= NEW_CHUNK;
        }
        triggers[index] = events;
    }
    triggers
}

/// Long chunks spread the cost of interpreting, as long as the registers stay in the first cache.
fn chunk_points(map: &Map, triggers: &[Triggers]) -> usize {
    let outlives_chunk = |&&events: &&Triggers| events != NEW_TASK && events & NEW_CHUNK == 0;
    match triggers[..map.steps.len()].iter().filter(outlives_chunk).count() {
        _ if map.fold.is_some() => FOLD_CHUNK,
        0..=2 if map.steps.len() <= 12 => 1024,
        0..=16 => 512,
        _ => 256,
    }
}
