//! Internal to tightfit: file access that stays out of the page cache.

#![forbid(unsafe_code)]
