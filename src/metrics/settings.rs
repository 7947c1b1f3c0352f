//! The settings that say which figures are reported, and to which files.

use std::path::PathBuf;

use clap::Args;
use serde::{Serialize, Serializer};

use super::Metric;
use super::limits::{self, Assertion};
use crate::record::Nanos;
use crate::record::values::{self, List, Tag, write};

/// The settings of the report. `tokenwire report` takes them too, since they need only records.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Output")]
pub struct ReportSettings {
    /// Any of ttft, tpot, itl, e2el, first_answer, decode_speed, ttft_from_schedule,
    /// e2el_from_schedule, client_queue_time and e2el_including_client_queue. Audio and the
    /// server's own timings are reported whenever replies hold them [default: ttft,tpot,itl]
    #[arg(long, value_name = "NAMES", group = Tag::CommaSeparated)]
    pub percentile_metrics: Option<String>,
    /// The percentiles to report, separated by commas [default: 99]
    #[arg(long, value_name = "LIST", value_parser = values::percentiles)]
    #[arg(group = Tag::CommaSeparated)]
    pub metric_percentiles: Option<List<f64>>,
    /// Also report the requests per second that meet these limits on ttft, tpot, e2el and itl,
    /// which is a request's longest gap
    #[arg(long, value_name = "METRIC:MS", num_args = 1.., value_parser = limits::goodput_limit)]
    #[arg(groups = [Tag::PerClass, Tag::KeyColonValue])]
    #[serde(serialize_with = "write_goodput")]
    pub goodput: Vec<(Metric, Nanos)>,
    /// Exit with status 4 unless these hold: 'ttft.p99<200ms' 'output_throughput>=500' failed=0
    #[arg(long, value_name = "LIMIT", num_args = 1.., value_parser = limits::assertion)]
    #[serde(serialize_with = "write_assertions")]
    pub assert: Vec<Assertion>,
    /// Exit with status 3 if the self-audit finds the run client-limited
    #[arg(long)]
    pub fail_if_client_limited: bool,
    /// Write the result as JSON
    #[arg(long, group = Tag::PerRank)]
    pub save_result: bool,
    /// Add each request's lengths, token gaps, text and error to the saved result
    #[arg(long, alias = "output-details", group = Tag::PerRank)]
    pub save_detailed: bool,
    /// Add the result to its file as a new line
    #[arg(long)]
    pub append_result: bool,
    /// The result's folder
    #[arg(long, value_name = "FOLDER", group = Tag::PerRank)]
    #[serde(serialize_with = "write::path")]
    pub result_dir: Option<PathBuf>,
    /// The result's name [default: LABEL-RATEqps-MODEL-DATE.json, or a study's own name]
    #[arg(long, value_name = "FILE", groups = [Tag::PerRank, Tag::InResultDir])]
    #[serde(serialize_with = "write::path")]
    pub result_filename: Option<PathBuf>,
    /// Names the result [default: the backend]
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// Further keys for the result
    #[arg(long, value_name = "KEY=VALUE", num_args = 0.., value_parser = values::key_value)]
    #[arg(groups = [Tag::Secret, Tag::KeyEqualsValue])]
    #[serde(serialize_with = "write::key_values")]
    pub metadata: Vec<(String, String)>,
    /// Write a page with charts, which needs no network
    #[arg(long, value_name = "FILE", group = Tag::PerRank)]
    #[serde(serialize_with = "write::path")]
    pub html: Option<PathBuf>,
    /// Write the main figures as Markdown, for a pull request
    #[arg(long, value_name = "FILE", group = Tag::PerRank)]
    #[serde(serialize_with = "write::path")]
    pub markdown: Option<PathBuf>,
    /// For one run, also print the steady state, the intervals, the connections and the whole
    /// self-audit
    #[arg(long)]
    pub verbose: bool,
    /// How many GPUs the servers use in all, for the throughput of each
    #[arg(long, value_name = "N", value_parser = values::at_least_one::<u32>)]
    pub gpus: Option<u32>,
    /// What one GPU costs for an hour, for the cost of a million tokens
    #[arg(long, value_name = "PRICE", value_parser = values::price)]
    pub gpu_hour_price: Option<f64>,
    /// Write HdrHistogram's interval log of the latencies
    #[arg(long, value_name = "FILE", group = Tag::PerRank)]
    #[serde(serialize_with = "write::path")]
    pub hdr_log: Option<PathBuf>,
}

impl ReportSettings {
    /// For a run inside a study whose own files these settings name.
    pub fn leave_out_files(&mut self) {
        (self.result_dir, self.result_filename, self.html, self.markdown) = Default::default();
        (self.save_result, self.append_result, self.save_detailed) = Default::default();
    }

    pub fn saves_result(&self) -> bool {
        self.save_result || self.append_result
    }

    /// Whether a flag was given that has an effect only if the result is saved.
    pub fn describes_result_file(&self) -> bool {
        self.save_detailed || self.result_dir.is_some() || self.result_filename.is_some()
    }

    /// Returns where the result is saved, if it is. `default_name` stands in for `--result-filename`.
    pub fn result_path(&self, default_name: &str) -> Option<PathBuf> {
        let name = self.result_filename.clone().unwrap_or(default_name.into());
        self.saves_result().then(|| self.result_dir.clone().unwrap_or_default().join(name))
    }
}

fn write_goodput<S: Serializer>(limits: &[(Metric, Nanos)], out: S) -> Result<S::Ok, S::Error> {
    let text =
        |(metric, limit): &(Metric, Nanos)| format!("{}:{}", metric.key(), limit.as_millis_f64());
    out.collect_seq(limits.iter().map(text))
}

fn write_assertions<S: Serializer>(assertions: &[Assertion], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(assertions.iter().map(|assertion| &assertion.text))
}
