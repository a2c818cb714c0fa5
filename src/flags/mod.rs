//! The command line's flags, which are also the settings of the Python and C interfaces. Internal.

mod data;
mod guest;
mod inference;
mod language;
mod learning;
mod model;
mod profile;
mod protection;
mod resources;
mod training;
mod values;

pub use data::ImageFlags;
pub use guest::{as_guest, names, parse};
pub use inference::{Eval, Run};
pub use language::Merge;
pub use learning::{CriterionFlags, LearningFlags};
pub use model::ModelFlags;
pub use profile::{ClockFlags, Profile, SensorFlags};
pub use protection::{ProtectionFlags, words};
pub use resources::{MachineFlags, ResourceFlags};
pub use training::{Demo, Plan, Train, TrainingJob};
pub use values::Named;
