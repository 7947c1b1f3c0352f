//! The crate's public items: a run from Rust, its result, and the mock.

mod result;
mod spec;

use std::ffi::OsString;
use std::time::Duration;
use std::{fmt, io};

pub use self::result::{Latency, Results, RunResult, Statistic};
pub use self::spec::RunSpec;
use super::config_of;
use crate::mock::{Mock, Options};
use crate::render::printable;

/// One run, described by the flags of `tokenwire run`. [`RunSpec`] does the same with types.
#[derive(Clone)]
pub struct Benchmark {
    arguments: Vec<OsString>,
}

impl Benchmark {
    /// A run against the server at `base_url`, with every default.
    pub fn new(base_url: &str) -> Self {
        Self { arguments: Vec::new() }.flag("base-url", base_url).switch("disable-tqdm")
    }

    /// Adds a flag, named without its dashes. One that takes several values is added once for each.
    #[must_use]
    pub fn flag(self, name: &str, value: impl fmt::Display) -> Self {
        self.switch(&format!("{name}={value}"))
    }

    /// Adds a flag that takes no value.
    #[must_use]
    pub fn switch(mut self, name: &str) -> Self {
        self.arguments.push(format!("--{name}").into());
        self
    }

    /// Blocks until the run is over, and writes the files that its flags name. It prints nothing and
    /// handles no signal, but may raise the process's limit on open files.
    ///
    /// # Errors
    ///
    /// If a flag is bad, the run cannot start or stops itself, or a file cannot be written. Requests
    /// that fail are no error: [`RunResult::failed`] counts them.
    pub fn run(&self) -> Result<Results, Error> {
        config_of(self.arguments.clone()).and_then(|given| spec::run_quietly(&given)).map_err(Error)
    }
}

/// Why a run gave no results. Its message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}", printable(&.0.to_string()))]
pub struct Error(super::error::Error);

/// The built-in mock, on a free port of 127.0.0.1. Dropping it stops it.
pub struct MockServer(Mock);

impl MockServer {
    /// Each reply's first token comes after `ttft`, and then one every `itl`.
    ///
    /// # Errors
    ///
    /// If the system gives it no port or no thread.
    pub fn start(ttft: Duration, itl: Duration) -> io::Result<Self> {
        Mock::start(Options::with_timing(ttft.into(), itl.into()), None, Vec::new()).map(Self)
    }

    /// Its base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.0.address)
    }
}
