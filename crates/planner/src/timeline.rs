//! Runs a program against two clocks: the workers', and that of the one queue of transfers.

use std::convert::Infallible;

use tightfit_program::{Compute, Machine, Move, Program, Space};

use crate::problem::Problem;

/// Something that a program does, and when it would.
#[derive(Clone, Debug)]
pub struct Event<'a> {
    /// What it is.
    pub activity: Activity<'a>,
    /// Seconds from the start of the run to its start.
    pub start: f64,
    /// Seconds from the start of the run to its end.
    pub end: f64,
}

/// What happens in an [`Event`].
#[derive(Clone, Debug)]
pub enum Activity<'a> {
    /// A kernel runs on one tile.
    Compute(Compute<'a>),
    /// One tile of a transfer moves.
    Move(Move),
}

struct Clocks<'a> {
    problem: &'a Problem<'a>,
    observe: &'a mut dyn FnMut(Event),
    workers: f64,
    queue: f64,
    /// For each transfer, the tiles that have not been waited for, with when they arrive.
    pending: Vec<(u32, u32, f64)>,
}

/// The seconds of a full batch.
pub(crate) fn simulate(
    problem: &Problem,
    program: &Program,
    observe: &mut dyn FnMut(Event),
) -> f64 {
    let mut clocks = Clocks { problem, observe, workers: 0.0, queue: 0.0, pending: Vec::new() };
    let Ok(()) = program.run(program.batch, &mut clocks);
    clocks.workers
}

impl Machine for Clocks<'_> {
    type Error = Infallible;

    fn compute(&mut self, compute: Compute<'_>) -> Result<(), Infallible> {
        let (start, rows) = (self.workers, compute.tile.rows);
        let node = &self.problem.graph.nodes[compute.op as usize];
        let batched = self.problem.graph.is_batched(node);
        let tiles = if batched { self.problem.job.batch.div_ceil(rows) } else { 1 };
        self.workers +=
            crate::cost::compute(self.problem, compute.op as usize, rows) / f64::from(tiles);
        (self.observe)(Event { activity: Activity::Compute(compute), start, end: self.workers });
        Ok(())
    }

    fn start(&mut self, request: Move) -> Result<(), Infallible> {
        let device = self.problem.job.device;
        let speed = match request.to.space {
            Space::Host => device.read_bytes_per_second,
            _ => device.write_bytes_per_second,
        };
        let start = self.queue.max(self.workers);
        self.queue =
            start + device.latency_seconds + (request.to.end - request.to.start) as f64 / speed;
        self.pending.push((request.transfer, request.tile.index, self.queue));
        (self.observe)(Event { activity: Activity::Move(request), start, end: self.queue });
        Ok(())
    }

    fn wait(&mut self, transfer: u32, tiles: u32) -> Result<(), Infallible> {
        let due = |&mut (id, tile, _): &mut (u32, u32, f64)| id == transfer && tile < tiles;
        for (.., arrival) in self.pending.extract_if(.., due) {
            self.workers = self.workers.max(arrival);
        }
        Ok(())
    }
}
