//! A benchmark client for LLM inference servers, with kernel-stamped token timing.
//!
//! A [`RunSpec`] runs one from Rust. [`wire`] holds the HTTP and server-sent event parsers, which
//! work without the rest, and [`cli`] is the whole program.
//!
//! ```
#![doc = include_str!("../examples/benchmark.rs")]
//! ```

#![cfg_attr(not(feature = "unstable"), warn(missing_docs))]

mod analysis;
pub mod cli;
mod engine;
mod metrics;
mod mock;
mod net;
mod protocol;
mod record;
mod render;
mod run;
mod studies;
mod sys;
pub mod wire;
mod workload;

pub use crate::cli::library::{
    Benchmark, Error, Latency, MockServer, Results, RunResult, RunSpec, Statistic,
};
pub use crate::record::Note;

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
