//! From a budget for the process to a plan for the arena.
//!
//! A job has three phases that never overlap: planning, preparing its data, and running. Its peak
//! is the largest of them, on top of what is held throughout. Every term is a function of the job
//! and the binary, not a measurement, so `plan` and `train` agree.

use std::path::PathBuf;

use tightfit_data::Needs;
use tightfit_graph::{Graph, Init, States};
use tightfit_kernels::Op;
use tightfit_planner::{self as planner, Job};
use tightfit_program::Space;
use tightfit_runtime::{memory, speeds};

use super::placement::{despite_no_swap, kept_bytes, unpacked_bytes};
use super::{Duty, Network, Opened, Wear};
use crate::error::require;
use crate::plan::{Curve, Timeline};
use crate::{Error, ErrorKind, Memory, Planning, Resources, Result, Size, Speeds};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// A bound on tightfit's own machine code, where the process's does not count or is not known.
const OWN_CODE: u64 = 4 * MIB;
/// Read-only data, the C library's state, the main stack and small allocations.
const PROCESS: u64 = 1280 * KIB;
/// The touched part of a stack, thread-local storage and an allocator arena.
const THREAD: u64 = 96 * KIB;
/// An op, its layer's name and report, and the holes that planning leaves in the heap.
const HELD_BY_NODE: u64 = 1024;
const HELD_BY_STATE: u64 = 512;
/// Open beside the data: swap, the weights that stream, and a file being saved with its source.
const FILES: u64 = 4;
/// Samples this small are slow to fetch one by one, so they are kept in memory if there is room.
const MAX_CACHED_DATA: u64 = 64 * MIB;
const MAX_BATCH: usize = 1 << 24;
const UNLIMITED: u64 = u64::MAX >> 2;

/// Everything that decides a job's memory.
pub(crate) struct Blueprint<'a> {
    pub network: &'a Network,
    pub graphs: Vec<Graph>,
    pub states: States,
    pub batch: usize,
    /// The data sets, training data first; none stands for arrays.
    pub data: Vec<&'a Opened<'a>>,
    /// Other buffers that are held while running.
    pub buffers: u64,
    /// Where the job's own files go.
    pub out: Option<&'a std::path::Path>,
    pub duty: Duty,
    /// Whether the first data set is worth keeping in memory that is left over.
    pub rereads_data: bool,
    /// The minimum of a job that must fit before this one is tried, or 0.
    pub floor: u64,
}

/// A job with a plan that is within its budget.
pub(crate) struct Fitted {
    pub plan: planner::Plan,
    pub states: States,
    /// The states' files, as they were before planning.
    pub sources: tightfit_files::Snapshot,
    /// The layers of the first graph.
    pub layers: Vec<tightfit_graph::Layer>,
    pub batch: usize,
    pub threads: usize,
    pub scratch_dir: Option<PathBuf>,
    pub speeds: Speeds,
    /// None if none was given and the machine does not say.
    pub budget: Option<u64>,
    pub peak: u64,
    /// The peak while it was planned.
    pub planning_peak: u64,
    /// What it takes while another job is planned or run.
    pub held: u64,
    /// Found only if it was asked for, as that takes time.
    pub minimum: Option<u64>,
    pub curve: Option<Curve>,
    pub timeline: Option<Timeline>,
    /// For each data set, whether it is kept in memory.
    pub in_memory: Vec<bool>,
    pub wear: Wear,
    /// Something that the user should know.
    pub warning: Option<String>,
}

/// The memory outside the plan.
struct Overhead {
    planning: u64,
    preparing: u64,
    running: u64,
}

impl Overhead {
    fn peak(&self, plan: &planner::Plan) -> u64 {
        self.planning
            .max(self.preparing)
            .max(self.running + plan.bytes() + page_tables(plan.bytes()))
    }

    /// The most that a plan may take of `budget`.
    fn room(&self, budget: u64) -> u64 {
        let left = budget.saturating_sub(self.running);
        left - left.div_ceil(513)
    }
}

/// A control group is charged for these too.
fn page_tables(bytes: u64) -> u64 {
    bytes.div_ceil(512)
}

