//! How images are presented to a model: their size, layout, augmentation and normalisation.

use std::fmt::Display;

use super::Size;
use super::framing::{Framing, Scaling};
use super::orientation::Orientation;
use crate::shape::{self, show_open};
use crate::shuffle::draw;
use crate::store::{Store, WINDOW_BYTES};
use crate::{Augmentation, DataError, InputSpec, Preprocessing, Request};

/// A row of this many RGB pixels fits in a store's window.
const MAX_SIDE: usize = WINDOW_BYTES / 4;

pub(super) struct View {
    pub layout: Layout,
    /// With its defaults resolved.
    pub preprocessing: Preprocessing,
    scaling: Scaling,
    augmentation: Augmentation,
    /// For each channel, the value of each level.
    values: [[f32; 256]; 3],
}

/// The model's input, understood as an image.
pub(super) struct Layout {
    pub shape: Vec<usize>,
    pub size: Size,
    pub channels: usize,
    channels_last: bool,
}

impl Layout {
    /// `sizes` are those that could fill open extents, best first.
    fn new(input: &InputSpec, sizes: &[Size]) -> Result<Self, DataError> {
        let refuse = |why: &str| {
            let (name, shape) = (&input.name, show_open(&input.shape));
            DataError::bad(format!("the model's input '{name}' takes samples of {shape}, {why}"))
        };
        // Grey pixels are in the same order with any number of unit axes, or flattened.
        let grey = |size: Size| {
            let shape = shape::fit(&input.shape, &size)
                .or_else(|| shape::fit(&input.shape, &[size[0].saturating_mul(size[1])]))?;
            Some(Self { shape, size, channels: 1, channels_last: false })
        };
        let (channels, sides, channels_last) = match input.shape[..] {
            [Some(channels @ (1 | 3)), height, width] => (channels, [height, width], false),
            [height, width, Some(channels @ (1 | 3))] => (channels, [height, width], true),
            [height, width] => (1, [height, width], false),
            [None, _, _] => {
                return Err(refuse("which leaves the channels open; pass --input-shape"));
            }
            _ => {
                return (sizes.iter().find_map(|&size| grey(size))).ok_or_else(|| {
                    refuse("which is not an image of 1 or 3 channels; give arrays")
                });
            }
        };
        let [Some(height), Some(width)] =
            [0, 1].map(|axis| sides[axis].or(sizes.first().map(|size| size[axis])))
        else {
            return Err(refuse("which leaves the size open; pass --input-shape or --resize"));
        };
        let shape = match (input.shape.len(), channels_last) {
            (2, _) => vec![height, width],
            (_, false) => vec![channels, height, width],
            (_, true) => vec![height, width, channels],
        };
        Ok(Self { shape, size: [height, width], channels, channels_last })
    }
}

impl View {
    /// `native` is the size of the images, if they all have one.
    pub fn new(request: &Request, native: Option<Size>) -> Result<Self, DataError> {
        let [input] = request.inputs else {
            return Err(DataError::bad(format!(
                "images can feed only a model with one input, and this has {}; \
                 give an .npz with each array under its input's name",
                request.inputs.len()
            )));
        };
        let mut resolved = request.preprocessing.clone();
        let sizes = [resolved.size, resolved.resize.map(|side| [side, side]), native];
        let layout = Layout::new(input, &sizes.into_iter().flatten().collect::<Vec<_>>())?;
        let mut sides =
            (resolved.resize.iter().chain(&layout.size)).chain(resolved.cover.iter().flatten());
        if let Some(side) = sides.find(|side| !(1..=MAX_SIDE).contains(side)) {
            return Err(DataError::bad(format!(
                "images cannot be resized to a side of {side}; \
                 --resize and the model's input must be from 1 to {MAX_SIDE}"
            )));
        }

        resolved.size = Some(layout.size);
        if request.augmentation.crop && resolved.resize.is_none() && resolved.cover.is_none() {
            // The usual 0.875 of the image, as in 224 of 256.
            match layout.size.map(|side| (side * 8 / 7).max(side + 1).min(MAX_SIDE)) {
                [height, width] if height == width => resolved.resize = Some(height),
                cover => resolved.cover = Some(cover),
            }
        }
        let cover = Scaling::Cover(resolved.cover.unwrap_or(layout.size));
        Ok(Self {
            values: level_values(&resolved, layout.channels)?,
            scaling: resolved.resize.map_or(cover, Scaling::ShorterSide),
            augmentation: request.augmentation,
            preprocessing: resolved,
            layout,
        })
    }

