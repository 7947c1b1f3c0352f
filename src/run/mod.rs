//! One run, from a [`plan::Plan`] to a saved result: the only code that joins workload, engine and
//! metrics. It prints nothing.

mod clock;
pub mod cluster;
pub mod config;
mod data;
mod discover;
mod error;
mod fingerprint;
mod flush;
mod loops;
mod measure;
mod model_choice;
mod model_list;
mod note;
mod output;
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
mod socket_limit;
mod verdict;

pub use self::discover::{Served, served};
pub use self::error::RunError;
pub use self::model_list::ListedModels;
pub use self::output::Saved;
pub use self::preview::preview;
pub use self::sequence::{Caller, Listener, check_paths, inputs, run};
