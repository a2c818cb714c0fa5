//! Element-wise formulas, reductions and changes of layout.

use std::cmp::Reverse;

use tightfit_kernels::{Fold, FoldKind, MAX_INPUTS, MAX_OUTPUTS, Map, Op, Step, Unary};

use super::derivative::differentiate;
use crate::formula::{Domain, axis_mask};
use crate::gradient::Backward;
use crate::probability::Squash;
use crate::tensor::{broadcast, checked_elements, pick, row_major};
use crate::{Builder, Expr, Result, Tensor, ValueId, require};

/// The gradient reads the output and its gradient besides the operands.
const MAX_OPERANDS: usize = MAX_INPUTS - 2;

impl Builder<'_> {
    /// A formula of the operands' elements, broadcast as NumPy does.
    pub fn map<const N: usize>(
        &mut self,
        operands: [&Tensor; N],
        write: impl for<'t> FnOnce([Expr<'t>; N]) -> Expr<'t>,
    ) -> Result<Tensor> {
        self.map_reduce(operands, &[], FoldKind::Sum, write)
    }

    /// [`Self::map`], then a reduction over `axes`, which stay with extent 1.
    pub fn map_reduce<const N: usize>(
        &mut self,
        operands: [&Tensor; N],
        axes: &[usize],
        kind: FoldKind,
        write: impl for<'t> FnOnce([Expr<'t>; N]) -> Expr<'t>,
    ) -> Result<Tensor> {
        const { assert!(0 < N && N <= MAX_OPERANDS) };
        let (mut domain, mut shape, order) = self.domain(&operands)?;
        for &axis in axes {
            require!(axis < shape.len(), "shape {shape:?} has no axis {axis}");
            shape[axis] = 1;
        }
        let axes = axis_mask(order.len(), |dim| axes.contains(&order[dim]));
        domain.fold = Some(Fold { kind, axes, rows: false });
        let value = self.compute(domain, |x| write(std::array::from_fn(|index| x[index])));
        Ok(Tensor::stored(value, &shape, &order))
    }

    /// The mean over `axes`, which stay with extent 1.
    pub fn mean(&mut self, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        let sum = self.map_reduce([x], axes, FoldKind::Sum, |[x]| x)?;
        let count = (x.elements() / sum.elements()) as f32;
        self.map([&sum], |[sum]| sum / count)
    }

    /// The logistic function. Binary cross-entropy looks behind it.
    pub fn sigmoid(&mut self, x: &Tensor) -> Result<Tensor> {
        let y = self.map([x], |[x]| x.unary(Unary::Sigmoid))?;
        self.logits.insert(y.value, (x.value, Squash::Sigmoid));
        Ok(y)
    }

    /// Zeroes a share `ratio` of the elements, anew for each step and sample, and scales the rest.
    pub fn dropout(&mut self, x: &Tensor, ratio: f32) -> Result<Tensor> {
        require!((0.0..1.0).contains(&ratio), "the dropout ratio {ratio} is not in [0, 1)");
        if ratio == 0.0 {
            return Ok(x.clone());
        }
        let draw = self.uniform(x);
        self.map([x, &draw], |[x, draw]| draw.less(ratio).select(0.0, x * (1.0 / (1.0 - ratio))))
    }

    /// Draws from `[0, 1)` in the shape of `like`, anew for each step and sample.
    pub fn uniform(&mut self, like: &Tensor) -> Tensor {
        let (key, len) = (self.graph.values.len() as u32, like.elements());
        let formula =
            self.formula(Domain::flat(len, &[]), |tape, _| vec![tape.push(Step::Uniform(key))]);
        let value = self.push(Op::Map(formula.map), Vec::new(), len, self.is_batched(like));
        Tensor { value, ..like.clone() }
    }

    /// `x`, with a copy for each sample if all share it.
    pub fn for_each_sample(&mut self, x: &Tensor) -> Tensor {
        let value = if self.is_batched(x) { x.value } else { self.copy_for_each_row(x.value) };
        Tensor { value, ..x.clone() }
    }

    /// The same elements, in row-major order, under another shape.
    pub fn reshape(&mut self, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let same = checked_elements(shape)? == x.elements();
        require!(same, "shape {:?} cannot be reshaped to {shape:?}", x.shape);
        Ok(x.view(shape)
            .unwrap_or_else(|| Tensor::row_major(self.store(x, &row_major(x.rank())).value, shape)))
    }

    /// `x`, broadcast against `shape`.
    pub fn expand(&mut self, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let shape = broadcast(&[&x.shape, shape])?;
        checked_elements(&shape)?;
        let order = if shape.len() == x.rank() { x.order() } else { row_major(shape.len()) };
        Ok(self.copy(x, &shape, &order))
    }

    /// `x` with its axes stored in `order`.
    pub(crate) fn store(&mut self, x: &Tensor, order: &[usize]) -> Tensor {
        if x.is_stored(order) {
            return Tensor::stored(x.value, &x.shape, order);
        }
        self.copy(x, &x.shape, order)
    }

    fn copy(&mut self, x: &Tensor, shape: &[usize], order: &[usize]) -> Tensor {
        Tensor::stored(self.compute(walk(&[x], shape, order), |x| x[0]), shape, order)
    }

    /// The broadcast shape of the operands, walked in the order that suits the largest.
    pub(crate) fn domain(&self, operands: &[&Tensor]) -> Result<(Domain, Vec<usize>, Vec<usize>)> {
        let shape = broadcast(&operands.iter().map(|x| x.shape()).collect::<Vec<_>>())?;
        checked_elements(&shape)?;
        let whole = operands.iter().filter(|x| x.rank() == shape.len());
        let lead = whole.min_by_key(|x| Reverse((x.elements(), self.is_batched(x))));
        let order = lead.map_or_else(|| row_major(shape.len()), |x| x.order());
        Ok((walk(operands, &shape, &order), shape, order))
    }
}

