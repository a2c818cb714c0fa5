//! Reading part of a file from start to end, inflating and checking it on the way.

use std::io::{self, Read, Seek, SeekFrom};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder};
use tightfit_files::Reader;

use crate::error::malformed;
use crate::store::WINDOW_BYTES;

/// Deflate cannot expand its input by more than this.
pub(crate) const MAX_INFLATION: u64 = 1032;

/// The inflater's state, and the three fields of 64 KiB that a gzip header may have, growing.
const INFLATER_BYTES: usize = (48 + 4 * 64) << 10;

/// The heap that reading a header, or scanning an array, takes while it lasts.
pub(crate) const STREAMING_BYTES: u64 =
    (tightfit_files::HEAP_BYTES + INFLATER_BYTES + WINDOW_BYTES) as u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Packing {
    Plain,
    Deflate { inflated_len: u64 },
    Gzip,
}

/// The bytes of a file that hold one array, with its header.
#[derive(Clone, Copy, Debug)]
pub(super) struct Region {
    pub start: u64,
    pub len: u64,
    pub packing: Packing,
    /// Of the unpacked bytes. Gzip carries its own.
    pub crc: Option<u32>,
}

impl Region {
    pub fn whole(file: &Reader, packing: Packing) -> Self {
        Self { start: 0, len: file.len(), packing, crc: None }
    }

    /// Whether unpacking might give exactly `len` bytes.
    pub fn could_hold(self, len: u64) -> bool {
        let reachable = len / MAX_INFLATION <= self.len;
        match self.packing {
            Packing::Plain => len == self.len,
            Packing::Deflate { inflated_len } => len == inflated_len && reachable,
            Packing::Gzip => reachable,
        }
    }
}

pub(super) struct Stream<'a> {
    unpacked: Box<dyn Read + 'a>,
    crc: crc32fast::Hasher,
    expected_crc: Option<u32>,
}

impl<'a> Stream<'a> {
    pub fn new(mut file: impl io::BufRead + Seek + 'a, region: Region) -> io::Result<Self> {
        file.seek(SeekFrom::Start(region.start))?;
        let packed = file.take(region.len);
        let unpacked: Box<dyn Read> = match region.packing {
            Packing::Plain => Box::new(packed),
            Packing::Deflate { .. } => Box::new(DeflateDecoder::new(packed)),
            Packing::Gzip => Box::new(MultiGzDecoder::new(packed)),
        };
        Ok(Self { unpacked, crc: crc32fast::Hasher::new(), expected_crc: region.crc })
    }

    pub fn skip(&mut self, len: u64) -> io::Result<()> {
        io::copy(&mut self.take(len), &mut io::sink()).map(drop)
    }

    /// Checks that nothing is left, and that what was read has the right checksum.
    pub fn finish(mut self) -> io::Result<()> {
        if self.read(&mut [0])? > 0 {
            return Err(malformed("it holds more than its header says"));
        }
        match self.expected_crc {
            Some(crc) if crc != self.crc.finalize() => Err(malformed("its checksum is wrong")),
            _ => Ok(()),
        }
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.unpacked.read(out)?;
        if self.expected_crc.is_some() {
            self.crc.update(&out[..count]);
        }
        Ok(count)
    }
}

pub(super) fn read_bytes<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}
