//! Counting what a job will write, and keeping that within the user's limits.

use tightfit_planner::{Job, Plan};
use tightfit_program::{Place, Program, Space};

use crate::error::require;
use crate::{Error, ErrorKind, Resources, Result, Size, Writes};

/// A write takes whole blocks, of at most this size.
pub(crate) const BLOCK_BYTES: u64 = 4 << 10;
/// What a file costs besides its contents: its first and last blocks, and the file system's records.
pub(crate) const FILE_BYTES: u64 = 64 << 10;
/// A plan that writes less in its steps may write more elsewhere, so its allowance is set anew.
const ALLOWANCES: usize = 2;

/// What a job does with its programs.
#[derive(Clone)]
pub(crate) struct Duty {
    /// How often each runs in a step.
    pub in_step: Vec<u64>,
    /// How often each runs in all, if that is known.
    pub in_run: Option<Vec<u64>>,
    /// How often the states are loaded: from the model, and perhaps from a checkpoint.
    pub loads: u64,
    /// What it writes whatever the plan.
    pub files: Writes,
}

/// What a job writes under one plan.
#[derive(Clone, Copy)]
pub(crate) struct Wear {
    /// To the swap file, in each step.
    pub step_bytes: u64,
    /// None if the length of the run is not known.
    pub run: Option<Writes>,
}

/// What the venues and the exchange write, whatever the host's plan. The default is nothing.
#[derive(Default)]
pub(super) struct Spill {
    /// In a run of each program: its bytes, and a bound on the whole blocks that they take.
    pub in_run: Vec<[u64; 2]>,
    /// When the states are loaded.
    pub in_load: u64,
    pub files: u64,
}

impl Duty {
    /// Steps of so many runs of each program, with no known end.
    pub(crate) fn endless(in_step: Vec<u64>) -> Self {
        Self { in_step, in_run: None, loads: 1, files: Writes::default() }
    }

    /// One program takes each sample once.
    pub(crate) fn one_pass(samples: Option<usize>, batch: usize) -> Self {
        let in_run = samples.map(|samples| vec![samples.div_ceil(batch.max(1)) as u64]);
        Self { in_run, ..Self::endless(vec![1]) }
    }

    /// The fastest plan found in `room` that is within the limits, or else one that writes least.
    pub(super) fn plan(
        &self,
        job: &Job,
        room: u64,
        spill: &Spill,
        resources: &Resources,
    ) -> (Plan, Wear) {
        let attempt = |write_limit| {
            let plan = Job { write_limit, ..*job }.plan(room);
            let wear = self.wear(&plan, spill);
            (plan, wear)
        };
        let mut allowance = None;
        for _ in 0..=ALLOWANCES {
            let (plan, wear) = attempt(allowance);
            if wear.is_within(resources) || wear.run.is_some_and(|run| run.swap_bytes == 0) {
                return (plan, wear);
            }
            let written = plan.reports[0].written_bytes;
            // The planner misses an allowance only with the plan that writes least.
            if allowance.is_some_and(|allowance| written > allowance) {
                return (plan, wear);
            }
            let next = self.allowance(written, &wear, resources);
            if next == 0 || allowance.is_some_and(|last| next >= last) {
                break;
            }
            allowance = Some(next);
        }
        attempt(Some(0))
    }

    /// What the first program, which writes `written`, may write if all else stays as it is.
    fn allowance(&self, written: u64, wear: &Wear, resources: &Resources) -> u64 {
        let cut =
            |bytes: u64, limit: u64, runs: u64| bytes.saturating_sub(limit).div_ceil(runs.max(1));
        let for_step =
            resources.step_write_limit.map(|limit| cut(wear.step_bytes, limit, self.in_step[0]));
        let for_run = (resources.write_limit.zip(wear.run).zip(self.in_run.as_ref()))
            .map(|((limit, run), runs)| cut(run.total(), limit, runs[0]));
        written.saturating_sub(for_step.max(for_run).unwrap_or(0))
    }

