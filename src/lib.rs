//! A benchmark client for LLM inference servers, with kernel-stamped token timing.
//!
//! [`Benchmark`] runs one from Rust. [`wire`] holds the HTTP and server-sent event parsers, which
//! work without the rest, and [`cli`] is the whole program.
//!
//! ```
#![doc = include_str!("../examples/benchmark.rs")]
//! ```

#![cfg_attr(not(feature = "unstable"), warn(missing_docs))]

mod api;
mod atomic_file;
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
pub mod wire;
mod workload;

pub use cli::library::{Benchmark, Error, MockServer, Results};

/// For this crate's own tests, benchmarks and fuzz targets. It may change in any release.
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub mod unstable {
    pub use crate::api::{Arrival, DIALECTS, Dialect, Limits, ReplyReader, Stage};
    pub use crate::failure::{Failure, FailureKind};
    pub use crate::record::{AudioData, Reply, Stamp};
    pub use crate::units::{ByteCount, Instant, Nanos, Tokens};
    pub use crate::workload::read_every_way;
}
