//! The graphs of a training step, and how their programs are run.

use tightfit_data::{Dataset, Shuffle, draw};
use tightfit_formats::recipe::Multiplier;
use tightfit_graph::{Builder, Graph, Multipliers, Scalar, StateId, States, Totals};

use super::Settings;
use super::patterns::Patterns;
use super::settings::Length;
use crate::error::require;
use crate::evaluate::Tally;
use crate::job::{
    Learning, Modes, Network, Order, Router, SampleFeed, Scoring, Session, Shapes, Sums, Tables,
};
use crate::run::Port;
use crate::{Resources, Result};

/// The program that learns from a batch. Unless batches accumulate, it updates the weights too.
pub(crate) const LEARN: usize = 0;
/// The program that applies accumulated gradients, if there is one.
const APPLY: usize = 1;

/// Keep the random numbers of different uses apart.
const DROPOUT: u64 = 0;
const AUGMENTATION: u64 = 1;

/// A model with its loss, gradients and updates.
pub(crate) struct Lesson {
    /// Those of a step, then any for what is [`Besides`] it, and then any that give ids.
    pub graphs: Vec<Graph>,
    pub states: States,
    pub tables: Tables,
    pub scoring: Scoring,
    pub totals: Totals<StateId>,
    /// What validation counts, if its labels are pixels.
    pub tally: Option<Tally>,
    /// The states that the optimizer changes, in order.
    pub trained: Vec<StateId>,
    /// The model's outputs, if they are what is [`Besides`] the steps.
    pub ports: Vec<Port>,
}

/// What a job computes besides its steps, with the weights as they are.
#[derive(Clone, Copy)]
pub(crate) enum Besides<'a> {
    Nothing,
    /// The scores of validation data of these shapes.
    Scores(&'a Shapes),
    Outputs,
}

impl<'a> Besides<'a> {
    pub(crate) fn validation(shapes: Option<&'a Shapes>) -> Self {
        shapes.map_or(Self::Nothing, Self::Scores)
    }
}

impl Lesson {
    pub(crate) fn new(
        network: &mut Network,
        shapes: &Shapes,
        besides: Besides,
        training: &Settings,
        resources: &Resources,
    ) -> Result<Self> {
        network.check_may_train()?;
        network.trains = true;
        let protection = &resources.protection;
        if protection.layers.is_some() {
            let is_new = |pattern: &&String| !network.unfrozen.contains(pattern);
            network
                .unfrozen
                .extend(Vec::from_iter(training.unfreeze.iter().filter(is_new).cloned()));
        }
        let mut states = States::default();
        let patterns = Patterns::new(training);
        let modes = Modes {
            batch_statistics: training.batch_norm.switch(),
            dropout: training.dropout.switch(),
            unfreeze: &|name| patterns.unfreezes(name),
        };
        let mut builder = Builder::new(&mut states);
        let (totals, scoring) =
            network.build_scored(&mut builder, shapes, modes, &training.criterion)?;
        let reported = network.report(&mut builder, totals);
        let (layers, known) = builder.layers();
        let frozen = protection.frozen(layers, known)?;
        let mut trainable = patterns.trainable(builder.states())?;
        trainable.retain(|id| !frozen.contains(id));
        let sparse = training.sparse_updates.then_some((training.update.rule, training.accumulate));
        let mut router = Router::new(network, resources, training.batch);
        router.begin(&mut builder, Learning { trainable: &trainable, sparse })?;
        let gradients = router.gradients(&mut builder, totals.loss, &trainable);
        let mut trained = Vec::from_iter(gradients.iter().map(|g| g.0).chain(router.trained()));
        trained.sort_unstable();
        require!(
            !trained.is_empty(),
            "nothing that the loss depends on is left to train; see --freeze and --unfreeze"
        );

        let mut graphs = Vec::new();
        let scale = if training.applies_apart() {
            let sums = builder.accumulate(&gradients, totals.weight);
            graphs.push(builder.finish());
            builder = Builder::new(&mut states);
            training.multiply(&mut builder);
            builder.update_from(&training.update, &sums)
        } else {
            training.multiply(&mut builder);
            builder.update(&training.update, &gradients, totals.weight)
        };
        router.share_scale(&mut builder, scale);
        graphs.push(builder.finish());
        let (mut tally, mut ports) = (None, Vec::new());
        if !matches!(besides, Besides::Nothing) {
            let mut builder = Builder::new(&mut states);
            let modes = Modes { unfreeze: modes.unfreeze, ..Modes::INFERENCE };
            if let Besides::Scores(shapes) = besides {
                let criterion = training.criterion.clone().for_scoring();
                let (totals, scoring) =
                    network.build_scored(&mut builder, shapes, modes, &criterion)?;
                network.report(&mut builder, totals);
                tally = Tally::of_pixels(&mut builder, &scoring)?;
            } else {
                let outputs = network.build(&mut builder, shapes, modes)?;
                builder.begin_layer("output", "Output");
                ports = Port::of_outputs(&mut builder, network, outputs);
            }
            router.follow(&mut builder, graphs.len(), &trainable);
            graphs.push(builder.finish());
        }
        network.overlay_weights(&mut states)?;
        let tables = router.finish(&mut graphs, &states, network)?;
        let clips = training.update.clip_norm.is_some();
        network.check_gradients(protection, (&graphs, &states), &trained, clips)?;
        Ok(Self { graphs, states, tables, scoring, totals: reported, tally, trained, ports })
    }
}

