//! Reading an existing file.

use std::fs::{self, File};
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::buffer::Buffer;
use crate::uncached::{Access, Uncached};
use crate::{BUFFER_BYTES, failed, invalid, seek_target};

/// Fetching less than this saves no time.
const SMALLEST_FETCH: usize = 4 << 10;

/// Reads a file through one buffer of [`BUFFER_BYTES`], leaving nothing in the page cache.
///
/// A read that carries on from the buffered range fills the buffer. Any other fetches only the
/// blocks that it needs.
pub struct Reader {
    file: Uncached,
    path: PathBuf,
    len: u64,
    position: u64,
    buffer: Buffer,
    /// The part of the file that `buffer` holds.
    held: std::ops::Range<u64>,
}

impl Reader {
    /// Opens a regular file.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_with(path, Access::Best)
    }

    /// Opens a regular file with the given kind of access.
    pub fn open_with(path: &Path, access: Access) -> io::Result<Self> {
        let open = || {
            // Checked first because opening a pipe would wait for its writer.
            let kind = fs::metadata(path)?.file_type();
            if !kind.is_file() {
                let reason = if kind.is_dir() { "it is a folder" } else { "not a regular file" };
                return Err(invalid(reason));
            }
            let file = File::open(path)?;
            Ok((file.metadata()?.len(), file))
        };
        let (len, file) = open().map_err(|cause| failed("open", path, cause))?;
        let (file, buffer) = Uncached::new(file, access, false);
        Ok(Self { file, path: path.into(), len, position: 0, buffer, held: 0..0 })
    }

    /// The file's length when it was opened.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the file has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The path that the file was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether reads bypass the page cache, as opposed to being evicted from it.
    pub fn is_direct(&self) -> bool {
        self.file.is_direct()
    }

    /// Fills `out` from `offset`, without moving the position that [`Read`] uses.
    pub fn read_exact_at(&mut self, out: &mut [u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < out.len() {
            let bytes = self.bytes_at(offset + done as u64, out.len() - done)?;
            if bytes.is_empty() {
                let end = offset.saturating_add(out.len() as u64);
                let reason = format!("the file ends before byte {end}; it may be truncated");
                let cause = io::Error::new(io::ErrorKind::UnexpectedEof, reason);
                return Err(failed("read", &self.path, cause));
            }
            let count = bytes.len().min(out.len() - done);
            out[done..][..count].copy_from_slice(&bytes[..count]);
            done += count;
        }
        Ok(())
    }

    /// Some bytes from `offset` on, perhaps more or fewer than `wanted`; none at the end.
    fn bytes_at(&mut self, offset: u64, wanted: usize) -> io::Result<&[u8]> {
        if offset >= self.len {
            return Ok(&[]);
        }
        if !self.held.contains(&offset) {
            let sequential = !self.held.is_empty() && offset == self.held.end;
            let wanted = if sequential { BUFFER_BYTES } else { wanted.min(BUFFER_BYTES) };
            let lead = self.file.alignment.lead(offset);
            let start = offset - lead as u64;
            let len = (lead + wanted).next_multiple_of(self.file.alignment.block).min(BUFFER_BYTES);
            self.held = 0..0;
            let count = (self.file.read_at(&mut self.buffer[..len], start))
                .map_err(|cause| failed("read", &self.path, cause))?;
            self.held = start..self.len.min(start + count as u64);
        }
        let (from, to) = (offset - self.held.start, self.held.end - self.held.start);
        Ok(self.buffer.get(from as usize..to as usize).unwrap_or_default())
    }
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let bytes = self.bytes_at(self.position, out.len().max(SMALLEST_FETCH))?;
        let count = bytes.len().min(out.len());
        out[..count].copy_from_slice(&bytes[..count]);
        self.consume(count);
        Ok(count)
    }

    fn read_exact(&mut self, out: &mut [u8]) -> io::Result<()> {
        if out.len() < SMALLEST_FETCH {
            self.fill_buf()?;
        }
        self.read_exact_at(out, self.position)?;
        self.consume(out.len());
        Ok(())
    }
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.bytes_at(self.position, SMALLEST_FETCH)
    }

    fn consume(&mut self, count: usize) {
        self.position += count as u64;
    }
}

impl Seek for Reader {
    fn seek(&mut self, from: SeekFrom) -> io::Result<u64> {
        self.position = seek_target(from, self.position, self.len)
            .map_err(|cause| failed("seek in", &self.path, cause))?;
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sequential_reads_fill_the_buffer() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, vec![0; 8 * BUFFER_BYTES]).unwrap();
        let mut reader = Reader::open(file.path()).unwrap();
        let fetched = |reader: &Reader| (reader.held.end - reader.held.start) as usize;

        reader.read_exact_at(&mut [0; 100], 300_000).unwrap();
        assert!(fetched(&reader) < 100 + 2 * reader.file.alignment.block);
        reader.read_exact_at(&mut [0; 100], reader.held.end).unwrap();
        assert_eq!(fetched(&reader), BUFFER_BYTES);
    }
}
