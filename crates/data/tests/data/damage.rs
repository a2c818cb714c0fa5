//! Truncated and corrupt files: an error that names the file, and never a panic.

use jpeg_encoder::{ColorType, SamplingFactor};

use crate::build::{byte_npy, gzip, idx, interlaced_rgb_png, jpeg, noise, npz, rgb_png};
use crate::job::{Job, X};

struct Specimen {
    name: &'static str,
    bytes: Vec<u8>,
    has_checksum: bool,
}

fn specimens() -> [Specimen; 9] {
    let pixels = noise(24 * 24 * 3);
    let array = byte_npy(&[3, 24, 24], &pixels);
    let photo = |progressive| {
        jpeg([24, 24], &pixels, ColorType::Rgb, |encoder| {
            encoder.set_sampling_factor(SamplingFactor::F_2_2);
            encoder.set_progressive(progressive);
        })
    };
    [
        ("a.npy", array.clone(), false),
        ("stored.npz", npz(&[("x", array.clone())], false), true),
        ("deflated.npz", npz(&[("x", array)], true), true),
        ("a-idx3-ubyte", idx(&[3, 24, 24], &pixels), false),
        ("a-idx3-ubyte.gz", gzip(&idx(&[3, 24, 24], &pixels)), true),
        ("plain.png", rgb_png([24, 24], &pixels), true),
        ("interlaced.png", interlaced_rgb_png([24, 24], &pixels), true),
        ("baseline.jpg", photo(false), false),
        ("progressive.jpg", photo(true), false),
    ]
    .map(|(name, bytes, has_checksum)| Specimen { name, bytes, has_checksum })
}

#[test]
fn truncation_is_refused() {
    let job = Job::inference(&[1, 24, 24]);
    for Specimen { name, bytes, .. } in specimens() {
        // Images are whole without their last few bytes, which only mark the end.
        for len in (0..bytes.len() - 12).rev().step_by(23) {
            job.write(name, &bytes[..len]);
            job.assert_refused(&[name], &[name]);
        }
    }
}

#[test]
fn a_changed_byte_is_refused_or_harmless_where_there_is_a_checksum() {
    let (job, mut rng) = (Job::inference(&[1, 24, 24]), fastrand::Rng::with_seed(0));
    for Specimen { name, bytes, has_checksum } in specimens() {
        job.write(name, &bytes);
        let intact = job.values(&[name], X);
        let len = bytes.len();
        for _ in 0..200 {
            // Headers and directories are at the ends.
            let at =
                [rng.usize(..200), rng.usize(len - 120..len), rng.usize(..len)][rng.usize(..3)];
            let mut damaged = bytes.clone();
            damaged[at] ^= rng.u8(1..);
            job.write(name, damaged);
            match job.try_prepare(&[name], false) {
                Ok(_) => assert!(!has_checksum || job.values(&[name], X) == intact, "{name} {at}"),
                Err(error) => {
                    assert!(error.is_bad_input() && error.to_string().contains(name), "{error}");
                }
            }
        }
    }
}

#[test]
fn an_array_that_is_read_in_place_is_checked_too() {
    let job = Job::inference(&[1000]);
    let mut bytes = npz(&[("x", byte_npy(&[400, 1000], &noise(400_000)))], false);
    bytes[200_000] ^= 1;
    job.write("large.npz", bytes);
    job.assert_refused(&["large.npz"], &["large.npz", "checksum"]);
}

#[test]
fn a_size_that_the_file_cannot_hold_is_refused_on_opening() {
    let job = Job::inference(&[1, 0, 0]);
    job.write("huge.gz", gzip(&idx(&[u32::MAX, 28, 28], &[0; 784])));
    assert!(job.open(&["huge.gz"]).err().unwrap().to_string().contains("corrupt"));

    let job = Job::inference(&[1, 8, 8]);
    let mut photo = jpeg([8, 8], &[0; 64], ColorType::Luma, |e| e.set_progressive(true));
    let frame = photo.windows(2).position(|marker| marker == b"\xff\xc2").unwrap();
    photo[frame + 5..][..4].fill(0xf0);
    job.write("huge.jpg", photo);
    assert!(job.open(&["huge.jpg"]).err().unwrap().to_string().contains("too short"));
}
