//! A benchmark client for LLM inference servers, with kernel-stamped token timing.
//!
//! [`wire`] holds the HTTP and server-sent event parsers, which work without the rest. [`cli`] is
//! the whole program. `docs/code.md` maps the other modules.

mod api;
mod atomic_file;
#[warn(missing_docs)]
pub mod cli;
mod engine;
mod facts;
mod failure;
mod histogram;
mod loop_stats;
mod metrics;
mod mock;
mod plan;
mod proxy;
mod record;
mod report;
mod run;
mod saved;
mod secrets;
mod study;
mod sys;
mod target;
mod text_file;
mod units;
#[warn(missing_docs)]
pub mod wire;
mod workload;

/// For this crate's own tests, benchmarks and fuzz targets. It may change in any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::api::{Arrival, DIALECTS, Dialect, Limits, ReplyReader, Stage};
    pub use crate::failure::{Failure, FailureKind};
    pub use crate::record::{AudioData, Reply, Stamp};
    pub use crate::units::{ByteCount, Instant, Nanos, Tokens};
    pub use crate::workload::read_every_way;
}
