//! The training loop.

mod cache;
mod checkpoint;
mod course;
mod events;
mod folder;
mod remainder;
mod settings;

use std::ops::ControlFlow;
use std::time::Instant;

pub use cache::FeatureCache;
pub(crate) use course::{Course, changing};
pub use events::{Ending, Event, Trained};
use folder::Folder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use settings::Length;
pub use settings::{Existing, Mode, Optimizer, Schedule, Training};
use tightfit_data::{Column, Dataset, Shuffle, draw};
use tightfit_files::Reader;
use tightfit_graph::{Scalar, StateId, Totals};
use tightfit_runtime::memory;

use crate::error::require;
use crate::evaluate::score;
use crate::job::{Network, Order, SampleFeed, Scoring, Session, Sums};
use crate::{Data, Error, Model, Resources, Result};

/// Keep the random numbers of different uses apart.
const DROPOUT: u64 = 0;
const AUGMENTATION: u64 = 1;

/// What a checkpoint holds besides tensors. Everything else follows from the step.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Progress {
    step: u64,
    loss: f64,
    /// Of the steps of the current epoch.
    sums: Sums,
    last: Option<Score>,
    best: Option<Score>,
}

impl Progress {
    /// Whether the validation loss has not fallen for as long as `--patience` allows.
    fn is_stale(&self, training: &Training) -> bool {
        let stale = self.last.zip(self.best).map_or(0, |(last, best)| last.epoch - best.epoch);
        training.patience.is_some_and(|patience| stale >= patience)
    }
}

/// One epoch's result on the validation data.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Score {
    epoch: u64,
    loss: f64,
    accuracy: Option<f64>,
}

