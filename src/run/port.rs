//! One output of a model, on its way from the order of the graph to row-major order.

use std::convert::Infallible;
use std::hint::black_box;

use tightfit_data::ArraySpec;
use tightfit_graph::{Builder, Interleaving, Tensor};

use super::Output;
use crate::job::{BLOCK_BYTES, FILE_BYTES, Network};

/// Channels shorter than this are cheaper to sort in the arena than to buffer for the file.
const MIN_PIXELS: usize = 16 << 10;
/// The pixels of a channel that are gathered at a time, on the stack.
const GATHERED: usize = 1024;
/// If possible, all channels of those pixels are no more floats than this, to stay in the first cache.
const BLOCK: usize = 6 << 10;

#[derive(Clone)]
pub(crate) struct Port {
    pub name: String,
    pub shape: Vec<usize>,
    pub probabilities: bool,
    /// Set if it leaves the graph channels-last, since sorting it there would hold all of it.
    interleaving: Option<Interleaving>,
    /// How many values have been passed on.
    passed: u64,
}

/// Consecutive values of one sample, in row-major order.
pub(crate) struct Run<'a> {
    pub sample: usize,
    pub offset: usize,
    pub values: &'a [f32],
    /// Runs in one lane mostly follow one another.
    pub lane: usize,
    /// Whether it completes the sample.
    pub last: bool,
}

impl Port {
    /// Makes named tensors the next output columns.
    pub(crate) fn of_outputs(
        builder: &mut Builder,
        network: &Network,
        outputs: Vec<(String, Tensor)>,
    ) -> Vec<Self> {
        let port = |(name, tensor)| {
            let port = Self::new(builder, name, &tensor);
            Self { probabilities: port.probabilities || network.told_classes().is_some(), ..port }
        };
        outputs.into_iter().map(port).collect()
    }

    fn new(builder: &mut Builder, name: String, tensor: &Tensor) -> Self {
        let large =
            |how: &Interleaving| tensor.elements() > Output::MAX_RUN && how.pixels >= MIN_PIXELS;
        let interleaving = tensor.interleaving().filter(large);
        builder.output(&if interleaving.is_some() { tensor.as_stored() } else { tensor.clone() });
        let (shape, probabilities) = (tensor.shape().to_vec(), builder.is_probability(tensor));
        Self { name, shape, probabilities, interleaving, passed: 0 }
    }

    /// The values in one sample.
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn lanes(&self) -> usize {
        self.interleaving.map_or(1, |how| how.channels)
    }

    /// Its array in a file, with a batch axis if there are `samples`.
    pub(super) fn array(&self, samples: Option<usize>) -> ArraySpec {
        let shape = [samples.as_slice(), &self.shape].concat();
        ArraySpec { name: self.name.clone(), shape, lanes: self.lanes() }
    }

    /// A bound on what saving it writes. Channels that share a block each write it.
    pub(super) fn file_bytes(&self, samples: usize) -> u64 {
        let seams = self.interleaving.map_or(0, |how| self.len() / how.pixels) as u64;
        (4 * self.len() as u64 + seams * BLOCK_BYTES).saturating_mul(samples as u64) + FILE_BYTES
    }

    /// Does all the work of [`Self::pass`], for no taker.
    pub(crate) fn discard(&mut self, first_sample: usize, offset: usize, values: &[f32]) {
        let Ok(()) = self.pass(first_sample, offset, values, &mut |_, run| {
            black_box(run.values);
            Ok::<_, Infallible>(())
        });
    }

    /// Takes the next values of the column, and hands them to `take` as runs.
    pub(crate) fn pass<E>(
        &mut self,
        first_sample: usize,
        mut offset: usize,
        mut values: &[f32],
        take: &mut impl FnMut(&Self, Run) -> Result<(), E>,
    ) -> Result<(), E> {
        let (len, mut gathered) = (self.len(), [0.0; GATHERED]);
        while !values.is_empty() {
            let (sample, start) = (first_sample + offset / len, offset % len);
            let interleaving = self.interleaving;
            let mut hand_over = |lane, offset, values: &[f32]| {
                self.passed += values.len() as u64;
                let last = self.passed.is_multiple_of(len as u64);
                take(self, Run { sample, offset, values, lane, last })
            };
            let most = interleaving.map_or((len - start).min(Output::MAX_RUN), |how| {
                let image = how.channels * how.pixels;
                (image - start % image)
                    .min(how.channels * (BLOCK / how.channels).clamp(64, GATHERED))
            });
            let block = values.split_off(..most.min(values.len())).expect("it is that long");
            offset += block.len();
            let Some(Interleaving { channels, pixels }) = interleaving else {
                hand_over(0, start, block)?;
                continue;
            };
            for (skip, stored) in (start..).take(channels.min(block.len())).enumerate() {
                let run = &mut gathered[..(block.len() - skip).div_ceil(channels)];
                gather(&block[skip..], channels, run);
                let (lane, pixel) = (stored % channels, stored / channels);
                let image = pixel / pixels * channels * pixels;
                hand_over(lane, image + lane * pixels + pixel % pixels, run)?;
            }
        }
        Ok(())
    }
}

