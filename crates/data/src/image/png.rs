//! PNG, decoded a row at a time unless it is interlaced.

use std::path::Path;

use png::{ColorType, Decoder, DecodingError, Limits, Transformations};
use tightfit_files::Reader;

use super::Size;
use super::format::{Header, RowSink, changed};
use super::orientation::Orientation;
use crate::DataError;
use crate::array::MAX_INFLATION;

const MAX_SIDE: usize = 1 << 20;
/// The inflater's tables, the palette and small chunks.
const FIXED_BYTES: u64 = 64 << 10;
/// EXIF is the one chunk of unbounded size that the decoder cannot be told to skip.
const MAX_CHUNK_BYTES: usize = 256 << 10;
/// Besides six rows, the decoder's buffer holds a backlog and deflate's window.
const BACKLOG_BYTES: u64 = (128 + 48) << 10;

pub(super) fn read_header(file: &mut Reader, path: &Path) -> Result<Header, DataError> {
    let file_len = file.len();
    let mut decoder = Decoder::new(file);
    let info = decoder.read_header_info().map_err(|cause| error(path, cause))?;
    let size @ [height, width] = [info.height as usize, info.width as usize];
    if height.max(width) > MAX_SIDE {
        return Err(DataError::bad(format!(
            "{} is {width}x{height} pixels; shrink it to at most {MAX_SIDE} a side",
            path.display()
        )));
    }
    let raw_row = info.raw_row_length() as u64;
    if (raw_row - 1) * height as u64 / MAX_INFLATION > file_len {
        return Err(DataError::corrupt(path.display(), "it is too short for its size in pixels"));
    }

    // A later chunk may add transparency to any type.
    let is_grey = matches!(info.color_type, ColorType::Grayscale | ColorType::GrayscaleAlpha);
    let row = width as u64 * if is_grey { 2 } else { 4 };
    let rows_held = if info.interlaced { height as u64 + 1 } else { 1 };
    // A buffer that doubles is briefly three times as large as what it must hold.
    let growing = 3 * (BACKLOG_BYTES + 6 * raw_row + file_len.min(MAX_CHUNK_BYTES as u64));
    Ok(Header {
        size,
        orientation: Orientation::default(),
        decoding_bytes: FIXED_BYTES + growing + raw_row + rows_held * row,
        kind: if info.interlaced { "an interlaced PNG" } else { "a PNG" },
    })
}

pub(super) fn decode(
    file: &mut Reader,
    path: &Path,
    [height, width]: Size,
    sink: RowSink,
) -> Result<(), DataError> {
    let error = |cause| error(path, cause);
    let mut decoder = Decoder::new_with_limits(file, Limits { bytes: MAX_CHUNK_BYTES + 4 * width });
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    decoder.set_transformations(Transformations::normalize_to_color8());
    let mut reader = decoder.read_info().map_err(error)?;
    if reader.info().size() != (width as u32, height as u32) {
        return Err(changed(path));
    }
    let pixel_bytes = reader.output_color_type().0.samples();
    let row_bytes = width * pixel_bytes;

    if reader.info().interlaced {
        let mut image = vec![0; height * row_bytes];
        reader.next_frame(&mut image).map_err(error)?;
        return image.chunks_exact(row_bytes).try_for_each(|row| sink(row, pixel_bytes));
    }
    for _ in 0..height {
        match reader.next_row().map_err(error)? {
            Some(row) if row.data().len() == row_bytes => sink(row.data(), pixel_bytes)?,
            _ => return Err(DataError::corrupt(path.display(), "its first frame is too small")),
        }
    }
    // Asking for one more row checks the last chunk's checksum.
    reader.next_row().map(drop).map_err(error)
}

fn error(path: &Path, cause: DecodingError) -> DataError {
    match cause {
        DecodingError::IoError(cause) => DataError::reading(path.display(), cause),
        DecodingError::LimitsExceeded => DataError::bad(format!(
            "{} has over {} KiB of EXIF data; strip it",
            path.display(),
            MAX_CHUNK_BYTES >> 10
        )),
        _ => DataError::corrupt(path.display(), cause),
    }
}
