//! Planning a model with no data, and loading it.

use super::{Learner, LoadedModel, Port};
use crate::error::require;
use crate::job::{Blueprint, Diet, Duty, Fitted, Machine, Network, OPEN_FILE, Session, Shapes};
use crate::run::{self, Forward};
use crate::train::{Besides, Lesson, Settings};
use crate::{Inference, Model, Resources, Result, Schedule, Training};

impl LoadedModel {
    /// Loads a model that only answers, which takes the least memory.
    pub fn for_inference(
        model: &Model,
        inference: &Inference,
        resources: &Resources,
    ) -> Result<Self> {
        let mut network = Network::open(model)?;
        let resources = &settle(resources, &mut network)?;
        let (forward, shapes) = Forward::assume(&mut network, inference.batch, resources)?;
        let (sorters, machine) = (forward.ports.clone(), Machine::find(resources, None)?);
        let mut blueprint = forward.blueprint(&network, machine, None, inference.batch);
        if network.whole {
            blueprint.batch = 1;
        }
        let fitted = blueprint.fit(resources, None)?;
        Self::start(model, network, fitted, shapes, sorters, None)
    }

    /// Loads a model that trains and answers. Its steps give the weights that [`train`](crate::train)
    /// gives for the same batches.
    ///
    /// The settings for data, checkpoints and the output folder play no part. A schedule counts
    /// each step as an epoch, and runs over `steps`.
    pub fn for_training(model: &Model, training: &Training, resources: &Resources) -> Result<Self> {
        let mut network = Network::open(model)?;
        let resources = &settle(resources, &mut network)?;
        require!(
            resources.protection.layers.is_none(),
            "protected layers train in whole runs alone; use `tightfit train`"
        );
        require!(
            !training.criterion.balance_classes,
            "--class-weights auto needs all of the data; list the weights"
        );
        let settings = Settings { shuffle: false, ..training.settle(&mut network)? };
        require!(
            settings.rate.schedule == Schedule::Constant
                || settings.steps.or(settings.rate.step_size).is_some(),
            "--schedule needs --steps, as no data tells how long the run is"
        );
        let mut shapes = network.assumed_shapes()?;
        let Lesson { graphs, states, tables, scoring, totals, ports, .. } =
            Lesson::new(&mut network, &shapes, Besides::Outputs, &settings, resources)?;
        shapes.labels = Some(vec![scoring.label_floats]);
        let machine = Machine::find(resources, None)?;
        let blueprint = Blueprint {
            data: Diet::labelled(&shapes),
            // For saving, and for checking the labels of each step.
            buffers: OPEN_FILE + (size_of::<f32>() * scoring.label_floats) as u64,
            duty: Duty::endless(settings.runs_in_step()),
            ..Blueprint::new(&network, machine, (graphs, states, tables), settings.batch)
        };
        let fitted = blueprint.fit(resources, None)?;
        let learner = Learner { settings, scoring, totals, steps: 0 };
        Self::start(model, network, fitted, shapes, ports, Some(learner))
    }

    fn start(
        model: &Model,
        mut network: Network,
        fitted: Fitted,
        shapes: Shapes,
        sorters: Vec<run::Port>,
        learner: Option<Learner>,
    ) -> Result<Self> {
        network.warnings.extend(fitted.warnings.clone());
        let specs = network.inputs()?.into_iter().zip(&shapes.inputs);
        let inputs =
            specs.map(|(spec, shape)| Port { name: spec.name, shape: shape.clone() }).collect();
        let output = |port: &run::Port| Port { name: port.name.clone(), shape: port.shape.clone() };
        let outputs = sorters.iter().map(output).collect();
        let session = Session::start(fitted, learner.as_ref().map_or(0, |it| it.settings.seed))?;
        let source = model.clone();
        Ok(Self {
            source,
            network,
            session,
            shapes,
            inputs,
            outputs,
            sorters,
            learner,
            is_spoilt: false,
        })
    }
}

fn settle(resources: &Resources, network: &mut Network) -> Result<Resources> {
    require!(
        resources.write_limit.is_none(),
        "--write-limit needs a run of known length; limit each step with --write-limit SIZE/step"
    );
    resources.settle(network)
}
