//! The records of a zip file, read one at a time so that memory does not grow with their number.

use std::io::{self, Read, Seek, SeekFrom};

use tightfit_files::Reader;

use super::stream::read_bytes;
use crate::error::malformed;

const LOCAL: &[u8] = b"PK\x03\x04";
const CENTRAL: &[u8] = b"PK\x01\x02";
const END: &[u8] = b"PK\x05\x06";
const END_64: &[u8] = b"PK\x06\x06";
const LOCATOR_64: &[u8] = b"PK\x06\x07";

const LOCAL_BYTES: usize = 30;
const END_BYTES: usize = 22;
const LOCATOR_BYTES: usize = 20;

/// The extra field that holds what does not fit in 32 bits.
const ZIP64_FIELD: u16 = 1;
/// What a 32-bit number is set to when it is in that field.
const IN_ZIP64_FIELD: u32 = u32::MAX;
const ZIP64_VERSION: [u8; 2] = 45u16.to_le_bytes();

const ENCRYPTED_FLAG: u16 = 1;
const UTF8_FLAG: u16 = 1 << 11;
pub(super) const STORED: u16 = 0;
pub(super) const DEFLATED: u16 = 8;

#[derive(Debug, PartialEq)]
pub(super) struct Member {
    pub name: String,
    pub method: u16,
    pub encrypted: bool,
    pub crc: u32,
    pub len: u64,
    pub packed_len: u64,
    /// Where its local record is.
    pub offset: u64,
}

/// The list of members at the end of the file.
#[derive(Clone, Copy)]
pub(super) struct Directory {
    pub start: u64,
    pub members: u64,
}

