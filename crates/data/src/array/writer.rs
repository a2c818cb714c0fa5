//! Streaming float32 arrays into an `.npz` or `.npy` file.

use std::io;
use std::path::{Path, PathBuf};

use crc32fast::Hasher;
use tightfit_files::{AtomicFile, BUFFER_BYTES};

use super::npy;
use super::zip::{Directory, Member, STORED};
use crate::DataError;

const LANE_BYTES: usize = 32 << 10;

/// An array that is to be written.
pub struct ArraySpec {
    /// Its name in an archive.
    pub name: String,
    /// Its full shape.
    pub shape: Vec<usize>,
    /// At how many places it is written by turns. Each has a buffer.
    pub lanes: usize,
}

/// Writes arrays whose shapes are known beforehand, in any order, each value straight to its
/// final place. The file appears only when it is finished.
pub struct NpzWriter {
    path: PathBuf,
    file: AtomicFile,
    is_archive: bool,
    arrays: Vec<Pending>,
}

struct Pending {
    /// Its checksum covers what has reached the file.
    member: Member,
    header: Vec<u8>,
    /// Where its values start and end in the file.
    start: u64,
    end: u64,
    missing: u64,
    lanes: Box<[Lane]>,
}

/// Gathers runs that follow one another, which would each cost a transfer.
struct Lane {
    /// Where `bytes` belong in the file.
    offset: u64,
    bytes: Vec<u8>,
}

impl NpzWriter {
    /// A bound on the heap for `arrays` arrays with `lanes` in all, given names of up to 1 KiB.
    pub fn heap_bytes(arrays: usize, lanes: usize) -> u64 {
        (tightfit_files::HEAP_BYTES + arrays * (8 << 10) + lanes * (LANE_BYTES + 64)) as u64
    }

    /// Starts a file and reserves its space. A path that ends in `.npy` takes one array and gets
    /// that format.
    pub fn create(path: &Path, arrays: &[ArraySpec]) -> Result<Self, DataError> {
        let refuse = |why: &str| DataError::bad(format!("cannot write {}: {why}", path.display()));
        let is_archive = !path.extension().is_some_and(|end| end.eq_ignore_ascii_case("npy"));
        if !is_archive && arrays.len() != 1 {
            let count = arrays.len();
            return Err(refuse(&format!(".npy holds one array, not {count}; name an .npz file")));
        }
        let (mut pending, mut end) = (Vec::with_capacity(arrays.len()), 0);
        for (index, spec @ ArraySpec { name, .. }) in arrays.iter().enumerate() {
            let repeated = arrays[..index].iter().any(|earlier| earlier.name == *name);
            if name.len() > usize::from(u16::MAX) - 4 || repeated {
                return Err(refuse(&format!("the name '{name:.200}' is repeated or too long")));
            }
            let array = Pending::new(spec, end, is_archive)
                .ok_or_else(|| refuse(&format!("'{name}' is too large")))?;
            end = array.end;
            pending.push(array);
        }
        let mut file = AtomicFile::create(path)?;
        file.reserve(end)?;
        Ok(Self { path: path.into(), file, is_archive, arrays: pending })
    }

    /// Writes an array's values from element `first` on. Each must be written once.
    ///
    /// This is fast if it carries on from the lane's last write. It never allocates.
    pub fn write(
        &mut self,
        array: usize,
        lane: usize,
        first: u64,
        values: &[f32],
    ) -> Result<(), DataError> {
        const { assert!(cfg!(target_endian = "little"), "floats are stored as they are in memory") };
        let (pending, len) = (&mut self.arrays[array], values.len() as u64);
        if len > pending.missing || first.saturating_add(len) > (pending.end - pending.start) / 4 {
            let path = self.path.display();
            return Err(DataError::failed(format!("too many values for array {array} of {path}")));
        }
        pending.missing -= len;
        let offset = pending.start + 4 * first;
        Ok(pending.write(&mut self.file, lane, offset, bytemuck::cast_slice(values))?)
    }