impl Blueprint<'_> {
    /// `planning` is given if the job is only to be described.
    pub(crate) fn fit(self, resources: &Resources, planning: Option<&Planning>) -> Result<Fitted> {
        let (fitted, _) = self.fit_memory(resources, planning)?;
        fitted.wear.check(resources)?;
        Ok(fitted)
    }

    /// As [`Self::fit`], but the plan may be over a limit on writes. Hands the graphs back.
    pub(crate) fn fit_memory(
        self,
        resources: &Resources,
        planning: Option<&Planning>,
    ) -> Result<(Fitted, Vec<Graph>)> {
        require!((1..=MAX_BATCH).contains(&self.batch), "--batch must be from 1 to {MAX_BATCH}");
        let sources = super::weights::snapshot(&self.states);
        let (threads, scratch_dir) = (resources.thread_count()?, resources.scratch_dir(self.out)?);
        let speeds = Speeds::find(resources, scratch_dir.as_deref())?;
        let job = Job {
            device: speeds.device(),
            threads,
            swap: !resources.no_swap && scratch_dir.is_some(),
            lookahead: resources.lookahead,
            ..Job::new(&self.graphs, &self.states, self.batch as u32)
        };
        let overhead = self.overhead(&job, resources);
        let smallest = || overhead.peak(&job.smallest()).max(self.floor);
        let minimum = (planning.is_some() || resources.memory == Memory::Minimum).then(smallest);
        let budget = match resources.memory {
            Memory::Bytes(bytes) => Some(bytes),
            Memory::Minimum => minimum,
            Memory::Available => memory::available().map(|free| free - free / 10),
        };
        let limit = budget.unwrap_or(UNLIMITED);
        // `kept` bytes of data are in memory throughout, and `unpacked` ones go to the disk.
        let attempt = |limit: u64, kept: u64, unpacked: u64| {
            let limit = limit.checked_sub(kept)?;
            // The search would itself break a budget that is too small for it.
            (overhead.planning.max(overhead.preparing) <= limit).then_some(())?;
            let mut duty = self.duty.clone();
            duty.files.data_bytes = unpacked;
            let (plan, wear) = duty.plan(&job, overhead.room(limit), resources);
            (overhead.peak(&plan) <= limit).then_some((plan, wear))
        };
        let packed: Vec<bool> = self.data.iter().map(|data| data.needs.unpacked > 0).collect();
        let spares_disk = resources.no_swap && packed.contains(&true);
        let choose = |limit: u64| {
            let place = |in_memory: Vec<bool>| {
                let (kept, unpacked) =
                    (kept_bytes(&self.data, &in_memory), unpacked_bytes(&self.data, &in_memory));
                attempt(limit, kept, unpacked).map(|(plan, wear)| (plan, wear, in_memory))
            };
            let spared = spares_disk.then(|| place(packed.clone())).flatten();
            spared.or_else(|| place(vec![false; packed.len()]))
        };
        let Some((plan, mut wear, mut in_memory)) = choose(limit) else {
            return Err(self.does_not_fit(&job, &job.smallest(), &overhead, limit, resources));
        };

        let curve = minimum.filter(|_| planning.is_some_and(Planning::needs_curve)).map(|least| {
            let most = choose(UNLIMITED).map_or(least, |(plan, _, in_memory)| {
                least.max(overhead.peak(&plan) + kept_bytes(&self.data, &in_memory))
            });
            Curve::trace(least..=most, (limit, &plan), &|budget| {
                choose(budget).filter(|(_, wear, _)| wear.is_within(resources)).map(|found| found.0)
            })
        });
        let drawn = planning.is_some_and(|planning| planning.html.is_some());
        let timeline = drawn.then(|| Timeline::simulate(&job, &plan));

        let mut peak = overhead.peak(&plan) + kept_bytes(&self.data, &in_memory);
        if let Some(data) = self.data.first().filter(|_| self.rereads_data && !in_memory[0])
            && data.needs.cache <= MAX_CACHED_DATA.min(limit - peak)
        {
            (in_memory[0], peak) = (true, peak + data.needs.cache);
        }
        let unpacked = unpacked_bytes(&self.data, &in_memory);
        wear.run.iter_mut().for_each(|run| run.data_bytes = unpacked);
        let warning = (resources.no_swap && unpacked > 0).then(|| despite_no_swap(unpacked));
        let held = self.description_bytes() + plan.bytes() - plan.capacity(Space::Host);
        let Self { graphs, states, batch, .. } = self;
        let layers = graphs[0].layers.clone();
        let fitted = Fitted {
            plan,
            states,
            sources,
            layers,
            batch,
            threads,
            scratch_dir,
            speeds,
            budget,
            peak,
            planning_peak: overhead.planning,
            held,
            minimum,
            curve,
            timeline,
            in_memory,
            wear,
            warning,
        };
        Ok((fitted, graphs))
    }

    /// Whether the search itself is within `budget`, as is then finding that nothing fits.
    pub(crate) fn can_plan(&self, resources: &Resources, swap: bool, budget: u64) -> bool {
        let job = Job { swap, ..Job::new(&self.graphs, &self.states, self.batch as u32) };
        self.overhead(&job, resources).planning <= budget
    }

    fn table_bytes(&self) -> u64 {
        self.graphs.iter().flat_map(|graph| &graph.nodes).map(|node| table_bytes(&node.op)).sum()
    }

    /// What is held of the graphs and states.
    fn description_bytes(&self) -> u64 {
        let nodes: u64 = self.graphs.iter().map(|graph| graph.nodes.len() as u64).sum();
        let state_bytes = |(_, state): (_, &tightfit_graph::State)| match &state.init {
            Init::Values(values) => HELD_BY_STATE + size_of_val(&values[..]) as u64,
            _ => HELD_BY_STATE,
        };
        nodes * HELD_BY_NODE + self.table_bytes() + self.states.iter().map(state_bytes).sum::<u64>()
    }

    fn overhead(&self, job: &Job, resources: &Resources) -> Overhead {
        let code = memory::mapped_code().unwrap_or(OWN_CODE);
        let code = if resources.whole_process { code } else { code.min(OWN_CODE) };
        let tables = self.table_bytes();
        let held = code
            + PROCESS
            + resources.reserved.min(u64::MAX >> 2)
            + self.network.onnx.heap_bytes()
            + self.description_bytes();

        let mut needs: Vec<Needs> = self.data.iter().map(|data| data.needs).collect();
        if needs.is_empty() {
            needs.push(Needs::arrays(self.network.onnx.inputs().len() + 1));
        }
        let data: u64 = needs.iter().map(|needs| needs.running).sum();
        let decoding = needs.iter().map(|needs| needs.preparing - needs.running).max().unwrap_or(0);
        let planning = job.heap_bytes();
        // Where direct I/O does not work, the file that is being written holds some page cache.
        let files = FILES * tightfit_files::HEAP_BYTES as u64 + tightfit_files::CACHE_BYTES as u64;
        Overhead {
            planning: held + data + (planning + 2 * tables).max(speeds::MEMORY_BYTES as u64),
            // The plan's instructions are held meanwhile, and are far smaller than its tables were.
            preparing: held + data + decoding.max(self.column_bytes()) + planning / 3,
            running: held + data + files + self.buffers + (job.threads as u64 + 1) * THREAD,
        }
    }

    /// Checking the data takes one column of one sample at a time.
    fn column_bytes(&self) -> u64 {
        let shapes =
            self.data.iter().flat_map(|data| data.shapes.inputs.iter().chain(&data.shapes.labels));
        shapes.map(|shape| 4 * shape.iter().product::<usize>() as u64).max().unwrap_or(0)
    }

    /// `plan` is the smallest.
    fn does_not_fit(
        &self,
        job: &Job,
        plan: &planner::Plan,
        overhead: &Overhead,
        budget: u64,
        resources: &Resources,
    ) -> Error {
        let minimum_bytes = overhead.peak(plan);
        let costliest = self.data.iter().max_by_key(|data| data.needs.preparing);
        let cause = match costliest.and_then(|data| data.source()?.costliest()) {
            Some(image) if minimum_bytes == overhead.preparing => format!("decoding {image}"),
            _ if minimum_bytes == overhead.planning => "planning a graph this large".into(),
            _ => {
                let reports = plan.reports.iter().zip(&self.graphs);
                let (report, graph) =
                    reports.max_by_key(|(report, _)| report.live_bytes).expect("one or more");
                let layer = &graph.layers[report.fullest_layer];
                let (arena, rest) = (Size(plan.bytes()), Size(minimum_bytes - plan.bytes()));
                format!(
                    "layer '{}' ({}), which needs {arena} beside {rest} for the process",
                    layer.name, layer.kind
                )
            }
        };
        let given = if resources.memory == Memory::Available {
            "the free memory of"
        } else {
            "a budget of"
        };
        let hint = match (job.swap, resources.no_swap) {
            (true, _) => "",
            (false, true) => "; without --no-swap it may be less",
            (false, false) => "; with a --swap-dir on a disk it may be less",
        };
        let message = format!(
            "{} does not fit in {given} {}: the smallest budget that works on {} thread(s) is {} \
             ({minimum_bytes} bytes), set by {cause}{hint}",
            self.network.path.display(),
            Size(budget),
            job.threads,
            Size(minimum_bytes),
        );
        Error::new(ErrorKind::DoesNotFit { minimum_bytes }, message)
    }
}

/// The part of an op that grows with its tensors.
fn table_bytes(op: &Op) -> u64 {
    match op {
        Op::Resample(op) => (size_of_val(&op.ends[..]) + size_of_val(&op.taps[..])) as u64,
        _ => 0,
    }
}