    fn wear(&self, plan: &Plan, spill: &Spill) -> Wear {
        let sum = |runs: &[u64], bytes: &dyn Fn(usize) -> u64| {
            let each = runs.iter().enumerate().map(|(index, n)| n.saturating_mul(bytes(index)));
            each.fold(0, u64::saturating_add)
        };
        let spilled = |program: usize| spill.in_run.get(program).copied().unwrap_or_default();
        let written = |program: usize| plan.reports[program].written_bytes + spilled(program)[0];
        let in_blocks = |program: usize| {
            plan.reports[program].written_bytes
                + partial_blocks(&plan.programs[program], |to| to.space == Space::Disk)
                + spilled(program)[1]
        };
        let homes = plan.homes.iter().filter(|home| home.space == Space::Disk);
        let homes: u64 = homes.map(|home| home.bytes.next_multiple_of(BLOCK_BYTES)).sum();
        let files = (spill.files + u64::from(plan.capacity(Space::Disk) > 0)) * FILE_BYTES;
        let once = files + self.loads * (homes + spill.in_load);
        let run = self.in_run.as_ref().map(|runs| Writes {
            swap_bytes: sum(runs, &in_blocks).saturating_add(once),
            ..self.files
        });
        Wear { step_bytes: sum(&self.in_step, &written), run }
    }
}

/// A bound on what a run of `program` writes around tiles that start or end inside a block, in the
/// places that are `on_disk`.
pub(crate) fn partial_blocks(program: &Program, on_disk: fn(&Place) -> bool) -> u64 {
    let to_disk = program.transfers.iter().filter(|transfer| on_disk(&transfer.to));
    let is_ragged = |to: Place| {
        let step = to.band.map_or(0, |band| 4 * u64::from(band.step.get()));
        !(to.offset | to.bytes | step).is_multiple_of(BLOCK_BYTES)
    };
    to_disk
        .filter(|transfer| is_ragged(transfer.to))
        .map(|transfer| u64::from(transfer.tiling.count(program.batch)) * 2 * BLOCK_BYTES)
        .sum()
}

impl Wear {
    pub(crate) fn is_within(&self, resources: &Resources) -> bool {
        resources.step_write_limit.is_none_or(|limit| self.step_bytes <= limit)
            && resources.write_limit.zip(self.run).is_none_or(|(limit, run)| run.total() <= limit)
    }

    /// Refuses a job that is over a limit although its plan writes least.
    pub(crate) fn check(&self, resources: &Resources) -> Result<()> {
        require!(
            resources.write_limit.is_none() || self.run.is_some(),
            "--write-limit needs the length of the run; pass --data, or limit each step with \
             --write-limit SIZE/step"
        );
        if let Some(limit) = resources.step_write_limit.filter(|&limit| self.step_bytes > limit) {
            let (limit, least) = (Size(limit), self.step_bytes);
            let message = format!(
                "no plan was found that swaps out at most {limit} a step: the least is {} ({least} \
                 bytes). Raise --write-limit or --memory, or lower --batch",
                Size(least)
            );
            return Err(Error::new(ErrorKind::WritesTooMuch { least_bytes: least }, message));
        }
        let Some((limit, run)) = resources.write_limit.zip(self.run) else { return Ok(()) };
        if run.total() <= limit {
            return Ok(());
        }
        let remedies = [
            (true, "raise --write-limit"),
            (run.swap_bytes > 0, "swap less, with more --memory or a shorter run"),
            (run.data_bytes > 0, "give the data as uncompressed arrays, which are read in place"),
            (run.checkpoint_bytes > 0, "save less often, with --checkpoint-every"),
        ];
        let remedies: Vec<_> = remedies.iter().filter(|r| r.0).map(|r| r.1).collect();
        let message = format!(
            "no plan was found that writes at most {}: the least is {} bytes, or {run}. You can {}",
            Size(limit),
            run.total(),
            remedies.join("; or ")
        );
        Err(Error::new(ErrorKind::WritesTooMuch { least_bytes: run.total() }, message))
    }
}