/// A little-endian number of `len` bytes.
fn number(record: &[u8], at: usize, len: usize) -> u64 {
    record[at..at + len].iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn read_record<const N: usize>(from: &mut impl Read, signature: &[u8]) -> io::Result<[u8; N]> {
    let record = read_bytes(from)?;
    record.starts_with(signature).then_some(record).ok_or_else(|| malformed("a bad zip record"))
}

fn read_field(from: &mut impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut field = vec![0; len as usize];
    from.read_exact(&mut field)?;
    Ok(field)
}

impl Directory {
    pub fn find(file: &mut Reader) -> io::Result<Self> {
        // A comment of up to 64 KiB may follow the last record.
        let tail_len = file.len().min((LOCATOR_BYTES + END_BYTES) as u64 + u64::from(u16::MAX));
        file.seek(SeekFrom::Start(file.len() - tail_len))?;
        let tail = read_field(file, tail_len)?;
        let end = (tail.windows(END_BYTES).rposition(|record| record.starts_with(END)))
            .ok_or_else(|| malformed("it has no zip directory at its end"))?;
        match tail[..end].last_chunk::<LOCATOR_BYTES>().filter(|r| r.starts_with(LOCATOR_64)) {
            Some(locator) => {
                file.seek(SeekFrom::Start(number(locator, 8, 8)))?;
                let record = read_record::<56>(file, END_64)?;
                Ok(Self { start: number(&record, 48, 8), members: number(&record, 32, 8) })
            }
            None => {
                Ok(Self { start: number(&tail, end + 16, 4), members: number(&tail, end + 10, 2) })
            }
        }
    }

    /// The records that end a file whose central records take `len` bytes.
    pub fn end_records(self, len: u64) -> Vec<u8> {
        let (members, one_disk) = (self.members.to_le_bytes(), 1u32.to_le_bytes());
        let rest_of_record = 44u64.to_le_bytes();
        [
            [END_64, &rest_of_record, &ZIP64_VERSION, &ZIP64_VERSION, &[0; 8]].concat(),
            [members, members, len.to_le_bytes(), self.start.to_le_bytes()].concat(),
            [LOCATOR_64, &[0; 4], &(self.start + len).to_le_bytes(), &one_disk].concat(),
            [END, &[0; 4], &[0xff; 12], &[0; 2]].concat(),
        ]
        .concat()
    }
}

impl Member {
    /// Reads the next central record.
    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let record = read_record::<46>(from, CENTRAL)?;
        let name = String::from_utf8(read_field(from, number(&record, 28, 2))?).unwrap_or_default();
        let extra = read_field(from, number(&record, 30, 2))?;
        read_field(from, number(&record, 32, 2))?;

        let mut wide = zip64_field(&extra).unwrap_or_default();
        let mut widened = |at| match number(&record, at, 4) {
            narrow if narrow != IN_ZIP64_FIELD.into() => Ok(narrow),
            _ => read_bytes(&mut wide).map(u64::from_le_bytes),
        };
        Ok(Self {
            name,
            method: number(&record, 10, 2) as u16,
            encrypted: number(&record, 8, 2) as u16 & ENCRYPTED_FLAG != 0,
            crc: number(&record, 16, 4) as u32,
            len: widened(24)?,
            packed_len: widened(20)?,
            offset: widened(42)?,
        })
    }

    /// Where the member's bytes start, having checked that they end within the file.
    pub fn data_start(&self, file: &mut Reader) -> io::Result<u64> {
        file.seek(SeekFrom::Start(self.offset))?;
        let record = read_record::<LOCAL_BYTES>(file, LOCAL)?;
        let start = file.stream_position()? + number(&record, 26, 2) + number(&record, 28, 2);
        if start.saturating_add(self.packed_len) > file.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(start)
    }

    pub fn local_record(&self) -> Vec<u8> {
        let extra = zip64_extra(&[self.len, self.packed_len]);
        [LOCAL, &self.shared_fields(&extra), self.name.as_bytes(), &extra].concat()
    }

    pub fn central_record(&self) -> Vec<u8> {
        let extra = zip64_extra(&[self.len, self.packed_len, self.offset]);
        let (shared, offset) = (self.shared_fields(&extra), IN_ZIP64_FIELD.to_le_bytes());
        [CENTRAL, &ZIP64_VERSION, &shared, &[0; 10], &offset, self.name.as_bytes(), &extra].concat()
    }

    /// Sizes are always written as zip64, so that small files exercise what large ones need.
    fn shared_fields(&self, extra: &[u8]) -> Vec<u8> {
        let start_of_1980 = [0, 0, 0x21, 0];
        [
            &ZIP64_VERSION[..],
            &UTF8_FLAG.to_le_bytes(),
            &self.method.to_le_bytes(),
            &start_of_1980,
            &self.crc.to_le_bytes(),
            &IN_ZIP64_FIELD.to_le_bytes(),
            &IN_ZIP64_FIELD.to_le_bytes(),
            &(self.name.len() as u16).to_le_bytes(),
            &(extra.len() as u16).to_le_bytes(),
        ]
        .concat()
    }
}

fn zip64_field(mut extra: &[u8]) -> Option<&[u8]> {
    loop {
        let (head, rest) = extra.split_at_checked(4)?;
        let (field, rest) = rest.split_at_checked(number(head, 2, 2) as usize)?;
        if number(head, 0, 2) == ZIP64_FIELD.into() {
            return Some(field);
        }
        extra = rest;
    }
}

fn zip64_extra(numbers: &[u64]) -> Vec<u8> {
    let head = [ZIP64_FIELD, size_of_val(numbers) as u16].map(u16::to_le_bytes);
    head.into_iter().flatten().chain(numbers.iter().flat_map(|n| n.to_le_bytes())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_offsets_past_4_gib_survive() {
        let member = Member {
            name: "x.npy".into(),
            method: DEFLATED,
            encrypted: false,
            crc: 7,
            len: 9 << 32,
            packed_len: 5 << 32,
            offset: 3 << 32,
        };
        assert_eq!(Member::read(&mut &member.central_record()[..]).unwrap(), member);
    }
}
