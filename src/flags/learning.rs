//! The flags that say what a step of training does.

use clap::Args;

use super::values::{
    ClassWeights, LOSSES, MODES, OPTIMIZERS, SCHEDULES, class_weights, one_of, pair,
};
use crate::{Criterion, Loss, Mode, Optimizer, Schedule, Training};

#[derive(Args)]
pub struct LearningFlags {
    #[command(flatten)]
    step: StepFlags,
    #[command(flatten)]
    optimizer: OptimizerFlags,
    #[command(flatten)]
    criterion: CriterionFlags,
}

impl LearningFlags {
    pub fn settings(&self) -> Training {
        let mut settings = Training { criterion: self.criterion.settings(), ..Training::default() };
        self.step.apply(&mut settings);
        self.optimizer.apply(&mut settings);
        settings
    }
}

#[derive(Args)]
#[command(next_help_heading = "Training")]
struct StepFlags {
    /// Batches in a step [default: 1]
    #[arg(long, value_name = "N")]
    accumulate: Option<u64>,
    /// The key of shuffling, augmentation, dropout and fresh weights [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Take the samples in order
    #[arg(long)]
    no_shuffle: bool,
    /// Shuffle them, although the model's file says not to
    #[arg(long, conflicts_with = "no_shuffle")]
    shuffle: bool,
    /// Weights or modules that do not train, such as 'layer1,layer2' or '*.bias'
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    freeze: Vec<String>,
    /// Tensors that train although they are frozen, or were taken for constants
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    unfreeze: Vec<String>,
    /// Whether BatchNorm uses the batch's statistics (train) or its running ones (eval)
    #[arg(long, value_name = "MODE", default_value = "as-exported", value_parser = one_of(MODES))]
    batch_norm: Mode,
    /// Whether Dropout drops (train) or not (eval)
    #[arg(long, value_name = "MODE", default_value = "as-exported", value_parser = one_of(MODES))]
    dropout: Mode,
}

impl StepFlags {
    fn apply(&self, settings: &mut Training) {
        settings.accumulate = self.accumulate;
        settings.seed = self.seed;
        settings.shuffle = (self.shuffle || self.no_shuffle).then_some(self.shuffle);
        settings.freeze = self.freeze.clone();
        settings.unfreeze = self.unfreeze.clone();
        settings.batch_norm = self.batch_norm;
        settings.dropout = self.dropout;
    }
}

#[derive(Args)]
#[command(next_help_heading = "Optimizer")]
struct OptimizerFlags {
    /// The optimizer, with PyTorch's defaults [default: sgd]
    #[arg(long, value_parser = one_of(OPTIMIZERS))]
    optimizer: Option<Optimizer>,
    /// The learning rate [default: 0.001]
    #[arg(long)]
    lr: Option<f64>,
    /// SGD's momentum [default: 0]
    #[arg(long)]
    momentum: Option<f64>,
    /// Look ahead along SGD's momentum
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    nesterov: Option<bool>,
    /// Adam's decay rates [default: 0.9,0.999]
    #[arg(long, value_name = "B1,B2", value_parser = pair)]
    betas: Option<[f64; 2]>,
    /// Added to Adam's denominator [default: 1e-8]
    #[arg(long)]
    eps: Option<f64>,
    /// The L2 penalty, or AdamW's decay [default: 0, or 0.01 for adamw]
    #[arg(long)]
    weight_decay: Option<f64>,
    /// The largest norm of all gradients together
    #[arg(long, value_name = "NORM")]
    clip_norm: Option<f64>,
    /// Update only the rows of tables that a step uses, as PyTorch's SparseAdam and sparse SGD do
    #[arg(long)]
    sparse_updates: bool,
    /// How the learning rate changes [default: constant]
    #[arg(long, value_parser = one_of(SCHEDULES))]
    schedule: Option<Schedule>,
    /// Steps over which the rate first rises [default: 0]
    #[arg(long, value_name = "STEPS")]
    warmup: Option<u64>,
    /// Epochs between the drops of the step schedule [default: a third of the run]
    #[arg(long, value_name = "EPOCHS")]
    step_size: Option<u64>,
    /// The factor of each drop [default: 0.1]
    #[arg(long)]
    gamma: Option<f64>,
}

impl OptimizerFlags {
    fn apply(&self, settings: &mut Training) {
        settings.optimizer = self.optimizer;
        settings.lr = self.lr;
        settings.momentum = self.momentum;
        settings.nesterov = self.nesterov;
        settings.betas = self.betas;
        settings.eps = self.eps;
        settings.weight_decay = self.weight_decay;
        settings.clip_norm = self.clip_norm;
        settings.sparse_updates = self.sparse_updates;
        settings.schedule = self.schedule;
        settings.warmup = self.warmup;
        settings.step_size = self.step_size;
        settings.gamma = self.gamma;
    }
}

#[derive(Args)]
#[command(next_help_heading = "Loss")]
pub struct CriterionFlags {
    /// The loss of the model's first output [default: cross-entropy]
    #[arg(long, value_parser = one_of(LOSSES))]
    loss: Option<Loss>,
    /// One weight for each class, or auto to weigh rare classes more
    #[arg(long, value_name = "W,W,...|auto", value_parser = class_weights)]
    class_weights: Option<ClassWeights>,
    /// The label that counts for nothing [default: -100]
    #[arg(long, value_name = "LABEL", allow_negative_numbers = true)]
    ignore_index: Option<i32>,
    /// The share of each target that is spread over all classes
    #[arg(long, default_value_t = 0.0, value_name = "SHARE")]
    label_smoothing: f32,
}

impl CriterionFlags {
    pub fn settings(&self) -> Criterion {
        let (class_weights, balance_classes) = match &self.class_weights {
            Some(ClassWeights::Given(weights)) => (weights.clone(), false),
            other => (Vec::new(), other.is_some()),
        };
        let Self { loss, ignore_index, label_smoothing, .. } = *self;
        Criterion { loss, class_weights, balance_classes, ignore_index, label_smoothing }
    }
}
