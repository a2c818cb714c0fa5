//! Internal to tightfit: data sets, decoding and shuffling.
