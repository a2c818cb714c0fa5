//! The graph that computes a model's outputs.

use tightfit_data::{Augmentation, NpzWriter};
use tightfit_graph::{Builder, Graph, States, Tensor};

use super::{Inference, Port};
use crate::job::{
    Blueprint, Diet, Duty, Learning, Machine, Modes, Network, Opened, Router, Shapes, Tables,
    Wanted,
};
use crate::seal::Purpose;
use crate::{Data, Error, Resources, Result};

/// Tensors with their names.
type Named = Vec<(String, Tensor)>;

/// A model's inference graph.
pub(crate) struct Forward {
    /// The model's, and then any that gives ids.
    pub graphs: Vec<Graph>,
    pub states: States,
    pub tables: Tables,
    pub ports: Vec<Port>,
    /// The batch that a seal has fixed.
    sealed_batch: Option<usize>,
}

impl Forward {
    pub(crate) fn new(
        network: &mut Network,
        shapes: &Shapes,
        batch: usize,
        resources: &Resources,
    ) -> Result<Self> {
        Self::ending(network, shapes, batch, resources, &mut |_, outputs| Ok(outputs))
    }

    /// With the outputs that `end` makes of the model's.
    pub(super) fn ending(
        network: &mut Network,
        shapes: &Shapes,
        batch: usize,
        resources: &Resources,
        end: &mut dyn FnMut(&mut Builder, Named) -> Result<Named>,
    ) -> Result<Self> {
        let mut states = States::default();
        let mut builder = Builder::new(&mut states);
        let outputs = network.build(&mut builder, shapes, Modes::INFERENCE)?;
        builder.begin_layer("output", "Output");
        let outputs = end(&mut builder, outputs)?;
        let ports = Port::of_outputs(&mut builder, network, outputs);
        let mut router = Router::new(network, resources, batch);
        router.begin(&mut builder, Learning::default())?;
        let mut graphs = vec![builder.finish()];
        network.overlay_weights(&mut states)?;
        let tables = router.finish(&mut graphs, &states, network)?;
        Ok(Self { graphs, states, tables, ports, sealed_batch: None })
    }

    /// Opens data for the model. If its samples cannot be taken one by one, because the model
    /// mixes them or has no batch axis, all of the input is taken as one.
    pub(crate) fn open<'a>(
        network: &mut Network,
        data: Data<'a>,
        Inference { batch, images, .. }: &Inference,
        resources: &Resources,
    ) -> Result<(Self, Opened<'a>)> {
        let (again, is_sealed) = (data.again(), network.sealed.is_some());
        let mut attempt = |data, whole| {
            network.whole = whole;
            let wanted =
                Wanted { labels: false, images, augmentation: Augmentation::default(), resources };
            Opened::new(data, network, wanted).map(|data| {
                let sealed_batch =
                    resources.protection.sealed_batch(Purpose::Run, *batch, data.samples);
                let forward =
                    Self::new(network, &data.shapes, sealed_batch.unwrap_or(*batch), resources)?;
                Ok((Self { sealed_batch, ..forward }, data))
            })
        };
        match attempt(data, false) {
            Ok(Ok(opened)) => Ok(opened),
            // If the data suits the second way, what still stops the model is the real cause. But a
            // sealed model has been built before, so it is the job that does not suit.
            Ok(Err(first)) | Err(first) => {
                let second = again.and_then(|data| attempt(data, true).ok());
                second.filter(|second| second.is_ok() || !is_sealed).unwrap_or(Err(first))
            }
        }
    }

    /// As [`Self::open`] without data, for the shapes that the model and the user give.
    pub(crate) fn assume(
        network: &mut Network,
        batch: usize,
        resources: &Resources,
    ) -> Result<(Self, Shapes)> {
        let sealed_batch = resources.protection.sealed_batch(Purpose::Run, batch, batch);
        let mut attempt = |whole| {
            network.whole = whole;
            let shapes = network.assumed_shapes()?;
            let forward = Self::new(network, &shapes, sealed_batch.unwrap_or(batch), resources)?;
            Ok((Self { sealed_batch, ..forward }, shapes))
        };
        attempt(false).or_else(|first: Error| attempt(true).map_err(|_| first))
    }

    pub(crate) fn blueprint<'a>(
        self,
        network: &'a Network,
        machine: Machine,
        data: Option<&'a Opened>,
        batch: usize,
    ) -> Blueprint<'a> {
        let batch = self.sealed_batch.or(data.map(|data| batch.min(data.samples))).unwrap_or(batch);
        let lanes = self.ports.iter().map(Port::lanes).sum();
        Blueprint {
            data: Diet { main: data, columns: network.format.input_count(), ..Diet::default() },
            buffers: NpzWriter::heap_bytes(self.ports.len(), lanes),
            duty: Duty::one_pass(data.map(|data| data.samples), batch),
            ..Blueprint::new(network, machine, (self.graphs, self.states, self.tables), batch)
        }
    }
}
