//! A benchmark client for LLM inference servers, with kernel-stamped token timing.
//!
//! A [`RunSpec`] runs one from Rust. [`wire`] holds the HTTP and server-sent event parsers, which
//! work without the rest, and [`cli`] is the whole program.
//!
//! ```
#![doc = include_str!("../examples/benchmark.rs")]
//! ```

#![cfg_attr(not(feature = "unstable"), warn(missing_docs))]

mod api;
pub mod cli;
mod cluster;
mod engine;
mod formats;
mod metrics;
mod mock;
mod model;
mod net;
mod run;
mod spec;
mod study;
mod sys;
pub mod wire;
mod workload;

pub use cli::library::{
    Benchmark, Error, Latency, MockServer, Results, RunResult, RunSpec, Statistic,
};
pub use model::Note;

/// For this crate's own tests, benchmarks and fuzz targets. It may change in any release.
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub mod unstable {
    pub use crate::api::{Arrival, DIALECTS, Dialect, Limits, ReplyReader, Stage};
    pub use crate::model::{
        AudioData, ByteCount, Failure, FailureKind, Instant, Nanos, Reply, Stamp, Tokens,
    };
    pub use crate::workload::read_every_way;
}
