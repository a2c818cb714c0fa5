//! From a list of settings to a loaded model.

use std::ffi::OsString;
use std::path::Path;

use clap::Args;
use tightfit::flags::{self, LearningFlags, ModelFlags, ResourceFlags};
use tightfit::{Inference, LoadedModel, Result};

#[derive(Args)]
struct ForInference {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    resources: ResourceFlags,
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
}

#[derive(Args)]
struct ForTraining {
    #[command(flatten)]
    common: ForInference,
    #[command(flatten)]
    learning: LearningFlags,
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
}

/// `NAME=VALUE`, or the name of a switch.
pub fn setting(text: &str) -> (String, OsString) {
    let (name, value) = text.split_once('=').unwrap_or((text, "true"));
    (name.trim_start_matches('-').into(), value.into())
}

pub fn for_inference(path: &Path, settings: &[(String, OsString)]) -> Result<LoadedModel> {
    let ForInference { model, resources, batch } = flags::parse(path, settings, &[])?;
    let mut inference = Inference::default();
    // An app mostly has one sample at a time.
    inference.batch = batch.unwrap_or(1);
    LoadedModel::for_inference(
        &model.settings(),
        &inference,
        &flags::as_guest(resources.settings()?),
    )
}

pub fn for_training(path: &Path, settings: &[(String, OsString)]) -> Result<LoadedModel> {
    let ForTraining { common, learning, steps } = flags::parse(path, settings, &["shuffle"])?;
    let mut training = learning.settings();
    (training.batch, training.steps) = (common.batch, steps);
    let resources = flags::as_guest(common.resources.settings()?);
    LoadedModel::for_training(&common.model.settings(), &training, &resources)
}
