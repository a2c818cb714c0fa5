//! Whether features are worth caching, and where.
//!
//! The job is always planned without the cache first, and that plan stands unless one with the
//! cache fits the same budget and limits, and is faster.

use std::rc::Rc;

use tightfit_data::Augmentation;
use tightfit_graph::{Frozen, Graph, States};
use tightfit_program::{Place, Space};

use super::store::Layout;
use super::{Extraction, FeatureCache};
use crate::job::{
    Blueprint, Diet, Duty, FILE_BYTES, Fitted, Tables, UNLIMITED, partial_blocks, protected_nodes,
};
use crate::plan::seconds;
use crate::train::Settings;
use crate::{Planning, Protection, Resources, Result, Writes};

/// Frozen nodes must do one part in this many of a step's work. Nearly every model starts with a
/// change of layout, which is frozen too.
const LEAST_SHARE: u64 = 10;
/// Reading features from the disk must be this many times quicker than computing them.
const CLEARLY: f64 = 2.0;
/// Features of over one part in this many of the budget go to the disk by preference.
const MEMORY_SHARE: u64 = 4;
/// The output folder holds up to three checkpoints, and two models of two files each.
const COPIES_OF_STATES: u64 = 7;

/// A job that has been planned without the cache.
pub(in crate::train) struct Choice<'a> {
    pub training: &'a Settings,
    pub resources: &'a Resources,
    pub blueprint: &'a Blueprint<'a>,
    pub plain: &'a Fitted,
}

/// One data set's frozen nodes.
struct Part<'a> {
    graph: usize,
    frozen: Frozen<'a>,
    layout: Layout,
    batches: u64,
    /// How often the run has yet to read each sample.
    passes: f64,
}

impl<'a> Choice<'a> {
    /// What could be cached, for a plan that has no data.
    pub fn prospect(&self) -> Option<FeatureCache> {
        let Settings { epochs, steps, .. } = *self.training;
        let may_repeat = epochs.or(steps).is_some_and(|count| count > 1);
        let is_open = may_repeat && self.blueprint.data.main.is_none();
        let lens = self.frozen(0).filter(|_| is_open)?.feature_lens();
        let sample_bytes = Layout { samples: 1, lens }.bytes(false);
        Some(FeatureCache { sample_bytes, bytes: None, in_memory: false })
    }

    /// A better plan than the plain one. Its peak and its writes cover the extraction too.
    pub fn improve(&self, planning: Option<&Planning>) -> Result<Option<(Fitted, Extraction)>> {
        let Blueprint { machine, data, .. } = self.blueprint;
        let training = data.main.and_then(|set| self.part(0, set.samples));
        let Some((training, runs)) = training.zip(self.runs()) else { return Ok(None) };
        let validation =
            data.validation.and_then(|set| self.part(self.training.besides(), set.samples));
        let is_small = training.layout.bytes(false) <= self.budget() / MEMORY_SHARE;
        let places =
            [!is_small, is_small].into_iter().filter(|&on_disk| machine.may_swap || !on_disk);
        let plain = self.plain;
        let total = |fitted: &Fitted| fitted.wear.run.unwrap_or_default().total();
        let is_better = |(learning, extraction): &(Fitted, Extraction)| {
            let is_within = learning.wear.is_within(self.resources);
            if !plain.wear.is_within(self.resources) {
                return is_within || total(learning) < total(plain);
            }
            let batches = [&training].into_iter().chain(&validation).map(|part| part.batches);
            let extracting = seconds(&extraction.fitted.costs(), &batches.collect::<Vec<_>>());
            let [with, without] = [learning, plain].map(|job| seconds(&job.costs(), runs));
            is_within && extracting + with < without
        };
        for on_disk in places {
            let parts = [&training].into_iter().chain(&validation);
            let parts: Vec<&Part> = parts.take_while(|part| self.pays(part, on_disk)).collect();
            if let Some(better) = self.plan(&parts, on_disk, planning)?.filter(is_better) {
                return Ok(Some(better));
            }
        }
        Ok(None)
    }

