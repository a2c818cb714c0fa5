//! Warms a job up, and times its iterations and their instructions.

use std::time::{Duration, Instant};

use tightfit_runtime::{Clocks, Tally};

use super::Spread;
use crate::Result;
use crate::job::Session;

const WARMUP: Duration = Duration::from_millis(250);
/// Unless the count of iterations is given, they take about this long, within these limits.
const WANTED_SECONDS: f64 = 1.0;
const USUAL_ITERATIONS: [usize; 2] = [5, 10_000];
/// Iterations are clocked in this many stretches, so that a median can leave out a slow spell.
const STRETCHES: usize = 5;
/// Where the clocks would add more than this share to an iteration, it is also run without them.
const NEGLIGIBLE: f64 = 0.001;

/// What the clocks found.
pub(super) struct Timing {
    pub warmup_iterations: usize,
    pub instruction_set: &'static str,
    pub peak_gflops: f64,
    /// Of each iteration, the shortest first.
    seconds: Vec<f64>,
    stretches: Vec<Stretch>,
}

struct Stretch {
    clocks: Clocks,
    iterations: usize,
}

impl Timing {
    pub(super) const MAX_ITERATIONS: usize = 1_000_000;

    /// A bound on its memory, for programs of `ops` ops in all.
    pub(super) fn heap_bytes(ops: usize, iterations: Option<usize>) -> u64 {
        let times = size_of::<f64>() * iterations.unwrap_or(USUAL_ITERATIONS[1]);
        (times + STRETCHES * ops * Clocks::BYTES_BY_OP) as u64
    }

    /// A bound on how often a job runs to time it `iterations` times: warming up, and with and
    /// without clocks.
    pub(super) fn most_runs(iterations: usize) -> u64 {
        3 * iterations as u64
    }

    pub(super) fn measure(
        mut session: Session,
        iterations: Option<usize>,
        iterate: &mut dyn FnMut(&mut Session, u64) -> Result<()>,
    ) -> Result<Self> {
        let mut done = 0;
        let mut time = |session: &mut Session| -> Result<f64> {
            let start = Instant::now();
            iterate(session, done)?;
            done += 1;
            Ok(start.elapsed().as_secs_f64())
        };

        let [fewest, most] = iterations.map_or(USUAL_ITERATIONS, |count| [count; 2]);
        let (start, mut warmup_iterations, mut shortest) = (Instant::now(), 0, f64::INFINITY);
        session.executor().start_clocks();
        while warmup_iterations == 0 || (warmup_iterations < most && start.elapsed() < WARMUP) {
            shortest = shortest.min(time(&mut session)?);
            warmup_iterations += 1;
        }
        let laps = session.executor().stop_clocks().laps as f64 / warmup_iterations as f64;
        let clocks_show = laps * Clocks::lap_seconds() > NEGLIGIBLE * shortest;
        let count = ((WANTED_SECONDS / shortest) as usize).clamp(fewest, most);

        // Other processes only ever lower the peak, so the better of two moments is taken.
        let earlier_peak = session.executor().time_peak();
        let (mut seconds, mut stretches) = (Vec::with_capacity(count), Vec::new());
        for left in (1..=STRETCHES.min(count)).rev() {
            let iterations = (count - seconds.len()) / left;
            session.executor().start_clocks();
            for _ in 0..iterations {
                let clocked = time(&mut session)?;
                seconds.extend((!clocks_show).then_some(clocked));
            }
            stretches.push(Stretch { clocks: session.executor().stop_clocks(), iterations });
            for _ in 0..if clocks_show { iterations } else { 0 } {
                seconds.push(time(&mut session)?);
            }
        }
        seconds.sort_unstable_by(f64::total_cmp);
        let peak_gflops = earlier_peak.max(session.executor().time_peak()) / 1e9;
        let instruction_set = session.executor().instruction_set();
        Ok(Self { warmup_iterations, instruction_set, peak_gflops, seconds, stretches })
    }

    pub(super) fn iterations(&self) -> usize {
        self.seconds.len()
    }

    pub(super) fn median_and_spread(&self) -> (f64, Spread) {
        let [min, p10, median, p90, max] =
            [0.0, 0.1, 0.5, 0.9, 1.0].map(|share| quantile(&self.seconds, share));
        (median, Spread { min, p10, p90, max })
    }

    /// The seconds that one clock gains in an iteration: the median of the stretches' means.
    pub(super) fn typical(&self, clock: impl Fn(&Clocks) -> Duration) -> f64 {
        let mean = |of: &Stretch| clock(&of.clocks).as_secs_f64() / of.iterations as f64;
        let mut means: Vec<f64> = self.stretches.iter().map(mean).collect();
        means.sort_unstable_by(f64::total_cmp);
        quantile(&means, 0.5)
    }

    /// Those of one op in an iteration. Every iteration has the same.
    pub(super) fn calls_and_rows(&self, tally: impl Fn(&Clocks) -> Tally) -> (u64, f64) {
        let Stretch { clocks, iterations } = &self.stretches[0];
        let Tally { calls, rows, .. } = tally(clocks);
        (calls / *iterations as u64, rows / *iterations as f64)
    }
}

/// Interpolates between neighbours, as NumPy does.
fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = share * (sorted.len() - 1) as f64;
    let [below, above] = [place.floor(), place.ceil()].map(|index| sorted[index as usize]);
    below + place.fract() * (above - below)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_lie_between_neighbours() {
        let quantiles = [0.0, 0.25, 0.5, 1.0].map(|share| quantile(&[1.0, 2.0, 4.0, 9.0], share));
        assert_eq!(quantiles, [1.0, 1.75, 3.0, 9.0]);
        assert_eq!(quantile(&[7.0], 0.9), 7.0);
    }

    #[test]
    fn a_slow_stretch_is_left_out() {
        let stretch = |(waited, iterations)| {
            let clocks = Clocks { waiting: Duration::from_secs(waited), ..Clocks::new(&[]) };
            Stretch { clocks, iterations }
        };
        let timing = Timing {
            warmup_iterations: 1,
            instruction_set: "",
            peak_gflops: 1.0,
            seconds: Vec::new(),
            stretches: [(4, 2), (100, 2), (9, 3)].map(stretch).into(),
        };
        assert_eq!(timing.typical(|clocks| clocks.waiting), 3.0);
    }
}
