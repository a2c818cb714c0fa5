//! NumPy's `.npy` header: a Python dictionary of type, order and shape.

use std::io::{self, Read};
use std::path::Path;

use tightfit_files::Reader;

use super::element::Number;
use super::stream::read_bytes;
use super::{Array, Element, Header, MAX_RANK, Origin, Packing, Region, Stream};
use crate::DataError;
use crate::error::malformed;

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// The most that NumPy itself loads by default.
const MAX_DICTIONARY_BYTES: u32 = 10_000;

pub(crate) fn open(path: &Path) -> Result<Array, DataError> {
    let mut file = Reader::open(path)?;
    let region = Region::whole(&file, Packing::Plain);
    read(&mut file, Origin { path: path.into(), member: None }, region)
}

pub(super) fn read(file: &mut Reader, origin: Origin, region: Region) -> Result<Array, DataError> {
    let (dictionary, len) = read_dictionary(&mut Stream::new(file, region)?)
        .map_err(|cause| DataError::reading(&origin, cause))?;
    let (descr, fortran_order, extents) = parse(&dictionary)
        .ok_or_else(|| DataError::corrupt(&origin, "its header cannot be understood"))?;
    let element = element(descr).ok_or_else(|| {
        let kind = match descr.trim_start_matches(['<', '>', '|']).chars().next() {
            Some('O') => "Python objects",
            Some('S' | 'U') => "strings",
            Some('c') => "complex numbers",
            Some('[') => "records",
            _ => &format!("values of type {descr}"),
        };
        DataError::bad(format!(
            "{origin} holds {kind}; save it as booleans, integers or floats of up to 64 bits"
        ))
    })?;
    if fortran_order && extents.iter().filter(|&&extent| extent > 1).count() > 1 {
        return Err(DataError::bad(format!(
            "{origin} is in Fortran order, which scatters each sample over the file; \
             save numpy.ascontiguousarray(x) instead"
        )));
    }
    Array::new(origin, region, Header { len, element, extents })
}

/// Also returns the length of the whole header.
fn read_dictionary(from: &mut impl Read) -> io::Result<(String, u64)> {
    let (len, prefix) = match read_bytes::<8>(from)?.strip_prefix(MAGIC) {
        Some([1, _]) => (u16::from_le_bytes(read_bytes(from)?).into(), 10),
        Some([2 | 3, _]) => (u32::from_le_bytes(read_bytes(from)?), 12),
        _ => return Err(malformed("it does not start as .npy versions 1 to 3 do")),
    };
    if len > MAX_DICTIONARY_BYTES {
        return Err(malformed("its header is too long"));
    }
    let mut dictionary = vec![0; len as usize];
    from.read_exact(&mut dictionary)?;
    Ok((String::from_utf8_lossy(&dictionary).replace('"', "'"), prefix + u64::from(len)))
}

fn parse(dictionary: &str) -> Option<(&str, bool, Vec<usize>)> {
    let value = |key| Some(dictionary.rsplit_once(key)?.1.trim().strip_prefix(':')?.trim());
    let descr = value("'descr'")?;
    let descr = if descr.starts_with('[') { "[" } else { descr.split('\'').nth(1)? };
    let fortran_order = match value("'fortran_order'")? {
        order if order.starts_with("True") => true,
        order if order.starts_with("False") => false,
        _ => return None,
    };
    let extents = value("'shape'")?.strip_prefix('(')?.split_once(')')?.0.trim();
    // Python 2 wrote an L after long integers.
    let extents =
        extents.split_terminator(',').map(|e| e.trim().trim_end_matches('L').parse().ok());
    let extents: Vec<usize> = extents.collect::<Option<_>>()?;
    (extents.len() <= MAX_RANK).then_some((descr, fortran_order, extents))
}

fn element(descr: &str) -> Option<Element> {
    let number = match descr.strip_prefix(['<', '>', '|'])? {
        "b1" => Number::Bool,
        "u1" => Number::U8,
        "u2" => Number::U16,
        "u4" => Number::U32,
        "u8" => Number::U64,
        "i1" => Number::I8,
        "i2" => Number::I16,
        "i4" => Number::I32,
        "i8" => Number::I64,
        "f2" => Number::F16,
        "f4" => Number::F32,
        "f8" => Number::F64,
        _ => return None,
    };
    Some(Element { number, big_endian: descr.starts_with('>') })
}

/// The header of a little-endian float32 array, padded to 64 bytes as NumPy pads it.
pub(super) fn f32_header(shape: &[usize]) -> Vec<u8> {
    let extents: String = shape.iter().map(|extent| format!("{extent}, ")).collect();
    let dictionary = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({extents}), }}");
    let len = (10 + dictionary.len() + 1).next_multiple_of(64) - 10;
    let padded = format!("{dictionary:width$}\n", width = len - 1);
    [MAGIC, &[1, 0], &(len as u16).to_le_bytes(), padded.as_bytes()].concat()
}
