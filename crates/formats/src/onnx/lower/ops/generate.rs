//! Shapes as values, and tensors made from shapes.

use crate::error::{Result, refuse, require};
use crate::onnx::export::Change;
use crate::onnx::lower::batch::{BatchAxis, mixes_samples};
use crate::onnx::lower::constant::{Constant, Growth, Number, broadcast_shape, elements};
use crate::onnx::lower::context::Context;
use crate::onnx::lower::value::{Flow, Places, Value};
use crate::onnx::stored::{Contents, Kind};
use crate::onnx::syntax::{MAX_RANK, Setting};

/// A shape that a node is given.
pub(super) struct Target {
    pub extents: Vec<i64>,
    /// The extent that is for one sample, since it was computed from the batch size.
    pub batch_axis: Option<usize>,
}

impl Target {
    pub(super) fn read(cx: &mut Context, input: usize) -> Result<Self> {
        let numbers = cx.known(input)?.numbers;
        require!(numbers.len() <= MAX_RANK, "its result has over {MAX_RANK} axes");
        let batch_axis = numbers.iter().position(|number| number.growth == Growth::Proportional);
        let extent = |(axis, number): (usize, &Number)| {
            let value = if Some(axis) == batch_axis { number.value } else { number.fixed()? };
            let fits = value.abs() <= u32::MAX.into();
            require!(fits, "the extent {value} is too large");
            Ok(value as i64)
        };
        Ok(Self {
            extents: numbers.iter().enumerate().map(extent).collect::<Result<_>>()?,
            batch_axis,
        })
    }

    pub(super) fn sizes(&self) -> Result<Vec<usize>> {
        require!(self.extents.iter().all(|&n| n >= 0), "shape {:?} is negative", self.extents);
        Ok(self.extents.iter().map(|&extent| extent as usize).collect())
    }

    /// Changes the number of classes, if the node follows a replaced head and has the old one.
    pub(super) fn mend_classes(&mut self, cx: &Context) -> bool {
        let Some([old, new]) = cx.model.replaced_classes.filter(|_| cx.node().after_head) else {
            return false;
        };
        // Classes come after the batch, or last.
        let places = [1, self.extents.len().saturating_sub(1).max(1)];
        let holds = |count: usize| {
            places.into_iter().find(|&at| self.extents.get(at) == Some(&(count as i64)))
        };
        let stale = holds(old).filter(|&at| holds(new).is_none_or(|fresh| at < fresh));
        stale.inspect(|&at| self.extents[at] = new as i64).is_some()
    }
}

pub(super) fn shape(cx: &mut Context) -> Result<Value> {
    let x = cx.value(0)?;
    let rank = x.rank() as i64;
    let clamped = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let axes = clamped(cx.integer("start", 0)?)..clamped(cx.integer("end", rank)?);
    let batch_axis = x.batch().map(|batch| batch.axis);
    let extents = axes.map(|axis| Number::extent(x.shape()[axis], Some(axis) == batch_axis));
    Ok(Constant::vector(Kind::Integer, extents.collect()).into())
}

pub(super) fn size(cx: &mut Context) -> Result<Value> {
    let x = cx.value(0)?;
    let size = Number::extent(elements(x.shape()), x.batch().is_some());
    Ok(Constant::scalar(Kind::Integer, size).into())
}

pub(super) fn range(cx: &mut Context) -> Result<Value> {
    cx.ignore(&["stash_type"]);
    let (Some(start), Some(step)) = (cx.scalar(0)?, cx.scalar(2)?) else {
        refuse!("an input is missing");
    };
    if (start, step) == (0.0, 1.0) && cx.known(1)?.numbers == [Number::extent(1, true)] {
        let first = Constant::vector(Kind::Integer, vec![Number::plain(0.0)]);
        return Ok(Places { first, step }.into());
    }
    let Some(limit) = cx.scalar(1)? else { refuse!("its limit is missing") };
    let len = ((limit - start) / step).ceil() as usize;
    require!(cx.can_fold(&[len]), "a range of {len} numbers is too long");
    let mut element = |at: &[usize]| Number::plain(start + at[0] as f64 * step);
    Ok(Constant::generate(cx.known(0)?.kind, &[len], &mut element).into())
}

pub(super) fn constant_of_shape(cx: &mut Context) -> Result<Value> {
    let (kind, number) = match cx.attribute("value") {
        None => (Some(Kind::Float), Some(0.0)),
        Some(Setting::Tensor(tensor)) => match &tensor.contents {
            Contents::Numbers(numbers) => (tensor.data_type.kind(), numbers.first().copied()),
            _ => (None, None),
        },
        Some(_) => (None, None),
    };
    let Some((kind, number)) = kind.zip(number) else { refuse!("its value is not a number") };
    let target = Target::read(cx, 0)?;
    broadcast_to(cx, Constant::scalar(kind, Number::plain(number)).into(), &target)
}

pub(super) fn expand(cx: &mut Context) -> Result<Value> {
    let (x, target) = (cx.value(0)?, Target::read(cx, 1)?);
    broadcast_to(cx, x, &target)
}

pub(super) fn tile(cx: &mut Context) -> Result<Value> {
    let (mut x, target) = (cx.value(0)?, Target::read(cx, 1)?);
    require!(target.extents.len() == x.rank(), "it needs one count for each axis");
    for (axis, &count) in target.sizes()?.iter().enumerate() {
        let extent = x.shape()[axis];
        x = cx.take(&x, axis, extent.saturating_mul(count), &|position| position % extent)?;
    }
    let Some(axis) = target.batch_axis else { return Ok(x) };
    // A copy for each sample.
    require!(x.batch().is_none(), "it repeats the batch");
    broadcast_to(cx, x, &Target { extents: vec![1; target.extents.len()], batch_axis: Some(axis) })
}

fn broadcast_to(cx: &mut Context, x: Value, target: &Target) -> Result<Value> {
    let rank = x.rank().max(target.extents.len());
    let mut wanted = [vec![1; rank - target.extents.len()], target.sizes()?].concat();
    let own = [vec![1; rank - x.rank()], x.shape().to_vec()].concat();
    let counted = target.batch_axis.map(|axis| axis + rank - target.extents.len());
    let held = x.batch().map(|batch| batch.moved_to(batch.axis + rank - x.rank()));
    let batch = match (held, counted) {
        (None, None) => None,
        (None, Some(axis)) if own[axis] == 1 && wanted[axis] == 1 => {
            Some(BatchAxis::FIRST.moved_to(axis))
        }
        (Some(batch), Some(axis)) if batch.axis == axis && own[axis] == wanted[axis] => held,
        (Some(batch), None) if wanted[batch.axis] == 1 => held,
        (Some(BatchAxis { axis, .. }), None)
            if cx.baked_batch.map(|n| n * own[axis]) == Some(wanted[axis]) =>
        {
            wanted[axis] = 1;
            cx.patch(1, Change::Shape { extents: wanted.clone(), batch_axis: None })?;
            held
        }
        _ => return Err(mixes_samples()),
    };
    let shape = broadcast_shape(&[&own, &wanted])?;
    if let Some(x) = x.known().filter(|_| batch.is_none() && cx.can_fold(&shape)) {
        return Ok(Constant::generate(x.kind, &shape, &mut |at| x.at(at)).into());
    }
    let x = cx.in_graph(x)?;
    let repeats = own.first() == Some(&1) || x.repeats;
    let tensor = cx.builder.expand(&x.tensor, &shape)?;
    Ok(Flow { repeats, ..Flow::new(tensor, x.kind, batch) }.into())
}
