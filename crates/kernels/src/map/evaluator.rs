//! The interpreter: runs every stale chain of steps over one chunk at a time.

use core::marker::PhantomData;
use core::ops::Range;

use fearless_simd::Level;

use super::arithmetic::{self, Operand, Target};
use super::chain::Chain;
use super::division::Origins;
use super::lookahead::Lookahead;
use super::plan::{Home, Plan};
use super::space::Chunk;
use super::step_set::StepSet;
use super::{Map, Step, gather, random};
use crate::lanes::{LANES, vectors};
use crate::prefetch::{claim, prefetch_to_write};
use crate::share::Shared;
use crate::{MAX_INPUTS, MAX_OUTPUTS};

/// What all the tasks of a call share.
pub(super) struct Tile<'a> {
    pub(super) map: &'a Map,
    pub(super) plan: &'a Plan,
    pub(super) level: Level,
    pub(super) inputs: &'a [&'a [f32]],
    pub(super) outputs: [Shared<'a>; MAX_OUTPUTS],
    pub(super) origins: Origins,
    pub(super) first_row: usize,
    pub(super) scalars: &'a [f32],
    pub(super) seed: u64,
}

impl Tile<'_> {
    /// Claims the outputs that the plan says to, for some chunks of a map with no fold.
    ///
    /// # Safety
    /// Nothing else may use those chunks' part of the outputs meanwhile.
    pub(super) unsafe fn claim(&self, chunks: Range<usize>) {
        let written = |index| self.written(&self.plan.cut.chunk(&self.plan.space, index));
        for output in (0..self.map.results.len()).filter(|&output| self.plan.is_claimed(output)) {
            let floats = written(chunks.start).start..written(chunks.end - 1).end;
            // SAFETY: the caller's promise, since each chunk starts where the one before ends.
            claim(unsafe { self.outputs[output].part(floats) });
        }
    }

    /// A chunk's part of each output, in a map with no fold.
    #[inline]
    fn written(&self, chunk: &Chunk) -> Range<usize> {
        let Plan { cut, space, .. } = self.plan;
        let start = cut.offset(chunk, &space.output_strides) - self.origins.outputs;
        start..start + chunk.len
    }
}

