//! Symbolic memory: which bytes of which value each address holds.

use std::collections::BTreeMap;

use tightfit_graph::ValueId;
use tightfit_program::{Space, Span};

/// What a value is, as far as a program can tell two apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Symbol {
    /// A state, before or after this run's update.
    State { id: usize, updated: bool },
    /// An input or a computed value.
    Value(ValueId),
    /// A result that has taken in only the first rows, and the first units of the next.
    Partial { id: ValueId, rows: u32, units: usize },
    /// The scratch that a node carries from one piece of a row to the next.
    Carry { node: usize, row: u32, units: usize },
    /// A kernel's scratch.
    Garbage,
}

/// The bytes of a symbol from `offset` on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Contents {
    pub symbol: Symbol,
    pub offset: u64,
}

impl Contents {
    fn skip(self, bytes: u64) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// Disjoint runs, by where they start, each with its end.
#[derive(Default)]
pub(super) struct Memory(BTreeMap<(Space, u64), (u64, Contents)>);

impl Memory {
    pub(super) fn write(&mut self, span: Span, contents: Contents) {
        if span.start == span.end {
            return;
        }
        self.split(span.space, span.start);
        self.split(span.space, span.end);
        let inside = (span.space, span.start)..(span.space, span.end);
        self.0.extract_if(inside, |_, _| true).for_each(drop);
        self.0.insert((span.space, span.start), (span.end, contents));
    }

    /// What a span holds, if that is one unbroken run of one symbol.
    pub(super) fn read(&self, span: Span) -> Option<Contents> {
        let (mut end, first) = self.at(span.space, span.start)?;
        while end < span.end {
            let (next_end, next) = self.at(span.space, end)?;
            if next != first.skip(end - span.start) {
                return None;
            }
            end = next_end;
        }
        Some(first)
    }

    /// The end of the run that covers an address, and the contents from that address on.
    fn at(&self, space: Space, address: u64) -> Option<(u64, Contents)> {
        let (&(_, start), &(end, contents)) =
            self.0.range((space, 0)..=(space, address)).next_back()?;
        (address < end).then(|| (end, contents.skip(address - start)))
    }

    fn split(&mut self, space: Space, address: u64) {
        if let Some(rest) = self.at(space, address) {
            if let Some((_, (end, _))) = self.0.range_mut((space, 0)..(space, address)).next_back()
            {
                *end = address.min(*end);
            }
            self.0.insert((space, address), rest);
        }
    }
}
