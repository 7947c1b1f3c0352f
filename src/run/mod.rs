//! One run, from a [`plan::Plan`] to a saved result: the only code that joins workload, engine and
//! metrics. It prints nothing.

mod clock;
pub mod cluster;
pub mod config;
mod data;
mod error;
mod fingerprint;
mod loops;
mod measure;
mod note;
mod outline;
mod output;
pub mod plan;
mod pool_size;
mod prepare;
mod preview;
pub mod preview_text;
mod rendezvous;
mod schedule;
mod sequence;
mod server;
mod shared_workload;
mod verdict;

pub use self::error::RunError;
pub use self::outline::{Outline, Turn, due_times};
pub use self::preview::preview;
pub use self::sequence::{Caller, Finished, Listener, check_paths, inputs, run};
pub use self::server::{ListedModels, Served, context_length, route_to, served};
pub use self::shared_workload::SharedWorkload;
pub use self::verdict::{check_limits, check_verdict};
