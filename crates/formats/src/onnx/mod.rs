//! ONNX models, in and out.
//!
//! `parse` indexes a file, `prepare` works out what its tensors are for, `lower` turns its nodes
//! into one sample's graph, and `export` writes it again with new weights. `assemble`
//! makes a model that has no file, and `skeleton` stores one without its weights.

pub(crate) mod assemble;
mod export;
mod footprint;
mod head;
mod lower;
mod names;
mod parse;
mod prepare;
mod refill;
mod schema;
pub(crate) mod skeleton;
mod stored;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use tightfit_graph::{Builder, Init, States, Tensor};

pub use self::export::MAX_BYTES;
use self::export::{External, Findings};
use self::names::Names;
use self::stored::{Contents, Stored};
use self::syntax::{Declared, Node};
use crate::protobuf::Span;
use crate::{FormatError, ReadState, error};

/// A parsed file, or a model that was put together in memory. Large tensors stay where they are.
#[derive(Serialize, Deserialize)]
pub struct Model {
    #[serde(skip, default = "nowhere")]
    path: Arc<Path>,
    /// The length of the file, if the model came from an ONNX file.
    file_len: Option<u64>,
    /// The fields of that file that an export copies, besides those in its graph.
    other_fields: Vec<Span>,
    ir_version: i64,
    opset: i64,
    names: Names,
    /// The nodes that the outputs depend on, in order, less `Constant` nodes.
    nodes: Vec<Node>,
    /// Initializers and the values of `Constant` nodes.
    #[serde(skip)]
    tensors: Vec<Stored>,
    inputs: Vec<Declared>,
    outputs: Vec<Declared>,
    /// Outputs that only training computes.
    auxiliary: Vec<Declared>,
    ports: Vec<Port>,
    #[serde(skip)]
    metadata: Vec<(String, String)>,
    warnings: Vec<String>,
    /// How many classes a replaced head had and has.
    replaced_classes: Option<[usize; 2]>,
    /// What the latest `build` learnt about shapes, which `export` has no other way to know.
    findings: Mutex<Option<Findings>>,
    /// The states whose contents have shaped a graph, as an attention's mask does.
    consulted: Mutex<BTreeSet<String>>,
}

fn nowhere() -> Arc<Path> {
    Path::new("").into()
}

/// An input of a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its shape as declared, batch axis included.
    pub shape: Vec<Option<usize>>,
}

/// Whether a layer behaves as it does in training.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// As the file says.
    AsExported,
    /// As in training.
    On,
    /// As in inference.
    Off,
}

/// How to build a model's graph.
pub struct Options<'a> {
    /// One sample's shape for each input; with `whole`, the full shape.
    pub input_shapes: &'a [Vec<usize>],
    /// Whether no axis is a batch axis, so that the entire input is one sample.
    pub whole: bool,
    /// Whether BatchNormalization uses the batch's statistics.
    pub batch_statistics: Switch,
    /// Whether Dropout and stochastic depth drop anything.
    pub dropout: Switch,
    /// Tells the initializers that the user wants trained, which are never inlined.
    pub unfreeze: &'a dyn Fn(&str) -> bool,
}

impl<'a> Options<'a> {
    /// For samples of these shapes, with every layer as its file has it.
    pub fn as_exported(input_shapes: &'a [Vec<usize>]) -> Self {
        let [batch_statistics, dropout] = [Switch::AsExported; 2];
        Self { input_shapes, whole: false, batch_statistics, dropout, unfreeze: &|_| false }
    }
}

/// What building a model gives.
#[derive(Debug)]
pub struct Imported {
    /// One sample's outputs by name, without the batch axis unless [`Options::whole`] is set.
    pub outputs: Vec<(String, Tensor)>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

impl Model {
    /// Reads and checks the file at `path`, without loading its weights.
    pub fn open(path: &Path) -> Result<Self, FormatError> {
        parse::parse(path).and_then(prepare::prepare).map_err(|fault| fault.in_file(path))
    }

    fn empty(path: Arc<Path>, ir_version: i64, opset: i64) -> Self {
        Self {
            path,
            file_len: None,
            other_fields: Vec::new(),
            ir_version,
            opset,
            names: Names::new(),
            nodes: Vec::new(),
            tensors: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            auxiliary: Vec::new(),
            ports: Vec::new(),
            metadata: Vec::new(),
            warnings: Vec::new(),
            replaced_classes: None,
            findings: Mutex::new(None),
            consulted: Mutex::default(),
        }
    }

    /// The inputs that have no initializer.
    pub fn inputs(&self) -> &[Port] {
        &self.ports
    }

    /// An entry of the model's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.iter().find(|entry| entry.0 == key).map(|entry| entry.1.as_str())
    }

