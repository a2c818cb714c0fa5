//! The statistics of `Step::Uniform`. That draws ignore tiles and shapes is tested in `map`.

use tightfit_kernels::{Map, Step};

use crate::harness::Batch;

/// The draws for `rows` rows of `points` points.
pub fn draws(seed: u64, key: u32, rows: usize, points: usize) -> Vec<f32> {
    let steps = vec![Step::Uniform(key)];
    let map = Map { dims: vec![points], inputs: vec![], steps, results: vec![0], fold: None };
    Batch { seed, ..Batch::new(&map, rows, vec![], &[(rows * points, points)]) }
        .run_once()
        .remove(0)
}

/// A chi-squared test that pairs fall evenly on a grid, which fails if either side is uneven or
/// the two are related.
fn assert_independent(name: &str, xs: &[f32], ys: &[f32]) {
    const SIDE: usize = 32;
    let mut counts = [[0.0_f64; SIDE]; SIDE];
    for (x, y) in xs.iter().zip(ys) {
        counts[(x * SIDE as f32) as usize][(y * SIDE as f32) as usize] += 1.0;
    }
    let cells = (SIDE * SIDE) as f64;
    let mean = xs.len().min(ys.len()) as f64 / cells;
    let statistic: f64 = counts.iter().flatten().map(|count| (count - mean).powi(2) / mean).sum();
    let deviations = (statistic - (cells - 1.0)) / (2.0 * (cells - 1.0)).sqrt();
    assert!(deviations.abs() < 4.5, "{name}: {deviations} standard deviations from chance");
}

#[test]
fn draws_are_uniform_and_independent() {
    let len = 1 << 18;
    let two_rows = draws(0, 0, 2, len);
    assert!(two_rows.iter().all(|draw| (0.0..1.0).contains(draw)));
    let (first, second) = two_rows.split_at(len);
    for lag in [1, 2, 16, 64, 4096, 65_536] {
        assert_independent(&format!("lag {lag}"), first, &first[lag..]);
    }
    assert_independent("rows", first, second);
    assert_independent("keys", first, &draws(0, 1, 1, len));
    assert_independent("seeds", first, &draws(1, 0, 1, len));
    assert_independent("a seed for a key", &draws(1, 0, 1, len), &draws(0, 1, 1, len));
    assert_independent("a row for a key", second, &draws(0, 1, 1, len));
    let low_bits: Vec<_> = first.iter().map(|draw| (draw * 524_288.0).fract()).collect();
    assert_independent("low bits", first, &low_bits);
    let one_a_row = draws(0, 0, 50_000, 1);
    assert_independent("one draw a row", &one_a_row, &one_a_row[1..]);
}
