//! How long a schedule takes, stage by stage. It is quicker than a simulation, and rougher.

use tightfit_graph::ValueId;
use tightfit_program::Tiling;

use super::{Arrival, Holding, Schedule, Stay};
use crate::cost::{self, Load, Traffic};
use crate::turns::{Turns, band_bytes};

impl Schedule<'_> {
    /// The tiles in which a stay moves to or from a file during a stage.
    pub(crate) fn tiling(&self, stay: &Stay, stage: u32) -> Tiling {
        let tiling = self.turns[stage as usize].tiling;
        match stay.holding {
            Holding::Strips(..) => tiling,
            _ if self.problem.is_batched(stay.value) => Tiling::of_rows(tiling.rows),
            _ => Tiling::of_rows(self.problem.job.batch),
        }
    }

    /// Loading or storing a stay.
    pub(crate) fn traffic(&self, stay: &Stay, stage: u32, is_write: bool) -> Traffic {
        let (problem, tiling) = (self.problem, self.tiling(stay, stage));
        let requests = tiling.count(problem.job.batch);
        let mut bytes = problem.whole_bytes(stay.value);
        if let (Holding::Strips(_, band), false) = (stay.holding, is_write) {
            // Halos are read twice, and weights once for each group of rows.
            let (row, margins) = (problem.row_bytes(stay.value), band_bytes(band));
            let margins = row.min(margins - 4 * u64::from(band.step.get()));
            let groups = u64::from(requests / tiling.pieces);
            bytes = groups * (row + margins * u64::from(tiling.pieces - 1));
        }
        Traffic { bytes, requests, is_write }
    }

    /// Moving a value that does not move yet, in a stage.
    pub(crate) fn likely_traffic(&self, id: ValueId, stage: u32, is_write: bool) -> Traffic {
        let requests = if self.problem.is_batched(id) { self.count(stage) } else { 1 };
        Traffic { bytes: self.problem.whole_bytes(id), requests, is_write }
    }

    /// Running a node in a loop, apart from any halos.
    pub(crate) fn compute_seconds(&self, node: usize, turns: Turns) -> f64 {
        let portion = turns.split.and_then(|split| split.portion(self.problem, node));
        cost::compute(self.problem, node, turns, portion)
    }

    /// What each stage has to do. What moves all at once does so during a stage beside its own.
    pub(crate) fn loads(&self) -> Vec<Load> {
        let mut loads = vec![Load::default(); self.stages.len()];
        for ((load, &turns), stage) in loads.iter_mut().zip(&self.turns).zip(0u32..) {
            let seconds = |call: usize| {
                cost::compute(self.problem, self.calls[call].node, turns, self.portion(call, stage))
            };
            load.compute = self.calls_of(stage).map(seconds).sum();
        }
        for stay in self.stays.iter().filter(|stay| stay.is_moved()) {
            let mut charge = |own: u32, beside: u32, is_write| {
                let traffic = self.traffic(stay, own, is_write);
                let load = &mut loads[if traffic.requests > 1 { own } else { beside } as usize];
                *load = *load + traffic.load(&self.problem.job);
            };
            if let Arrival::Loaded(start) = stay.arrival {
                charge(stay.first(), start, false);
            }
            if let Some(store) = stay.store {
                charge(store.stage, store.until, true);
            }
        }
        loads
    }

    pub(crate) fn seconds(&self, loads: &[Load]) -> f64 {
        loads.iter().zip(0..).map(|(&load, stage)| self.stage_seconds(load, stage)).sum()
    }

    pub(crate) fn stage_seconds(&self, load: Load, stage: u32) -> f64 {
        load.seconds(self.count(stage), self.lookahead)
    }

    /// What a run writes to the swap file.
    pub(crate) fn written_bytes(&self) -> u64 {
        let stored = self.stays.iter().filter(|stay| stay.store.is_some());
        let swapped = stored.filter(|stay| self.goes_to_swap(stay.value));
        swapped.map(|stay| self.problem.whole_bytes(stay.value)).sum()
    }

    /// Whether a store of this value is to the swap file, and not only to the results.
    pub(crate) fn goes_to_swap(&self, id: ValueId) -> bool {
        self.problem.graph.state(id).is_some() || self.is_swapped(id)
    }
}
