//! Streaming float32 arrays into an `.npz` or `.npy` file.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tightfit_files::{AtomicFile, ScratchFile};

use super::npy;
use super::zip::{Directory, Member, STORED};
use crate::DataError;

const CHUNK_BYTES: usize = 32 << 10;

/// Writes arrays whose shapes are known beforehand. The file appears only when it is finished.
///
/// The first array goes straight to the file. Others wait in a scratch file, since alternating
/// between distant places would rewrite a whole buffer for each append.
pub struct NpzWriter {
    path: PathBuf,
    file: AtomicFile,
    is_archive: bool,
    spool: Option<ScratchFile>,
    arrays: Vec<Pending>,
}

struct Pending {
    name: String,
    header: Vec<u8>,
    crc: crc32fast::Hasher,
    bytes: u64,
    written_bytes: u64,
    /// Gathers small appends, which would each cost a transfer.
    chunk: Vec<u8>,
    spool_start: u64,
}

impl Pending {
    fn missing_values(&self) -> u64 {
        (self.bytes - self.written_bytes - self.chunk.len() as u64) / 4
    }

    fn member(&self, offset: u64) -> Member {
        let len = self.header.len() as u64 + self.bytes;
        let (name, crc) = (format!("{}.npy", self.name), self.crc.clone().finalize());
        Member { name, method: STORED, encrypted: false, crc, len, packed_len: len, offset }
    }
}

impl NpzWriter {
    /// A bound on the heap that writing `arrays` arrays takes, given names of up to 1 KiB.
    pub fn heap_bytes(arrays: usize) -> u64 {
        (arrays.clamp(1, 2) * tightfit_files::HEAP_BYTES + arrays * (CHUNK_BYTES + (8 << 10)))
            as u64
    }

    /// Starts a file of `arrays`, each a name and a full shape. A path that ends in `.npy` takes
    /// one array and gets that format. `scratch_dir` is used only for two or more.
    pub fn create(
        path: &Path,
        arrays: &[(String, Vec<usize>)],
        scratch_dir: &Path,
    ) -> Result<Self, DataError> {
        let refuse = |why: &str| DataError::bad(format!("cannot write {}: {why}", path.display()));
        let is_archive = !path.extension().is_some_and(|end| end.eq_ignore_ascii_case("npy"));
        if !is_archive && arrays.len() != 1 {
            let count = arrays.len();
            return Err(refuse(&format!(".npy holds one array, not {count}; name an .npz file")));
        }
        let mut pending: Vec<Pending> = Vec::with_capacity(arrays.len());
        let mut spooled = 0u64;
        for (name, shape) in arrays {
            if name.len() > usize::from(u16::MAX) - 4 || pending.iter().any(|p| p.name == *name) {
                return Err(refuse(&format!("the name '{name:.200}' is repeated or too long")));
            }
            let bytes = (shape.iter().try_fold(4u64, |bytes, &e| bytes.checked_mul(e as u64)))
                .ok_or_else(|| refuse(&format!("'{name}' is too large")))?;
            let header = npy::f32_header(shape);
            let mut crc = crc32fast::Hasher::new();
            crc.update(&header);
            let (name, chunk, spool_start) =
                (name.clone(), Vec::with_capacity(CHUNK_BYTES), spooled);
            spooled = spooled.saturating_add(if pending.is_empty() { 0 } else { bytes });
            pending.push(Pending {
                name,
                header,
                crc,
                bytes,
                written_bytes: 0,
                chunk,
                spool_start,
            });
        }

        let mut file = AtomicFile::create(path)?;
        let spool = (spooled > 0).then(|| ScratchFile::create(scratch_dir, spooled)).transpose()?;
        if let Some(first) = pending.first() {
            if is_archive {
                file.write_all(&first.member(0).local_record())?;
            }
            file.write_all(&first.header)?;
        }
        Ok(Self { path: path.into(), file, is_archive, spool, arrays: pending })
    }

    /// Adds the next values of an array, by its place in the list. Never allocates.
    pub fn append(&mut self, array: usize, mut values: &[f32]) -> Result<(), DataError> {
        if self.arrays.get(array).is_none_or(|p| p.missing_values() < values.len() as u64) {
            let path = self.path.display();
            return Err(DataError::failed(format!("too many values for array {array} of {path}")));
        }
        while !values.is_empty() {
            let pending = &mut self.arrays[array];
            let room = (CHUNK_BYTES - pending.chunk.len()) / 4;
            let (now, later) = values.split_at(room.min(values.len()));
            pending.chunk.extend(now.iter().flat_map(|value| value.to_le_bytes()));
            if now.len() == room || pending.missing_values() == 0 {
                self.write_chunk(array)?;
            }
            values = later;
        }
        Ok(())
    }

    fn write_chunk(&mut self, array: usize) -> io::Result<()> {
        let Pending { chunk, crc, written_bytes, spool_start, .. } = &mut self.arrays[array];
        match &mut self.spool {
            Some(spool) if array > 0 => spool.write_all_at(chunk, *spool_start + *written_bytes)?,
            _ => self.file.write_all(chunk)?,
        }
        crc.update(chunk);
        *written_bytes += chunk.len() as u64;
        chunk.clear();
        Ok(())
    }

    /// Checks that every array is complete, and puts the file in place.
    pub fn finish(mut self) -> Result<(), DataError> {
        if let Some(short) = self.arrays.iter().find(|array| array.written_bytes < array.bytes) {
            return Err(DataError::failed(format!(
                "array '{}' of {} lacks {} of its {} values",
                short.name,
                self.path.display(),
                short.missing_values(),
                short.bytes / 4
            )));
        }
        if self.is_archive {
            self.complete_archive()?;
        }
        Ok(self.file.commit()?)
    }

    fn complete_archive(&mut self) -> io::Result<()> {
        let mut members = Vec::with_capacity(self.arrays.len());
        members.extend(self.arrays.first().map(|first| first.member(0)));
        for array in self.arrays.iter_mut().skip(1) {
            let member = array.member(self.file.stream_position()?);
            self.file.write_all(&member.local_record())?;
            self.file.write_all(&array.header)?;
            members.push(member);
            let Some(spool) = &mut self.spool else { continue };
            for done in (0..array.bytes).step_by(CHUNK_BYTES) {
                array.chunk.resize((array.bytes - done).min(CHUNK_BYTES as u64) as usize, 0);
                spool.read_exact_at(&mut array.chunk, array.spool_start + done)?;
                self.file.write_all(&array.chunk)?;
            }
        }

        let directory =
            Directory { start: self.file.stream_position()?, members: members.len() as u64 };
        for member in &members {
            self.file.write_all(&member.central_record())?;
        }
        let len = self.file.stream_position()? - directory.start;
        self.file.write_all(&directory.end_records(len))?;

        // The first record was written before its checksum was known.
        self.file.seek(SeekFrom::Start(0))?;
        members.first().map_or(Ok(()), |first| self.file.write_all(&first.local_record()))
    }
}
