//! Turns a model and the settings of training into graphs, and those into a plan.

use tightfit_data::Augmentation;
use tightfit_graph::{Builder, Role, StateId, States, Totals};
use wildmatch::WildMatch;

use super::Training;
use super::cache::{Choice, Extraction, FeatureCache};
use super::checkpoint::Checkpoint;
use super::folder::Folder;
use super::remainder::{self, Remainder};
use crate::error::require;
use crate::job::{Blueprint, Diet, Fitted, Machine, Modes, Network, Opened, Scoring, Wanted};
use crate::{Data, Model, Plan, Planning, Resources, Result};

/// The program that learns from a batch. Unless batches accumulate, it updates the weights too.
pub(super) const LEARN: usize = 0;
/// The program that applies accumulated gradients, if there is one.
pub(super) const APPLY: usize = 1;

/// A planned run of training.
pub(crate) struct Course<'a> {
    pub(super) network: Network,
    pub(super) data: Option<Opened<'a>>,
    pub(super) validation: Option<Opened<'a>>,
    pub(super) scoring: Scoring,
    pub(super) totals: Totals<StateId>,
    /// The program that scores validation data: the last.
    pub(super) validate: usize,
    /// The states that the optimizer changes, in order.
    pub(super) trained: Vec<StateId>,
    /// The checkpoint that it goes on from.
    pub(super) resumed: Option<Checkpoint>,
    pub(super) extraction: Option<Extraction>,
    pub(super) feature_cache: Option<FeatureCache>,
}

impl<'a> Course<'a> {
    pub(crate) fn plan(
        model: &Model,
        data: Option<Data<'a>>,
        validation: Option<Data<'a>>,
        training: &Training,
        resources: &Resources,
        planning: Option<&Planning>,
    ) -> Result<(Self, Fitted)> {
        training.check()?;
        let mut network = Network::open(model)?;
        network.warnings.extend(crate::resources::held_in_memory(&training.out));
        let data = data.map(|data| open_training_data(data, &mut network, training)).transpose()?;
        let wanted = Wanted {
            labels: true,
            images: &Default::default(),
            augmentation: Augmentation::default(),
        };
        let validation = validation.map(|data| Opened::new(data, &network, wanted)).transpose()?;
        let shapes = data.as_ref().or(validation.as_ref()).map(|data| data.shapes.clone());
        let shapes = shapes.map_or_else(|| network.assumed_shapes(), Ok)?;

        let mut states = States::default();
        let patterns = Patterns::new(training);
        let modes = Modes {
            batch_statistics: training.batch_norm.switch(),
            dropout: training.dropout.switch(),
            unfreeze: &|name| matches(&patterns.unfreeze, name),
        };
        let mut builder = Builder::new(&mut states);
        let (totals, scoring) =
            network.build_scored(&mut builder, &shapes, modes, &training.criterion)?;
        let reported = builder.report(totals);
        let trainable = patterns.trainable(builder.states())?;
        let gradients = builder.gradients(totals.loss, &trainable);
        require!(
            !gradients.is_empty(),
            "nothing that the loss depends on is left to train; see --freeze and --unfreeze"
        );
        let trained: Vec<StateId> = gradients.iter().map(|&(state, _)| state).collect();

        let mut graphs = Vec::new();
        if training.accumulate == 1 {
            builder.update(&training.update(), &gradients, totals.weight);
        } else {
            let sums = builder.accumulate(&gradients, totals.weight);
            graphs.push(builder.finish());
            builder = Builder::new(&mut states);
            builder.update_from(&training.update(), &sums);
        }
        graphs.push(builder.finish());
        if let Some(validation) = &validation {
            let mut builder = Builder::new(&mut states);
            let modes = Modes { unfreeze: modes.unfreeze, ..Modes::INFERENCE };
            let (totals, _) = network.build_scored(
                &mut builder,
                &validation.shapes,
                modes,
                &training.criterion,
            )?;
            builder.report(totals);
            graphs.push(builder.finish());
        }
        network.overlay_weights(&mut states)?;

        let validate = graphs.len() - 1;
        let batch = data.as_ref().map_or(training.batch, |data| data.samples.min(training.batch));
        let resumed = Folder::peek(training)?;
        let progress = resumed.as_ref().map(|checkpoint| &checkpoint.header.progress);
        let left = Remainder::new(training, data.as_ref().map(|data| data.samples), progress);
        let validation_batches = validation.as_ref().map(|v| v.samples.div_ceil(batch) as u64);
        let saved: Vec<StateId> = changing(&states, &trained).collect();
        let duty = remainder::duty(left, training, validation_batches, &network, &states, &saved)?;
        let all_shapes = [&shapes].into_iter().chain(validation.as_ref().map(|v| &v.shapes));
        let columns = all_shapes.flat_map(|shapes| shapes.inputs.iter().chain(&shapes.labels));
        let column_floats = columns.map(|shape| shape.iter().product());
        let blueprint = Blueprint {
            network: &network,
            machine: Machine::find(resources, Some(&training.out))?,
            graphs,
            states: states.into(),
            batch,
            data: Diet {
                main: data.as_ref(),
                validation: validation.as_ref(),
                columns: shapes.inputs.len() + 1,
                checked_floats: column_floats.fold(scoring.label_floats, usize::max),
                is_reread: true,
            },
            buffers: Folder::HEAP_BYTES,
            duty,
            floor: 0,
        };
        let plain = blueprint.fit_memory(resources, planning)?;

        let choice = Choice { training, resources, blueprint: &blueprint, plain: &plain };
        let (prospect, cached) = (choice.prospect(), choice.improve(planning));
        let (mut fitted, mut extraction) = (plain, None);
        if let Some((learning, mut planned)) = cached {
            learning.wear.check(resources)?;
            match if planning.is_some() { Ok(()) } else { planned.reserve() } {
                Ok(()) => (fitted, extraction) = (learning, Some(planned)),
                Err(cause) => network.warn(format!("features are not cached: {cause}")),
            }
        }
        fitted.wear.check(resources)?;
        let feature_cache = extraction.as_ref().map(|planned| planned.cache).or(prospect);
        let course = Self {
            network,
            data,
            validation,
            scoring,
            totals: reported,
            validate,
            trained,
            resumed,
            extraction,
            feature_cache,
        };
        Ok((course, fitted))
    }

