//! Finding arrays in an `.npz`, which is a zip of `.npy` files.

use std::io::{Seek, SeekFrom};
use std::path::Path;

use tightfit_files::Reader;

use super::zip::{DEFLATED, Directory, Member, STORED};
use super::{Array, Origin, Packing, Region, npy};
use crate::DataError;

/// How much of the list of an archive's arrays a message shows.
const LISTED_BYTES: usize = 200;

pub(crate) struct Archive {
    file: Reader,
    directory: Directory,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self, DataError> {
        let mut file = Reader::open(path)?;
        let directory =
            Directory::find(&mut file).map_err(|e| DataError::reading(path.display(), e))?;
        Ok(Self { file, directory })
    }

    pub fn array(&mut self, name: &str) -> Result<Option<Array>, DataError> {
        let member = self.find(|member| array_name(member) == name)?;
        member.map(|member| self.read(&member)).transpose()
    }

    /// The only array, if there is just one.
    pub fn lone_array(&mut self) -> Result<Option<Array>, DataError> {
        let lone = self.directory.members == 1;
        self.find(|_| lone)?.map(|member| self.read(&member)).transpose()
    }

    /// The error for an array that is missing, which lists those that are there.
    pub fn lacks(&mut self, wanted: &str) -> DataError {
        let mut names = String::new();
        let listed = self.find(|member| {
            let separator = if names.is_empty() { "" } else { ", " };
            names += &format!("{separator}'{:.LISTED_BYTES$}'", array_name(member));
            names.len() > LISTED_BYTES
        });
        let names = match listed {
            Err(error) => return error,
            Ok(Some(_)) => names + ", ...",
            Ok(None) if names.is_empty() => "nothing".into(),
            Ok(None) => names,
        };
        DataError::bad(format!(
            "{} needs an array named {wanted}, but holds {names}; \
             name arrays as in numpy.savez(file, x=inputs, y=labels)",
            self.file.path().display()
        ))
    }

    fn find(
        &mut self,
        mut is_it: impl FnMut(&Member) -> bool,
    ) -> Result<Option<Member>, DataError> {
        self.file.seek(SeekFrom::Start(self.directory.start))?;
        for _ in 0..self.directory.members {
            let member = Member::read(&mut self.file)
                .map_err(|cause| DataError::reading(self.file.path().display(), cause))?;
            if is_it(&member) {
                return Ok(Some(member));
            }
        }
        Ok(None)
    }

    fn read(&mut self, member: &Member) -> Result<Array, DataError> {
        let name = format!("{:.LISTED_BYTES$}", array_name(member));
        let origin = Origin { path: self.file.path().into(), member: Some(name) };
        let packing = match member.method {
            STORED if !member.encrypted => Packing::Plain,
            DEFLATED if !member.encrypted => Packing::Deflate { inflated_len: member.len },
            _ => {
                return Err(DataError::bad(format!(
                    "{origin} is encrypted, or compressed by a method other than deflate; \
                     save it with numpy.savez or numpy.savez_compressed"
                )));
            }
        };
        let start =
            member.data_start(&mut self.file).map_err(|e| DataError::reading(&origin, e))?;
        let region = Region { start, len: member.packed_len, packing, crc: Some(member.crc) };
        npy::read(&mut self.file, origin, region)
    }
}

fn array_name(member: &Member) -> &str {
    member.name.strip_suffix(".npy").unwrap_or(&member.name)
}