/// Trains a model, and writes `model.onnx`, `weights.safetensors`, `checkpoint` and
/// `metrics.jsonl` into the output folder.
///
/// `observe` hears of each step and epoch. If it breaks, training saves and returns after the
/// current step, with [`Ending::Interrupted`].
pub fn train(
    model: &Model,
    data: Data<'_>,
    validation: Option<Data<'_>>,
    training: &Training,
    resources: &Resources,
    observe: &mut dyn FnMut(&Event<'_>) -> ControlFlow<()>,
) -> Result<Trained> {
    let judged = training.keep_best || training.patience.is_some();
    require!(validation.is_some() || !judged, "--keep-best and --patience need --val");
    Folder::check(model, training)?;
    let (course, fitted) = Course::plan(model, Some(data), validation, training, resources, None)?;
    let Course {
        mut network,
        data,
        validation,
        scoring,
        totals,
        validate,
        trained,
        resumed,
        extraction,
        feature_cache,
    } = course;
    let (budget_bytes, peak_bytes) = (fitted.budget, fitted.peak);
    let (written_bytes, writes) = (fitted.wear.step_bytes, fitted.wear.run.unwrap_or_default());
    network.warnings.extend(fitted.warning.clone());

    let (data, scratch) = (data.expect("it was given"), fitted.scratch_dir.as_deref());
    let samples = data.samples + validation.as_ref().map_or(0, |data| data.samples);
    let mut interrupted = observe(&Event::Preparing { samples }).is_break();
    memory::release_heap();
    let sets = [data].into_iter().chain(validation).zip(&fitted.in_memory);
    let sets = sets.map(|(data, &in_memory)| data.prepare(scratch, in_memory));
    let mut sets = sets.collect::<Result<Vec<_>>>()?;
    let mut identity = training.identity();
    identity["data"] = fingerprint(&mut *sets[0], &scoring)?;
    let judge = sets.get_mut(1).map(|data| fingerprint(&mut **data, &scoring)).transpose()?;
    if let Some(fingerprint) = judge.filter(|_| judged) {
        identity["validation data"] = fingerprint;
    }
    let model_file = checkpoint::checksum(&mut Reader::open(&model.path)?, u64::MAX)?;

    let mut folder = Folder::open(&training.out)?;
    if let Some(extraction) = extraction.filter(|_| !interrupted) {
        // Another run's checkpoint is refused before this long work, as far as can be told yet.
        resumed.map_or(Ok(()), |saved| saved.check_identity(&identity, &mut Vec::new()))?;
        interrupted = extraction.run(&mut sets, training.seed, observe)?.is_break();
    }
    let mut session = Session::start(fitted, training.seed)?;
    identity["model"] = serde_json::json!([model_file, session.model_checksum()?]);
    let saved: Vec<StateId> = changing(&session.states, &trained).collect();
    let progress = match training.existing {
        Existing::Resume => {
            folder.resume(&identity, &mut session, &saved, &mut network.warnings)?
        }
        _ => folder.clear().map(|()| None)?,
    };

    require!(
        !training.keep_best
            || progress.is_none_or(|saved| saved.best.is_none())
            || folder.has_model(),
        "the best epoch's model is gone from {}; put it back, or start afresh with --overwrite",
        training.out.display()
    );

    let (data, validation) = sets.split_first_mut().expect("it was given");
    let mut trainer = Trainer {
        training,
        network: &network,
        length: training.length(data.samples()),
        data: &mut **data,
        validation: validation.first_mut().map(|data| (validate, &mut **data as &mut dyn Dataset)),
        session,
        folder,
        totals,
        saved,
        identity,
        progress: progress.unwrap_or_default(),
        observe,
        interrupted,
    };
    network.warnings.iter().for_each(|message| trainer.tell(&Event::Warning { message }));
    let (done, steps) = (trainer.progress.step, trainer.length.run);
    trainer.tell(&Event::Start { done, steps, peak_bytes, written_bytes, writes });
    let ending = trainer.run()?;

    let Progress { step, loss, last, best, .. } = trainer.progress;
    let kept = if training.keep_best { best } else { last };
    Ok(Trained {
        ending,
        steps: step,
        loss,
        val_loss: kept.map(|score| score.loss),
        val_accuracy: kept.and_then(|score| score.accuracy),
        best_epoch: best.map(|score| score.epoch),
        budget_bytes,
        peak_bytes,
        peak_rss_bytes: memory::peak_resident(),
        feature_cache,
        warnings: network.warnings.clone(),
    })
}

/// Checks the labels, and returns what tells data sets apart without reading them whole: the
/// number of samples, and checksums of the labels and of the first sample.
fn fingerprint(data: &mut dyn Dataset, scoring: &Scoring) -> Result<Value> {
    let labels = scoring.check_labels(data)?;
    let mut checksum = crc32fast::Hasher::new();
    for column in (0..).map(Column::Input) {
        let Some(shape) = data.shape(column) else { break };
        let mut values = vec![0.0; shape.iter().product()];
        data.read(column, 0, None, &mut values)?;
        checksum.update(bytemuck::cast_slice(&values));
    }
    Ok(serde_json::json!([data.samples(), labels, checksum.finalize()]))
}

fn diverged(what: &str, step: u64) -> Error {
    Error::failed(format!(
        "{what} is not finite at step {step}, so training stopped; any earlier checkpoint is kept. \
         Lower --lr or set --clip-norm, which --resume allows"
    ))
}

struct Trainer<'a> {
    training: &'a Training,
    network: &'a Network,
    length: Length,
    data: &'a mut dyn Dataset,
    /// With the program that scores it.
    validation: Option<(usize, &'a mut dyn Dataset)>,
    session: Session,
    folder: Folder,
    totals: Totals<StateId>,
    /// The states in a checkpoint.
    saved: Vec<StateId>,
    identity: Value,
    progress: Progress,
    observe: &'a mut dyn FnMut(&Event<'_>) -> ControlFlow<()>,
    interrupted: bool,
}

