//! `tightfit._native`: each job with its settings as flags, and its result as JSON.

#![cfg(feature = "module")]
#![forbid(unsafe_code)]

mod arrays;
mod columns;
mod given;
mod jobs;
mod listener;
mod spool;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::jobs::{
        evaluate, evaluation_settings, generate, plan, profile, run, scratch_dir, train, write,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