    /// Checks that an image is large enough once resized, as [`View::framing`] assumes.
    pub fn check(
        &self,
        original: Size,
        orientation: Orientation,
        image: impl Display,
    ) -> Result<(), DataError> {
        let framing = Framing::new(original, orientation, self.scaling);
        if framing.covers(self.layout.size) {
            return Ok(());
        }
        let ([height, width], [rows, columns]) =
            (orientation.swap(framing.resized), self.layout.size);
        Err(DataError::bad(format!(
            "{image} would be resized to {width}x{height} pixels, less than the model's \
             {columns}x{rows}; pass --resize {} or more",
            rows.max(columns)
        )))
    }

    pub fn framing(&self, original: Size, orientation: Orientation) -> Framing {
        let mut framing = Framing::new(original, orientation, self.scaling);
        if !self.augmentation.crop {
            framing.kept = framing.centre_crop(self.layout.size);
        }
        framing
    }

    /// Fills `out` from the record at `offset`. A `key` makes the augmentation's choices.
    pub fn read(
        &self,
        store: &mut Store,
        offset: u64,
        framing: &Framing,
        key: Option<u64>,
        out: &mut [f32],
    ) -> Result<(), DataError> {
        let Layout { size: size @ [height, width], channels, channels_last, .. } = self.layout;
        let crop = match key.filter(|_| self.augmentation.crop) {
            Some(key) => framing
                .crop(size, |axis, spare| (draw(key, axis as u64) % (spare as u64 + 1)) as usize),
            None => framing.centre_crop(size),
        };
        let mut mirrored = framing.orientation.mirrored;
        mirrored[1] ^= self.augmentation.flip && key.is_some_and(|key| draw(key, 2) & 1 == 1);
        let upright = |place: Size| {
            let place = framing.orientation.swap(place);
            [0, 1]
                .map(|axis| if mirrored[axis] { size[axis] - 1 - place[axis] } else { place[axis] })
        };
        let (pixel_stride, channel_stride) =
            if channels_last { (channels, 1) } else { (1, height * width) };

        let [top, left] = [0, 1].map(|axis| (crop.corner[axis] - framing.kept.corner[axis]) as u64);
        let row_start = |row: usize| {
            offset + ((top + row as u64) * framing.kept.size[1] as u64 + left) * channels as u64
        };
        let row_bytes = crop.size[1] * channels;
        let end = row_start(crop.size[0] - 1) + row_bytes as u64;
        for row in 0..crop.size[0] {
            let pixels = store.bytes(row_start(row), row_bytes, end)?.chunks_exact(channels);
            for (column, pixel) in pixels.enumerate() {
                let [y, x] = upright([row, column]);
                let first = (y * width + x) * pixel_stride;
                for (channel, (&level, values)) in pixel.iter().zip(&self.values).enumerate() {
                    out[first + channel * channel_stride] = values[usize::from(level)];
                }
            }
        }
        Ok(())
    }
}

fn level_values(steps: &Preprocessing, channels: usize) -> Result<[[f32; 256]; 3], DataError> {
    let mean = per_channel("--mean", steps.mean.as_deref().unwrap_or(&[0.0]), channels)?;
    let std = per_channel("--std", steps.std.as_deref().unwrap_or(&[1.0]), channels)?;
    let values = [0, 1, 2].map(|c| std::array::from_fn(|n| (n as f32 / 255.0 - mean[c]) / std[c]));
    let all_finite = values.iter().flatten().chain(&std).all(|value| value.is_finite());
    if all_finite && std.iter().all(|&std| std > 0.0) {
        return Ok(values);
    }
    Err(DataError::bad("--mean must be finite, and --std finite and above zero"))
}

fn per_channel(flag: &str, values: &[f32], channels: usize) -> Result<[f32; 3], DataError> {
    match *values {
        [all] => Ok([all; 3]),
        [red, green, blue] if channels == 3 => Ok([red, green, blue]),
        _ => Err(DataError::bad(format!(
            "{flag} has {} values, but the model takes {}",
            values.len(),
            if channels == 3 { "RGB images; give one or three" } else { "grey images; give one" }
        ))),
    }
}
