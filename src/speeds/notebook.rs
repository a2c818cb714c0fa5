//! Remembers measurements from one job to the next.
//!
//! The file has a line of JSON for each, `[key, [figures]]`. Lines are only appended, and the first
//! sound one for a key counts, so jobs that measure at the same time agree without a lock. It is
//! only a cache: whatever goes wrong with it, the job goes on.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

/// A file that has grown to this is started afresh.
const MAX_BYTES: u64 = 32 << 10;

pub(super) struct Notebook {
    /// None if the user has no cache folder.
    path: Option<PathBuf>,
}

impl Notebook {
    pub(super) fn of_user() -> Self {
        let absolute = |path: &PathBuf| path.is_absolute();
        let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(absolute);
        let usual = || std::env::home_dir().filter(absolute).map(|home| home.join(".cache"));
        let path = chosen.or_else(usual).map(|cache| cache.join("tightfit").join("speeds.jsonl"));
        Self { path }
    }

    /// The figures under `key`, which are measured and noted if there are none.
    pub(super) fn recall_or<const N: usize>(
        &self,
        key: &str,
        measure: impl FnOnce() -> Option<[f64; N]>,
    ) -> Option<[f64; N]> {
        self.recall(key).or_else(|| {
            let figures = measure().filter(|figures| are_sound(figures))?;
            let _ = self.note(key, &figures);
            self.recall(key).or(Some(figures))
        })
    }

    fn recall<const N: usize>(&self, key: &str) -> Option<[f64; N]> {
        let mut bytes = Vec::new();
        File::open(self.path.as_ref()?).ok()?.take(2 * MAX_BYTES).read_to_end(&mut bytes).ok()?;
        bytes.split(|&byte| byte == b'\n').find_map(|line| {
            let entry: serde_json::Value = serde_json::from_slice(line).ok()?;
            let figures = entry[1].as_array()?.iter().map(serde_json::Value::as_f64);
            let figures: Vec<f64> = figures.collect::<Option<_>>()?;
            (entry[0] == key && are_sound(&figures)).then(|| figures.try_into().ok())?
        })
    }

    fn note(&self, key: &str, figures: &[f64]) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::options().append(true).create(true).open(path)?;
        if file.metadata()?.len() >= MAX_BYTES {
            file.set_len(0)?;
        }
        // One write, which also ends any line that a crash cut short.
        file.write_all(format!("\n{}", serde_json::json!([key, figures])).as_bytes())
    }
}

/// Whether each could be a speed or a latency.
fn are_sound(figures: &[f64]) -> bool {
    figures.iter().all(|figure| (1e-9..1e15).contains(figure))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_job_to_measure_decides_for_all() {
        let dir = tempfile::tempdir().unwrap();
        let notebook = Notebook { path: Some(dir.path().join("new/speeds")) };
        let overtaken = || notebook.recall_or("a", || Some([1.0])).map(|_| [2.0]);
        assert_eq!(notebook.recall_or("a", overtaken), Some([1.0]));
        assert_eq!(notebook.recall_or("b", || Some([3.0])), Some([3.0]));
        assert_eq!(notebook.recall_or("a", || panic!("it is known")), Some([1.0]));
    }

    #[test]
    fn a_damaged_file_is_mended() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("speeds");
        let unsound = b"[\"a\",[0]]\n[\"a\",[-1]]\n[\"a\",[1,2]]\n7\n[\"a\",[4";
        for damage in [&unsound[..], &[0xff; 4 * MAX_BYTES as usize]] {
            fs::write(&path, damage).unwrap();
            let notebook = Notebook { path: Some(path.clone()) };
            assert_eq!(notebook.recall_or("a", || Some([5.0])), Some([5.0]));
            assert_eq!(notebook.recall("a"), Some([5.0]));
        }
    }
}
