//! Runs a kernel on every level, tiling, division and number of workers, in guarded and poisoned
//! memory.

mod guarded;
mod pieces;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use tightfit_kernels::{Axis, Call, Kernel, Level, Reach, Serial, Workers};

use self::guarded::Guarded;

pub const SCALARS: [f32; 3] = [0.25, -3.0, 1e-3];

/// Threads that take tasks from the last to the first.
struct Threads(usize);

// SAFETY: the counter gives each task out once, and each thread has its own index.
#[expect(unsafe_code, reason = "the trait is unsafe")]
unsafe impl Workers for Threads {
    fn count(&self) -> usize {
        self.0
    }

    fn for_each(&self, tasks: usize, job: &(dyn Fn(usize, usize) + Sync)) {
        let taken = &AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for worker in 0..self.0 {
                scope.spawn(move || {
                    while let Some(task) =
                        tasks.checked_sub(taken.fetch_add(1, Ordering::Relaxed) + 1)
                    {
                        job(task, worker);
                    }
                });
            }
        });
    }
}

pub fn band(pitch: usize, before: usize, after: usize) -> Reach {
    Reach::Band { pitch, margins: [before, after] }
}

pub fn levels() -> Vec<Level> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let levels = [
        best.as_avx512().map(Level::Avx512),
        best.as_avx2().map(Level::Avx2),
        best.as_sse2().map(Level::Sse2),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let levels = [Some(best)];
    levels.into_iter().flatten().collect()
}

/// An operand, and the floats between its rows, or 0 if all rows share it.
#[derive(Clone)]
pub struct Operand {
    pub values: Vec<f32>,
    pub row: usize,
}

impl Operand {
    /// `len` floats between -1 and 1.
    pub fn random(len: usize, row: usize, rng: &mut Rng) -> Self {
        Self { values: (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect(), row }
    }

    /// The floats of the `tile`, in a batch of `rows`.
    fn range(&self, tile: &Range<usize>, rows: usize) -> Range<usize> {
        tile.start * self.row..self.values.len() - (rows - tile.end) * self.row
    }
}

/// An exact result, and how far from it a kernel may be.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected {
    pub value: f64,
    pub tolerance: f64,
}

impl Expected {
    pub fn exactly(value: f32) -> Self {
        Self { value: f64::from(value), tolerance: 0.0 }
    }

    /// Adds a term to a sum, which may be off by a millionth of its terms' magnitudes.
    pub fn add(&mut self, term: f64) {
        self.value += term;
        self.tolerance += 1e-6 * term.abs();
    }

    fn admits(self, actual: f32) -> bool {
        let actual = f64::from(actual);
        match self.value {
            value if value.is_nan() => actual.is_nan(),
            value if value.is_infinite() => actual == value,
            value => (actual - value).abs() <= self.tolerance,
        }
    }
}

/// A kernel and its operands for a whole batch.
pub struct Batch<'a> {
    pub kernel: &'a dyn Kernel,
    pub rows: usize,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// Whether the kernel is given the values of `outputs`. If not, it finds poison there.
    pub in_place: bool,
    pub seed: u64,
}

impl<'a> Batch<'a> {
    /// `outputs` are pairs of length and [`Operand::row`].
    pub fn new(
        kernel: &'a dyn Kernel,
        rows: usize,
        inputs: Vec<Operand>,
        outputs: &[(usize, usize)],
    ) -> Self {
        let outputs = outputs.iter().map(|&(len, row)| Operand { values: vec![0.0; len], row });
        Self { kernel, rows, inputs, outputs: outputs.collect(), in_place: false, seed: 0 }
    }

