//! A benchmark client for LLM inference servers, with kernel-stamped token timing.
//!
//! A `RunSpec` runs a benchmark from Rust, and `cli` is the whole program. [`wire`] holds the HTTP
//! and server-sent event parsers. With `default-features = false`, the crate is only `wire`.
//!
#![cfg_attr(feature = "client", doc = concat!("```\n", include_str!("../examples/benchmark.rs"), "```"))]
#![cfg_attr(not(feature = "unstable"), warn(missing_docs))]

#[cfg(feature = "client")]
mod analysis;
#[cfg(feature = "client")]
pub mod cli;
#[cfg(feature = "client")]
mod engine;
#[cfg(feature = "client")]
mod library;
#[cfg(feature = "client")]
mod metrics;
#[cfg(feature = "client")]
mod mock;
#[cfg(feature = "client")]
mod net;
#[cfg(feature = "client")]
mod protocol;
#[cfg(feature = "client")]
mod record;
#[cfg(feature = "client")]
mod render;
#[cfg(feature = "client")]
mod run;
#[cfg(feature = "client")]
mod studies;
#[cfg(feature = "client")]
mod sys;
pub mod wire;
#[cfg(feature = "client")]
mod workload;

#[cfg(feature = "client")]
pub use crate::library::{
    Error, ErrorKind, Latency, MockServer, Outcome, Progress, Record, RunControl, RunResult,
    RunSpec, Statistic,
};
#[cfg(feature = "client")]
pub use crate::record::{FailureKind, Note};

/// For this crate's own tests, benchmarks and fuzz targets. It may change in any release.
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub mod unstable {
    pub use crate::protocol::{Arrival, DIALECTS, Dialect, Limits, ReplyReader, Stage};
    pub use crate::record::{
        AudioData, ByteCount, Failure, FailureKind, Instant, Nanos, Reply, Stamp, Tokens,
    };
    pub use crate::workload::read_every_way;
}