    fn budget(&self) -> u64 {
        self.plain.budget.unwrap_or(UNLIMITED)
    }

    /// How many inputs the model has.
    fn inputs(&self) -> usize {
        self.blueprint.network.format.input_count()
    }

    /// How often each graph has yet to run, if that is known.
    fn runs(&self) -> Option<&'a [u64]> {
        self.blueprint.duty.in_run.as_deref()
    }

    fn frozen(&self, graph: usize) -> Option<Frozen<'a>> {
        // Features and cached rows would both be further columns of the samples.
        let is_refused = self.resources.no_feature_cache || self.blueprint.tables.has_caches();
        if is_refused || self.training.augmentation != Augmentation::default() {
            return None;
        }
        let Blueprint { graphs, states, .. } = self.blueprint;
        let protected = protected_nodes(graphs, graph, states, self.resources).ok()?;
        let frozen = Frozen::find(&graphs[graph], graphs, states, self.inputs(), &protected);
        let [own, all] = frozen.work();
        (own > all / LEAST_SHARE).then_some(frozen)
    }

    fn part(&self, graph: usize, samples: usize) -> Option<Part<'a>> {
        let batches = samples.div_ceil(self.plain.batch) as u64;
        let passes = self.runs()?[graph] as f64 / batches as f64;
        let frozen = self.frozen(graph)?;
        let layout = Layout { samples, lens: frozen.feature_lens() };
        Some(Part { graph, frozen, layout, batches, passes })
    }

    /// Compares the seconds for one sample, by the device's speeds alone.
    fn pays(&self, part: &Part, on_disk: bool) -> bool {
        let device = self.plain.machine.speeds.device();
        let compute = part.frozen.work()[0] as f64 / device.work_per_second;
        let compute = compute / self.plain.machine.threads as f64;
        let transfer = |speed: f64| {
            let waits = part.layout.lens.len() as f64 * device.latency_seconds;
            if on_disk { part.layout.sample_bytes(true) as f64 / speed + waits } else { 0.0 }
        };
        let [read, write] =
            [device.read_bytes_per_second, device.write_bytes_per_second].map(transfer);
        CLEARLY * read <= compute && compute + write + part.passes * read < part.passes * compute
    }

    /// Plans learning and extraction. Each leaves room for what is held of the other plans.
    fn plan(
        &self,
        parts: &[&Part],
        on_disk: bool,
        planning: Option<&Planning>,
    ) -> Result<Option<(Fitted, Extraction)>> {
        let Some((first, plain_writes)) = parts.first().zip(self.plain.wear.run) else {
            return Ok(None);
        };
        let sum = |bytes: fn(&Layout, bool) -> u64| {
            parts.iter().map(|part| bytes(&part.layout, on_disk)).fold(0, u64::saturating_add)
        };
        let (bytes, memory) = (sum(Layout::bytes), sum(Layout::memory_bytes));
        let sample_bytes = first.layout.sample_bytes(false);
        let mut resources = self.resources.clone();
        // The plain plan is held meanwhile, and so are its graphs.
        resources.reserved =
            resources.reserved.saturating_add(memory).saturating_add(2 * self.plain.held);
        // Data is read only once now, so it may take only room that nothing wants.
        let is_reread = self.plain.peak.saturating_add(memory) <= self.budget() / 2;

        let graph = |(index, graph): (usize, &Graph)| {
            let part = parts.iter().find(|part| part.graph == index);
            part.map_or_else(|| graph.clone(), |part| part.frozen.remaining())
        };
        let mut job = Blueprint {
            machine: self.blueprint.machine.clone(),
            graphs: self.blueprint.graphs.iter().enumerate().map(graph).collect(),
            states: Rc::clone(&self.blueprint.states),
            tables: self.blueprint.tables.clone(),
            data: Diet { is_reread, ..self.blueprint.data },
            duty: self.blueprint.duty.clone(),
            floor: self.plain.minimum.unwrap_or(0),
            ..*self.blueprint
        };
        job.duty.files.feature_bytes =
            if on_disk { bytes.saturating_add(parts.len() as u64 * FILE_BYTES) } else { 0 };
        let fit = |job: &Blueprint, resources: &Resources, planning| -> Result<_> {
            let fitted = job.try_fit(self.plain.budget, resources, planning)?;
            Ok(fitted.and_then(|fitted| fitted.wear.run.map(|writes| (fitted, writes))))
        };
        let Some((mut learning, writes)) = fit(&job, &resources, planning)? else {
            return Ok(None);
        };

        let mut states = States::default();
        let graphs =
            parts.iter().map(|part| part.frozen.extracting(&self.plain.states, &mut states));
        job.graphs.clear();
        job.graphs.extend(graphs);
        (job.states, job.tables) = (states.into(), Tables::default());
        let in_run = Some(parts.iter().map(|part| part.batches).collect());
        job.duty = Duty { in_run, ..Duty::endless(vec![1]) };
        resources.reserved = resources.reserved.saturating_add(learning.held);
        // Features end before any protected layer.
        resources.protection = Protection::default();
        // Both jobs count the data that is unpacked.
        let spent = writes.total().saturating_sub(writes.data_bytes);
        resources.write_limit = resources.write_limit.map(|limit| limit.saturating_sub(spent));
        let Some((fitted, extracting)) = fit(&job, &resources, None)? else { return Ok(None) };

        let swap_bytes = writes.swap_bytes.saturating_add(extracting.swap_bytes);
        // A feature that leaves in pieces may write the blocks between them twice.
        let in_pieces = |to: &Place| matches!(to.space, Space::Output(_)) && to.band.is_some();
        let plans = fitted.parts.plans(&fitted.plan).filter(|_| on_disk);
        let programs = plans.flat_map(|plan| plan.programs.iter().zip(parts));
        let feature_bytes = programs
            .map(|(program, part)| part.batches.saturating_mul(partial_blocks(program, in_pieces)))
            .fold(writes.feature_bytes, u64::saturating_add);
        learning.wear.run = Some(Writes { swap_bytes, feature_bytes, ..writes });
        learning.peak = learning.peak.max(fitted.peak).max(self.plain.planning_peak);
        learning.minimum = self.plain.minimum;
        let sound = fitted.in_memory == learning.in_memory
            && resources.step_write_limit.is_none_or(|limit| fitted.wear.step_bytes <= limit)
            && (!resources.no_swap || writes.data_bytes <= plain_writes.data_bytes)
            && (!on_disk || has_space(&writes, [&learning, &fitted]));
        let cache = FeatureCache { sample_bytes, bytes: Some(bytes), in_memory: !on_disk };
        let layouts = parts.iter().map(|part| part.layout.clone()).collect();
        let extraction =
            Extraction { cache, fitted, inputs: self.inputs(), layouts, stores: vec![] };
        Ok(sound.then_some((learning, extraction)))
    }
}

/// Whether the disk holds the features beside all else that the jobs put there, with a margin.
fn has_space(writes: &Writes, jobs: [&Fitted; 2]) -> bool {
    let swap = jobs.map(|job| job.plan.capacity(Space::Disk) + job.parts.swap_bytes());
    let states: u64 = jobs[0].states.iter().map(|(_, state)| 4 * state.elements() as u64).sum();
    let sizes =
        [writes.feature_bytes, writes.data_bytes, swap[0].max(swap[1]), COPIES_OF_STATES * states];
    let needed = sizes.into_iter().fold(0, u64::saturating_add);
    let free = jobs[0].machine.scratch_dir.as_deref().and_then(tightfit_files::free_bytes);
    free.is_some_and(|free| needed <= free - free / 10)
}
