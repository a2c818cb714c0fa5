//! What a job costs and where its time goes, measured by running it.

mod breakdown;
mod kernels;
mod program;
mod report;
mod samples;
mod settings;
mod timing;
mod trace;
mod traffic;
mod trial;
mod venues;

use tightfit_data::Dataset;
pub use tightfit_probe::program::ProgramProfile;
pub use tightfit_probe::sensors::Sensing;
pub use tightfit_probe::statistics::{Interval, Spread};
pub use tightfit_probe::usage::{
    ClockRate, Counters, Disk, Power, Rail, Temperature, Usage, Utilisation,
};

pub use self::program::profile_program;
pub use self::report::{Bound, Cost, KernelProfile, LayerProfile, Phase, PhaseProfile, Profile};
use self::samples::{Repeated, Synthetic};
pub use self::settings::Profiling;
use self::trial::{Trial, start_trace};
pub use self::venues::VenueProfile;
use crate::job::{Blueprint, Diet, Duty, Machine, Network, Order, SampleFeed, Sink};
use crate::run::Forward;
use crate::train::{Besides, Lesson, Settings, open_training_data};
use crate::{Data, Error, Inference, Model, Resources, Result, Training};

/// Times [`run`](crate::run) on full batches, and discards the outputs.
///
/// Samples repeat as often as needed. With no data, they are noise that is the same every time.
pub fn profile_inference(
    model: &Model,
    data: Option<Data<'_>>,
    inference: &Inference,
    resources: &Resources,
    profiling: &Profiling,
) -> Result<Profile> {
    let trace = start_trace(model, data.as_ref(), profiling)?;
    let mut network = Network::open_for(model, data.as_ref())?;
    let resources = &resources.settle(&mut network)?;
    let (forward, shapes, data) = match data {
        Some(data) => {
            let (forward, data) = Forward::open(&mut network, data, inference, resources)?;
            (forward, data.shapes.clone(), Some(data))
        }
        None => {
            let (forward, shapes) = Forward::assume(&mut network, inference.batch, resources)?;
            (forward, shapes, None)
        }
    };
    let (mut ports, batch) = (forward.ports.clone(), inference.batch);
    let machine = Machine::find(resources, None)?;
    let mut blueprint = forward.blueprint(&network, machine, data.as_ref(), batch);
    blueprint.batch = batch;
    blueprint.data.is_reread = true;
    let trial = Trial::plan(blueprint, resources, profiling, trace)?;

    let mut data: Box<dyn Dataset> = match data {
        Some(data) => Box::new(Repeated::new(trial.prepare(data)?, batch)?),
        None => {
            Box::new(Synthetic::new(shapes, None, batch, 0).with_ids(&trial.fitted.caches.tables))
        }
    };
    let batches = (data.samples() / batch) as u64;
    let sink: Sink = &mut |_, column, first_sample, offset, values| {
        ports[column].discard(first_sample, offset, values);
        Ok(())
    };
    trial.measure(0, batch, network.warnings, &mut |session, done| {
        let first = (done % batches) as usize * batch;
        let (order, positions) = (Order::default(), first..first + batch);
        session.run(0, SampleFeed { data: &mut *data, order, positions, sink: Some(sink) }, 0)
    })
}

/// Times the steps of [`train`](crate::train) on full batches, and saves nothing.
///
/// Samples repeat as often as needed. With no data, they are noise with valid labels, keyed by the
/// seed. Frozen layers are computed in every step. The settings for a run's length and its output
/// folder play no part.
pub fn profile_training(
    model: &Model,
    data: Option<Data<'_>>,
    training: &Training,
    resources: &Resources,
    profiling: &Profiling,
) -> Result<Profile> {
    let trace = start_trace(model, data.as_ref(), profiling)?;
    let mut network = Network::open_for(model, data.as_ref())?;
    let resources = &resources.settle(&mut network)?;
    let training =
        Settings { epochs: None, steps: Some(u64::MAX), ..training.settle(&mut network)? };
    let step_samples = (usize::try_from(training.accumulate).ok())
        .and_then(|batches| batches.checked_mul(training.batch))
        .ok_or_else(|| Error::bad("--batch times --accumulate is too large"))?;
    let data = data
        .map(|data| open_training_data(data, &mut network, &training, resources))
        .transpose()?;
    let shapes =
        data.as_ref().map_or_else(|| network.assumed_shapes(), |d| Ok(d.shapes.clone()))?;
    let Lesson { graphs, states, tables, scoring, totals, .. } =
        Lesson::new(&mut network, &shapes, Besides::Nothing, &training, resources)?;
    let machine = Machine::find(resources, None)?;
    let blueprint = Blueprint {
        data: Diet {
            main: data.as_ref(),
            checked_floats: scoring.label_floats,
            is_reread: true,
            ..Diet::labelled(&shapes)
        },
        duty: Duty::endless(training.runs_in_step()),
        ..Blueprint::new(&network, machine, (graphs, states, tables), training.batch)
    };
    let trial = Trial::plan(blueprint, resources, profiling, trace)?;

    let mut data: Box<dyn Dataset> = match data {
        Some(data) => {
            let mut data = trial.prepare(data)?;
            scoring.check_labels(&mut *data)?;
            Box::new(Repeated::new(data, step_samples)?)
        }
        None => Box::new(
            Synthetic::new(shapes, Some(&scoring), step_samples, training.seed)
                .with_ids(&trial.fitted.caches.tables),
        ),
    };
    let (length, mut is_finite) = (training.length(data.samples()), true);
    let mut profile =
        trial.measure(training.seed, step_samples, network.warnings, &mut |session, done| {
            is_finite &=
                training.step(session, &totals, &mut *data, done, length)?.loss().is_finite();
            Ok(())
        })?;
    if !is_finite {
        let warning = "the loss is not finite, which would stop `train` and may change the times; \
                       lower --lr";
        profile.warnings.push(warning.into());
    }
    Ok(profile)
}
