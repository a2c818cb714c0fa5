//! Writing `.npz` and `.npy`.

use std::fs::{self, File};
use std::io::Read;

use allocation_counter::measure;
use tightfit_data::{ArraySpec, NpzWriter};

use crate::build::{floats, noise};
use crate::job::{Job, X};

fn create(job: &Job, name: &str, arrays: &[(&str, &[usize])]) -> Option<NpzWriter> {
    let spec = |&(name, shape): &(&str, &[usize])| ArraySpec {
        name: name.into(),
        shape: shape.into(),
        lanes: 2,
    };
    NpzWriter::create(&job.path(name), &arrays.iter().map(spec).collect::<Vec<_>>()).ok()
}

#[test]
fn writes_in_any_order_make_a_valid_archive_within_the_bound() {
    let job = Job::inference(&[9001]);
    let values = [7 * 9001, 7 * 3, 7 * 50_000].map(|len| floats(&noise(len)));
    let arrays: [(&str, &[usize]); 3] = [("x", &[7, 9001]), ("a/é", &[7, 3]), ("c", &[350_000])];
    let heap = measure(|| {
        let mut writer = create(&job, "out.npz", &arrays).unwrap();
        let writing = measure(|| {
            for (sample, array) in
                [3, 0, 4, 1, 6, 5, 2].into_iter().flat_map(|sample| [2, 0, 1].map(|a| (sample, a)))
            {
                let len = values[array].len() / 7;
                let first = sample * len;
                writer
                    .write(array, sample / 4, first as u64, &values[array][first..][..len])
                    .unwrap();
            }
        });
        assert_eq!(writing.count_total, 0);
        writer.finish().unwrap();
    });
    assert!(heap.bytes_max <= NpzWriter::heap_bytes(3, 6), "{heap:?}");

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
    writer.write(0, 0, 0, &[1.5, -2.0]).unwrap();
    writer.finish().unwrap();
    assert!(fs::read(job.path("out.npy")).unwrap().starts_with(b"\x93NUMPY"));
    assert_eq!(job.values(&["out.npy"], X), [1.5, -2.0]);
}

#[test]
fn a_wrong_number_of_values_leaves_no_file() {
    let job = Job::inference(&[1]);
    let mut writer = create(&job, "out.npz", &[("a", &[2])]).unwrap();
    writer.write(0, 0, 0, &[0.0]).unwrap();
    assert!(writer.write(0, 0, 0, &[0.0; 2]).is_err());
    assert!(writer.write(0, 0, 2, &[0.0]).is_err());
    assert!(writer.finish().unwrap_err().to_string().contains("1 of its 2"));
    assert_eq!(fs::read_dir(job.dir.path()).unwrap().count(), 0);
}
