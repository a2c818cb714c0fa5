//! Internal to tightfit: tiling, swapping, recomputation, offsets and the plan checker.
//!
//! A graph becomes a program in six moves, each in a module of its own:
//!
//! 1. `stage` cuts the nodes into loops. `ladder` lists the sizes of tile that each can have, and
//!    `pace` says which nodes can share a loop over pieces smaller than a row.
//! 2. `schedule` works out, for a set of `cuts`, when each value is in memory.
//! 3. `evict` takes the cheapest `relief` until that fits.
//! 4. `polish` undoes some cuts, in the hope of better ones.
//! 5. `pack` gives each buffer an offset.
//! 6. `emit` writes the instructions.
//!
//! `solve` tries this for several sizes of stage, and `search` does so for each graph of a job.

#![forbid(unsafe_code)]

mod check;
mod cost;
mod cuts;
mod emit;
mod entries;
mod evict;
mod ladder;
mod layout;
mod pace;
mod pack;
mod polish;
mod problem;
mod relief;
mod report;
mod schedule;
mod search;
mod solve;
mod stage;
mod timeline;
mod turns;

pub use check::{Violation, check};
pub use cost::Device;
pub use pack::pack_lifetimes;
pub use report::{LayerReport, Report};
pub use timeline::{Activity, Event};

use tightfit_graph::{Graph, States};
use tightfit_kernels::Op;
use tightfit_program::{Place, Program, Space};

/// An output whose rows are no larger than this is handed over in whole rows.
pub const WHOLE_OUTPUT_BYTES: u64 = 1 << 20;
/// Smaller pieces would cost more in calls and requests than they save beside a process.
const FINEST_PIECE: u64 = 256 << 10;

/// The graphs of a job, and the device that they will run on.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// The first is the one that runs most, and decides which states stay in memory.
    pub graphs: &'a [Graph],
    /// The lasting tensors that the graphs share.
    pub states: &'a States,
    /// The most rows in a batch.
    pub batch: u32,
    /// Workers, each of which needs scratch.
    pub threads: usize,
    /// Whether there is a disk to swap to.
    pub swap: bool,
    /// How many tiles ahead transfers start, as far as memory allows. The default is by cost.
    pub lookahead: Option<u32>,
    /// The speeds by which plans are ranked.
    pub device: Device,
    /// The most bytes that a run of the first graph may write to the swap file.
    pub write_limit: Option<u64>,
    /// Whether to recompute most things rather than write them, however fast the disk is.
    pub spares_disk: bool,
    /// Pieces of a row or a weight that are down to this many bytes are not halved again.
    pub finest_piece: u64,
    /// The floats of scratch that an op needs on so many workers. The default is the CPU kernels'.
    pub scratch: fn(&Op, usize) -> usize,
    /// Whether each worker has a cache of its own, in which its scratch had better stay.
    pub has_caches: bool,
    /// The arena is taken in chunks of this size, a multiple of a page. No buffer lies in two,
    /// unless it is larger than one although it is cut as far as it goes.
    pub chunk: u64,
    /// Whether programs get the entries from which a ledger tells memory by layer.
    pub accounts: bool,
}

/// Programs for all graphs of a job, over one layout of its states.
#[derive(Clone, Debug)]
pub struct Plan {
    /// One for each graph.
    pub programs: Vec<Program>,
    /// Where each state is between runs.
    pub homes: Vec<Place>,
    /// One for each graph.
    pub reports: Vec<Report>,
}

impl Plan {
    /// The most of a space that any program uses.
    pub fn capacity(&self, space: Space) -> u64 {
        self.programs.iter().map(|program| program.capacity(space)).max().unwrap_or(0)
    }

    /// The memory that the plan takes: its arena and its own instructions.
    pub fn bytes(&self) -> u64 {
        self.capacity(Space::Host) + self.programs.iter().map(Program::code_bytes).sum::<u64>()
    }
}

impl<'a> Job<'a> {
    /// A job on one thread of a typical device, with a disk.
    pub fn new(graphs: &'a [Graph], states: &'a States, batch: u32) -> Self {
        Self {
            graphs,
            states,
            batch,
            threads: 1,
            swap: true,
            lookahead: None,
            device: Device::default(),
            write_limit: None,
            spares_disk: false,
            finest_piece: FINEST_PIECE,
            scratch: |op, workers| op.kernel().scratch(workers),
            has_caches: true,
            chunk: u64::MAX,
            accounts: false,
        }
    }

    /// The fastest plan found whose [`Plan::bytes`] are within `budget`, or else the smallest.
    ///
    /// It fits whenever the budget is at least that of [`Self::smallest`]. If no plan that fits is
    /// within the limit on writes, it is the one found that writes least.
    pub fn plan(&self, budget: u64) -> Plan {
        let plan = search::fastest(self, budget).unwrap_or_else(|| search::smallest(self));
        let over = self.write_limit.is_some_and(|limit| plan.reports[0].written_bytes > limit);
        let without_swap = Job { swap: false, ..*self };
        let frugal = (over && self.swap).then(|| without_swap.plan(budget));
        self.checked(frugal.filter(|plan| plan.bytes() <= budget).unwrap_or(plan))
    }

    /// Simulates a full batch of one of a plan's programs, and returns its seconds.
    ///
    /// `observe` hears of each computation and each tile of a transfer, in the program's order.
    pub fn simulate(&self, plan: &Plan, program: usize, observe: &mut dyn FnMut(Event)) -> f64 {
        let problem = problem::Problem::new(self, &self.graphs[program]);
        timeline::simulate(&problem, &plan.programs[program], observe)
    }

    /// The plan that takes the least memory, however slow.
    pub fn smallest(&self) -> Plan {
        self.checked(search::smallest(self))
    }

    /// A bound on the heap that planning takes, with the graphs.
    pub fn heap_bytes(&self) -> u64 {
        // Measured on graphs of up to 5,600 nodes, with a margin.
        const BY_NODE: usize = 1536;
        const BY_OPERAND: usize = 160;
        let nodes: usize = self.graphs.iter().map(|graph| graph.nodes.len()).sum();
        let operands = self.graphs.iter().map(|graph| problem::max_operands(self, graph)).max();
        (nodes * BY_NODE + operands.unwrap_or(0) * BY_OPERAND) as u64
    }

    fn checked(&self, plan: Plan) -> Plan {
        if cfg!(debug_assertions)
            && let Err(violation) = check(self, &plan)
        {
            panic!("the planner made a faulty plan: {violation}");
        }
        plan
    }
}
