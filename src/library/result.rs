//! A run's result, as Rust callers see it.

use std::fmt;
use std::time::Duration;

use crate::metrics::{self, Figure, Metric, Report, Total};
use crate::record::{Nanos, Note};

/// A time that is measured for each request or token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Latency {
    /// The time to the first token.
    Ttft,
    /// The time for each output token after the first.
    Tpot,
    /// The gap between two token events.
    Itl,
    /// The time for a whole request.
    E2el,
}

/// One number about a latency's samples.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Statistic {
    /// The mean.
    Mean,
    /// The median.
    Median,
    /// A percentile, from 0 to 100.
    Percentile(f64),
}

/// What a run found. It displays as the summary that the program prints.
#[derive(Clone, Debug)]
pub struct RunResult {
    result: metrics::RunResult,
    summary: String,
}

impl RunResult {
    pub(super) fn of(result: metrics::RunResult) -> Self {
        let summary = Report::new(&result).to_string();
        Self { result: result.without_requests(), summary }
    }

    /// How many requests succeeded.
    pub fn completed(&self) -> u64 {
        self.result.counts().completed
    }

    /// How many requests failed.
    pub fn failed(&self) -> u64 {
        self.result.counts().failed
    }

    /// The time from the schedule's start until the last request ended.
    pub fn duration(&self) -> Duration {
        self.result.summary.duration.into()
    }

    /// Successful requests per second.
    pub fn request_throughput(&self) -> Option<f64> {
        self.result.total(Total::RequestThroughput)
    }

    /// Output tokens per second.
    pub fn output_throughput(&self) -> Option<f64> {
        self.result.total(Total::OutputThroughput)
    }

    /// One statistic of a latency. `None` if the latency has no samples, or if the statistic was not
    /// among the run's metrics and percentiles.
    pub fn latency(&self, latency: Latency, statistic: Statistic) -> Option<Duration> {
        let metric = match latency {
            Latency::Ttft => Metric::Ttft,
            Latency::Tpot => Metric::Tpot,
            Latency::Itl => Metric::Itl,
            Latency::E2el => Metric::E2el,
        };
        let statistic = match statistic {
            Statistic::Mean => metrics::Statistic::Mean,
            Statistic::Median => metrics::Statistic::Median,
            Statistic::Percentile(percent) => metrics::Statistic::Percentile(percent),
        };
        Some(Nanos::from_secs_f64(self.result.figure(Figure::Of(metric, statistic))? / 1e3).into())
    }

    /// What the reader of these figures should know.
    pub fn notes(&self) -> Vec<Note> {
        self.result.all_notes()
    }

    /// A figure by the name that `--assert` takes, such as `ttft.p99` or `output_throughput`. Latencies
    /// are in milliseconds. `None` if the run has no such figure.
    pub fn figure(&self, name: &str) -> Option<f64> {
        self.result.figure(Figure::named(name)?)
    }

    /// Whether the run was cancelled before it had ended.
    pub fn is_partial(&self) -> bool {
        self.result.is_partial()
    }

    /// Whether the self-audit found that the client may have moved the figures.
    pub fn is_client_limited(&self) -> bool {
        self.result.is_client_limited()
    }

    /// The result's JSON, without its per-request arrays.
    pub fn to_json(&self) -> String {
        serde_json::Value::Object(Report::new(&self.result).json_without_arrays()).to_string()
    }
}

impl fmt::Display for RunResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)
    }
}
