//! A data set of JPEG and PNG files.

use std::path::PathBuf;

use super::format;
use super::framing::Framing;
use super::listing::Listing;
use super::resize::Resizer;
use super::view::View;
use crate::dataset::check_read;
use crate::needs::FIXED_BYTES;
use crate::shuffle::draw;
use crate::source::Unprepared;
use crate::store::{Placement, Store, StoreWriter};
use crate::{Column, DataError, Dataset, Needs, Preprocessing, Request};

pub(crate) struct ImageFiles {
    listing: Listing,
    view: View,
    record_bytes: u64,
    costliest: Cost,
}

/// What turning one image into its record takes.
#[derive(Default)]
struct Cost {
    bytes: u64,
    sample: usize,
    kind: &'static str,
}

impl ImageFiles {
    pub fn open(paths: &[PathBuf], request: &Request) -> Result<Self, DataError> {
        let mut listing = Listing::new(paths, request)?;
        let view = View::new(request, None)?;
        let (mut record_bytes, mut costliest) = (0u64, Cost::default());
        for sample in 0..listing.entries.len() {
            let path = listing.path(sample);
            let header = format::read_header(&path)?;
            view.check(header.size, header.orientation, path.display())?;
            let entry = &mut listing.entries[sample];
            entry.sides = header.size.map(|side| side as u32);
            entry.orientation = header.orientation;
            entry.offset = record_bytes;

            let framing = view.framing(header.size, header.orientation);
            record_bytes = record_bytes.saturating_add(framing.record_bytes(view.layout.channels));
            let bytes = header.decoding_bytes + Resizer::heap_bytes(&framing, view.layout.channels);
            if bytes > costliest.bytes {
                costliest = Cost { bytes, sample, kind: header.kind };
            }
        }
        Ok(Self { listing, view, record_bytes, costliest })
    }

    fn framing(&self, sample: usize) -> Framing {
        let entry = &self.listing.entries[sample];
        self.view.framing(entry.size(), entry.orientation)
    }
}

impl Unprepared for ImageFiles {
    fn samples(&self) -> usize {
        self.listing.entries.len()
    }

    fn shape(&self, column: Column) -> Option<&[usize]> {
        match column {
            Column::Input(0) => Some(&self.view.layout.shape),
            Column::Labels if self.listing.classes.is_some() => Some(&[]),
            _ => None,
        }
    }

    fn classes(&self) -> Option<&[String]> {
        self.listing.classes.as_deref()
    }

    fn preprocessing(&self) -> Option<&Preprocessing> {
        Some(&self.view.preprocessing)
    }

    fn needs(&self) -> Needs {
        let preparing = tightfit_files::HEAP_BYTES as u64 + self.costliest.bytes;
        let mut needs = Needs { preparing, ..Needs::default() };
        needs.hold(FIXED_BYTES);
        self.listing.add_to(&mut needs);
        needs.store(self.record_bytes, false);
        needs
    }

    fn costliest(&self) -> Option<String> {
        let Cost { sample, kind, .. } = self.costliest;
        let (path, [height, width]) = (self.listing.path(sample), self.framing(sample).original);
        Some(format!("{} ({kind} of {width}x{height} pixels)", path.display()))
    }

    fn prepare(self: Box<Self>, placement: Placement) -> Result<Box<dyn Dataset>, DataError> {
        let mut records = StoreWriter::new(self.record_bytes, placement)?;
        for sample in 0..self.samples() {
            let framing = self.framing(sample);
            let mut resizer = Resizer::new(&framing, self.view.layout.channels);
            format::decode(
                &self.listing.path(sample),
                framing.original,
                &mut |row, pixel_bytes| resizer.push(row, pixel_bytes, &mut records),
            )?;
        }
        Ok(Box::new(Decoded { files: self, records: records.finish()? }))
    }
}

struct Decoded {
    files: Box<ImageFiles>,
    records: Store,
}

impl Dataset for Decoded {
    fn samples(&self) -> usize {
        self.files.samples()
    }

    fn shape(&self, column: Column) -> Option<&[usize]> {
        self.files.shape(column)
    }

    fn read(
        &mut self,
        column: Column,
        sample: usize,
        augment: Option<u64>,
        out: &mut [f32],
    ) -> Result<(), DataError> {
        check_read(self, column, sample, out)?;
        let ImageFiles { listing, view, .. } = &*self.files;
        if column == Column::Labels {
            out[0] = listing.class(sample) as f32;
            return Ok(());
        }
        let (offset, framing) = (listing.entries[sample].offset, self.files.framing(sample));
        let key = augment.map(|key| draw(key, sample as u64));
        view.read(&mut self.records, offset, &framing, key, out)
    }

    fn describe(&self, sample: usize) -> String {
        self.files.listing.path(sample).display().to_string()
    }
}
