//! One graph to plan, with the facts about it that every pass asks for.

use std::cell::Cell;

use tightfit_graph::{Graph, Init, Node, Origin, StateId, ValueId};
use tightfit_program::{Space, Span};

use crate::pace::{Grain, Paces};
use crate::{Job, WHOLE_OUTPUT_BYTES};

/// Buffers start on a cache line.
pub(crate) const LINE: u64 = 64;
/// Direct I/O wants whole pages, so nothing smaller is worth swapping.
pub(crate) const PAGE: u64 = 4096;
/// Common scratch takes no more than one part in this many of a budget.
const COMMON_SHARE: u64 = 32;
/// Bytes after each worker's part of common scratch, where the budget allows. A processor fetches
/// beyond what a kernel reads, and would keep taking the next worker's lines.
const COMMON_GAP: u64 = 64 << 10;

pub(crate) struct Problem<'a> {
    pub job: Job<'a>,
    pub graph: &'a Graph,
    /// For each value, the node that writes it.
    pub writers: Vec<Option<usize>>,
    /// For each node, its bytes of scratch.
    pub scratch: Vec<u64>,
    /// Bytes of scratch that stay in one place throughout, for all calls that carry nothing.
    /// A worker then finds its part in its own cache, and not in that of another core.
    pub common_scratch: u64,
    /// For each node, the work of one row.
    pub work: Vec<u64>,
    /// For each state, its value in this graph.
    pub state_values: Vec<Option<ValueId>>,
    /// For each state, whether it can be read again from the model's file: no graph writes it.
    pub rereadable: Vec<bool>,
    /// For each state, where it would start in [`Space::Model`].
    pub model_offsets: Vec<u64>,
    /// See [`max_operands`].
    pub max_operands: usize,
    /// The operands of all schedules made so far, by which searches are bounded.
    pub effort: Cell<usize>,
    paces: [Paces; 2],
}

impl<'a> Problem<'a> {
    pub(crate) fn new(job: &Job<'a>, graph: &'a Graph) -> Self {
        let ops = || graph.nodes.iter().map(|node| &node.op);
        let mut state_values = vec![None; job.states.iter().len()];
        for id in graph.nodes.iter().flat_map(Node::operands) {
            if let Some(state) = graph.state(id) {
                state_values[state.index()] = Some(id);
            }
        }
        let stored = job.states.iter().map(|(_, state)| matches!(state.init, Init::Stored { .. }));
        let mut rereadable: Vec<bool> = stored.collect();
        for graph in job.graphs {
            let outputs = graph.nodes.iter().flat_map(|node| &node.outputs);
            outputs.filter_map(|&id| graph.state(id)).for_each(|id| rereadable[id.index()] = false);
        }
        let starts = job.states.iter().scan(0, |end, (_, state)| {
            Some(std::mem::replace(end, *end + bytes(state.elements())))
        });
        Self {
            model_offsets: starts.collect(),
            job: *job,
            graph,
            writers: graph.writers(),
            scratch: ops().map(|op| bytes((job.scratch)(op, job.threads))).collect(),
            common_scratch: 0,
            work: ops().map(|op| op.kernel().work()).collect(),
            state_values,
            rereadable,
            max_operands: max_operands(job, graph),
            effort: Cell::new(0),
            paces: Grain::ALL.map(|grain| Paces::new(graph, grain)),
        }
    }

    /// The same with common scratch, if that is useful, and cheap within `budget`.
    pub(crate) fn with_common_scratch(self, budget: u64) -> Self {
        let most = self.scratch.iter().max().map_or(0, |bytes| bytes.next_multiple_of(LINE));
        let (threads, allowed) = (self.job.threads as u64, budget / COMMON_SHARE);
        if !self.job.has_caches || threads == 1 || most == 0 || most > allowed {
            return self;
        }
        let gaps = (threads * COMMON_GAP).min((allowed - most) / LINE * LINE);
        Self { common_scratch: most + gaps, ..self }
    }

