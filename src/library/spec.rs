//! A run's settings, as Rust callers give them.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use super::control::{Forwarder, RunControl};
use super::error::{Error, ErrorKind};
use super::record::Record;
use super::result::RunResult;
use crate::metrics::Stop;
use crate::run::config::{Config, ConfigError, config_file};
use crate::run::plan::Plan;
use crate::run::{Caller, run};

/// These settings print something, set an exit status, or need other processes.
const ONLY_FOR_THE_PROGRAM: [&str; 5] =
    ["dry-run", "assert", "fail-if-client-limited", "distributed", "shard"];

/// The description of one run. It has the settings and the defaults of `tokenwire run`, but also reports E2EL.
///
/// A value that is out of range is an error of [`run`](Self::run) or [`to_toml`](Self::to_toml).
#[derive(Clone)]
#[must_use]
pub struct RunSpec(Result<Config, ConfigError>);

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
        Self(Ok(Config::default())).set("base-url", [base_url])
    }

    /// Reads a config file, whose paths are relative to it.
    ///
    /// # Errors
    ///
    /// If it cannot be read, or has an unknown key or a bad value.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self(Ok(Config::from_file(path.as_ref()).map_err(Error::of)?)))
    }

    /// Reads the text of a config file. Its paths are relative to the current folder.
    ///
    /// # Errors
    ///
    /// If it has an unknown key or a bad value.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        Ok(Self(Ok(Config::from_toml(text).map_err(Error::of)?)))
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
        let Self(Ok(mut config)) = self else { return self };
        Self(config.set(key, &texts).map(|()| config))
    }

    /// What `--print-config` would print: a file without secrets that repeats the same requests.
    ///
    /// # Errors
    ///
    /// If a value is bad, or two do not go together.
    pub fn to_toml(&self) -> Result<String, Error> {
        let config = self.0.clone().map_err(Error::of)?;
        let plan = Plan::new(&config).map_err(Error::of)?;
        Ok(config_file(config, &plan.secrets))
    }

    /// Blocks until the run is over, and writes the files that it names. It prints nothing and handles
    /// no signal, but may raise the process's limit on open files.
    ///
    /// # Errors
    ///
    /// If a value is bad, the run cannot start or stops itself, or a file cannot be written. Requests
    /// that fail are no error: [`RunResult::failed`] counts them.
    pub fn run(&self) -> Result<RunResult, Error> {
        self.run_with(&RunControl::new(), |_| ())
    }

    /// Runs like [`run`](Self::run), and calls `on_record` as each measured request ends. Through
    /// `control`, that function or another thread can watch the progress and cancel the run.
    ///
    /// `on_record` is called on the thread that adds up the figures, so it moves no timestamp. If it
    /// is slower than the requests for long, the run waits for it and is reported as client-limited.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tokenwire::{MockServer, RunControl, RunSpec};
    /// # let mock = MockServer::start(Duration::from_millis(10), Duration::ZERO)?;
    /// let spec = RunSpec::new(&mock.url()).num_prompts(100_000).max_concurrency(2).input_len(8);
    /// let control = RunControl::new();
    /// let result = spec.run_with(&control, |record| {
    ///     println!("request {}: TTFT {:?}", record.index(), record.ttft());
    ///     if control.progress().ended == 5 {
    ///         control.cancel();
    ///     }
    /// })?;
    /// assert!(result.is_partial() && result.completed() >= 5);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run). A run that is cancelled while it measures is no error: it gives a
    /// [partial](RunResult::is_partial) result. One that is cancelled earlier gives
    /// [`ErrorKind::Cancelled`]. If the server cannot be reached, `on_record` may get one failed
    /// record before the error.
    ///
    /// # Panics
    ///
    /// If `on_record` panics. The run is then cancelled, and its result is not saved.
    pub fn run_with(
        &self,
        control: &RunControl,
        on_record: impl FnMut(Record<'_>) + Send,
    ) -> Result<RunResult, Error> {
        let mut config = self.0.clone().map_err(Error::of)?;
        let given = config.given();
        if let Some(flag) = ONLY_FOR_THE_PROGRAM.into_iter().find(|flag| given.contains_key(*flag))
        {
            let cause =
                format!("--{flag} does not work with the library. Use the tokenwire program");
            return Err(Error::new(ErrorKind::Settings, cause));
        }
        config.recording.disable_tqdm = true;
        config.report.percentile_metrics.get_or_insert("ttft,tpot,itl,e2el".to_owned());
        let plan = Plan::new(&config).map_err(Error::of)?;

        let caller = Caller {
            interrupt: control.is_cancelled.clone(),
            observer: Some(&mut Forwarder { control, on_record }),
            ..Caller::default()
        };
        let finished = run(&plan, caller).map_err(Error::of)?;
        match finished.result.stop {
            Some(Stop::Interrupted) if finished.result.counts().requests() > 0 => {}
            _ => finished.check_stop().map_err(Error::of)?,
        }
        Ok(RunResult::of(finished.result))
    }
}
