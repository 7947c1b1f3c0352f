//! A run's settings, as Rust callers give them.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use super::Error;
use super::result::RunResult;
use crate::cli::error::{self, UsageError};
use crate::run::config::{self, SpecError};
use crate::run::plan::Plan;
use crate::run::{Caller, run};

const ONLY_FOR_THE_PROGRAM: [&str; 5] =
    ["dry-run", "assert", "fail-if-client-limited", "distributed", "shard"];

/// One run. It has the settings and the defaults of `tokenwire run`, but also reports E2EL.
///
/// A value that is out of range is an error of [`run`](Self::run) or [`to_toml`](Self::to_toml).
#[derive(Clone)]
#[must_use]
pub struct RunSpec(Result<config::Config, SpecError>);

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($kind:ty);)*) => {$(
        $(#[$doc])*
        pub fn $name(self, value: $kind) -> Self {
            self.set(stringify!($name), [value])
        }
    )*};
}

impl RunSpec {
    /// A run against the server at `base_url`.
    pub fn new(base_url: &str) -> Self {
        Self(Ok(config::Config::default())).set("base-url", [base_url])
    }

    /// Reads a config file, whose paths are relative to it.
    ///
    /// # Errors
    ///
    /// If it cannot be read, or has an unknown key or a bad value.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self(Ok(config::Config::from_file(path.as_ref()).map_err(error)?)))
    }

    /// The same as [`read`](Self::read), from text.
    ///
    /// # Errors
    ///
    /// If it has an unknown key or a bad value.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        Ok(Self(Ok(config::Config::from_toml(text).map_err(error)?)))
    }

    setters! {
        /// The API to speak, such as `openai-chat`.
        backend(&str);
        /// The model, in place of the first that the server lists.
        model(&str);
        /// A hub name, a folder or a `tokenizer.json`.
        tokenizer(&str);
        /// How many requests to measure.
        num_prompts(u32);
        /// The most requests in flight.
        max_concurrency(u32);
        /// Requests per second.
        request_rate(f64);
        /// The tokens of each prompt.
        input_len(u32);
        /// The output limit, in tokens.
        output_len(u32);
        /// Fixes lengths, arrivals and text.
        seed(u64);
    }

    /// Starts requests for this long.
    pub fn duration(self, span: Duration) -> Self {
        self.set("duration", [span.as_secs_f64()])
    }

    /// The percentiles to report, from 0 to 100.
    pub fn percentiles(self, percents: &[f64]) -> Self {
        let texts: Vec<_> = percents.iter().map(f64::to_string).collect();
        self.set("metric-percentiles", [texts.join(",")])
    }

    /// Replaces any setting, by its key in a config file, with the values that its flag would take.
    /// A switch takes `[true]`.
    pub fn set(self, key: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        let texts: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
        let Self(Ok(mut spec)) = self else { return self };
        Self(spec.set(key, &texts).map(|()| spec))
    }

    /// What `--print-config` would print: a file without secrets that repeats the same requests.
    ///
    /// # Errors
    ///
    /// If a value is bad, or two do not go together.
    pub fn to_toml(&self) -> Result<String, Error> {
        let spec = self.0.clone().map_err(error)?;
        Ok(config::config_file(spec.clone(), &Plan::new(&spec).map_err(error)?.secrets))
    }

    /// Blocks until the run is over, and writes the files that it names. It prints nothing and handles
    /// no signal, but may raise the process's limit on open files.
    ///
    /// # Errors
    ///
    /// If a value is bad, the run cannot start or stops itself, or a file cannot be written. Requests
    /// that fail are no error: [`RunResult::failed`] counts them.
    pub fn run(&self) -> Result<RunResult, Error> {
        let mut spec = self.0.clone().map_err(error)?;
        spec.recording.disable_tqdm = true;
        spec.report.percentile_metrics.get_or_insert("ttft,tpot,itl,e2el".to_owned());
        run_quietly(&spec).map_err(Error)
    }
}

pub fn run_quietly(spec: &config::Config) -> Result<RunResult, error::Error> {
    let given = spec.given();
    if let Some(flag) = ONLY_FOR_THE_PROGRAM.into_iter().find(|flag| given.contains_key(*flag)) {
        return Err(UsageError::OnlyForTheProgram(flag).into());
    }
    let finished = run(&Plan::new(spec)?, Caller::default())?;
    finished.check_stop()?;
    Ok(RunResult::of(finished.result))
}

fn error(cause: impl Into<error::Error>) -> Error {
    Error(cause.into())
}
