//! Files that are read again and again during a job.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::buffer::{Alignment, Buffer};
use crate::reader::open_regular;
use crate::uncached::{Access, Uncached};
use crate::version::{Version, changed};
use crate::window::Window;
use crate::{failed, os};

const MAX_OPEN: usize = 16;

/// Any number of files that must not change, read through one buffer and a few descriptors.
pub struct FileSet {
    members: Vec<Member>,
    /// By their place in `members`, the most recently used first.
    open: VecDeque<(usize, Uncached)>,
    /// Belongs to the first of `open`.
    window: Window,
}

struct Member {
    path: Arc<Path>,
    alignment: Alignment,
    version: Version,
}

impl FileSet {
    /// Notes how the files are now. Each is known by its place in `paths` from here on.
    pub fn open(paths: Vec<Arc<Path>>, access: Access) -> io::Result<Self> {
        let member = |path: Arc<Path>| {
            let opened = open_regular(&path).and_then(|file| Ok((file.metadata()?.into(), file)));
            let (version, file) = opened.map_err(|cause| failed("open", &path, cause))?;
            Ok(Member { path, version, alignment: Uncached::new(file, access, false).0.alignment })
        };
        Ok(Self {
            members: paths.into_iter().map(member).collect::<io::Result<_>>()?,
            open: VecDeque::with_capacity(MAX_OPEN),
            window: Window::new(Buffer::new(Alignment::STRICTEST)),
        })
    }

    /// Fills `out` from `offset` of a file, unless that is no longer as it was.
    pub fn read_exact_at(&mut self, file: usize, out: &mut [u8], offset: u64) -> io::Result<()> {
        self.select(file).map_err(|cause| failed("reopen", &self.members[file].path, cause))?;
        let (Member { path, version, .. }, (_, open)) = (&self.members[file], &self.open[0]);
        let read = self.window.read_exact_at(open, version.len, out, offset);
        // Asked afterwards, since a write sets the time before it changes a byte.
        match open.file.metadata().map(Version::from) {
            Ok(now) if now != *version => Err(self.changed(file)),
            asked => read.and(asked.map(drop)).map_err(|cause| failed("read", path, cause)),
        }
    }

    /// The error for a file that is no longer as it was.
    pub fn changed(&self, file: usize) -> io::Error {
        changed(&self.members[file].path)
    }

    /// Makes a file the first of those that are open.
    fn select(&mut self, file: usize) -> io::Result<()> {
        let position = self.open.iter().position(|(member, _)| *member == file);
        if position == Some(0) {
            return Ok(());
        }
        let spare = self.window.clear();
        let selected = match position.and_then(|position| self.open.remove(position)) {
            Some(selected) => selected,
            None => {
                self.open.truncate(MAX_OPEN - 1);
                let Member { path, alignment, .. } = &self.members[file];
                let reopened = os::reopen(path, *alignment != Alignment::NONE, spare)?;
                (file, Uncached::known(reopened, *alignment))
            }
        };
        self.open.push_front(selected);
        Ok(())
    }
}