impl Settings {
    /// Gives tensors the rates and decays that the model's file has for them.
    fn multiply(&self, builder: &mut Builder) {
        for &Multiplier { ref tensor, rate, decay } in &self.multipliers {
            if let Some(state) = builder.states().find(tensor) {
                builder.multiply(state, Multipliers { rate, decay });
            }
        }
    }

    /// Whether a program of its own updates the weights. Clipping must wait for the norm of sparse
    /// gradients, which is found between the two.
    pub(super) fn applies_apart(&self) -> bool {
        self.accumulate > 1 || self.sparse_updates && self.update.clip_norm.is_some()
    }

    /// The program for what is [`Besides`] the steps, if anything is.
    pub(crate) fn besides(&self) -> usize {
        self.runs_in_step().len()
    }

    /// How often each program runs in a step.
    pub(crate) fn runs_in_step(&self) -> Vec<u64> {
        [self.accumulate].into_iter().chain(self.applies_apart().then_some(1)).collect()
    }

    /// Updates the weights once, after `done` steps. Nothing is allocated.
    pub(crate) fn step(
        &self,
        session: &mut Session,
        totals: &Totals<StateId>,
        data: &mut dyn Dataset,
        done: u64,
        length: Length,
    ) -> Result<Sums> {
        let (epoch, samples) = (done / length.epoch, data.samples());
        let order = Order {
            shuffle: self.shuffle.then(|| Shuffle::new(samples, self.seed, epoch)),
            augment: Some(draw(draw(self.seed, AUGMENTATION), epoch)),
        };
        let rate = self.rate.after(done, length);
        self.update.set_scalars(&mut session.scalars, done + 1, rate);

        let mut sums = Sums::default();
        let skipped = (done % length.epoch * self.accumulate) as usize;
        for (index, positions) in (0..self.accumulate).zip(session.batches(samples, skipped)) {
            session.scalars[Scalar::FirstBatch as usize] = f32::from(index == 0);
            let seed = draw(draw(draw(self.seed, DROPOUT), done), index);
            session.run(LEARN, SampleFeed { data, order, positions, sink: None }, seed)?;
            sums.add(session.sums(totals)?);
        }
        if self.update.clip_norm.is_some() {
            session.measure_rows()?;
        }
        if self.applies_apart() {
            session.run(APPLY, SampleFeed { data, order, positions: 0..1, sink: None }, 0)?;
        }
        session.update_rows(self.update.rule, done + 1, rate)?;
        Ok(sums)
    }
}
