//! Internal to tightfit: file access that stays out of the page cache.
//!
//! A memory cgroup charges cached pages to the job, so ordinary reads and writes would spend the
//! budget. These types use direct I/O where it works, and otherwise evict what they cached as
//! they go. None allocates once it is open, except to word an error, which names the path.

#![forbid(unsafe_code)]

mod atomic;
mod buffer;
mod log;
#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "os/linux.rs")]
#[cfg_attr(not(any(target_os = "linux", target_os = "android")), path = "os/portable.rs")]
mod os;
mod reader;
mod scratch;
mod set;
mod unaligned;
mod uncached;
mod version;
mod window;

use std::io::{self, SeekFrom};
use std::path::Path;

pub use atomic::AtomicFile;
pub use log::LogFile;
pub use reader::Reader;
pub use scratch::{ScratchFile, check_scratch_dir, default_scratch_dir, free_bytes, is_in_memory};
pub use set::FileSet;
pub use uncached::Access;
pub use version::Snapshot;

/// The size of the one buffer that each open file owns.
pub const BUFFER_BYTES: usize = 128 << 10;

/// A bound on the heap that one open file holds: its buffer, room to align it, and its paths.
pub const HEAP_BYTES: usize = BUFFER_BYTES + buffer::MAX_ALIGNMENT + (12 << 10);

/// A bound on the page cache that one open file occupies where direct I/O does not work.
pub const CACHE_BYTES: usize = uncached::DIRTY_BYTES + 2 * BUFFER_BYTES;

/// Words an error as "cannot ACTION PATH: cause", keeping its kind.
fn failed(action: &str, path: &Path, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot {action} {}: {cause}", path.display()))
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, reason)
}

fn seek_target(from: SeekFrom, position: u64, len: u64) -> io::Result<u64> {
    match from {
        SeekFrom::Start(offset) => Some(offset),
        SeekFrom::Current(delta) => position.checked_add_signed(delta),
        SeekFrom::End(delta) => len.checked_add_signed(delta),
    }
    .ok_or_else(|| invalid("the position is outside the file"))
}