fn walk(operands: &[&Tensor], shape: &[usize], order: &[usize]) -> Domain {
    let strided = |x: &&Tensor| (x.value, pick(&x.broadcast_strides(shape.len()), order));
    Domain {
        dims: pick(shape, order),
        operands: operands.iter().map(strided).collect(),
        fold: None,
    }
}

/// Each input's gradient is the formula's derivative, summed wherever the input was broadcast.
pub(crate) fn gradient(map: &Map, pass: &mut Backward) {
    let mut domain = Domain::of(map, &pass.node.inputs);
    let (y, strides) = (pass.node.outputs[0], domain.output_strides());
    let mut dy = pass.output_gradient();
    domain.operands.push((y, strides.clone()));
    if map.fold.is_some_and(|fold| fold.kind == FoldKind::Max) {
        dy = shared_among_ties(map, domain.clone(), dy, pass.builder);
    }
    domain.operands.push((dy, strides));
    let per_row = pass.builder.graph.is_batched(pass.node);

    let mut wanted: Vec<usize> = (0..map.inputs.len()).filter(|&i| pass.wants(i)).collect();
    wanted.retain(|&input| reaches(map, input));
    while let Some(&first) = wanted.first() {
        let input = pass.builder.graph.value(pass.node.inputs[first]);
        let target = summing_into(&domain, &map.inputs[first].strides, per_row && !input.batched);
        // Sums of one shape share a sweep, as BatchNorm's three do.
        let together = if target.fold.is_some() { MAX_OUTPUTS } else { 1 };
        let alike = wanted.iter().copied().filter(|&i| map.inputs[i] == map.inputs[first]);
        let group: Vec<usize> = alike.take(together).collect();
        wanted.retain(|input| !group.contains(input));

        let formula = pass.builder.formula(target, |tape, operands| {
            let [inputs @ .., y, dy] = operands else { unreachable!("both were pushed") };
            let mut values = tape.replay(&map.steps, |index| inputs[index]);
            let result = usize::from(map.results[0]);
            let mut seed = *dy;
            match map.fold.map(|fold| fold.kind) {
                // The output is kept for the next layer anyway, and often the input is not.
                None => values[result] = *y,
                Some(FoldKind::Max) => seed = values[result].equal(*y).select(seed, 0.0),
                Some(FoldKind::Sum) => {}
            }
            let gradients = differentiate(&map.steps, &values, result, seed);
            let of =
                |&input: &usize| gradients[step_of(map, input)].expect("it reaches the result");
            group.iter().map(of).collect()
        });
        let gradients = pass.builder.push_formula(formula, input.len, input.batched);
        group.iter().zip(gradients).for_each(|(&input, gradient)| pass.add(input, gradient));
    }
}

/// `dy`, divided by how many elements equal the maximum. The last operand is that maximum.
fn shared_among_ties(map: &Map, mut domain: Domain, dy: ValueId, builder: &mut Builder) -> ValueId {
    let output = builder.graph.value(dy);
    domain.fold = domain.fold.map(|fold| Fold { kind: FoldKind::Sum, ..fold });
    let formula = builder.formula(domain, |tape, operands| {
        let values = tape.replay(&map.steps, |index| operands[index]);
        vec![values[usize::from(map.results[0])].equal(operands[operands.len() - 1])]
    });
    let ties = builder.push_formula(formula, output.len, output.batched)[0];
    builder.compute(Domain::flat(output.len, &[dy, ties]), |x| x[0] / x[1])
}

/// The same points, in an order whose output has the layout of an input with `strides`.
fn summing_into(domain: &Domain, strides: &[usize], rows: bool) -> Domain {
    let mut order = row_major(strides.len());
    if !strides.iter().filter(|&&stride| stride > 0).is_sorted_by(|a, b| a > b) {
        order.sort_by_key(|&dim| (strides[dim] > 0, Reverse(strides[dim])));
    }
    let axes = axis_mask(order.len(), |dim| strides[order[dim]] == 0);
    Domain {
        dims: pick(&domain.dims, &order),
        operands: domain.operands.iter().map(|(id, s)| (*id, pick(s, &order))).collect(),
        fold: (axes != 0 || rows).then_some(Fold { kind: FoldKind::Sum, axes, rows }),
    }
}

fn step_of(map: &Map, input: usize) -> usize {
    map.steps.iter().position(|step| *step == Step::Input(input as u8)).expect("inputs are read")
}

/// Whether any gradient flows to an input; none does through comparisons and rounding.
fn reaches(map: &Map, input: usize) -> bool {
    let tape = crate::expr::Tape::default();
    let values = tape.replay(&map.steps, |index| tape.push(Step::Input(index as u8)));
    let result = usize::from(map.results[0]);
    differentiate(&map.steps, &values, result, values[result])[step_of(map, input)].is_some()
}
