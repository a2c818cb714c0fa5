//! Internal to tightfit: fusion, tiling, swapping, offsets and the plan checker.
