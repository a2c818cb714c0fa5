//! EXIF orientation.

use super::Size;

const ORIENTATION_TAG: u32 = 0x0112;

/// What turns an image upright: a transposition, and then mirroring.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Orientation {
    pub transposed: bool,
    /// Top to bottom, and left to right.
    pub mirrored: [bool; 2],
}

impl Orientation {
    /// Reads EXIF data from its TIFF header on. Data that is damaged counts as upright.
    pub fn from_exif(tiff: &[u8]) -> Self {
        let code = orientation_code(tiff).unwrap_or(1);
        Self {
            transposed: matches!(code, 5..=8),
            mirrored: [matches!(code, 3 | 4 | 7 | 8), matches!(code, 2 | 3 | 6 | 7)],
        }
    }

    /// Reorders a pair from the file's axes to the upright ones, or back.
    pub fn swap(self, [first, second]: Size) -> Size {
        if self.transposed { [second, first] } else { [first, second] }
    }
}

fn orientation_code(tiff: &[u8]) -> Option<u32> {
    let big_endian = tiff.starts_with(b"MM");
    let number = |at: usize, len: usize| {
        let bytes = tiff.get(at..)?.get(..len)?.iter();
        let push = |number: u32, &byte: &u8| number << 8 | u32::from(byte);
        Some(if big_endian { bytes.fold(0, push) } else { bytes.rev().fold(0, push) })
    };
    let directory = number(4, 4)? as usize;
    let mut entries = (0..number(directory, 2)? as usize).map(|index| directory + 2 + 12 * index);
    number(entries.find(|&entry| number(entry, 2) == Some(ORIENTATION_TAG))? + 8, 2)
}
