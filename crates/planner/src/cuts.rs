//! The planner's decisions: what leaves memory, when, and how it comes back.

use tightfit_graph::ValueId;

use crate::evict::Attempt;

/// Recomputation nests no deeper than this, which bounds the planner's stack.
const MAX_DEPTH: u8 = 96;

/// How a value that was dropped comes back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Return {
    /// From the swap file, the model's file or the samples.
    Load,
    Recompute,
}

/// A value is not carried into any stage in `after + 1 ..= until`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub value: ValueId,
    pub after: u32,
    pub until: u32,
    pub by: Return,
}

/// How one stage runs.
#[derive(Clone, Copy)]
pub(crate) struct Manner {
    /// How far down its ladder it has gone.
    pub rung: u8,
    /// How deep recomputation may nest. Beyond that, values are loaded.
    pub depth: u8,
    /// How many turns ahead its loads start, and how far its stores may trail. At 0, no other
    /// stage's transfers overlap it either.
    pub lookahead: u32,
}

impl Manner {
    pub(crate) fn roomy(lookahead: u32) -> Self {
        Self { rung: 0, depth: MAX_DEPTH, lookahead }
    }
}

#[derive(Clone)]
pub(crate) struct Cuts {
    by_value: Vec<Vec<Cut>>,
    /// For each state, whether it lives in a file between runs.
    pub on_disk: Vec<bool>,
    /// One for each stage.
    pub manners: Vec<Manner>,
}

impl Cuts {
    /// Keeps every value from its first use to its last.
    pub(crate) fn none(attempt: &Attempt, on_disk: Vec<bool>) -> Self {
        let by_value = vec![Vec::new(); attempt.problem.graph.values.len()];
        let manners = vec![Manner::roomy(attempt.lookahead); attempt.stages.len()];
        Self { by_value, on_disk, manners }
    }

    pub(crate) fn add(&mut self, cut: Cut) {
        self.by_value[cut.value.index()].push(cut);
    }

    /// How a value comes back at stage `until`, unless it is kept there from stage `after`.
    pub(crate) fn between(&self, value: ValueId, after: u32, until: u32) -> Option<Return> {
        let mut cuts = self.by_value[value.index()].iter().rev();
        cuts.find(|cut| cut.after.max(after) < cut.until.min(until)).map(|cut| cut.by)
    }

    /// Keeps a value between two stages after all.
    pub(crate) fn mend(&mut self, value: ValueId, after: u32, until: u32) {
        let cuts = &mut self.by_value[value.index()];
        let remains = cuts.iter().flat_map(|&cut| {
            [Cut { until: cut.until.min(after), ..cut }, Cut { after: cut.after.max(until), ..cut }]
        });
        *cuts = remains.filter(|cut| cut.after < cut.until).collect();
    }
}
