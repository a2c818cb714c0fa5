//! The arguments of `profile`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgGroup, ArgMatches, Args, Command, FromArgMatches};

use super::values::{Named, named};
use super::{ImageFlags, LearningFlags, ModelFlags, ResourceFlags};
use crate::{Inference, Profiling, Sensing, Training};

/// The id of the argument that names a model, and those of what may be measured instead.
const MODEL: &str = "path";
const OTHER_SUBJECTS: [&str; 2] = ["command", "tegrastats_log"];

#[derive(Args)]
#[command(
    group = ArgGroup::new("subject").args([MODEL, "command"]),
    mut_group("ClockFlags", |flags| flags.requires("subject")),
    mut_group("MachineFlags", |flags| flags.conflicts_with("command").requires(MODEL)),
    mut_group("ReuseFlags", |flags| flags.conflicts_with("command").requires(MODEL)),
    mut_group("ProtectionFlags", |flags| flags.conflicts_with("command").requires(MODEL)),
    mut_group("StepFlags", |flags| flags.requires("train")),
    mut_group("OptimizerFlags", |flags| flags.requires("train")),
    mut_group("CriterionFlags", |flags| flags.requires("train")),
    mut_group("ImageFlags", |flags| flags.requires("input"))
)]
pub struct Profile {
    /// Time a step of `train` instead of a batch of `run`
    #[arg(long, requires = MODEL, conflicts_with = "command")]
    pub train: bool,
    /// Real samples, with labels for --train [default: seeded noise]
    #[arg(long, visible_alias = "data", value_name = "FILE", requires = MODEL, conflicts_with = "command")]
    pub input: Option<PathBuf>,
    /// Samples in a batch; too few are repeated
    #[arg(long, default_value_t = 1, value_name = "N", conflicts_with = "command")]
    batch: usize,
    /// Iterations to time, after the warm-up [default: --seconds' worth, and at least 5]
    #[arg(long, value_name = "N")]
    iterations: Option<usize>,
    /// About how long to time for [default: 1, or 3 where power is measured]
    #[arg(long, value_name = "S", conflicts_with = "iterations")]
    seconds: Option<f64>,
    /// How long to measure power at rest beforehand [default: 1]
    #[arg(long, value_name = "SECONDS")]
    idle: Option<f64>,
    /// Write layers, workers, transfers, memory and power over time, for Perfetto
    #[arg(long, value_name = "FILE", requires = "subject")]
    trace: Option<PathBuf>,
    /// Runs of COMMAND before those that are timed [default: 1]
    #[arg(long, value_name = "N", conflicts_with = MODEL)]
    pub warmup_runs: Option<usize>,
    /// Measure whole runs of this program instead of a model
    #[arg(last = true, index = 2, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub model: OptionalModel,
    #[command(flatten)]
    pub sensors: SensorFlags,
    #[command(flatten)]
    pub clocks: ClockFlags,
    #[command(flatten)]
    pub resources: ResourceFlags,
    #[command(flatten)]
    learning: LearningFlags,
    #[command(flatten)]
    pub images: ImageFlags,
}

impl Profile {
    pub fn profiling(&self) -> Profiling {
        Profiling {
            iterations: self.iterations,
            seconds: self.seconds,
            idle_seconds: self.idle,
            sensing: self.sensors.settings(),
            trace: self.trace.clone(),
        }
    }

    pub fn inference(&self) -> Inference {
        self.images.inference(self.batch)
    }

    pub fn training(&self) -> Training {
        let (batch, images) = (Some(self.batch), self.images.settings());
        Training { batch, images, ..self.learning.settings() }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Sensors")]
pub struct SensorFlags {
    /// Find sensors and clocks under DIR/sys [default: TIGHTFIT_SYSFS_ROOT, or /]
    #[arg(long, value_name = "DIR")]
    sysfs_root: Option<PathBuf>,
    /// Run a Jetson's tegrastats, and take power from it
    #[arg(long, conflicts_with = "tegrastats_log")]
    tegrastats: bool,
    /// Take power from a log of tegrastats: the lines that it gains, or else all of them
    #[arg(long, value_name = "FILE")]
    tegrastats_log: Option<PathBuf>,
    /// The rails whose sum is the total [default: what is known of the board]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    rails: Vec<String>,
}

impl SensorFlags {
    pub fn settings(&self) -> Sensing {
        let mut sensing = Sensing::default();
        sensing.sysfs_root = self.sysfs_root.clone();
        sensing.tegrastats = self.tegrastats;
        sensing.tegrastats_log = self.tegrastats_log.clone();
        sensing.rails = self.rails.clone();
        sensing
    }
}

#[derive(Args)]
#[command(next_help_heading = "Clocks")]
pub struct ClockFlags {
    /// Pin a clock for this run: cpu, gpu, memory, npu or a device, at 1134MHz, min or max
    #[arg(long, value_name = "NAME=RATE", value_parser = named)]
    pub clock: Vec<Named>,
    /// Measure at each rate of this clock, and tell how the time follows it
    #[arg(long, value_name = "cpu|gpu|memory|NAME", conflicts_with = "trace")]
    pub sensitivity: Option<String>,
    /// The rates that --sensitivity tries, and for a clock of your own, all that it takes
    #[arg(long, value_name = "NAME=RATE,...", value_parser = named)]
    pub clock_rates: Vec<Named>,
    /// A shell command that sets a clock of your own to {mhz}, {khz} or {hz}
    #[arg(long, value_name = "NAME=COMMAND", value_parser = named)]
    pub clock_set: Vec<Named>,
    /// A shell command that prints its rate
    #[arg(long, value_name = "NAME=COMMAND", value_parser = named)]
    pub clock_read: Vec<Named>,
    /// Put a Jetson in this mode of nvpmodel's for this run
    #[arg(long, value_name = "ID")]
    pub power_mode: Option<u64>,
}

/// The model's flags, where there may be no model. Clap's own `Option` cannot see into them.
pub struct OptionalModel(pub Option<ModelFlags>);

impl Args for OptionalModel {
    fn augment_args(command: Command) -> Command {
        let flags = ModelFlags::augment_args(Command::new(""));
        let ids = flags.get_arguments().map(|flag| flag.get_id().as_str());
        ids.fold(ModelFlags::augment_args(command), |command, id| {
            command.mut_arg(id, |flag| match id {
                MODEL => flag.required(false).index(1).required_unless_present_any(OTHER_SUBJECTS),
                _ => flag.requires(MODEL).conflicts_with("command"),
            })
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for OptionalModel {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        matches
            .contains_id(MODEL)
            .then(|| ModelFlags::from_arg_matches(matches))
            .transpose()
            .map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
