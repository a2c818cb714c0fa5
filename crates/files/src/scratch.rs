//! Nameless files for swap and prepared data.

use std::io;
use std::path::{Path, PathBuf};

use crate::buffer::Buffer;
use crate::uncached::{Access, Uncached};
use crate::{BUFFER_BYTES, failed, invalid, os};

/// A private file on a disk, with no name, so that it is gone however the process ends.
///
/// Transfers take any offset, length and address. Large ones go straight between the disk and the
/// caller's memory, and only their edges bounce through a buffer. The exception is a write whose
/// address and offset are not aligned alike. Bytes never written read as zeros.
pub struct ScratchFile {
    file: Uncached,
    dir: PathBuf,
    len: u64,
    bounce: Buffer,
}

impl ScratchFile {
    /// Reserves `len` bytes in `dir`, which must be on a disk.
    pub fn create(dir: &Path, len: u64) -> io::Result<Self> {
        Self::create_with(dir, len, Access::Best)
    }

    /// As [`ScratchFile::create`], with the given kind of access.
    pub fn create_with(dir: &Path, len: u64, access: Access) -> io::Result<Self> {
        let file = nameless_file(dir).map_err(|cause| failed("swap to", dir, cause))?;
        let (file, bounce) = Uncached::new(file, access, true);
        let mut scratch = Self { file, dir: dir.into(), len, bounce };
        scratch.reserve().map_err(|cause| {
            let remedy = "free some space there, or pass --swap-dir with a folder on another disk";
            let cause = io::Error::new(cause.kind(), format!("{cause}; {remedy}"));
            failed(&format!("reserve {len} bytes of swap in"), dir, cause)
        })?;
        Ok(scratch)
    }

    /// Claims the blocks, so that a full disk shows now and not in mid-run.
    fn reserve(&mut self) -> io::Result<()> {
        // Asked first, because a claim that fails fills the disk for everyone until it does.
        if let Some(free) = os::free_bytes(&self.file.file).filter(|&free| free < self.len) {
            let reason = format!("the disk has only {free} bytes free");
            return Err(io::Error::new(io::ErrorKind::StorageFull, reason));
        }
        if self.len > 0 && !os::reserve(&self.file.file, self.len)? {
            self.bounce.fill(0);
            for offset in (0..self.len).step_by(BUFFER_BYTES) {
                self.file.write_all_at(&self.bounce, offset)?;
            }
        }
        Ok(())
    }

    /// The folder that it is in.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The reserved length, or the end of the furthest write if that is more.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether nothing is reserved or written.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether transfers bypass the page cache, as opposed to being evicted from it.
    pub fn is_direct(&self) -> bool {
        self.file.is_direct()
    }

    /// Transfers whose offset, length and address are multiples of this need no bounce.
    pub fn alignment(&self) -> usize {
        self.file.alignment.block.max(self.file.alignment.address)
    }

    /// Fills `out` from `offset`.
    pub fn read_exact_at(&mut self, out: &mut [u8], offset: u64) -> io::Result<()> {
        self.read(out, offset).map_err(|cause| failed("read the swap file in", &self.dir, cause))
    }

