//! From a budget for the process to a plan for the arena.

mod fitter;
mod overhead;
mod placement;
mod pools;
mod refusal;
mod sharing;
mod streaming;

use std::rc::Rc;

use tightfit_files::Snapshot;
use tightfit_graph::{Graph, Layer, Role, StateId, States};
use tightfit_planner as planner;
use tightfit_program::Space;
use tightfit_runtime::code;

use self::fitter::{Fit, Fitter};
pub(crate) use self::overhead::{OPEN_FILE, has_room, occasional};
pub(crate) use self::refusal::too_small;
use super::parts::Division;
use super::{Allotment, Duty, Machine, Network, Opened, Parts, Shapes, Tables, Wear};
use crate::error::require;
use crate::plan::{Curve, Timeline};
use crate::resources::free_budget;
use crate::{ErrorKind, Memory, Planning, Resources, Result};

/// More than any machine has, and far from overflow.
pub(crate) const UNLIMITED: u64 = u64::MAX >> 2;
const MAX_BATCH: usize = 1 << 24;

/// Everything that decides a job's memory.
pub(crate) struct Blueprint<'a> {
    pub network: &'a Network,
    pub machine: Machine,
    pub graphs: Vec<Graph>,
    pub states: Rc<States>,
    pub tables: Tables,
    pub batch: usize,
    pub data: Diet<'a>,
    /// Other buffers that are held while running.
    pub buffers: u64,
    pub duty: Duty,
    /// The minimum of a job that must fit before this one is tried, or 0.
    pub floor: u64,
}

/// The data of a job. The default is none at all.
#[derive(Clone, Copy, Default)]
pub(crate) struct Diet<'a> {
    /// What it trains or runs on. If it is not given, arrays are assumed.
    pub main: Option<&'a Opened<'a>>,
    pub validation: Option<&'a Opened<'a>>,
    /// The inputs and labels of a sample.
    pub columns: usize,
    /// The most floats of a sample that are held at once to check the data.
    pub checked_floats: usize,
    /// Whether the main set is worth keeping in memory that is left over.
    pub is_reread: bool,
}

impl<'a> Diet<'a> {
    /// Inputs of these shapes and a label, which are read once.
    pub(crate) fn labelled(shapes: &Shapes) -> Self {
        Self { columns: shapes.inputs.len() + 1, ..Self::default() }
    }

    /// The sets that are given, the main one first.
    pub(crate) fn sets(&self) -> impl Iterator<Item = &'a Opened<'a>> + use<'a> {
        self.main.into_iter().chain(self.validation)
    }
}

/// A job with a plan that is within its budget.
pub(crate) struct Fitted {
    /// The host's part. If there are others, it numbers its states in its own way.
    pub plan: planner::Plan,
    pub parts: Parts,
    pub machine: Machine,
    /// Those of the whole job.
    pub states: Rc<States>,
    /// The states' files, as they were before planning.
    pub sources: Snapshot,
    /// The layers of the first graph.
    pub layers: Vec<Layer>,
    pub batch: usize,
    /// How often each program runs in a step.
    pub in_step: Vec<u64>,
    /// None if none was given and the machine does not say.
    pub budget: Option<u64>,
    /// A bound on what is resident.
    pub peak: u64,
    /// The peak while it was planned.
    pub planning_peak: u64,
    /// What it takes while another job is planned or run.
    pub held: u64,
    /// Found only if it was asked for, as that takes time.
    pub minimum: Option<u64>,
    pub curve: Option<Curve>,
    /// The running statistics that a step updates.
    pub tracked: Vec<StateId>,
    pub timeline: Option<Timeline>,
    /// For each data set, whether it is kept in memory.
    pub in_memory: Vec<bool>,
    pub caches: Allotment,
    pub wear: Wear,
    /// Things that the user should know.
    pub warnings: Vec<String>,
}

impl Fitted {
    /// Whether its programs tell their memory by layer.
    pub(crate) fn keeps_accounts(&self) -> bool {
        let mut programs = self.parts.plans(&self.plan).flat_map(|plan| &plan.programs);
        programs.any(|program| !program.entries.is_empty())
    }

    /// The time and the disk's traffic of each program, in all parts together.
    pub(crate) fn costs(&self) -> Vec<planner::Report> {
        self.parts.costs(&self.plan)
    }
}

/// The budget, unless it is to be the minimum or the machine does not say what is free.
fn given(resources: &Resources) -> Option<u64> {
    match resources.memory {
        Memory::Bytes(bytes) => Some(bytes),
        Memory::Minimum => None,
        Memory::Available => free_budget(),
    }
}

/// What a plan takes besides its arena.
fn instruction_bytes(plan: &planner::Plan) -> u64 {
    plan.bytes() - plan.capacity(Space::Host)
}

