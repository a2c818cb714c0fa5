//! Stored number types, and their conversion to f32.

use half::f16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Bool,
    /// A byte that stands for 0..1.
    Pixel,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Element {
    pub number: Number,
    pub big_endian: bool,
}

impl Element {
    pub const PIXEL: Self = Self { number: Number::Pixel, big_endian: true };

    pub fn bytes(self) -> usize {
        match self.number {
            Number::Bool | Number::Pixel | Number::U8 | Number::I8 => 1,
            Number::U16 | Number::I16 | Number::F16 => 2,
            Number::U32 | Number::I32 | Number::F32 => 4,
            Number::U64 | Number::I64 | Number::F64 => 8,
        }
    }

    pub fn convert(self, stored: &[u8], out: &mut [f32]) {
        match self.number {
            Number::Bool => self.map(stored, out, |[byte]| f32::from(byte != 0)),
            Number::Pixel => self.map(stored, out, |[byte]| f32::from(byte) / 255.0),
            Number::U8 => self.map(stored, out, |[byte]| byte.into()),
            Number::U16 => self.map(stored, out, |bytes| u16::from_le_bytes(bytes).into()),
            Number::U32 => self.map(stored, out, |bytes| u32::from_le_bytes(bytes) as f32),
            Number::U64 => self.map(stored, out, |bytes| u64::from_le_bytes(bytes) as f32),
            Number::I8 => self.map(stored, out, |bytes| i8::from_le_bytes(bytes).into()),
            Number::I16 => self.map(stored, out, |bytes| i16::from_le_bytes(bytes).into()),
            Number::I32 => self.map(stored, out, |bytes| i32::from_le_bytes(bytes) as f32),
            Number::I64 => self.map(stored, out, |bytes| i64::from_le_bytes(bytes) as f32),
            Number::F16 => self.map(stored, out, |bytes| f16::from_le_bytes(bytes).into()),
            Number::F32 => self.map(stored, out, f32::from_le_bytes),
            Number::F64 => self.map(stored, out, |bytes| f64::from_le_bytes(bytes) as f32),
        }
    }

    fn map<const N: usize>(
        self,
        stored: &[u8],
        out: &mut [f32],
        from_little_endian: impl Fn([u8; N]) -> f32,
    ) {
        for (value, &(mut bytes)) in out.iter_mut().zip(stored.as_chunks::<N>().0) {
            if self.big_endian {
                bytes.reverse();
            }
            *value = from_little_endian(bytes);
        }
    }
}
