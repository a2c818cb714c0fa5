//! Internal to tightfit: the arena, workers and background transfers.