    /// Checks that every array is complete, and puts the file in place.
    pub fn finish(mut self) -> Result<(), DataError> {
        if let Some(short) = self.arrays.iter().find(|array| array.missing > 0) {
            return Err(DataError::failed(format!(
                "array '{}' of {} lacks {} of its {} values",
                short.member.name,
                self.path.display(),
                short.missing,
                (short.end - short.start) / 4
            )));
        }
        for array in &mut self.arrays {
            (0..array.lanes.len()).try_for_each(|lane| array.flush(&mut self.file, lane))?;
            let record = if self.is_archive { array.member.local_record() } else { Vec::new() };
            self.file.write_all_at(&[&record[..], &array.header].concat(), array.member.offset)?;
        }
        if self.is_archive {
            let start = self.arrays.last().map_or(0, |last| last.end);
            let mut records: Vec<u8> =
                self.arrays.iter().flat_map(|array| array.member.central_record()).collect();
            let directory = Directory { start, members: self.arrays.len() as u64 };
            records.extend(directory.end_records(records.len() as u64));
            self.file.write_all_at(&records, start)?;
        }
        Ok(self.file.commit()?)
    }
}

impl Pending {
    /// An array whose records start at `offset`; None if it is too large.
    fn new(spec: &ArraySpec, offset: u64, is_archive: bool) -> Option<Self> {
        let bytes = spec.shape.iter().try_fold(4u64, |bytes, &e| bytes.checked_mul(e as u64))?;
        let header = npy::f32_header(&spec.shape);
        let len = bytes.checked_add(header.len() as u64)?;
        let (name, crc) = (format!("{}.npy", spec.name), crc_share(&header, bytes));
        let member =
            Member { name, method: STORED, encrypted: false, crc, len, packed_len: len, offset };
        let record = if is_archive { member.local_record().len() as u64 } else { 0 };
        let end = offset.checked_add(record)?.checked_add(len)?;
        let lane = |_| Lane { offset: 0, bytes: Vec::with_capacity(LANE_BYTES) };
        let lanes = (0..spec.lanes).map(lane).collect();
        Some(Self { member, header, start: end - bytes, end, missing: bytes / 4, lanes })
    }

    /// Transfers end at multiples of a lane's size, so that few share a block.
    fn write(
        &mut self,
        file: &mut AtomicFile,
        index: usize,
        mut offset: u64,
        mut bytes: &[u8],
    ) -> io::Result<()> {
        let lane = &self.lanes[index];
        if lane.offset + lane.bytes.len() as u64 != offset {
            self.flush(file, index)?;
        }
        while !bytes.is_empty() {
            let lead = (offset % LANE_BYTES as u64) as usize;
            let mut count = bytes.len().min(LANE_BYTES - lead);
            if lead == 0 && bytes.len() >= BUFFER_BYTES {
                count = bytes.len() - bytes.len() % LANE_BYTES;
                self.member.crc ^= crc_share(&bytes[..count], self.end - offset - count as u64);
                file.write_all_at(&bytes[..count], offset)?;
            } else {
                let lane = &mut self.lanes[index];
                lane.offset = offset - lane.bytes.len() as u64;
                lane.bytes.extend_from_slice(&bytes[..count]);
                if lead + count == LANE_BYTES {
                    self.flush(file, index)?;
                }
            }
            bytes = &bytes[count..];
            offset += count as u64;
        }
        Ok(())
    }

    fn flush(&mut self, file: &mut AtomicFile, index: usize) -> io::Result<()> {
        let Lane { offset, bytes } = &mut self.lanes[index];
        if !bytes.is_empty() {
            self.member.crc ^= crc_share(bytes, self.end - *offset - bytes.len() as u64);
            file.write_all_at(bytes, *offset)?;
            bytes.clear();
        }
        Ok(())
    }
}

/// The share of a message's CRC that is due to `part`, after which `following` bytes come.
///
/// A CRC is linear: it is the XOR of the shares of any parts that cover the message once.
fn crc_share(part: &[u8], following: u64) -> u32 {
    let mut share = Hasher::new();
    share.update(part);
    share.combine(&Hasher::new_with_initial_len(0, following));
    share.finalize()
}
