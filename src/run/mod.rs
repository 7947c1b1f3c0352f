//! One run, from a [`plan::Plan`] to a saved result: the only code that joins workload, engine and
//! metrics. It prints nothing.

mod capacity;
mod clock;
mod data;
mod discover;
mod error;
mod fingerprint;
mod flush;
mod loops;
mod measure;
mod model_choice;
mod model_list;
mod peers;
pub mod plan;
mod power;
mod prepare;
mod preview;
pub mod preview_text;
mod profiler;
mod rebuild;
mod sampler;
mod schedule;
mod sequence;
mod verdict;

pub use self::discover::{Served, served};
pub use self::error::RunError;
pub use self::fingerprint::Fingerprint;
pub use self::model_list::ListedModels;
pub use self::peers::{MeetingError, Peers};
pub use self::preview::{Preview, preview};
pub use self::rebuild::count_records;
pub use self::sequence::{Caller, Finished, Listener, check_paths, inputs, run, save};
