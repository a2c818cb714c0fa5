//! Turns a model and the settings of training into graphs, and those into a plan.

use std::sync::Arc;

use tightfit_data::Augmentation;
use tightfit_graph::{Role, StateId, States, Totals};

use super::Settings;
use super::cache::{Choice, Extraction, FeatureCache};
use super::checkpoint::Checkpoint;
use super::folder::Folder;
use super::lesson::{Besides, Lesson};
use super::remainder::{self, Remainder};
use super::reports::Reports;
use super::saving::Saving;
use crate::evaluate::Tally;
use crate::job::{Blueprint, Diet, Fitted, Machine, Network, Opened, Scoring, Wanted};
use crate::paths::held_in_memory;
use crate::seal::{Purpose, Seal};
use crate::{Data, Plan, Planning, Resources, Result};

/// A planned run of training.
pub(crate) struct Course<'a> {
    pub(super) network: Network,
    pub(super) data: Option<Opened<'a>>,
    pub(super) validation: Option<Opened<'a>>,
    pub(super) scoring: Scoring,
    pub(super) totals: Totals<StateId>,
    pub(super) tally: Option<Tally>,
    /// The states that the optimizer changes, in order.
    pub(super) trained: Vec<StateId>,
    /// The checkpoint that it goes on from.
    pub(super) resumed: Option<Checkpoint>,
    pub(super) extraction: Option<Extraction>,
    pub(super) feature_cache: Option<FeatureCache>,
    /// What the trained model is sealed with, if any layers are protected.
    pub(super) seal: Option<Arc<Seal>>,
}

impl<'a> Course<'a> {
    pub(crate) fn plan(
        mut network: Network,
        data: Option<Data<'a>>,
        validation: Option<Data<'a>>,
        training: &mut Settings,
        resources: &Resources,
        planning: Option<&Planning>,
    ) -> Result<(Self, Fitted)> {
        network.warnings.extend(held_in_memory(&training.out));
        let data = data
            .map(|data| open_training_data(data, &mut network, training, resources))
            .transpose()?;
        if let Some(data) = &data {
            training.criterion = data.weigh(&mut network, &training.criterion)?;
        }
        let training = &*training;
        let wanted = Wanted {
            labels: true,
            images: &Default::default(),
            augmentation: Augmentation::default(),
            resources,
        };
        let validation =
            validation.map(|data| Opened::new(data, &mut network, wanted)).transpose()?;
        let validation = validation.map(|data| data.scored_by(&training.criterion));
        let shapes = data.as_ref().or(validation.as_ref()).map(|data| data.shapes.clone());
        let shapes = shapes.map_or_else(|| network.assumed_shapes(), Ok)?;

        let validation_shapes = validation.as_ref().map(|data| &data.shapes);
        let Lesson { graphs, states, tables, scoring, totals, tally, trained, .. } = Lesson::new(
            &mut network,
            &shapes,
            Besides::validation(validation_shapes),
            training,
            resources,
        )?;

        let (protection, samples) = (&resources.protection, data.as_ref().map(|data| data.samples));
        let saving = Saving::new(&mut network, protection, &graphs, &states)?;
        let batch = samples.map_or(training.batch, |samples| {
            let sealed = protection.sealed_batch(Purpose::Train, training.batch, samples);
            sealed.unwrap_or(samples.min(training.batch))
        });
        let resumed = Folder::peek(training)?;
        let progress = resumed.as_ref().map(|checkpoint| &checkpoint.header.progress);
        let left = Remainder::new(training, samples, progress);
        let validation_batches = validation.as_ref().map(|v| v.samples.div_ceil(batch) as u64);
        let saved: Vec<StateId> = changing(&states, &trained).collect();
        let mut duty = remainder::duty(
            left,
            training,
            validation_batches,
            &saving,
            (&states, &tables),
            &saved,
            &graphs[0].layers,
        );
        // An epoch's line of metrics has an IoU for each class, which is shorter than its counts.
        let tally_bytes = tally.as_ref().map_or(0, Tally::heap_bytes);
        let lines = tally_bytes.saturating_mul(left.map_or(0, |left| left.epochs));
        let reports = Reports::new(resources, &graphs[0].layers);
        let lines = lines.saturating_add(left.map_or(0, |left| reports.written_bytes(&left)));
        duty.files.result_bytes = duty.files.result_bytes.saturating_add(lines);
        let all_shapes = [&shapes].into_iter().chain(validation_shapes);
        let columns = all_shapes.flat_map(|shapes| shapes.inputs.iter().chain(&shapes.labels));
        let column_floats = columns.map(|shape| shape.iter().product());
        let machine = Machine::find(resources, Some(&training.out))?;
        let blueprint = Blueprint {
            data: Diet {
                main: data.as_ref(),
                validation: validation.as_ref(),
                checked_floats: column_floats.fold(scoring.label_floats, usize::max),
                is_reread: true,
                ..Diet::labelled(&shapes)
            },
            buffers: Folder::HEAP_BYTES
                + saving.heap_bytes
                + reports.heap_bytes()
                + 3 * tally_bytes,
            duty,
            ..Blueprint::new(&network, machine, (graphs, states, tables), batch)
        };
        let plain = blueprint.fit_memory(resources, planning)?;

        let choice = Choice { training, resources, blueprint: &blueprint, plain: &plain };
        let (prospect, cached) = (choice.prospect(), choice.improve(planning)?);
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
            totals,
            tally,
            trained,
            resumed,
            extraction,
            feature_cache,
            seal: saving.seal,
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
pub(crate) fn open_training_data<'a>(
    data: Data<'a>,
    network: &mut Network,
    training: &Settings,
    resources: &Resources,
) -> Result<Opened<'a>> {
    let (data, augmentation) =
        (data.suggesting(training.augmentation), training.required_augmentation);
    let wanted = Wanted { labels: true, images: &training.images, augmentation, resources };
    let opened = Opened::new(data, network, wanted)?;
    network.adopt(&opened);
    Ok(opened.scored_by(&training.criterion))
}
