//! Reading and writing at indices that are known.

use crate::error::{Result, refuse, require};
use crate::onnx::export::Change;
use crate::onnx::lower::attributes::index_in;
use crate::onnx::lower::batch::{BatchAxis, keep_apart, mixes_samples};
use crate::onnx::lower::constant::elements;
use crate::onnx::lower::context::Context;
use crate::onnx::lower::value::{Flow, Value};

pub(super) fn gather(cx: &mut Context) -> Result<Value> {
    let x = cx.value(0)?;
    let axis = cx.axis(0, x.rank())?;
    if x.batch().is_some_and(|batch| batch.axis == axis) {
        // This is how the newer exporter writes `as_strided` where that moves nothing.
        let shape = rows_in_order(cx, &x)?.filter(|_| x.rank() == 1).ok_or_else(mixes_samples)?;
        return only_reshape(cx, 0, &x, &shape);
    }
    let indices = cx.known(1)?;
    let place = |&index: &f64| index_in(index as i64, x.shape()[axis], "index");
    let places = indices.fixed()?.iter().map(place).collect::<Result<Vec<_>>>()?;
    pick(cx, &x, axis, &places, &indices.shape)
}

pub(super) fn gather_nd(cx: &mut Context) -> Result<Value> {
    require!(cx.integer("batch_dims", 0)? == 0, "batch_dims is not supported");
    let x = cx.value(0)?;
    let Indexed { rows, places, shape, .. } = Indexed::read(cx, &x)?;
    pick(cx, &rows, 0, &places, &shape)
}

pub(super) fn scatter_nd(cx: &mut Context) -> Result<Value> {
    cx.choice("reduction", &["none"])?;
    let (x, updates) = (cx.value(0)?, cx.value(2)?);
    if x.batch().is_some_and(|batch| batch.axis == 0) {
        // This is how the newer exporter writes `x[:] = updates`.
        let alike = (updates.shape(), updates.batch()) == (x.shape(), x.batch());
        let overwrites = rows_in_order(cx, &x)?.is_some_and(|shape| shape == [1, 1]);
        return if alike && overwrites {
            only_reshape(cx, 2, &updates, x.shape())
        } else {
            Err(mixes_samples())
        };
    }
    let Indexed { rows, places, shape, depth } = Indexed::read(cx, &x)?;
    let suit = updates.shape() == [&shape, &x.shape()[depth..]].concat();
    require!(suit, "updates of shape {:?} do not suit its indices", updates.shape());
    let new_rows = join_leading(cx, &updates, shape.len())?;
    let [old, new] = [cx.in_graph(rows)?, cx.in_graph(new_rows)?];
    if old.batch.is_some() && new.batch.is_some() && old.batch != new.batch {
        return Err(mixes_samples());
    }
    let batch = old.batch.or(new.batch);
    let both = Flow::new(cx.builder.concat(&[old.tensor.clone(), new.tensor], 0)?, x.kind(), batch);
    let count = old.shape()[0];
    let source = |row| places.iter().rposition(|&place| place == row).map_or(row, |at| count + at);
    let y = cx.take(&both.into(), 0, count, &source)?;
    cx.regroup(&y, x.shape(), batch.map_or(0, |batch| batch.axis + depth - 1))
}

/// A tensor whose leading axes are addressed by the last axis of input 1.
struct Indexed {
    /// The tensor, with those axes joined into one.
    rows: Value,
    depth: usize,
    /// The rows that are addressed, and their arrangement.
    places: Vec<usize>,
    shape: Vec<usize>,
}

impl Indexed {
    fn read(cx: &mut Context, x: &Value) -> Result<Self> {
        let indices = cx.known(1)?;
        let Some((&depth, shape)) =
            indices.shape.split_last().filter(|it| (1..=x.rank()).contains(it.0))
        else {
            refuse!("indices of shape {:?} do not suit {:?}", indices.shape, x.shape());
        };
        let row = |index: &[f64]| {
            index.iter().zip(x.shape()).try_fold(0, |row, (&index, &extent)| {
                Ok(row * extent + index_in(index as i64, extent, "index")?)
            })
        };
        let places = indices.fixed()?.chunks(depth).map(row).collect::<Result<_>>()?;
        Ok(Self { rows: join_leading(cx, x, depth)?, depth, places, shape: shape.to_vec() })
    }
}

fn join_leading(cx: &mut Context, x: &Value, axes: usize) -> Result<Value> {
    keep_apart(x.batch(), 0..axes)?;
    let shape = [&[elements(&x.shape()[..axes])], &x.shape()[axes..]].concat();
    cx.regroup(x, &shape, x.batch().map_or(0, |batch| batch.axis + 1 - axes))
}

/// The `places` along an axis without the batch, arranged as `shape`.
fn pick(
    cx: &mut Context,
    x: &Value,
    axis: usize,
    places: &[usize],
    shape: &[usize],
) -> Result<Value> {
    let y = cx.take(x, axis, places.len(), &|at| places[at])?;
    let moved = |old: usize| if old < axis { old } else { old + shape.len() - 1 };
    let batch_axis = x.batch().map_or(0, |batch| moved(batch.axis));
    cx.regroup(&y, &[&x.shape()[..axis], shape, &x.shape()[axis + 1..]].concat(), batch_axis)
}

/// One sample's shape of input 1, if that counts through the first axis of `x` for the whole batch.
fn rows_in_order(cx: &mut Context, x: &Value) -> Result<Option<Vec<usize>>> {
    let (indices, rows) = (cx.value(1)?, x.shape()[0]);
    let (counted, samples) = match &indices {
        Value::Places(places) if places.step == rows as f64 => (&places.first, Some(1)),
        Value::Known(constant) => (&**constant, cx.baked_batch),
        _ => return Ok(None),
    };
    let in_order = x.batch() == Some(BatchAxis { axis: 0, inner: rows })
        && counted.shape.len() > 1
        && Some(counted.shape[0]) == samples
        && elements(&counted.shape[1..]) == rows
        && counted.fixed()?.iter().zip(0..).all(|(&index, count)| index == f64::from(count));
    Ok(in_order.then(|| [&[1], &counted.shape[1..]].concat()))
}

/// The result of a node that turns out to pass on its `input`, whatever the batch size.
fn only_reshape(cx: &mut Context, input: usize, x: &Value, shape: &[usize]) -> Result<Value> {
    if cx.value(1)?.known().is_some() {
        cx.patch(input, Change::Reshape { extents: shape.to_vec(), batch_axis: 0 })?;
    }
    cx.regroup(x, shape, 0)
}
