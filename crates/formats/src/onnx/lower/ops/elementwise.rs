//! How element-wise operators are applied: now if the operands are known, or else in the graph.

use tightfit_graph::{Expr, Unary};

use super::arithmetic::{Family, Operation};
use crate::error::{Result, refuse};
use crate::onnx::lower::batch::mixes_samples;
use crate::onnx::lower::constant::{Constant, Growth, Number, broadcast_shape};
use crate::onnx::lower::context::Context;
use crate::onnx::lower::value::{Flow, Places, Value};
use crate::onnx::stored::{DataType, Kind};

type Formula<'f> = &'f dyn for<'t> Fn(Expr<'t>) -> Expr<'t>;

impl Context<'_, '_> {
    /// A formula of the first input.
    pub(super) fn map(&mut self, formula: Formula) -> Result<Value> {
        let x = self.flow(0)?;
        Ok(x.with(self.builder.map([&x.tensor], |[x]| formula(x))?))
    }

    /// [`Self::map`], for a function that shape arithmetic uses too.
    pub(super) fn fold_or_map(&mut self, fold: fn(f64) -> f64, formula: Formula) -> Result<Value> {
        let Value::Known(x) = self.value(0)? else { return self.map(formula) };
        let mut element = |position: &[usize]| {
            let Number { value, growth } = x.at(position);
            // Magnitudes and roundings leave multiples of a whole number alone.
            let kept = value.fract() == 0.0 && [value, 2.0 * value].iter().all(|&n| fold(n) == n);
            let growth = if growth == Growth::None || kept { growth } else { Growth::Other };
            Number { value: fold(value), growth }
        };
        Ok(Constant::generate(x.kind, &x.shape, &mut element).into())
    }

    /// An operation on all inputs, from left to right.
    pub(super) fn combine(&mut self, operation: &Operation) -> Result<Value> {
        let mut result = self.value(0)?;
        for input in 1..self.node().inputs.len() {
            let operand = self.value(input)?;
            result = self.apply(operation, [result, operand], [0, input])?;
        }
        Ok(result)
    }

    /// An operation on two values, which came from these `inputs`.
    pub(super) fn apply(
        &mut self,
        operation: &Operation,
        [a, b]: [Value; 2],
        inputs: [usize; 2],
    ) -> Result<Value> {
        match (&a, &b) {
            (Value::Places(places), by) => return self.move_places(operation, places, by),
            (by, Value::Places(places)) if operation.commutes() => {
                return self.move_places(operation, places, by);
            }
            _ => {}
        }
        let kind = if operation.family == Family::Comparison { Kind::Bool } else { a.kind() };
        if let (Some(a), Some(b)) = (a.known(), b.known()) {
            let shape = broadcast_shape(&[&a.shape, &b.shape])?;
            if self.can_fold(&shape) {
                let mut element = |at: &[usize]| operation.fold(a.at(at), b.at(at));
                return Ok(Constant::generate(kind, &shape, &mut element).into());
            }
        }
        let mut operands = [self.operand(a, inputs[0])?, self.operand(b, inputs[1])?];
        let batch = self.align(&mut operands)?;
        let tensor = self.builder.map([&operands[0].tensor, &operands[1].tensor], |[a, b]| {
            let result = (operation.formula)(a, b);
            if kind == Kind::Integer { truncate(result) } else { result }
        })?;
        Ok(Flow::new(tensor, kind, batch).into())
    }

    /// Places that are shifted or scaled alike for all samples.
    fn move_places(&mut self, operation: &Operation, places: &Places, by: &Value) -> Result<Value> {
        let rank = places.first.shape.len();
        let is_shared = by.rank() < rank || by.rank() == rank && by.shape()[0] == 1;
        let step = match (operation.family, by.known().map(Constant::fixed).transpose()?.as_deref())
        {
            (Family::Sum | Family::Difference, Some(_)) if is_shared => places.step,
            (Family::Product, Some([factor])) if is_shared => places.step * factor,
            _ => return Err(mixes_samples()),
        };
        match self.apply(operation, [places.first.clone().into(), by.clone()], [0, 0])?.known() {
            Some(first) => Ok(Places { first: first.clone(), step }.into()),
            None => refuse!("it computes too many indices"),
        }
    }
}

/// Rounds towards zero.
pub(super) fn truncate(x: Expr) -> Expr {
    x.unary(Unary::Sign) * x.unary(Unary::Abs).unary(Unary::Floor)
}

/// `Where`.
pub(super) fn choose(cx: &mut Context) -> Result<Value> {
    let values = [cx.value(0)?, cx.value(1)?, cx.value(2)?];
    let shape = broadcast_shape(&values.each_ref().map(Value::shape))?;
    if let [Some(condition), Some(then), Some(otherwise)] = values.each_ref().map(Value::known)
        && cx.can_fold(&shape)
    {
        condition.fixed()?;
        let mut element =
            |at: &[usize]| if condition.at(at).value == 0.0 { otherwise } else { then }.at(at);
        return Ok(Constant::generate(then.kind, &shape, &mut element).into());
    }
    let mut operands = [cx.flow(0)?, cx.flow(1)?, cx.flow(2)?];
    let batch = cx.align(&mut operands)?;
    let tensor =
        cx.builder.map(operands.each_ref().map(|x| &x.tensor), |[c, a, b]| c.select(a, b))?;
    Ok(Flow::new(tensor, operands[1].kind, batch).into())
}

pub(super) fn cast(cx: &mut Context) -> Result<Value> {
    let code = cx.integer("to", 0)?;
    let Some(kind) = DataType(code).kind() else { refuse!("type {code} is not supported") };
    convert(cx, kind)
}

pub(super) fn cast_like(cx: &mut Context) -> Result<Value> {
    let kind = cx.value(1)?.kind();
    convert(cx, kind)
}

/// All arithmetic is in float32, so only a change of kind does anything.
fn convert(cx: &mut Context, kind: Kind) -> Result<Value> {
    // These concern 8-bit floats.
    cx.ignore(&["saturate", "round_mode"]);
    let x = match cx.value(0)? {
        Value::Known(x) => return Ok(Constant::generate(kind, &x.shape, &mut |at| x.at(at)).into()),
        places @ Value::Places(_) if kind == Kind::Integer => return Ok(places),
        x => cx.in_graph(x)?,
    };
    let tensor = match (x.kind, kind) {
        (Kind::Float, Kind::Integer) => cx.builder.map([&x.tensor], |[x]| truncate(x))?,
        (Kind::Float | Kind::Integer, Kind::Bool) => {
            cx.builder.map([&x.tensor], |[x]| x.select(1.0, 0.0))?
        }
        _ => x.tensor,
    };
    Ok(Flow { tensor, kind, ..x }.into())
}
