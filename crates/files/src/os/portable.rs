//! Plain buffered I/O, for systems where the page cache is not charged to the job.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use crate::buffer::{Alignment, Buffer};

pub fn enable_direct(_: &File, _writable: bool) -> Option<(Alignment, Buffer)> {
    None
}

pub fn reopen(path: &Path, _direct: bool, _spare: &mut [u8]) -> io::Result<File> {
    File::open(path)
}

pub fn disable_readahead(_: &File) {}

pub fn evict(_: &File, _offset: u64, _len: usize) {}

pub fn write_back(_: &File) -> io::Result<()> {
    Ok(())
}

pub fn free_bytes(_: &File) -> Option<u64> {
    None
}

pub fn reserve(_: &File, _len: u64) -> io::Result<bool> {
    Ok(false)
}

pub fn is_in_memory(_: &Path) -> io::Result<bool> {
    Ok(false)
}

/// `tempfile` already makes its files private on these systems.
pub fn make_private(_: &File) -> io::Result<()> {
    Ok(())
}

pub fn sync_folder(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
}

pub fn read_at(mut file: &File, out: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek(SeekFrom::Start(offset))?;
    file.read(out)
}

pub fn write_all_at(mut file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}
