//! A file of lines that others may follow while it grows.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{failed, os};

/// How much may be appended before it is written back and evicted.
const WINDOW_BYTES: u64 = 64 << 10;

/// An append-only file that one process at a time may hold.
pub struct LogFile {
    file: File,
    path: PathBuf,
    len: u64,
    synced: u64,
}

impl LogFile {
    /// Opens or creates the file. If another process holds it, the error's kind is `WouldBlock`.
    pub fn open(path: &Path) -> io::Result<Self> {
        let open = || {
            let file = OpenOptions::new().create(true).append(true).open(path)?;
            // Some file systems have no locks, which is no reason to refuse them.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Err(io::Error::new(io::ErrorKind::WouldBlock, "another run is using it"));
            }
            let len = file.metadata()?.len();
            Ok(Self { file, path: path.into(), len, synced: len })
        };
        open().map_err(|cause| failed("open", path, cause))
    }

    /// Drops everything after the first `len` bytes.
    pub fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.len = self.len.min(len);
        self.synced = self.len;
        self.file.set_len(self.len).map_err(|cause| failed("shorten", &self.path, cause))
    }

    /// Adds bytes at the end, where readers see them at once.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).map_err(|cause| failed("write", &self.path, cause))?;
        self.len += bytes.len() as u64;
        if self.len - self.synced >= WINDOW_BYTES {
            self.sync()?;
        }
        Ok(())
    }

    /// Makes the contents durable, and returns their length.
    pub fn sync(&mut self) -> io::Result<u64> {
        let synced = self.file.sync_data().and_then(|()| os::write_back(&self.file));
        synced.map_err(|cause| failed("write", &self.path, cause))?;
        self.synced = self.len;
        Ok(self.len)
    }
}
