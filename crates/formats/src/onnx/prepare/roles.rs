//! Decides which initializers train. ONNX does not say, so this goes by use, name and contents.

use tightfit_graph::Role;

use super::uses::{self, Uses};
use crate::Loader;
use crate::error::Result;
use crate::onnx::Model;
use crate::onnx::stored::{Contents, Purpose, Stored};

/// How the names start that exporters make up.
const MADE_UP: [&str; 3] = ["val_", "const_", "scalar_tensor"];
const WORDS_FOR_WEIGHTS: [&str; 7] = ["weight", "bias", "gain", "gamma", "beta", "alpha", "embed"];
const WORDS_FOR_BUFFERS: [&str; 2] = ["running_", "mask"];

pub(super) fn assign(model: &mut Model, loader: &mut Loader) -> Result<()> {
    let (uses, baked_batch) = (uses::find(model), model.baked_batch());
    for index in 0..model.tensors.len() {
        let tensor = &model.tensors[index];
        let purpose = purpose(model, tensor, uses[tensor.name], loader)?;
        let may_span_batch = matches!(tensor.contents, Contents::Floats(_))
            && purpose != Purpose::State(Role::Parameter)
            && tensor.shape.first().copied() == baked_batch;
        model.tensors[index].filled = may_span_batch && tensor.pattern(1, loader)?.is_some();
        model.tensors[index].purpose = purpose;
    }
    Ok(())
}

pub(super) fn purpose(
    model: &Model,
    tensor: &Stored,
    uses: Uses,
    loader: &mut Loader,
) -> Result<Purpose> {
    let (parameter, buffer) = (Purpose::State(Role::Parameter), Purpose::State(Role::Buffer));
    let name = &model.names[tensor.name];
    let is_made_up = || {
        MADE_UP.iter().any(|start| name.starts_with(start))
        || name.contains(['/', ':'])
|| name.bytes().all(|byte| byte.is_ascii_digit())
// An exporter that leaves notes does so on all of the module's own tensors.
|| model.tensors.iter().any(|other| other.noted.is_some())
    };
    let last_part = name.rsplit('.').next().unwrap_or(name);
    let says = |words: &[&str]| words.iter().any(|word| last_part.contains(word));

    Ok(match tensor.noted.map(|(role, _)| role) {
        _ if !tensor.is_float_initializer() => Purpose::Fixed,
        _ if uses.any_of(Uses::STATISTIC) => Purpose::State(Role::Statistic),
        Some(Role::Parameter) => parameter,
        _ if uses.only(Uses::SETTING) => Purpose::Fixed,
        Some(_) => buffer,
        // The ones and zeros that stand in for the operands that a normalisation does not have.
        None if uses == Uses::AFFINE
            && name.starts_with("val_")
            && tensor.pattern(1, loader)?.is_some() =>
        {
            Purpose::Literal
        }
        None if uses == Uses::FILTER && is_blur(tensor, loader)? => buffer,
        None if uses.any_of(Uses::WEIGHT | Uses::FILTER | Uses::AFFINE) => parameter,
        None if tensor.elements() == 1 && is_made_up() => Purpose::Literal,
        None if says(&WORDS_FOR_BUFFERS) => buffer,
        None if says(&WORDS_FOR_WEIGHTS) => parameter,
        None if tensor.shape.is_empty() || uses.only(Uses::GIVEN | Uses::SETTING) => buffer,
        None => parameter,
    })
}

/// Whether these are depthwise weights that give every channel the same weighted average.
fn is_blur(tensor: &Stored, loader: &mut Loader) -> Result<bool> {
    let [channels @ (2..), 1, _, ..] = *tensor.shape else { return Ok(false) };
    let pattern = tensor.pattern(tensor.elements() / channels, loader)?;
    Ok(pattern.is_some_and(|taps| taps.len() > 1 && (taps.iter().sum::<f32>() - 1.0).abs() < 1e-3))
}
