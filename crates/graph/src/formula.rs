//! Turns expressions over strided operands into the simplest [`Map`] that computes them.

use tightfit_kernels::{Access, Fold, Map, Step};

use crate::expr::{Tape, renumber};
use crate::{Expr, Graph, ValueId};

/// A value, and its stride along each dim of a formula.
pub(crate) type Strided = (ValueId, Vec<usize>);

/// The points that a formula visits, and what it reads at each.
#[derive(Clone, Default)]
pub(crate) struct Domain {
    pub dims: Vec<usize>,
    pub operands: Vec<Strided>,
    pub fold: Option<Fold>,
}

/// A map and its inputs.
pub(crate) struct Formula {
    pub map: Map,
    pub inputs: Vec<ValueId>,
}

impl Domain {
    /// The domain of an existing node.
    pub(crate) fn of(map: &Map, inputs: &[ValueId]) -> Self {
        let strides = map.inputs.iter().map(|access| access.strides.clone());
        let operands = inputs.iter().copied().zip(strides).collect();
        Self { dims: map.dims.clone(), operands, fold: map.fold }
    }

    /// `len` points, with every operand dense.
    pub(crate) fn flat(len: usize, values: &[ValueId]) -> Self {
        let operands = values.iter().map(|&value| (value, vec![1])).collect();
        Self { dims: vec![len], operands, fold: None }
    }

    pub(crate) fn is_folded(&self, dim: usize) -> bool {
        self.fold.is_some_and(|fold| fold.axes >> dim & 1 == 1)
    }

    /// The strides of an output, which are 0 along folded dims.
    pub(crate) fn output_strides(&self) -> Vec<usize> {
        let mut strides = vec![0; self.dims.len()];
        let mut stride = 1;
        for dim in (0..self.dims.len()).rev().filter(|&dim| !self.is_folded(dim)) {
            strides[dim] = stride;
            stride *= self.dims[dim];
        }
        strides
    }

    pub(crate) fn output_len(&self) -> usize {
        (0..self.dims.len()).filter(|&dim| !self.is_folded(dim)).map(|d| self.dims[d]).product()
    }

    /// Compiles the results that `write` makes from one expression for each operand.
    ///
    /// `number` tells which values are known constants.
    pub(crate) fn compile(
        mut self,
        graph: &Graph,
        number: impl Fn(ValueId) -> Option<f32>,
        write: impl for<'t> FnOnce(&'t Tape, &[Expr<'t>]) -> Vec<Expr<'t>>,
    ) -> Formula {
        let tape = Tape::default();
        let leaf = |operand: &Strided| {
            let first = self.operands.iter().take_while(|other| *other != operand).count();
            tape.push(number(operand.0).map_or(Step::Input(first as u8), Step::Constant))
        };
        let leaves: Vec<Expr> = self.operands.iter().map(leaf).collect();
        let mut results: Vec<u8> = write(&tape, &leaves).iter().map(|expr| expr.step).collect();
        let mut steps = without_dead_steps(tape.into_steps(), &mut results);

        let offered = std::mem::take(&mut self.operands);
        for step in &mut steps {
            if let Step::Input(index) = step {
                self.operands.push(offered[usize::from(*index)].clone());
                *index = self.operands.len() as u8 - 1;
            }
        }
        self.merge_dims();
        let inputs = self.operands.iter().map(|operand| operand.0).collect();
        let access = |(id, strides): Strided| {
            let value = graph.value(id);
            Access { row_stride: if value.batched { value.len } else { 0 }, strides }
        };
        let accesses = self.operands.into_iter().map(access).collect();
        let fold = self.fold.filter(|fold| fold.axes != 0 || fold.rows);
        Formula { map: Map { dims: self.dims, inputs: accesses, steps, results, fold }, inputs }
    }

    /// Drops dims of 1, and joins neighbours that every operand walks as one.
    fn merge_dims(&mut self) {
        for dim in (0..self.dims.len()).rev() {
            let inner = dim + 1;
            let joins = inner < self.dims.len()
                && self.is_folded(dim) == self.is_folded(inner)
                && self.operands.iter().all(|(_, s)| s[dim] == s[inner] * self.dims[inner]);
            if joins {
                self.dims[inner] *= self.dims[dim];
            } else if self.dims[dim] > 1 {
                continue;
            }
            self.dims.remove(dim);
            for (_, strides) in &mut self.operands {
                strides.remove(dim);
            }
            if let Some(fold) = &mut self.fold {
                let axes = u32::from(fold.axes);
                fold.axes = (axes >> inner << dim | axes & ((1 << dim) - 1)) as u8;
            }
        }
    }
}

impl Formula {
    /// The input, if the formula only copies it.
    pub(crate) fn copied(&self) -> Option<ValueId> {
        let dense = |access: &Access| access.strides.is_empty() || access.strides == [1];
        let copies = self.map.steps == [Step::Input(0)] && self.map.results.len() == 1;
        (copies && self.map.fold.is_none() && dense(&self.map.inputs[0])).then(|| self.inputs[0])
    }
}

fn without_dead_steps(steps: Vec<Step>, results: &mut [u8]) -> Vec<Step> {
    let mut live = vec![false; steps.len()];
    results.iter().for_each(|&result| live[usize::from(result)] = true);
    for (index, &step) in steps.iter().enumerate().rev() {
        if live[index] {
            renumber(step, |read| {
                live[usize::from(read)] = true;
                read
            });
        }
    }
    let new = |old: u8| live[..usize::from(old)].iter().filter(|&&live| live).count() as u8;
    results.iter_mut().for_each(|result| *result = new(*result));
    steps.iter().zip(&live).filter(|(_, live)| **live).map(|(&s, _)| renumber(s, new)).collect()
}

/// A bit for each dim that satisfies `folded`.
pub(crate) fn axis_mask(rank: usize, folded: impl Fn(usize) -> bool) -> u8 {
    (0..rank).filter(|&dim| folded(dim)).fold(0, |mask, dim| mask | 1 << dim)
}