impl Trainer<'_> {
    fn run(&mut self) -> Result<Ending> {
        let ending = loop {
            if let Some(ending) = self.ending() {
                break ending;
            }
            self.step()?;
            let step = self.progress.step;
            if step.is_multiple_of(self.length.epoch) || step == self.length.run {
                self.end_epoch()?;
            }
            let every = self.training.checkpoint_every.unwrap_or(self.length.epoch);
            if step.is_multiple_of(every) || self.ending().is_some() {
                self.folder.save_checkpoint(
                    &self.identity,
                    self.progress,
                    &mut self.session,
                    &self.saved,
                )?;
            }
        };
        let best_is_saved = self.training.keep_best && self.progress.best.is_some();
        if !best_is_saved && self.progress.step > 0 {
            self.folder.save_model(self.network, &mut self.session)?;
        }
        Ok(ending)
    }

    fn ending(&self) -> Option<Ending> {
        if self.progress.step >= self.length.run {
            Some(Ending::Finished)
        } else if self.progress.is_stale(self.training) {
            Some(Ending::StoppedEarly)
        } else {
            self.interrupted.then_some(Ending::Interrupted)
        }
    }

    /// Updates the weights once. Nothing is allocated.
    fn step(&mut self) -> Result<()> {
        let (start, done, training) = (Instant::now(), self.progress.step, self.training);
        let (epoch, samples) = (done / self.length.epoch, self.data.samples());
        let order = Order {
            shuffle: training.shuffle.then(|| Shuffle::new(samples, training.seed, epoch)),
            augment: Some(draw(draw(training.seed, AUGMENTATION), epoch)),
        };
        let lr = training.rate(done, self.length);
        training.update().set_scalars(&mut self.session.scalars, done + 1, lr);

        let mut sums = Sums::default();
        let skipped = (done % self.length.epoch * training.accumulate) as usize;
        for (index, positions) in
            (0..training.accumulate).zip(self.session.batches(samples, skipped))
        {
            self.session.scalars[Scalar::FirstBatch as usize] = f32::from(index == 0);
            let seed = draw(draw(draw(training.seed, DROPOUT), done), index);
            self.session.run(
                course::LEARN,
                SampleFeed { data: self.data, order, positions, sink: None },
                seed,
            )?;
            sums.add(self.session.sums(&self.totals)?);
        }
        if !sums.loss().is_finite() {
            return Err(diverged("the loss", done + 1));
        }
        if training.accumulate > 1 {
            self.session.run(
                course::APPLY,
                SampleFeed { data: self.data, order, positions: 0..1, sink: None },
                0,
            )?;
        }

        if done.is_multiple_of(self.length.epoch) {
            self.progress.sums = Sums::default();
        }
        self.progress.sums.add(sums);
        (self.progress.step, self.progress.loss) = (done + 1, sums.loss());
        self.report(&Event::Step {
            step: done + 1,
            loss: sums.loss(),
            seconds: start.elapsed().as_secs_f64(),
            lr,
        })
    }

    fn end_epoch(&mut self) -> Result<()> {
        let epoch = self.progress.step.div_ceil(self.length.epoch);
        if let Some((program, data)) = &mut self.validation {
            let sums = score(&mut self.session, *program, &self.totals, *data)?;
            if !sums.loss().is_finite() {
                return Err(diverged("the validation loss", self.progress.step));
            }
            self.progress.last =
                Some(Score { epoch, loss: sums.loss(), accuracy: sums.accuracy() });
            if self.progress.best.is_none_or(|best| sums.loss() < best.loss) {
                self.progress.best = self.progress.last;
                if self.training.keep_best {
                    self.folder.save_model(self.network, &mut self.session)?;
                }
            }
        }
        let Progress { sums, last, .. } = self.progress;
        let last = last.filter(|_| self.validation.is_some());
        self.report(&Event::Epoch {
            epoch,
            train_loss: sums.loss(),
            train_accuracy: sums.accuracy(),
            val_loss: last.map(|score| score.loss),
            val_accuracy: last.and_then(|score| score.accuracy),
        })
    }

    fn report(&mut self, event: &Event) -> Result<()> {
        self.folder.record(event)?;
        self.tell(event);
        Ok(())
    }

    fn tell(&mut self, event: &Event) {
        self.interrupted |= (self.observe)(event).is_break();
    }
}