    /// Writes `bytes` at `offset`, growing the file if need be.
    pub fn write_all_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write(bytes, offset)
            .map_err(|cause| failed("write the swap file in", &self.dir, cause))
    }

    fn read(&mut self, mut out: &mut [u8], mut offset: u64) -> io::Result<()> {
        if offset.saturating_add(out.len() as u64) > self.len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        while !out.is_empty() {
            let in_place = out.len() > BUFFER_BYTES
                || self.file.alignment.aligned_len(out, offset) == out.len();
            let mut count = if in_place { self.file.read_in_place(out, offset)? } else { 0 };
            if count == 0 {
                let span = self.span(out.len(), offset);
                count = span.count;
                self.file.read_padded_at(&mut self.bounce[..span.len], span.start)?;
                out[..count].copy_from_slice(&self.bounce[span.lead..][..count]);
            }
            out = &mut out[count..];
            offset += count as u64;
        }
        Ok(())
    }

    fn write(&mut self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut count = self.file.alignment.aligned_len(bytes, offset);
            if count > 0 {
                self.file.write_all_at(&bytes[..count], offset)?;
            } else {
                let span = self.span(self.unaligned_len(bytes, offset), offset);
                count = span.count;
                self.load_edges(&span)?;
                self.bounce[span.lead..][..count].copy_from_slice(&bytes[..count]);
                self.file.write_all_at(&self.bounce[..span.len], span.start)?;
            }
            bytes = &bytes[count..];
            offset += count as u64;
            self.len = self.len.max(offset);
        }
        Ok(())
    }

    /// How much of a write is to bounce: its edge, if much that is aligned follows.
    fn unaligned_len(&self, bytes: &[u8], offset: u64) -> usize {
        let alignment = self.file.alignment;
        let edge = (alignment.block - alignment.lead(offset)).min(bytes.len());
        let aligned = alignment.aligned_len(&bytes[edge..], offset + edge as u64);
        if aligned >= BUFFER_BYTES { edge } else { bytes.len() }
    }

    fn span(&self, wanted: usize, offset: u64) -> Span {
        let lead = self.file.alignment.lead(offset);
        let count = wanted.min(BUFFER_BYTES - lead);
        let len = (lead + count).next_multiple_of(self.file.alignment.block);
        Span { start: offset - lead as u64, len, lead, count }
    }

    /// Reads the blocks that a write covers only in part.
    fn load_edges(&mut self, span: &Span) -> io::Result<()> {
        let block = self.file.alignment.block;
        let last = span.len - block;
        if span.lead > 0 {
            self.file.read_padded_at(&mut self.bounce[..block], span.start)?;
        }
        if span.lead + span.count < span.len && (last > 0 || span.lead == 0) {
            self.file.read_padded_at(&mut self.bounce[last..span.len], span.start + last as u64)?;
        }
        Ok(())
    }
}

/// Whole blocks, `len` bytes from `start`, in which `count` wanted bytes follow `lead` others.
struct Span {
    start: u64,
    len: usize,
    lead: usize,
    count: usize,
}

fn nameless_file(dir: &Path) -> io::Result<std::fs::File> {
    if os::is_in_memory(dir)? {
        return Err(invalid(
            "it is in memory (tmpfs or ramfs), which counts against the budget; \
             pass --swap-dir with a folder on a disk",
        ));
    }
    let file = tempfile::tempfile_in(dir)?;
    os::make_private(&file)?;
    Ok(file)
}

/// Checks that a [`ScratchFile`] can be made in `dir`, without writing to one.
pub fn check_scratch_dir(dir: &Path) -> io::Result<()> {
    nameless_file(dir).map(drop).map_err(|cause| failed("swap to", dir, cause))
}

/// The space that is free in `dir`, where the system tells it.
pub fn free_bytes(dir: &Path) -> Option<u64> {
    os::free_bytes(&nameless_file(dir).ok()?)
}

/// Whether files in an existing folder are held in memory, as on tmpfs.
pub fn is_in_memory(dir: &Path) -> bool {
    os::is_in_memory(dir).unwrap_or(false)
}

/// The first of `TMPDIR`, `/var/tmp`, `/tmp` and the current folder that is writable and on a disk.
pub fn default_scratch_dir() -> io::Result<PathBuf> {
    let preferred =
        if cfg!(unix) { std::env::var_os("TMPDIR") } else { Some(std::env::temp_dir().into()) };
    let preferred = preferred.filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let others = ["/var/tmp", "/tmp", "."].map(PathBuf::from);
    preferred.into_iter().chain(others).find(|dir| nameless_file(dir).is_ok()).ok_or_else(|| {
        invalid(
            "none of TMPDIR, /var/tmp, /tmp and the current folder is writable and on a disk; \
             pass --swap-dir with a folder that is",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_transfers_bounce_only_their_edges() {
        let mut file = ScratchFile::create(&default_scratch_dir().unwrap(), 1 << 20).unwrap();
        let (mut memory, edges) = (vec![7; 1 << 20], 4 * file.alignment());
        let aligned = memory.as_ptr().align_offset(file.alignment());
        file.write_all_at(&memory[aligned + 12..][..500_001], 12).unwrap();
        file.read_exact_at(&mut memory[aligned + 4..][..400_001], 77).unwrap();
        assert!(memory.iter().all(|&byte| byte == 7));
        assert!(!file.bounce[edges..].contains(&7));
    }
}
