//! Internal to tightfit: the arena, workers and background transfers.

#![expect(unsafe_code, reason = "threads share the arena, and the OS is asked about memory")]

mod executor;
mod float_mode;
pub mod memory;
mod mover;
mod pool;
pub mod speeds;
mod threads;

pub use executor::{Batch, Executor, Feed};

use std::error::Error;
use std::io;

/// Why a run stopped.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The swap file, the arena or a thread failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The source of samples or the taker of results failed.
    #[error(transparent)]
    Feed(Box<dyn Error + Send + Sync>),
    /// The program is faulty.
    #[error(transparent)]
    Program(#[from] tightfit_program::BadOperands),
}
