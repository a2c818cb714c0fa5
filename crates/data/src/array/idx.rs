//! The IDX header of MNIST and its kin: two zeros, a type, a rank, and big-endian extents.

use std::io::{self, BufRead, Read};
use std::path::Path;

use tightfit_files::Reader;

use super::element::Number;
use super::stream::read_bytes;
use super::{Array, Element, Header, MAX_RANK, Origin, Packing, Region, Stream};
use crate::DataError;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// Whether a file that starts so is IDX, or gzipped and so can be nothing else that is supported.
pub(crate) fn recognises(start: &[u8]) -> bool {
    start.starts_with(GZIP_MAGIC) || start.first_chunk().copied().and_then(parse_magic).is_some()
}

pub(crate) fn open(path: &Path) -> Result<Array, DataError> {
    let origin = Origin { path: path.into(), member: None };
    let mut file = Reader::open(path)?;
    let gzipped = file.fill_buf()?.starts_with(GZIP_MAGIC);
    let region = Region::whole(&file, if gzipped { Packing::Gzip } else { Packing::Plain });
    match read_header(&mut Stream::new(file, region)?) {
        Ok(Some(header)) => Array::new(origin, region, header),
        Ok(None) if gzipped => {
            Err(DataError::bad(format!("{origin} is gzipped but is not IDX; unpack it first")))
        }
        Ok(None) => Err(DataError::corrupt(origin, "it does not start as IDX does")),
        Err(cause) => Err(DataError::reading(origin, cause)),
    }
}

fn read_header(from: &mut impl Read) -> io::Result<Option<Header>> {
    let Some((number, rank)) = parse_magic(read_bytes(from)?) else { return Ok(None) };
    let extents = (0..rank).map(|_| Ok(u32::from_be_bytes(read_bytes(from)?) as usize));
    Ok(Some(Header {
        len: 4 + 4 * rank as u64,
        element: Element { number, big_endian: true },
        extents: extents.collect::<io::Result<_>>()?,
    }))
}

fn parse_magic(magic: [u8; 4]) -> Option<(Number, usize)> {
    let [0, 0, code, rank] = magic else { return None };
    let number = match code {
        0x08 => Number::Pixel,
        0x09 => Number::I8,
        0x0b => Number::I16,
        0x0c => Number::I32,
        0x0d => Number::F32,
        0x0e => Number::F64,
        _ => return None,
    };
    (1..=MAX_RANK).contains(&rank.into()).then_some((number, rank.into()))
}
