//! Computes what frozen layers make of each sample once, and feeds it back in every epoch.
//!
//! Extraction is a job of its own, with only the frozen states, and ends before training maps its
//! arena. So each has the whole budget.

mod choice;
mod store;

use std::io;
use std::ops::ControlFlow;

pub(super) use choice::Choice;
use serde::Serialize;
use store::{Layout, Store, WithFeatures};
use tightfit_data::Dataset;

use super::Event;
use crate::Result;
use crate::job::{Fitted, Order, SampleFeed, Session, Sink};

/// The outputs of frozen layers, which are computed once and not in every epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FeatureCache {
    /// The features of one training sample.
    pub sample_bytes: u64,
    /// All of it. None in a plan without data, which cannot tell whether it will be used.
    pub bytes: Option<u64>,
    /// Whether it is in memory, and not in a nameless file.
    pub in_memory: bool,
}

/// A plan to fill the cache: a program for the training data, and perhaps one for validation.
pub(super) struct Extraction {
    pub cache: FeatureCache,
    fitted: Fitted,
    /// How many inputs the model has.
    inputs: usize,
    layouts: Vec<Layout>,
    /// Empty until they are reserved.
    stores: Vec<Store>,
}

impl Extraction {
    pub(super) fn reserve(&mut self) -> io::Result<()> {
        let dir = self.fitted.machine.scratch_dir.as_deref().filter(|_| !self.cache.in_memory);
        let reserve = |layout: &Layout| Store::reserve(layout.clone(), dir);
        self.stores = self.layouts.iter().map(reserve).collect::<io::Result<_>>()?;
        Ok(())
    }

    /// Gives the data sets their features. If `observe` breaks, they are not fit to train on.
    pub(super) fn run<'a>(
        self,
        sets: &mut Vec<Box<dyn Dataset + 'a>>,
        seed: u64,
        observe: &mut dyn FnMut(&Event<'_>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let Self { cache, fitted, inputs, layouts, stores } = self;
        let (mut done, samples) = (0, layouts.iter().map(|layout| layout.samples).sum());
        let mut is_interrupted =
            |done| observe(&Event::Caching { done, samples, cache }).is_break();
        if is_interrupted(done) {
            return Ok(ControlFlow::Break(()));
        }
        let mut session = Session::start(fitted, seed)?;
        for (index, mut store) in stores.into_iter().enumerate() {
            let data = &mut *sets[index];
            let sink: Sink = &mut |_, feature, sample, offset, values| {
                Ok(store.write(sample, feature, offset, values)?)
            };
            for positions in session.batches(data.samples(), 0) {
                done += positions.len();
                let order = Order::default();
                session.run(index, SampleFeed { data, order, positions, sink: Some(sink) }, 0)?;
                if is_interrupted(done) {
                    return Ok(ControlFlow::Break(()));
                }
            }
            let data = sets.remove(index);
            sets.insert(index, Box::new(WithFeatures { data, inputs, store }));
        }
        Ok(ControlFlow::Continue(()))
    }
}