    pub(crate) fn describe(self, fitted: &Fitted) -> Plan {
        let plan = Plan::new(fitted, &self.trained, self.network.warnings);
        Plan { feature_cache: self.feature_cache, ..plan }
    }
}

/// The states that training can change, which are what a checkpoint holds. `trained` is sorted.
pub(crate) fn changing<'a>(
    states: &'a States,
    trained: &'a [StateId],
) -> impl Iterator<Item = StateId> + 'a {
    let follows = |role| matches!(role, Role::Statistic | Role::Optimizer) && !trained.is_empty();
    let changes = move |id, role| follows(role) || trained.binary_search(&id).is_ok();
    states.iter().filter(move |(id, state)| changes(*id, state.role)).map(|(id, _)| id)
}

/// Opens the data, and gives the model its preprocessing and class names.
fn open_training_data<'a>(
    data: Data<'a>,
    network: &mut Network,
    training: &Training,
) -> Result<Opened<'a>> {
    let augmentation = Augmentation { flip: training.flip, crop: training.crop };
    let wanted = Wanted { labels: true, images: &training.images, augmentation };
    let again = data.again();
    // The model's own numbering stands if it knows every class.
    let opened = match (Opened::new(data, network, wanted), again) {
        (Err(_), Some(data)) if network.classes.take().is_some() => {
            network.warn(
                "the data's classes are not those that the model knows, and replace them".into(),
            );
            Opened::new(data, network, wanted)?
        }
        (opened, _) => opened?,
    };
    network.adopt(&opened);
    Ok(opened)
}

struct Patterns {
    freeze: Vec<WildMatch>,
    unfreeze: Vec<WildMatch>,
}

impl Patterns {
    fn new(training: &Training) -> Self {
        let compile =
            |patterns: &[String]| patterns.iter().map(|text| WildMatch::new(text)).collect();
        Self { freeze: compile(&training.freeze), unfreeze: compile(&training.unfreeze) }
    }

    fn trainable(&self, states: &States) -> Result<Vec<StateId>> {
        let candidates =
            || states.iter().filter(|(_, s)| matches!(s.role, Role::Parameter | Role::Buffer));
        for (flag, patterns) in [("--freeze", &self.freeze), ("--unfreeze", &self.unfreeze)] {
            for pattern in patterns {
                let found = candidates().any(|(_, state)| covers(pattern, &state.name));
                require!(
                    found,
                    "{flag} '{pattern}' matches no weight; `tightfit plan` lists their names"
                );
            }
        }
        let trains = |role, name: &str| {
            matches(&self.unfreeze, name)
                || (role == Role::Parameter && !matches(&self.freeze, name))
        };
        Ok(candidates()
            .filter(|(_, state)| trains(state.role, &state.name))
            .map(|(id, _)| id)
            .collect())
    }
}

fn matches(patterns: &[WildMatch], name: &str) -> bool {
    patterns.iter().any(|pattern| covers(pattern, name))
}

/// Whether a pattern matches a tensor, or a module that holds it: `layer1` covers `layer1.0.bias`.
fn covers(pattern: &WildMatch, name: &str) -> bool {
    let modules = name.match_indices('.').map(|(dot, _)| &name[..dot]);
    modules.chain([name]).any(|name| pattern.matches(name))
}
