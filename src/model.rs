//! Which model to use.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::require;

/// A model file, and changes to make to it. Nothing is read until it is used.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Model {
    /// An ONNX file.
    pub path: PathBuf,
    /// A safetensors file whose tensors replace the model's, by name.
    pub weights: Option<PathBuf>,
    /// One shape for each input, where the file leaves extents open. The batch axis may be left
    /// out. The default is the shape of the data.
    pub input_shapes: Vec<Vec<usize>>,
    /// Replaces the last layer with a fresh one that has this many outputs.
    pub classes: Option<usize>,
}

impl Model {
    /// The model in a file, as it is.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), weights: None, input_shapes: Vec::new(), classes: None }
    }

    /// Refuses a `target` for writing that is one of the model's files, or of `others`.
    pub(crate) fn spare_sources(&self, others: &[PathBuf], target: &Path) -> Result<()> {
        let Ok(real) = target.canonicalize() else { return Ok(()) };
        let mut sources = [&self.path].into_iter().chain(&self.weights).chain(others);
        require!(
            !sources.any(|source| source.canonicalize().is_ok_and(|source| source == real)),
            "writing {} would replace its own source; choose another place",
            target.display()
        );
        Ok(())
    }
}
