//! Noticing that a file has changed.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

/// What writing to a file, or replacing it, changes.
#[derive(PartialEq)]
pub(crate) struct Version {
    pub len: u64,
    modified: Option<SystemTime>,
}

impl From<Metadata> for Version {
    fn from(status: Metadata) -> Self {
        Self { len: status.len(), modified: status.modified().ok() }
    }
}

/// How some files were at one time.
pub struct Snapshot(Vec<(Arc<Path>, Option<Version>)>);

impl Snapshot {
    /// Notes how the files are now. A path may be repeated.
    pub fn take(mut paths: Vec<&Arc<Path>>) -> Self {
        paths.sort_unstable();
        paths.dedup();
        Self(paths.into_iter().map(|path| (path.clone(), version_at(path))).collect())
    }

    /// Fails if one of them has changed since.
    pub fn check(&self) -> io::Result<()> {
        let stale = self.0.iter().find(|(path, version)| version_at(path) != *version);
        stale.map_or(Ok(()), |(path, _)| Err(changed(path)))
    }
}

fn version_at(path: &Path) -> Option<Version> {
    fs::metadata(path).ok().map(Version::from)
}

pub(crate) fn changed(path: &Path) -> io::Error {
    io::Error::other(format!(
        "{} changed while it was in use; run again, and leave it as it is until the job ends",
        path.display()
    ))
}
