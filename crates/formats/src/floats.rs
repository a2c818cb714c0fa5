//! Little-endian floating-point numbers, a chunk at a time.

use std::io::{self, Write};

use half::{bf16, f16};
use tightfit_files::Reader;
use tightfit_graph::Encoding;

/// Elements that move at a time. Chunks live on the stack.
pub(crate) const CHUNK: usize = 2048;

/// Bytes in one number.
pub(crate) fn width(encoding: Encoding) -> usize {
    match encoding {
        Encoding::F16 | Encoding::Bf16 => 2,
        Encoding::F32 => 4,
        Encoding::F64 => 8,
    }
}

/// The number in `bytes`, which are [`width`] long.
pub(crate) fn decode(encoding: Encoding, bytes: &[u8]) -> f32 {
    fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
        bytes.try_into().expect("the caller cuts whole numbers")
    }
    match encoding {
        Encoding::F32 => f32::from_le_bytes(array(bytes)),
        Encoding::F16 => f16::from_le_bytes(array(bytes)).to_f32(),
        Encoding::Bf16 => bf16::from_le_bytes(array(bytes)).to_f32(),
        Encoding::F64 => f64::from_le_bytes(array(bytes)) as f32,
    }
}

/// Fills `out`, of at most [`CHUNK`] elements, from element `first` of the numbers at `offset`.
pub(crate) fn read(
    file: &mut Reader,
    offset: u64,
    encoding: Encoding,
    first: usize,
    out: &mut [f32],
) -> io::Result<()> {
    let (width, mut bytes) = (width(encoding), [0; CHUNK * size_of::<f64>()]);
    let bytes = &mut bytes[..out.len() * width];
    file.read_exact_at(bytes, offset + first as u64 * width as u64)?;
    for (number, bytes) in out.iter_mut().zip(bytes.chunks_exact(width)) {
        *number = decode(encoding, bytes);
    }
    Ok(())
}

/// Writes `len` numbers, which `fetch` gives from the element that it is told.
pub(crate) fn write(
    out: &mut dyn Write,
    encoding: Encoding,
    len: usize,
    fetch: &mut dyn FnMut(usize, &mut [f32]) -> io::Result<()>,
) -> io::Result<()> {
    let (width, mut numbers) = (width(encoding), [0.0; CHUNK]);
    let mut bytes = [0; CHUNK * size_of::<f64>()];
    for first in (0..len).step_by(CHUNK) {
        let numbers = &mut numbers[..CHUNK.min(len - first)];
        fetch(first, numbers)?;
        for (&number, bytes) in numbers.iter().zip(bytes.chunks_exact_mut(width)) {
            match encoding {
                Encoding::F32 => bytes.copy_from_slice(&number.to_le_bytes()),
                Encoding::F16 => bytes.copy_from_slice(&f16::from_f32(number).to_le_bytes()),
                Encoding::Bf16 => bytes.copy_from_slice(&bf16::from_f32(number).to_le_bytes()),
                Encoding::F64 => bytes.copy_from_slice(&f64::from(number).to_le_bytes()),
            }
        }
        out.write_all(&bytes[..numbers.len() * width])?;
    }
    Ok(())
}