/// Fills `run` with every `step`th of `values`.
fn gather(values: &[f32], step: usize, run: &mut [f32]) {
    // Four at a time share a store.
    let (fours, _) = run.as_chunks_mut::<4>();
    let mut done = 0;
    for (four, values) in fours.iter_mut().zip(values.chunks_exact(4 * step)) {
        *four = [values[0], values[step], values[2 * step], values[3 * step]];
        done += 4;
    }
    (done..run.len()).for_each(|index| run[index] = values[index * step]);
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tightfit_data::NpzWriter;
    use tightfit_graph::States;

    use super::*;

    const SAMPLES: usize = 2;

    /// The port of an input of shape `stored`, with its axes in another order.
    fn port(stored: &[usize], axes: &[usize]) -> Port {
        let mut states = States::default();
        let mut builder = Builder::new(&mut states);
        let tensor = builder.input(0, stored).unwrap().transpose(axes).unwrap();
        Port::new(&mut builder, "y".into(), &tensor)
    }

    /// The file that results if the column counts up, and arrives in pieces of `piece()` values.
    fn saved(mut port: Port, name: &str, mut piece: impl FnMut() -> usize) -> Vec<u8> {
        let dir = tempfile::tempdir_in(tightfit_files::default_scratch_dir().unwrap()).unwrap();
        let (path, len) = (dir.path().join(name), port.len());
        let mut writer = NpzWriter::create(&path, &[port.array(Some(SAMPLES))]).unwrap();
        let column: Vec<f32> = (0..SAMPLES * len).map(|index| index as f32).collect();
        let (mut offset, mut complete) = (0, 0);
        while offset < column.len() {
            let values = &column[offset..column.len().min(offset + piece())];
            port.pass(0, offset, values, &mut |_, run| {
                assert!(run.sample == complete && run.values.len() <= Output::MAX_RUN);
                complete += usize::from(run.last);
                writer.write(0, run.lane, (run.sample * len + run.offset) as u64, run.values)
            })
            .unwrap();
            offset += values.len();
        }
        assert_eq!(complete, SAMPLES);
        writer.finish().unwrap();
        fs::read(path).unwrap()
    }

    #[test]
    fn a_large_channels_last_output_is_saved_channels_first() {
        let [images, pixels, channels] = [2, 131 * 127, 9];
        let port = port(&[images, 131, 127, channels], &[0, 3, 1, 2]);
        assert_eq!(port.lanes(), channels);
        let file = saved(port, "y.npy", || 100_003);
        let stored_at = |at: usize| {
            let (plane, pixel) = (at / pixels, at % pixels);
            ((plane / channels * pixels + pixel) * channels + plane % channels) as f32
        };
        let expected = (0..SAMPLES * images * channels * pixels).map(stored_at);
        assert!(file[128..].iter().copied().eq(expected.flat_map(f32::to_le_bytes)));
    }

    #[test]
    fn the_file_is_the_same_however_an_output_is_cut() {
        let mut rng = fastrand::Rng::with_seed(0);
        for port in [port(&[20_001, 14], &[1, 0]), port(&[20_001, 14], &[0, 1])] {
            let whole = saved(port.clone(), "y.npz", || SAMPLES * port.len());
            for most in [20, 200_000] {
                assert!(saved(port.clone(), "y.npz", || rng.usize(..most)) == whole);
            }
        }
    }

    #[test]
    fn other_orders_are_sorted_in_the_graph() {
        let small = port(&[20_000, 3], &[1, 0]);
        let short = port(&[100, 5000], &[1, 0]);
        let tangled = port(&[20_000, 5, 6], &[2, 1, 0]);
        assert!([small, short, tangled].iter().all(|port| port.interleaving.is_none()));
    }
}