    /// The metadata, with `newer` entries after it and in place of its own.
    fn metadata_with<'a>(
        &'a self,
        newer: &'a [(String, String)],
    ) -> impl Iterator<Item = &'a (String, String)> {
        self.metadata.iter().filter(|old| newer.iter().all(|new| new.0 != old.0)).chain(newer)
    }

    /// The names and shapes of the tensors that may be saved, in order.
    pub(crate) fn weights(&self) -> impl Iterator<Item = (&str, &[usize])> {
        let weights = self.tensors.iter().filter(|tensor| tensor.is_float_initializer());
        weights.map(|tensor| (&self.names[tensor.name], &*tensor.shape))
    }

    /// Gives one of those other first contents.
    pub(crate) fn start_from(&mut self, name: &str, init: Init) {
        let name = self.names.find(name);
        if let Some(tensor) = self.tensors.iter_mut().find(|tensor| Some(tensor.name) == name) {
            tensor.contents = Contents::Floats(init);
        }
    }

    /// Gives each of those the name that `spell` has for it, which must not be in use.
    pub(crate) fn rename_weights(&mut self, spell: &dyn Fn(&str) -> String) -> error::Result<()> {
        let mut renamed = self.names.table(None);
        for tensor in self.tensors.iter_mut().filter(|tensor| tensor.is_float_initializer()) {
            let name = self.names.intern(&spell(&self.names[tensor.name]))?;
            renamed[std::mem::replace(&mut tensor.name, name)] = Some(name);
        }
        let inputs = self.nodes.iter_mut().flat_map(|node| &mut node.inputs);
        inputs.for_each(|input| *input = renamed[*input].unwrap_or(*input));
        Ok(())
    }

    /// What tells it from other models, apart from its weights. None if its file does.
    pub fn fingerprint(&self) -> Option<u32> {
        self.file_len.is_none().then(|| export::fingerprint(self))
    }

    /// A bound on the heap that this holds, plus the most that `build` or `export` adds to it.
    pub fn heap_bytes(&self) -> u64 {
        footprint::heap_bytes(self) as u64
    }

    /// Gives the last layer behind the first output `classes` outputs and fresh weights, and
    /// returns the names of the tensors that changed.
    pub fn replace_head(&mut self, classes: usize) -> Result<Vec<String>, FormatError> {
        *self.findings() = None;
        head::replace(self, classes).map_err(|fault| fault.within("--classes").in_file(&self.path))
    }

    /// Gives a table other contents, of `[rows, width]`. Only the number of rows may change.
    pub fn refill(
        &mut self,
        table: &str,
        shape: [usize; 2],
        init: Init,
    ) -> Result<(), FormatError> {
        refill::refill(self, table, shape, init).map_err(|fault| fault.in_file(&self.path))
    }

    /// Adds one sample's forward pass to `builder`. Input `i` of the model is column `i`.
    pub fn build(&self, builder: &mut Builder, options: &Options) -> Result<Imported, FormatError> {
        self.lower(builder, options, &[])
    }

    /// As [`Self::build`], with the outputs that only training computes after the others.
    pub fn build_with_auxiliary(
        &self,
        builder: &mut Builder,
        options: &Options,
    ) -> Result<Imported, FormatError> {
        self.lower(builder, options, &self.auxiliary)
    }

    fn lower(
        &self,
        builder: &mut Builder,
        options: &Options,
        auxiliary: &[Declared],
    ) -> Result<Imported, FormatError> {
        let lowered = lower::lower(self, builder, options, auxiliary);
        let (imported, findings) = lowered.map_err(|fault| fault.in_file(&self.path))?;
        *self.findings() = Some(findings);
        Ok(imported)
    }

    /// Writes one self-contained model for inference, with the current contents of `states`.
    ///
    /// The model must have been built, over the same states.
    pub fn export(
        &self,
        out: &mut dyn Write,
        states: &States,
        metadata: &[(String, String)],
        read: ReadState,
    ) -> Result<(), FormatError> {
        let written = export::export(self, Some(out), states, metadata, None, read);
        written.map(drop).map_err(|fault| fault.in_file(&self.path))
    }

    /// As [`Self::export`], but large tensors refer to `weights`, which must stay beside it. That
    /// is a safetensors file of all the model's states.
    pub fn export_beside(
        &self,
        out: &mut dyn Write,
        states: &States,
        metadata: &[(String, String)],
        weights: &Path,
        read: ReadState,
    ) -> Result<(), FormatError> {
        let external = External::open(weights)?;
        let written = export::export(self, Some(out), states, metadata, Some(external), read);
        written.map(drop).map_err(|fault| fault.in_file(&self.path))
    }

    /// How many bytes [`Self::export`] will write.
    pub fn export_len(
        &self,
        states: &States,
        metadata: &[(String, String)],
    ) -> Result<u64, FormatError> {
        let measured = export::export(self, None, states, metadata, None, &mut |_, _, _| Ok(()));
        measured.map_err(|fault| fault.in_file(&self.path))
    }

    /// Whether a graph could not have been built without reading this state.
    pub fn has_consulted(&self, state: &str) -> bool {
        self.consulted().contains(state)
    }

    fn consulted(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.consulted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn findings(&self) -> MutexGuard<'_, Option<Findings>> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