    /// The outputs, computed `tile` rows at a time.
    pub fn run(
        &self,
        level: Level,
        workers: &dyn Workers,
        tile: usize,
        rng: &mut Rng,
    ) -> Vec<Vec<f32>> {
        let mut results = self.outputs.clone();
        for first_row in (0..self.rows).step_by(tile) {
            let tile = first_row..self.rows.min(first_row + tile);
            let mut place = |operand: &Operand, filled: bool| {
                let values = &operand.values[operand.range(&tile, self.rows)];
                if filled { Guarded::holding(values, rng) } else { Guarded::new(values.len(), rng) }
            };
            let inputs: Vec<_> = self.inputs.iter().map(|input| place(input, true)).collect();
            let mut outputs: Vec<_> = (results.iter())
                .map(|result| place(result, self.in_place || result.row == 0 && first_row > 0))
                .collect();
            let mut scratch = Guarded::new(self.kernel.scratch(workers.count()), rng);
            self.kernel.run(Call {
                piece: None,
                level,
                workers,
                inputs: &inputs.iter().map(Guarded::get).collect::<Vec<_>>(),
                outputs: &mut outputs.iter_mut().map(Guarded::get_mut).collect::<Vec<_>>(),
                scratch: scratch.get_mut(),
                first_row,
                rows: tile.len(),
                scalars: &SCALARS,
                seed: self.seed,
            });
            scratch.get();
            for (result, output) in results.iter_mut().zip(&outputs) {
                let range = result.range(&tile, self.rows);
                result.values[range].copy_from_slice(output.get());
            }
        }
        results.into_iter().map(|result| result.values).collect()
    }

    /// The outputs on the best level, in one tile.
    pub fn run_once(&self) -> Vec<Vec<f32>> {
        self.run(Level::new(), &Serial, self.rows, &mut Rng::with_seed(0))
    }

    /// The outputs in one tile, which must be as `expected`.
    pub fn check_values(
        &self,
        level: Level,
        expected: &[Vec<Expected>],
        context: &str,
        rng: &mut Rng,
    ) -> Vec<Vec<f32>> {
        let outputs = self.run(level, &Serial, self.rows, rng);
        for (output, (actual, expected)) in outputs.iter().zip(expected).enumerate() {
            assert_eq!(actual.len(), expected.len());
            for (index, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert!(
                    expected.admits(actual),
                    "element {index} of output {output} is {actual}, not {expected:?}, \
                     on {level:?} with {} rows: {context}",
                    self.rows
                );
            }
        }
        outputs
    }

    /// Every way to share, tile and divide the batch must give the bits of `expected`.
    pub fn check_bits(&self, level: Level, expected: &[Vec<f32>], context: &str, rng: &mut Rng) {
        for (workers, tile) in [(2, 1), (3, rng.usize(1..=self.rows)), (8, self.rows)] {
            let actual = self.run(level, &Threads(workers), tile, rng);
            let wrong = first_difference(&actual, expected);
            assert_eq!(wrong, None, "{workers} workers, tiles of {tile}, {level:?}: {context}");
        }
        for (axis, tile) in [(Axis::Lines, 1), (Axis::Channels, rng.usize(1..=self.rows))] {
            let Some(division) = self.kernel.division(axis) else { continue };
            for workers in [&Serial as &dyn Workers, &Threads(rng.usize(2..=4))] {
                let actual = self.run_in_pieces(level, workers, tile, (axis, &division), rng);
                assert_eq!(
                    first_difference(&actual, expected),
                    None,
                    "{} workers, tiles of {tile}, {axis:?} as {division:?}, {level:?}: {context}",
                    workers.count()
                );
            }
        }
    }

    /// Checks values and bits on every level.
    pub fn check(&self, expected: &[Vec<Expected>], context: &str, rng: &mut Rng) {
        for level in levels() {
            let outputs = self.check_values(level, expected, context, rng);
            self.check_bits(level, &outputs, context, rng);
        }
    }
}

fn first_difference(actual: &[Vec<f32>], expected: &[Vec<f32>]) -> Option<usize> {
    let same = |(a, b): (&f32, &f32)| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    actual.iter().flatten().zip(expected.iter().flatten()).position(|pair| !same(pair))
}