/// One task's registers, and what they hold.
pub(super) struct Evaluator<'a> {
    tile: &'a Tile<'a>,
    /// The slots, then the registers.
    workspace: *mut f32,
    borrow: PhantomData<&'a mut [f32]>,
    values: [Operand; Map::MAX_STEPS],
    /// For each input, the offset and length of the chunk that its dependents were computed on.
    seen: [(usize, usize); MAX_INPUTS],
    /// Points in the latest chunk; 0 before the first.
    len: usize,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(tile: &'a Tile<'a>, workspace: &'a mut [f32]) -> Self {
        Self {
            tile,
            workspace: workspace[..tile.plan.workspace()].as_mut_ptr(),
            borrow: PhantomData,
            values: [Operand::NONE; Map::MAX_STEPS],
            seen: [(0, 0); MAX_INPUTS],
            len: 0,
        }
    }

    /// Evaluates chunk number `index` of a map with no fold, and stores its results.
    ///
    /// # Safety
    /// Nothing else may use that chunk's part of the outputs meanwhile.
    pub(super) unsafe fn store(&mut self, index: usize) {
        let Tile { map, plan, outputs, .. } = self.tile;
        let chunk = plan.cut.chunk(&plan.space, index);
        let mut targets = [core::ptr::null_mut(); MAX_OUTPUTS];
        for (target, output) in targets.iter_mut().zip(&outputs[..map.results.len()]) {
            // SAFETY: the caller's promise.
            *target = unsafe { output.part(self.tile.written(&chunk)) }.as_mut_ptr();
        }
        // SAFETY: the targets are as long as the chunk, and ours alone.
        unsafe { self.run(&chunk, &targets[..map.results.len()]) };
        for (output, &target) in targets[..map.results.len()].iter().enumerate() {
            let result = self.result(output).as_ptr();
            if result != target {
                // SAFETY: both are as long as the chunk, and a result is in no other part of
                // this output.
                unsafe { target.copy_from_nonoverlapping(result, chunk.len) };
            }
        }
    }

    /// Evaluates chunk number `index` of a fold.
    pub(super) fn evaluate(&mut self, index: usize) {
        let Tile { map, plan, .. } = self.tile;
        assert!(map.fold.is_some());
        // SAFETY: the steps of a fold neither read nor write outputs.
        unsafe { self.run(&plan.cut.chunk(&plan.space, index), &[]) };
    }

    /// The values for `output` in the latest chunk.
    pub(super) fn result(&self, output: usize) -> &[f32] {
        assert!(self.len > 0);
        let value = self.values[usize::from(self.tile.map.results[output])];
        // SAFETY: the plan keeps a result at full length until the next chunk, which needs
        // `&mut self`.
        unsafe { core::slice::from_raw_parts(value.start(), self.len) }
    }

    /// # Safety
    /// Each target must be valid for reading and writing `chunk.len` floats.
    unsafe fn run(&mut self, chunk: &Chunk, targets: &[*mut f32]) {
        let Tile { map, plan, level, .. } = *self.tile;
        let mut stale =
            if self.len == 0 { StepSet::first(map.steps.len()) } else { plan.staleness.varying };
        self.len = chunk.len;
        for (input, seen) in self.seen[..map.inputs.len()].iter_mut().enumerate() {
            let offset = plan.cut.offset(chunk, &plan.space.input_strides[input]);
            if offset != seen.0 || chunk.len > seen.1 {
                *seen = (offset, chunk.len);
                stale |= plan.staleness.dependents[input];
            }
        }
        for index in plan.staleness.previous {
            if let Step::Previous(output) = map.steps[index] {
                // SAFETY: the caller's promise. Nothing is written to it before this loop ends.
                let old =
                    unsafe { core::slice::from_raw_parts(targets[usize::from(output)], chunk.len) };
                self.padded_room(index)[..chunk.len].copy_from_slice(old);
                // Other workers may hold the next chunk, and stores alone would wait for each line.
                let next = old.as_ptr_range().end;
                vectors(chunk.len).for_each(|at| prefetch_to_write(next.wrapping_add(at)));
            }
        }
        let streamed = (0..map.inputs.len()).filter(|&input| plan.is_streamed(input));
        let sources = streamed.map(|input| {
            let at = self.seen[input].0 - self.tile.origins.inputs[input];
            self.tile.inputs[input].as_ptr().wrapping_add(at)
        });
        let unclaimed = (0..targets.len()).filter(|&output| !plan.is_claimed(output));
        let streams = sources.chain(unclaimed.map(|output| targets[output].cast_const()));
        let mut lookahead = Lookahead::new(streams, chunk.len, plan.prefetch_pace);
        for index in stale.filter(|&index| plan.chains.ends.contains(index)) {
            let chain = match map.steps[index] {
                Step::Previous(_) => continue,
                Step::Input(input) => {
                    self.load(index, usize::from(input), chunk);
                    continue;
                }
                Step::Uniform(key) => {
                    random::draw(self.tile, key, chunk, self.padded_room(index));
                    continue;
                }
                Step::Scalar(scalar) => {
                    Chain::Single(Step::Constant(self.tile.scalars[usize::from(scalar)]))
                }
                _ => plan.chains.ending_at[index],
            };
            let parts = if plan.staleness.varying.contains(index) { chain.fetches() } else { 0 };
            let upcoming = lookahead.deal(parts, self.workspace);
            let target = match plan.homes[index] {
                Home::Output(output) if chunk.len >= LANES => {
                    let start = targets[usize::from(output)];
                    self.values[index] = Operand::run(start);
                    Target { start, len: chunk.len, upcoming }
                }
                _ => {
                    let room = self.room(index);
                    Target { start: room.0, len: room.1.min(chunk.len.max(LANES)), upcoming }
                }
            };
            // SAFETY: the target has `len` floats, at least a vector. Operands are earlier steps,
            // which are up to date, and so repeated or at least as long; none shares its home.
            unsafe { arithmetic::apply(level, chain, &self.values, target) };
        }
    }

    fn load(&mut self, index: usize, input: usize, chunk: &Chunk) {
        let Tile { plan, level, inputs, .. } = *self.tile;
        let source = &inputs[input][self.seen[input].0 - self.tile.origins.inputs[input]..];
        match plan.homes[index] {
            Home::Input if chunk.len >= LANES => {
                self.values[index] = Operand::run(source[..chunk.len].as_ptr());
            }
            Home::Input => {
                self.padded_room(index)[..chunk.len].copy_from_slice(&source[..chunk.len])
            }
            Home::Slot => self.padded_room(index).fill(source[0]),
            Home::Register(_) | Home::Output(_) => {
                let axes = plan.cut.axis..plan.space.rank;
                let extents = &plan.cut.extents(&plan.space, chunk)[axes.clone()];
                let strides = &plan.space.input_strides[input][axes];
                gather::gather(level, source, extents, strides, self.padded_room(index));
            }
        }
    }

    /// The start and length of the register or slot of step `index`, which becomes its value.
    fn room(&mut self, index: usize) -> (*mut f32, usize) {
        let Tile { map, plan, .. } = self.tile;
        let (offset, len) = match plan.homes[index] {
            Home::Register(register) => {
                let len = plan.register_len();
                (map.steps.len() * LANES + usize::from(register) * len, len)
            }
            _ => (index * LANES, LANES),
        };
        let start = self.workspace.wrapping_add(offset);
        let repeated = plan.homes[index] == Home::Slot;
        self.values[index] = if repeated { Operand::repeated(start) } else { Operand::run(start) };
        (start, len)
    }

    /// As `room`, with zeros in the lanes that a short chunk leaves unused.
    fn padded_room(&mut self, index: usize) -> &mut [f32] {
        let (start, len) = self.room(index);
        // SAFETY: it is inside the workspace, which `self` borrows exclusively.
        let room = unsafe { core::slice::from_raw_parts_mut(start, len) };
        room[..LANES].fill(0.0);
        room
    }
}
