//! What a run writes.

use std::fmt;

use serde::Serialize;

use crate::Size;

/// Upper bounds on what a run writes, in bytes. A resumed run counts only what is left of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Writes {
    /// To the swap file: its first filling, the steps and validation.
    pub swap_bytes: u64,
    /// Data that is inflated, decoded or joined before the first step.
    pub data_bytes: u64,
    /// The features of frozen layers, if they are cached on the disk.
    pub feature_bytes: u64,
    /// All checkpoints together.
    pub checkpoint_bytes: u64,
    /// The trained model and the metrics, or the file of outputs.
    pub result_bytes: u64,
}

impl Writes {
    /// All of it.
    pub fn total(&self) -> u64 {
        self.parts().iter().fold(0, |sum, (bytes, _)| sum.saturating_add(*bytes))
    }

    fn parts(&self) -> [(u64, &'static str); 5] {
        [
            (self.swap_bytes, "swap"),
            (self.data_bytes, "unpacked data"),
            (self.feature_bytes, "cached features"),
            (self.checkpoint_bytes, "checkpoints"),
            (self.result_bytes, "results"),
        ]
    }
}

/// The total and its parts, as in `3 GiB (2 GiB of swap, 1 GiB of checkpoints)`.
impl fmt::Display for Writes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().into_iter().filter(|&(bytes, _)| bytes > 0);
        let parts: Vec<_> =
            parts.map(|(bytes, what)| format!("{} of {what}", Size(bytes))).collect();
        write!(out, "{}", Size(self.total()))?;
        if parts.is_empty() { Ok(()) } else { write!(out, " ({})", parts.join(", ")) }
    }
}
