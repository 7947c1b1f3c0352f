//! A benchmark from Rust. It takes the flags of `tokenwire run`, so the two cannot drift apart.

use std::ffi::OsString;
use std::time::Duration;
use std::{fmt, io};

use super::{UsageError, spec_of};
use crate::formats::{Report, printable};
use crate::mock::{Mock, Options};
use crate::model::{Figure, RunResult};
use crate::run::plan::Plan;
use crate::run::{Caller, run};

const ONLY_FOR_THE_PROGRAM: [&str; 5] =
    ["dry-run", "assert", "fail-if-client-limited", "distributed", "shard"];

/// One run, described by the flags of `tokenwire run`.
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
    /// that fail are no error: [`Results::failed`] counts them.
    pub fn run(&self) -> Result<Results, Error> {
        self.try_run().map_err(Error)
    }

    fn try_run(&self) -> Result<Results, super::Error> {
        let spec = spec_of(self.arguments.clone())?;
        let given = spec.given();
        if let Some(flag) = ONLY_FOR_THE_PROGRAM.into_iter().find(|flag| given.contains_key(*flag))
        {
            return Err(UsageError::OnlyForTheProgram(flag).into());
        }
        let finished = run(&Plan::new(&spec)?, Caller::default())?;
        finished.check_stop()?;
        let summary = Report::new(&finished.result).to_string();
        Ok(Results { result: finished.result.without_requests(), summary })
    }
}

/// What a run found. It displays as the summary that the program prints.
#[derive(Clone, Debug)]
pub struct Results {
    result: RunResult,
    summary: String,
}

impl Results {
    /// How many requests succeeded.
    pub fn completed(&self) -> u64 {
        self.result.counts().completed
    }

    /// How many failed.
    pub fn failed(&self) -> u64 {
        self.result.counts().failed
    }

    /// A figure such as `ttft.p99`, or any number of the result by its key, in that key's unit.
    /// Latencies are in milliseconds. `None` if the run has no such figure.
    pub fn figure(&self, name: &str) -> Option<f64> {
        let by_key = || Report::new(&self.result).brief_json().get(name)?.as_f64();
        Figure::named(name).map_or_else(by_key, |figure| self.result.figure(figure))
    }

    /// Whether the self-audit found that the client may have moved the figures.
    pub fn is_client_limited(&self) -> bool {
        self.result.is_client_limited()
    }

    /// The result's JSON, without its per-request arrays.
    pub fn to_json(&self) -> String {
        serde_json::Value::Object(Report::new(&self.result).brief_json()).to_string()
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)
    }
}

/// Why a run gave no results. Its message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}", printable(&.0.to_string()))]
pub struct Error(super::Error);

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
