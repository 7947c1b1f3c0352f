//! The crate's public items: a run from Rust, its records and its result, and the mock.
//!
//! These types wrap the internal ones, so that the rest of the crate can change freely.

mod control;
mod error;
mod mock_server;
mod record;
mod result;
mod spec;

pub use self::control::{Progress, RunControl};
pub use self::error::{Error, ErrorKind};
pub use self::mock_server::MockServer;
pub use self::record::{Outcome, Record};
pub use self::result::{Latency, RunResult, Statistic};
pub use self::spec::RunSpec;
