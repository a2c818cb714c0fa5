//! The library's settings that flags stand for.

use tightfit::{Criterion, Existing, Images, Inference, Model, Resources, Training};

use super::{CriterionFlags, ImageFlags, ModelFlags, ResourceFlags, TrainingJob};

impl ModelFlags {
    pub fn settings(&self) -> Model {
        let mut model = Model::new(&self.path);
        model.weights = self.weights.clone();
        model.input_shapes = self.input_shape.iter().map(|shape| shape.0.clone()).collect();
        model.classes = self.classes;
        model
    }
}

impl ResourceFlags {
    pub fn settings(&self) -> Resources {
        let mut resources = Resources::default();
        resources.memory = self.memory.unwrap_or_default();
        resources.whole_process = true;
        resources.threads = self.threads;
        resources.swap_dir = self.swap_dir.clone();
        resources.no_swap = self.no_swap;
        resources.no_feature_cache = self.no_feature_cache;
        let least = |each_step| {
            let limits = self.write_limit.iter().filter(|limit| limit.each_step == each_step);
            limits.map(|limit| limit.bytes).min()
        };
        (resources.write_limit, resources.step_write_limit) = (least(false), least(true));
        resources.lookahead = self.lookahead.0;
        resources.disk_speed = self.disk_speed;
        resources.compute_speed = self.compute_speed;
        resources.measure_speeds = true;
        resources
    }
}

impl CriterionFlags {
    pub fn settings(&self) -> Criterion {
        let mut criterion = Criterion::default();
        criterion.loss = self.loss;
        criterion.class_weights = self.class_weights.clone();
        criterion.ignore_index = self.ignore_index;
        criterion.label_smoothing = self.label_smoothing;
        criterion
    }
}

impl ImageFlags {
    fn settings(&self) -> Images {
        let mut images = Images::default();
        images.resize = self.resize;
        images.mean = self.mean.clone();
        images.std = self.std.clone();
        images
    }

    pub fn inference(&self, batch: usize) -> Inference {
        let mut inference = Inference::default();
        inference.batch = batch;
        inference.images = self.settings();
        inference
    }
}

impl TrainingJob {
    pub fn inference(&self) -> Inference {
        self.images.inference(self.training.batch)
    }

    pub fn settings(&self) -> Training {
        let mut settings = Training::default();
        settings.out = self.out.clone();
        settings.existing = match (self.resume, self.overwrite) {
            (true, _) => Existing::Resume,
            (_, true) => Existing::Overwrite,
            _ => Existing::Refuse,
        };
        settings.criterion = self.criterion.settings();
        settings.images = self.images.settings();
        settings.flip = self.flip;
        settings.crop = self.crop;

        let flags = &self.training;
        settings.batch = flags.batch;
        settings.accumulate = flags.accumulate;
        settings.epochs = flags.epochs;
        settings.steps = flags.steps;
        settings.seed = flags.seed;
        settings.shuffle = !flags.no_shuffle;
        settings.freeze = flags.freeze.clone();
        settings.unfreeze = flags.unfreeze.clone();
        settings.batch_norm = flags.batch_norm;
        settings.dropout = flags.dropout;
        settings.checkpoint_every = flags.checkpoint_every;
        settings.keep_best = flags.keep_best;
        settings.patience = flags.patience;

        let flags = &self.optimizer;
        settings.optimizer = flags.optimizer;
        settings.lr = flags.lr;
        settings.momentum = flags.momentum;
        settings.betas = flags.betas.unwrap_or(settings.betas);
        settings.eps = flags.eps.unwrap_or(settings.eps);
        settings.weight_decay = flags.weight_decay;
        settings.clip_norm = flags.clip_norm;
        settings.schedule = flags.schedule;
        settings.warmup = flags.warmup;
        settings.step_size = flags.step_size;
        settings.gamma = flags.gamma;
        settings
    }
}
