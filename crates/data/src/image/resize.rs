//! Antialiased bilinear resizing of a stream of rows, in the fixed-point arithmetic of Pillow.

use std::ops::Range;

use super::framing::Framing;
use crate::DataError;
use crate::store::StoreWriter;

const FRACTION_BITS: u32 = 22;
const HALF: i32 = 1 << (FRACTION_BITS - 1);

/// The triangle filter along one axis.
#[derive(Clone, Copy)]
struct Filter {
    inputs: usize,
    scale: f64,
}

impl Filter {
    fn along(framing: &Framing, axis: usize) -> Self {
        let inputs = framing.original[axis];
        Self { inputs, scale: inputs as f64 / framing.resized[axis] as f64 }
    }

    fn radius(self) -> f64 {
        self.scale.max(1.0)
    }

    /// The most inputs that an output depends on.
    fn taps(self) -> usize {
        2 * self.radius().ceil() as usize + 1
    }

    fn centre(self, output: usize) -> f64 {
        (output as f64 + 0.5) * self.scale
    }

    fn span(self, output: usize) -> Range<usize> {
        let centre = self.centre(output) + 0.5;
        (centre - self.radius()) as usize..self.inputs.min((centre + self.radius()) as usize)
    }

    /// One weight for each input in the span, summing to one.
    fn weights(self, output: usize) -> impl Iterator<Item = i32> {
        let distance = move |input| (input as f64 + 0.5 - self.centre(output)).abs();
        let heights = self.span(output).map(move |i| (1.0 - distance(i) / self.radius()).max(0.0));
        let total: f64 = heights.clone().sum();
        heights.map(move |height| (height / total * f64::from(1 << FRACTION_BITS) + 0.5) as i32)
    }
}

fn to_level(sum: i32) -> u8 {
    (sum >> FRACTION_BITS).min(255) as u8
}

/// Turns the rows of an image into the rows of its record, holding only those that overlap.
pub(super) struct Resizer {
    channels: usize,
    down: Filter,
    /// For each output column, its inputs, and a weight for each at the start of its `taps`.
    spans: Vec<Range<usize>>,
    weights: Vec<i32>,
    taps: usize,
    /// The latest input row, with the record's channels.
    converted: Vec<u8>,
    /// The latest input rows, resized across.
    ring: Vec<u8>,
    sums: Vec<i32>,
    finished: Vec<u8>,
    rows_in: usize,
    rows_to_come: Range<usize>,
}

impl Resizer {
    pub fn heap_bytes(framing: &Framing, channels: usize) -> u64 {
        let [down, across] = [0, 1].map(|axis| Filter::along(framing, axis).taps() as u64);
        let column = size_of::<Range<usize>>() as u64 + 4 * across + channels as u64 * (down + 5);
        framing.kept.size[1] as u64 * column + (framing.original[1] * channels) as u64
    }

    pub fn new(framing: &Framing, channels: usize) -> Self {
        let [down, across] = [0, 1].map(|axis| Filter::along(framing, axis));
        let (columns, taps) = (framing.kept.range(1), across.taps());
        let row_bytes = columns.len() * channels;
        let mut weights = vec![0; columns.len() * taps];
        for (column, slots) in columns.clone().zip(weights.chunks_exact_mut(taps)) {
            slots.iter_mut().zip(across.weights(column)).for_each(|(slot, weight)| *slot = weight);
        }
        Self {
            channels,
            down,
            spans: columns.map(|column| across.span(column)).collect(),
            weights,
            taps,
            converted: vec![0; across.inputs * channels],
            ring: vec![0; down.taps() * row_bytes],
            sums: vec![0; row_bytes],
            finished: vec![0; row_bytes],
            rows_in: 0,
            rows_to_come: framing.kept.range(0),
        }
    }

    /// Starts on another image with the same framing.
    pub fn restart(&mut self, framing: &Framing) {
        self.rows_in = 0;
        self.rows_to_come = framing.kept.range(0);
    }

    /// Takes the next row, and writes the rows of the record that it completes.
    pub fn push(
        &mut self,
        row: &[u8],
        pixel_bytes: usize,
        record: &mut StoreWriter,
    ) -> Result<(), DataError> {
        let next_span = |this: &Self| this.rows_to_come.clone().next().map(|r| this.down.span(r));
        if next_span(self).is_some_and(|span| span.contains(&self.rows_in)) {
            convert_channels(row, pixel_bytes, &mut self.converted, self.channels);
            if self.channels == 1 { self.resize_across::<1>() } else { self.resize_across::<3>() }
        }
        self.rows_in += 1;
        while next_span(self).is_some_and(|span| span.end <= self.rows_in) {
            self.resize_down(self.rows_to_come.start);
            record.write(&self.finished)?;
            self.rows_to_come.start += 1;
        }
        Ok(())
    }

    fn ring_slot(&self, row: usize) -> Range<usize> {
        let start = row % self.down.taps() * self.finished.len();
        start..start + self.finished.len()
    }

    fn resize_across<const CHANNELS: usize>(&mut self) {
        let slot = self.ring_slot(self.rows_in);
        let inputs = self.converted.as_chunks::<CHANNELS>().0;
        let outputs = self.ring[slot].as_chunks_mut::<CHANNELS>().0;
        let filters = self.spans.iter().zip(self.weights.chunks_exact(self.taps));
        for (output, (span, weights)) in outputs.iter_mut().zip(filters) {
            let mut sums = [HALF; CHANNELS];
            for (pixel, weight) in inputs[span.clone()].iter().zip(weights) {
                for (sum, &level) in sums.iter_mut().zip(pixel) {
                    *sum += i32::from(level) * weight;
                }
            }
            *output = sums.map(to_level);
        }
    }

    fn resize_down(&mut self, output: usize) {
        self.sums.fill(HALF);
        for (row, weight) in self.down.span(output).zip(self.down.weights(output)) {
            let levels = &self.ring[self.ring_slot(row)];
            for (sum, &level) in self.sums.iter_mut().zip(levels) {
                *sum += i32::from(level) * weight;
            }
        }
        for (level, &sum) in self.finished.iter_mut().zip(&self.sums) {
            *level = to_level(sum);
        }
    }
}

/// As Pillow's `convert`: alpha is dropped, and grey is ITU-R 601 luma.
fn convert_channels(row: &[u8], pixel_bytes: usize, out: &mut [u8], channels: usize) {
    if pixel_bytes == channels {
        return out.copy_from_slice(row);
    }
    for (pixel, out) in row.chunks_exact(pixel_bytes).zip(out.chunks_exact_mut(channels)) {
        match (pixel, out) {
            (&[red, green, blue, ..], [grey]) => {
                let [red, green, blue] = [red, green, blue].map(u32::from);
                *grey = ((red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16) as u8;
            }
            (&[red, green, blue, ..], out) => out.copy_from_slice(&[red, green, blue]),
            (grey, out) => out.fill(grey[0]),
        }
    }
}