impl<'a> Blueprint<'a> {
    /// A job that has no data or buffers, and runs its first graph for as long as it is asked to.
    pub(crate) fn new(
        network: &'a Network,
        machine: Machine,
        (graphs, states, tables): (Vec<Graph>, States, Tables),
        batch: usize,
    ) -> Self {
        Self {
            network,
            machine,
            graphs,
            states: states.into(),
            tables,
            batch,
            data: Diet::default(),
            buffers: 0,
            duty: Duty::endless(vec![1]),
            floor: 0,
        }
    }

    /// The states as the planner is to see them.
    pub(super) fn planned_states(&self) -> &States {
        self.tables.planned_states().unwrap_or(&self.states)
    }

    fn tracked(&self) -> Vec<StateId> {
        let graph = &self.graphs[0];
        let written = graph.nodes.iter().flat_map(|node| &node.outputs);
        let states = written.filter_map(|&value| graph.state(value));
        states.filter(|&id| self.states[id].role == Role::Statistic).collect()
    }

    /// `planning` is given if the job is only to be described.
    pub(crate) fn fit(self, resources: &Resources, planning: Option<&Planning>) -> Result<Fitted> {
        let fitted = self.fit_memory(resources, planning)?;
        fitted.wear.check(resources)?;
        Ok(fitted)
    }

    /// As [`Self::fit`], but the plan may be over a limit on writes.
    pub(crate) fn fit_memory(
        &self,
        resources: &Resources,
        planning: Option<&Planning>,
    ) -> Result<Fitted> {
        require!((1..=MAX_BATCH).contains(&self.batch), "--batch must be from 1 to {MAX_BATCH}");
        let division = Division::new(self, resources)?;
        let fitter = Fitter::new(self, division.as_ref(), resources)?;
        let is_asked = planning.is_some() || resources.memory == Memory::Minimum;
        let minimum = is_asked.then(|| fitter.minimum()).transpose()?;
        let budget = given(resources).or(minimum.filter(|_| resources.memory == Memory::Minimum));
        let fitted = self.within(&fitter, budget, planning)?;
        if resources.whole_process {
            // Reading the model and planning are over, and their code can go.
            code::release();
        }
        let fitted = fitted.map(|fitted| Fitted { minimum, ..fitted });
        fitted.ok_or_else(|| refusal::does_not_fit(&fitter, budget.unwrap_or(UNLIMITED)))
    }

    /// As [`Self::fit_memory`], for an alternative to a job that fits. It looks for no minimum,
    /// as that could take more memory than `budget`, and fails only if it is interrupted.
    pub(crate) fn try_fit(
        &self,
        budget: Option<u64>,
        resources: &Resources,
        planning: Option<&Planning>,
    ) -> Result<Option<Fitted>> {
        let fitted = Division::new(self, resources).and_then(|division| {
            self.within(&Fitter::new(self, division.as_ref(), resources)?, budget, planning)
        });
        match fitted {
            Err(cause) if cause.kind() != ErrorKind::Interrupted => Ok(None),
            other => other,
        }
    }

    /// None if `budget` is too small. It fails if a venue's own is.
    fn within(
        &self,
        fitter: &Fitter,
        budget: Option<u64>,
        planning: Option<&Planning>,
    ) -> Result<Option<Fitted>> {
        let limit = budget.unwrap_or(UNLIMITED);
        let sources = super::weights::snapshot(&self.states);
        let Some(mut fit) = fitter.fit(limit)? else { return Ok(None) };
        fitter.keep_data_if_spare(&mut fit, limit);
        fitter.grow_caches(&mut fit, limit);
        let (peak, warnings) = (fitter.peak(&fit), fitter.warnings(&fit));
        let curve = planning.filter(|p| p.needs_curve()).map(|_| fitter.curve(limit, &fit));
        let Fit { plan, mut parts, wear, in_memory, caches } = fit;
        if planning.is_some() {
            fitter.sharing.find_minima(&mut parts);
        }
        let instructions = parts.plans(&plan).map(instruction_bytes);
        let drawn = planning.is_some_and(|planning| planning.html.is_some());
        Ok(Some(Fitted {
            minimum: None,
            curve: curve.transpose()?,
            tracked: self.tracked(),
            timeline: drawn.then(|| Timeline::simulate(&fitter.job, &plan)),
            held: overhead::description_bytes(self, fitter.sharing.division)
                + instructions.sum::<u64>(),
            plan,
            parts,
            machine: self.machine.clone(),
            states: Rc::clone(&self.states),
            sources,
            layers: self.graphs[0].layers.clone(),
            batch: self.batch,
            in_step: self.duty.in_step.clone(),
            budget,
            peak,
            planning_peak: fitter.overhead.planning,
            in_memory,
            caches,
            wear,
            warnings,
        }))
    }
}
