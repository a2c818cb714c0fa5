//! Images: JPEG and PNG files, and IDX stacks.
//!
//! Preparing decodes each image once, by rows, and resizes it into a *record* of bytes with
//! interleaved channels, still in the orientation of its file. Reading a sample then only crops,
//! turns and normalises a record.

mod files;
mod format;
mod framing;
mod idx;
mod jpeg;
mod listing;
mod orientation;
mod png;
mod resize;
mod view;
mod walk;

pub(crate) use files::ImageFiles;
pub(crate) use format::Format;
pub(crate) use idx::IdxImages;

/// Height and width.
type Size = [usize; 2];
