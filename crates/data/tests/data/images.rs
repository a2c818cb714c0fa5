//! Decoding, resizing, augmenting and normalising.

use std::collections::HashSet;

use jpeg_encoder::ColorType::{Cmyk, CmykAsYcck, Luma, Rgb};
use png::{BitDepth, ColorType};
use tightfit_data::{Augmentation, Preprocessing};

use crate::build::{grey_png, interlaced_rgb_png, jpeg, noise, png_with, rgb_png};
use crate::job::{Job, X, input, levels, read};

fn seen(job: &Job, file: Vec<u8>) -> Vec<u8> {
    job.write("image", file);
    levels(&job.values(&["image"], X))
}

#[track_caller]
fn assert_near(actual: &[u8], expected: &[u8]) {
    assert_eq!(actual.len(), expected.len());
    assert!(
        actual.iter().zip(expected).all(|(a, b)| a.abs_diff(*b) <= 4),
        "{actual:?}\n{expected:?}"
    );
}

/// The expectations are `CenterCrop(crop)(Resize(4)(image))` in torchvision, on a Pillow image.
#[test]
fn resizing_matches_torchvision() {
    let shrunk = [140, 122, 133, 118, 110, 142, 149, 124, 121, 130, 121, 105];
    let enlarged = [2, 12, 32, 5, 17, 39, 12, 25, 50, 23, 37, 65];
    for ([height, width], crop, expected) in
        [([11, 19], [3, 4], shrunk), ([3, 2], [4, 3], enlarged)]
    {
        let mut job = Job::inference(&crop);
        job.preprocessing.resize = Some(4);
        let row = |y| (0..width).map(move |x| (y * y * 7 + x * 37 + x * y * 11) as u8);
        let pixels: Vec<_> = (0..height).flat_map(row).collect();
        assert_eq!(seen(&job, grey_png([height, width], &pixels)), expected);
    }
}

#[test]
fn every_kind_of_png_becomes_rgb() {
    let job = Job::inference(&[3, 1, 2]);
    let (colour, grey) = ([10, 20, 30, 40, 50, 60], [0, 0, 0, 255, 255, 255]);
    for (kind, depth, pixels, expected) in [
        (ColorType::Grayscale, BitDepth::One, &[0b0100_0000][..], grey),
        (ColorType::Grayscale, BitDepth::Sixteen, &[0, 9, 255, 9], grey),
        (ColorType::GrayscaleAlpha, BitDepth::Eight, &[0, 99, 255, 0], grey),
        (ColorType::Indexed, BitDepth::Four, &[0x01], colour),
        (ColorType::Rgba, BitDepth::Eight, &[10, 20, 30, 0, 40, 50, 60, 99], colour),
    ] {
        let file = png_with([1, 2], pixels, |encoder| {
            encoder.set_color(kind);
            encoder.set_depth(depth);
            if kind == ColorType::Indexed {
                encoder.set_palette(colour.to_vec());
                encoder.set_trns(vec![0]);
            }
        });
        let planes = seen(&job, file);
        assert_eq!(planes, [0, 3, 1, 4, 2, 5].map(|index| expected[index]), "{kind:?}");
    }
    let pixels = noise(9 * 11 * 3);
    assert_eq!(seen(&Job::inference(&[9, 11, 3]), interlaced_rgb_png([9, 11], &pixels)), pixels);
}

#[test]
fn every_kind_of_jpeg_becomes_rgb() {
    let job = Job::inference(&[20, 30, 3]);
    let rgb: Vec<u8> =
        (0..20).flat_map(|y| (0..30).flat_map(move |x| [8 * x, 9 * y, 99])).collect();
    let cmyk: Vec<u8> = rgb.chunks(3).flat_map(|p| [!p[0], !p[1], !p[2], 0]).collect();
    let grey: Vec<u8> = rgb.iter().step_by(3).copied().collect();
    let grey_as_rgb: Vec<u8> = grey.iter().flat_map(|&level| [level; 3]).collect();
    for progressive in [false, true] {
        for (kind, pixels, expected) in [
            (Rgb, &rgb, &rgb),
            (Luma, &grey, &grey_as_rgb),
            (Cmyk, &cmyk, &rgb),
            (CmykAsYcck, &cmyk, &rgb),
        ] {
            let file = jpeg([20, 30], pixels, kind, |encoder| encoder.set_progressive(progressive));
            assert_near(&seen(&job, file), expected);
        }
    }
}