    pub(crate) fn paces(&self, grain: Grain) -> &Paces {
        &self.paces[grain as usize]
    }

    pub(crate) fn is_batched(&self, id: ValueId) -> bool {
        self.graph.value(id).batched
    }

    /// The size of one row, or of all of a value that rows share.
    pub(crate) fn row_bytes(&self, id: ValueId) -> u64 {
        bytes(self.graph.value(id).len)
    }

    /// The size for a whole batch.
    pub(crate) fn whole_bytes(&self, id: ValueId) -> u64 {
        self.row_bytes(id) * if self.is_batched(id) { u64::from(self.job.batch) } else { 1 }
    }

    /// The size of a node's operands for one row.
    pub(crate) fn node_bytes(&self, node: usize) -> u64 {
        self.graph.nodes[node].operands().map(|id| self.row_bytes(id)).sum()
    }

    pub(crate) fn state_bytes(&self, id: StateId) -> u64 {
        bytes(self.job.states[id].elements())
    }

    /// What is read from a file to load `bytes` of a state. The model's may hold a narrower type.
    pub(crate) fn file_bytes(&self, id: StateId, bytes: u64) -> u64 {
        match self.job.states[id].init {
            Init::Stored { encoding, .. } if self.rereadable[id.index()] => {
                bytes / size_of::<f32>() as u64 * encoding.width() as u64
            }
            _ => bytes,
        }
    }

    /// What is read or written to move a span.
    pub(crate) fn moved_bytes(&self, from: Span) -> u64 {
        if from.space != Space::Model {
            return from.bytes();
        }
        let state = self.model_offsets.partition_point(|&start| start <= from.start) - 1;
        self.file_bytes(StateId(state as u32), from.bytes())
    }

    /// The column under which a value is handed back.
    pub(crate) fn output_column(&self, id: ValueId) -> Option<u16> {
        self.graph.outputs.iter().position(|&output| output == id).map(|column| column as u16)
    }

    /// Whether a value is handed back, or read by another part.
    pub(crate) fn is_delivered(&self, id: ValueId) -> bool {
        self.output_column(id).is_some() || self.graph.sent_to(id).is_some()
    }

    /// Whether a loop over pieces can do without the rest of a value. Samples come in whole rows.
    pub(crate) fn moves_in_pieces(&self, id: ValueId, grain: Grain) -> bool {
        let is_input = matches!(self.graph.value(id).origin, Origin::Input(_));
        let is_small = self.row_bytes(id) <= WHOLE_OUTPUT_BYTES;
        grain.cuts(self.graph, id) && !is_input && !(is_small && self.output_column(id).is_some())
    }

    /// Whether a state can live outside memory between its uses.
    pub(crate) fn can_leave(&self, id: StateId) -> bool {
        (self.job.swap || self.rereadable[id.index()]) && self.state_bytes(id) >= PAGE
    }

    /// Whether a state must live outside memory, because no chunk holds it.
    pub(crate) fn must_leave(&self, id: StateId) -> bool {
        self.state_bytes(id) > self.job.chunk && self.can_leave(id)
    }

    /// Whether a value that is dropped can be read back.
    pub(crate) fn is_loadable(&self, id: ValueId) -> bool {
        match self.graph.value(id).origin {
            Origin::Input(_) | Origin::Received { .. } => true,
            Origin::State(state) => self.can_leave(state),
            Origin::Computed => self.job.swap,
        }
    }
}

/// A schedule with more operands than this is given up. That keeps replay from exploding, and
/// bounds the planner's own memory.
pub(crate) fn max_operands(job: &Job, graph: &Graph) -> usize {
    let writes_freely = job.swap && job.write_limit.is_none();
    graph.nodes.iter().flat_map(Node::operands).count() * if writes_freely { 4 } else { 12 }
}

fn bytes(floats: usize) -> u64 {
    floats as u64 * size_of::<f32>() as u64
}
