//! Encoders for the formats, sharing no code with the crate.

use std::io::{Cursor, Write};

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use zip::write::SimpleFileOptions;

pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.iter().map(|&byte| byte.into()).collect()
}

pub fn npy_with(dictionary: &str, values: &[u8]) -> Vec<u8> {
    let len = (dictionary.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &len[..], dictionary.as_bytes(), values].concat()
}

pub fn npy(descr: &str, shape: &[usize], values: &[u8]) -> Vec<u8> {
    let shape: String = shape.iter().map(|extent| format!("{extent},")).collect();
    npy_with(
        &format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape})}}\n"),
        values,
    )
}

pub fn byte_npy(shape: &[usize], values: &[u8]) -> Vec<u8> {
    npy("|u1", shape, values)
}

/// Deflated archives also get zip64 fields, so that both kinds of directory are read.
pub fn npz(arrays: &[(&str, Vec<u8>)], deflate: bool) -> Vec<u8> {
    let method =
        if deflate { zip::CompressionMethod::Deflated } else { zip::CompressionMethod::Stored };
    let options = SimpleFileOptions::default().compression_method(method).large_file(deflate);
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        archive.start_file(format!("{name}.npy"), options).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn idx(shape: &[u32], values: &[u8]) -> Vec<u8> {
    let extents: Vec<_> = shape.iter().flat_map(|extent| extent.to_be_bytes()).collect();
    [&[0, 0, 8, shape.len() as u8], &extents[..], values].concat()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn png_with(
    [height, width]: [u32; 2],
    pixels: &[u8],
    configure: impl FnOnce(&mut png::Encoder<&mut Vec<u8>>),
) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_compression(png::Compression::Fast);
    configure(&mut encoder);
    encoder.write_header().unwrap().write_image_data(pixels).unwrap();
    bytes
}

pub fn grey_png(size: [u32; 2], pixels: &[u8]) -> Vec<u8> {
    png_with(size, pixels, |_| {})
}

pub fn rgb_png(size: [u32; 2], pixels: &[u8]) -> Vec<u8> {
    png_with(size, pixels, |encoder| encoder.set_color(png::ColorType::Rgb))
}

/// The `png` crate does not write interlaced files.
pub fn interlaced_rgb_png([height, width]: [usize; 2], pixels: &[u8]) -> Vec<u8> {
    let passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2)];
    let mut rows = ZlibEncoder::new(Vec::new(), Compression::fast());
    for (top, left, down, across) in passes.into_iter().chain([(0, 1, 2, 2), (1, 0, 2, 1)]) {
        for y in (top..height).step_by(down).filter(|_| left < width) {
            let row =
                (left..width).step_by(across).flat_map(|x| &pixels[3 * (y * width + x)..][..3]);
            rows.write_all(&[0].iter().chain(row).copied().collect::<Vec<_>>()).unwrap();
        }
    }
    let chunk = |kind: &[u8], data: &[u8]| {
        let crc = crc32fast::hash(&[kind, data].concat());
        [&(data.len() as u32).to_be_bytes(), kind, data, &crc.to_be_bytes()].concat()
    };
    let sides = [width, height].map(|side| (side as u32).to_be_bytes());
    [
        b"\x89PNG\r\n\x1a\n".to_vec(),
        chunk(b"IHDR", &[sides.as_flattened(), &[8, 2, 0, 0, 1]].concat()),
        chunk(b"IDAT", &rows.finish().unwrap()),
        chunk(b"IEND", &[]),
    ]
    .concat()
}

pub fn jpeg(
    [height, width]: [u16; 2],
    pixels: &[u8],
    colour: jpeg_encoder::ColorType,
    configure: impl FnOnce(&mut jpeg_encoder::Encoder<&mut Vec<u8>>),
) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut bytes, 100);
    configure(&mut encoder);
    encoder.encode(pixels, width, height, colour).unwrap();
    bytes
}