#[test]
fn exif_orientation_turns_the_image_before_it_is_cropped() {
    let pixels = [10, 40, 70, 100, 130, 160];
    // A centre crop with one pixel to spare keeps the upright image's top left corner.
    let upright: [[usize; 4]; 8] = [
        [0, 1, 3, 4],
        [2, 1, 5, 4],
        [5, 4, 2, 1],
        [3, 4, 0, 1],
        [0, 3, 1, 4],
        [3, 0, 4, 1],
        [5, 2, 4, 1],
        [2, 5, 1, 4],
    ];
    let job = Job::inference(&[1, 2, 2]);
    for (code, places) in (1..).zip(upright) {
        let big = [&b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"[..], &[code, 0, 0]];
        let little =
            [&b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"[..], &[code, 0, 0, 0]];
        for exif in [big.concat(), little.concat()] {
            let file = jpeg([2, 3], &pixels, Luma, |e| e.add_app_segment(1, exif).unwrap());
            assert_near(&seen(&job, file), &places.map(|place| pixels[place]));
        }
    }
}

#[test]
fn colour_becomes_luma_and_channels_are_normalised_apart() {
    let file = rgb_png([1, 2], &[255, 0, 51, 0, 255, 0]);
    assert_eq!(seen(&Job::inference(&[1, 1, 2]), file.clone()), [82, 150]);

    let mut job = Job::inference(&[3, 1, 2]);
    job.write("image", file);
    job.preprocessing.mean = Some(vec![0.5, 0.0, 0.2]);
    job.preprocessing.std = Some(vec![0.25]);
    assert_eq!(job.values(&["image"], X), [2.0, -2.0, 0.0, 4.0, 0.0, -0.8]);
}

#[test]
fn augmentation_reaches_every_crop_and_flip_and_is_repeatable() {
    let mut job = Job::inference(&[1, 7, 7]);
    job.augmentation = Augmentation { flip: true, crop: true };
    let pixels: Vec<u8> = (0..8 * 11).collect();
    job.write("image", grey_png([8, 11], &pixels));
    let view = |top: u8, left: u8, flip: bool| -> Vec<u8> {
        let row =
            move |y| (0..7).map(move |x| 11 * (top + y) + left + if flip { 6 - x } else { x });
        (0..7).flat_map(row).collect()
    };
    assert_eq!(job.open(&["image"]).unwrap().preprocessing().unwrap().resize, Some(8));

    let mut data = job.prepare(&["image"]);
    assert_eq!(levels(&read(&mut *data, X, 0, None)), view(0, 2, false));
    let mut draws = || (0..300).map(|key| levels(&read(&mut *data, X, 0, Some(key)))).collect();
    let (first, second): (Vec<_>, Vec<_>) = (draws(), draws());
    assert_eq!(first, second);
    let all = (0..20).map(|n| view(n % 2, n / 2 % 5, n >= 10));
    assert_eq!(HashSet::<Vec<u8>>::from_iter(first), all.collect());

    job.augmentation = Augmentation::default();
    let mut plain = job.prepare(&["image"]);
    let centre = read(&mut *plain, X, 0, None);
    assert!((0..20).all(|key| read(&mut *plain, X, 0, Some(key)) == centre));
}

#[test]
fn resolved_preprocessing_reproduces_the_evaluation_view() {
    for shape in [[3, 16, 16], [3, 8, 24]] {
        let mut job = Job::inference(&shape);
        job.write("image", rgb_png([50, 70], &noise(50 * 70 * 3)));
        let uncropped = job.values(&["image"], X);
        job.augmentation.crop = true;
        let in_training = job.values(&["image"], X);
        assert_ne!(in_training, uncropped);

        job.preprocessing = job.open(&["image"]).unwrap().preprocessing().unwrap().clone();
        job.augmentation.crop = false;
        job.inputs = vec![input("input", &[3, 0, 0])];
        assert_eq!(job.values(&["image"], X), in_training);
    }
}

#[test]
fn impossible_requests_name_their_flag() {
    let none = Preprocessing::default;
    for (shape, preprocessing, words) in [
        (&[3, 0, 0][..], none(), "--input-shape"),
        (&[4, 8, 8], none(), "1 or 3 channels"),
        (&[3, 8, 8], Preprocessing { resize: Some(7), ..none() }, "--resize 8"),
        (&[3, 8, 8], Preprocessing { resize: Some(0), ..none() }, "--resize"),
        (&[3, 8, 8], Preprocessing { mean: Some(vec![0.0; 2]), ..none() }, "--mean"),
        (&[3, 8, 8], Preprocessing { std: Some(vec![0.0]), ..none() }, "--std"),
    ] {
        let job = Job { preprocessing, ..Job::inference(shape) };
        job.write("image", grey_png([1, 1], &[0]));
        job.assert_refused(&["image"], &[words]);
    }
}
