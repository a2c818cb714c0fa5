//! The arguments of `train`, `plan` and `demo`.

use std::path::PathBuf;

use clap::Args;

use super::values::{PERIODS, one_of};
use super::{ImageFlags, LearningFlags, ModelFlags, ResourceFlags};
use crate::{Data, Existing, Inference, Period, Planning, Resources, Result, Training};

#[derive(Args)]
pub struct Demo {
    /// Keep the trained model in this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub resources: ResourceFlags,
}

const OWN_SETTINGS: &str = "A Darknet, Caffe or NNTrainer file's own settings replace these defaults, and flags override them.";

#[derive(Args)]
#[command(after_help = OWN_SETTINGS)]
pub struct Train {
    /// Training data: arrays, a table, a folder or list of images, a Darknet .data file, or text
    /// [default: what the model's file names]
    #[arg(long)]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub job: TrainingJob,
}

#[derive(Args)]
#[command(after_help = OWN_SETTINGS)]
pub struct Plan {
    /// Training data or, with --inference, input; arrays are assumed without it
    #[arg(long, alias = "input")]
    pub data: Option<PathBuf>,
    /// Plan `run` instead of `train`
    #[arg(long, conflicts_with_all = ["val", "freeze", "OptimizerFlags", "CriterionFlags"])]
    pub inference: bool,
    /// Show the time and traffic of budgets from the minimum to the unlimited peak
    #[arg(long)]
    pub curve: bool,
    /// Draw memory over time, and that curve, in one self-contained page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    pub job: TrainingJob,
}

impl Plan {
    pub fn planning(&self) -> Planning {
        Planning { curve: self.curve, html: self.html.clone() }
    }
}

/// What `train` and `plan` share.
#[derive(Args)]
pub struct TrainingJob {
    /// Validation data, scored after each epoch
    #[arg(long, value_name = "DATA")]
    val: Option<PathBuf>,
    /// The folder for the trained model, checkpoints and metrics
    #[arg(long, value_name = "DIR", default_value_os_t = Training::default().out)]
    out: PathBuf,
    /// Go on from the folder's checkpoint, or start afresh if it has none
    #[arg(long, conflicts_with = "overwrite")]
    resume: bool,
    /// Replace a result that the folder holds
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    pub model: ModelFlags,
    #[command(flatten)]
    pub resources: TrainingResources,
    #[command(flatten)]
    training: TrainingFlags,
    #[command(flatten)]
    learning: LearningFlags,
    #[command(flatten)]
    pub images: ImageFlags,
    /// Mirror half of the training images
    #[arg(long, help_heading = "Images")]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    flip: Option<bool>,
    /// Crop training images at random, not at the centre
    #[arg(long, help_heading = "Images")]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    crop: Option<bool>,
    /// Neither mirror nor crop at random, although the model's file says so
    #[arg(long, help_heading = "Images", conflicts_with_all = ["flip", "crop"])]
    no_augment: bool,
}

impl TrainingJob {
    pub fn data(&self, path: &Option<PathBuf>) -> Data<'static> {
        self.images.data(path)
    }

    pub fn validation(&self) -> Option<Data<'static>> {
        self.val.is_some().then(|| self.data(&self.val))
    }

    pub fn inference(&self) -> Inference {
        self.images.inference(self.training.batch.unwrap_or(Inference::default().batch))
    }

    pub fn settings(&self) -> Training {
        let flags = &self.training;
        Training {
            out: self.out.clone(),
            existing: match (self.resume, self.overwrite) {
                (true, _) => Existing::Resume,
                (_, true) => Existing::Overwrite,
                _ => Existing::Refuse,
            },
            images: self.images.settings(),
            flip: self.flip.or(self.no_augment.then_some(false)),
            crop: self.crop.or(self.no_augment.then_some(false)),
            batch: flags.batch,
            epochs: flags.epochs,
            steps: flags.steps,
            checkpoint_every: flags.checkpoint_every,
            keep_best: flags.keep_best,
            patience: flags.patience,
            ..self.learning.settings()
        }
    }
}

#[derive(Args)]
pub struct TrainingResources {
    #[command(flatten)]
    flags: ResourceFlags,
    /// Report each layer's current and peak memory this often, in a table and in metrics.jsonl
    #[arg(long, value_name = "PERIOD", value_parser = one_of(PERIODS), help_heading = "Resources")]
    memory_report: Option<Period>,
}

impl TrainingResources {
    pub fn settings(&self) -> Result<Resources> {
        let mut resources = self.flags.settings()?;
        resources.memory_report = self.memory_report;
        Ok(resources)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Training")]
struct TrainingFlags {
    /// Samples in a batch [default: 32]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// Passes over the data [default: 1, or as many as --steps needs]
    #[arg(long, value_name = "N")]
    epochs: Option<u64>,
    /// The most steps
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Steps between checkpoints [default: one epoch]
    #[arg(long, value_name = "STEPS")]
    checkpoint_every: Option<u64>,
    /// Write the model of the epoch with the lowest validation loss
    #[arg(long)]
    keep_best: bool,
    /// Stop after this many epochs without a lower validation loss
    #[arg(long, value_name = "EPOCHS")]
    patience: Option<u64>,
}
