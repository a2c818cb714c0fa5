//! Each kernel against a naive reference, on every level, tiling and number of workers.

mod conv;
mod harness;
mod map;
mod mask;
mod math;
mod max_pool;
mod moments;
mod random;
mod resample;
mod splice;
