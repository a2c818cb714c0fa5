//! Writing `.npz` and `.npy`.

use std::fs::{self, File};
use std::io::Read;

use allocation_counter::measure;
use tightfit_data::NpzWriter;

use crate::build::{floats, noise};
use crate::job::{Job, X};

fn create(job: &Job, name: &str, arrays: &[(&str, &[usize])]) -> Option<NpzWriter> {
    let arrays: Vec<_> = arrays.iter().map(|&(name, shape)| (name.into(), shape.into())).collect();
    NpzWriter::create(&job.path(name), &arrays, job.dir.path()).ok()
}

#[test]
fn interleaved_appends_make_a_valid_archive_within_the_bound() {
    let job = Job::inference(&[9001]);
    let values = [7 * 9001, 7 * 3, 7 * 10_000].map(|len| floats(&noise(len)));
    let arrays: [(&str, &[usize]); 3] = [("x", &[7, 9001]), ("a/é", &[7, 3]), ("c", &[70_000])];
    let heap = measure(|| {
        let mut writer = create(&job, "out.npz", &arrays).unwrap();
        let appending = measure(|| {
            for (sample, array) in (0..7).flat_map(|sample| [2, 0, 1].map(|a| (sample, a))) {
                let len = values[array].len() / 7;
                writer.append(array, &values[array][sample * len..][..len]).unwrap();
            }
        });
        assert_eq!(appending.count_total, 0);
        writer.finish().unwrap();
    });
    assert!(heap.bytes_max <= NpzWriter::heap_bytes(3), "{heap:?}");

    let mut archive = zip::ZipArchive::new(File::open(job.path("out.npz")).unwrap()).unwrap();
    for ((name, _), values) in arrays.iter().zip(&values) {
        let mut bytes = Vec::new();
        archive.by_name(&format!("{name}.npy")).unwrap().read_to_end(&mut bytes).unwrap();
        assert!(bytes[128..].iter().copied().eq(values.iter().flat_map(|v| v.to_le_bytes())));
    }
    assert!(job.values(&["out.npz"], X) == values[0]);
}

#[test]
fn a_npy_takes_one_array() {
    let job = Job::inference(&[1]);
    assert!(create(&job, "out.npy", &[("a", &[1]), ("b", &[1])]).is_none());
    let mut writer = create(&job, "out.npy", &[("a", &[2])]).unwrap();
    writer.append(0, &[1.5, -2.0]).unwrap();
    writer.finish().unwrap();
    assert!(fs::read(job.path("out.npy")).unwrap().starts_with(b"\x93NUMPY"));
    assert_eq!(job.values(&["out.npy"], X), [1.5, -2.0]);
}

#[test]
fn a_wrong_number_of_values_leaves_no_file() {
    let job = Job::inference(&[1]);
    let mut writer = create(&job, "out.npz", &[("a", &[2])]).unwrap();
    writer.append(0, &[0.0]).unwrap();
    assert!(writer.append(0, &[0.0; 2]).is_err());
    assert!(writer.finish().unwrap_err().to_string().contains("1 of its 2"));
    assert_eq!(fs::read_dir(job.dir.path()).unwrap().count(), 0);
}
