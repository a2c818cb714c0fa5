//! Cuts a graph into stages.
//!
//! A *sweep* is a loop that takes one tile of the batch through a run of nodes. It must end where
//! a node needs a sum over all rows, as after BatchNorm's statistics. The nodes that do not depend
//! on rows run between sweeps, in stages of one turn.

use std::collections::HashSet;

use tightfit_graph::ValueId;

use crate::cost;
use crate::problem::Problem;

#[derive(Clone, PartialEq)]
pub(crate) struct Stage {
    pub nodes: Vec<usize>,
    /// Rows in each tile, if it is a sweep.
    pub tile_rows: Option<u32>,
    pub tiles: u32,
}

/// Nodes, and the values that they touch.
#[derive(Default)]
struct Group {
    nodes: Vec<usize>,
    values: HashSet<ValueId>,
    /// The size of `values`, for a tile of one row.
    bytes: u64,
}

impl Group {
    fn has_room(&self, problem: &Problem, node: usize, limit: u64) -> bool {
        let new = problem.graph.nodes[node].operands().filter(|id| !self.values.contains(id));
        self.nodes.is_empty()
            || self.bytes + new.map(|id| problem.row_bytes(id)).sum::<u64>() <= limit
    }

    fn push(&mut self, problem: &Problem, node: usize) {
        self.nodes.push(node);
        for id in problem.graph.nodes[node].operands() {
            if self.values.insert(id) {
                self.bytes += problem.row_bytes(id);
            }
        }
    }
}

struct Cutter<'a> {
    problem: &'a Problem<'a>,
    limit: u64,
    stages: Vec<Stage>,
    before: Vec<usize>,
    sweep: Group,
    after: Group,
    /// Values that are complete only when the sweep has ended.
    late: HashSet<ValueId>,
}

/// Stages whose operands for one tile are within `limit` bytes, where one row of one node allows.
pub(crate) fn cut(problem: &Problem, limit: u64) -> Vec<Stage> {
    let mut cutter = Cutter {
        problem,
        limit,
        stages: Vec::new(),
        before: Vec::new(),
        sweep: Group::default(),
        after: Group::default(),
        late: HashSet::new(),
    };
    (0..problem.graph.nodes.len()).for_each(|node| cutter.add(node));
    cutter.end_sweep();
    cutter.end_unbatched();
    cutter.stages
}

impl Cutter<'_> {
    fn add(&mut self, index: usize) {
        let (problem, node) = (self.problem, &self.problem.graph.nodes[index]);
        let waits = node.inputs.iter().any(|id| self.late.contains(id));
        let in_use = |id| self.sweep.values.contains(id) || self.after.values.contains(id);
        if problem.graph.is_batched(node) {
            if waits || !self.sweep.has_room(problem, index, self.limit) {
                self.end_sweep();
            }
            self.sweep.push(problem, index);
            self.late.extend(node.outputs.iter().filter(|&&id| !problem.is_batched(id)));
        } else if waits || node.outputs.iter().any(in_use) {
            self.after.push(problem, index);
            self.late.extend(&node.outputs);
        } else {
            self.before.push(index);
        }
    }

    fn end_sweep(&mut self) {
        let sweep = std::mem::take(&mut self.sweep);
        if !sweep.nodes.is_empty() {
            self.end_unbatched();
            let rows = self.tile_rows(&sweep);
            let tiles = self.problem.job.batch.div_ceil(rows);
            self.stages.push(Stage { nodes: sweep.nodes, tile_rows: Some(rows), tiles });
        }
        self.before.extend(std::mem::take(&mut self.after).nodes);
        self.late.clear();
    }

    fn end_unbatched(&mut self) {
        let mut groups: Vec<Group> = Vec::new();
        for node in self.before.drain(..) {
            if groups.last().is_none_or(|group| !group.has_room(self.problem, node, self.limit)) {
                groups.push(Group::default());
            }
            groups.last_mut().expect("one was just added").push(self.problem, node);
        }
        let stage = |group: Group| Stage { nodes: group.nodes, tile_rows: None, tiles: 1 };
        self.stages.extend(groups.into_iter().map(stage));
    }

    /// The fastest size of tile that is within the limit.
    fn tile_rows(&self, sweep: &Group) -> u32 {
        let problem = self.problem;
        let batched = sweep.values.iter().filter(|&&id| problem.is_batched(id));
        let per_row: u64 = batched.map(|&id| problem.row_bytes(id)).sum();
        let fits =
            |&rows: &u32| rows == 1 || sweep.bytes + per_row * u64::from(rows - 1) <= self.limit;
        let seconds =
            |rows| sweep.nodes.iter().map(|&node| cost::compute(problem, node, rows)).sum();
        let halves =
            std::iter::successors(Some(problem.job.batch), |&n| (n > 1).then(|| n.div_ceil(2)));
        let timed = halves.filter(fits).map(|rows| (seconds(rows), rows));
        timed.min_by(|a: &(f64, u32), b| a.0.total_cmp(&b.0)).map_or(1, |(_, rows)| rows)
    }
}
