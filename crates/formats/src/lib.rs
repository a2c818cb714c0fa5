//! Internal to tightfit: model and tensor file formats.
