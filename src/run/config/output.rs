//! What a command is to write.

use std::path::{Path, PathBuf};

use super::table::{Place, settings};
use crate::metrics::Metric;
use crate::metrics::limits::{self, Assertion};
use crate::record::Nanos;
use crate::record::values::{self, List};

settings! {
    Reporting in report, "Output" {
        /// Any of ttft, tpot, itl, e2el, first_answer, decode_speed, ttft_from_schedule,
        /// e2el_from_schedule, client_queue_time and e2el_including_client_queue. Audio and the server's
        /// own timings are reported whenever replies hold them [default: ttft,tpot,itl]
        percentile_metrics: Option<String> = "NAMES" values::plain;
        /// The percentiles to report, separated by commas [default: 99]
        metric_percentiles: Option<List<f64>> = "LIST" values::percentiles;
        /// Also report the requests per second that meet these limits on ttft, tpot, e2el and itl, which is a request's longest gap
        goodput: Vec<(Metric, Nanos)> = "METRIC:MS" limits::goodput_limit, pairs(":");
        /// Exit with status 4 unless these hold: 'ttft.p99<200ms' 'output_throughput>=500' failed=0
        assert: Vec<Assertion> = "LIMIT" limits::assertion;
        /// Exit with status 3 if the self-audit finds the run client-limited
        fail_if_client_limited: bool;
        /// Write the result as JSON
        save_result: bool;
        /// Add each request's lengths, token gaps, text and error to the saved result
        save_detailed: bool, alias("output-details");
        /// Add the result to its file as a new line
        append_result: bool;
        /// The result's folder
        result_dir: Option<PathBuf> = "FOLDER" values::plain;
        /// The result's name [default: LABEL-RATEqps-MODEL-DATE.json, or a study's own name]
        result_filename: Option<PathBuf> = "FILE" values::plain, place(Place::AmongResults);
        /// Names the result [default: the backend]
        label: Option<String> = "TEXT" values::plain;
        /// Further keys for the result
        metadata: Vec<(String, String)> = "KEY=VALUE" values::key_value, pairs("="), may_be_empty(), secret();
        /// Write a page with charts, which needs no network
        html: Option<PathBuf> = "FILE" values::plain;
        /// Write the main figures as Markdown, for a pull request
        markdown: Option<PathBuf> = "FILE" values::plain;
        /// For one run, also print the steady state, the intervals, the connections and the whole self-audit
        verbose: bool;
        /// How many GPUs the servers use in all, for the throughput of each
        gpus: Option<u32> = "N" values::at_least_one;
        /// What one GPU costs for an hour, for the cost of a million tokens
        gpu_hour_price: Option<f64> = "PRICE" values::price;
        /// Write HdrHistogram's interval log of the latencies
        hdr_log: Option<PathBuf> = "FILE" values::plain;
    }

    Recording in recording, "Output" {
        /// Write one JSON line per request as the run goes
        records: Option<PathBuf> = "FILE" values::plain;
        /// Add the result to this file as one line of JSON, as SGLang does
        output_file: Option<PathBuf> = "FILE" values::plain, hidden();
        /// Sample the server's Prometheus metrics, and set them beside ours [default: its /metrics]
        server_metrics: Option<String> = "URL" values::plain, bare("/metrics");
        /// Read the GPUs' energy from DCGM exporters, such as http://host:9400
        gpu_metrics: Vec<String> = "URL" values::plain;
        /// The GPUs of those exporters that count, by index or UUID [default: all]
        gpu_ids: Vec<String> = "IDS" values::plain, separated();
        /// Show the length distributions and the first request, and send nothing
        dry_run: bool;
        /// Show no live figures
        disable_tqdm: bool;
        /// The server's version, as the early benchmark_serving.py records it
        version: Option<String> = "TEXT" values::plain, hidden();
    }
}

#[derive(Clone, Debug, Default)]
pub struct Output {
    pub save: Option<Save>,
    /// A file of JSON lines that gets the result too.
    pub collection: Option<Collection>,
    pub records: Option<PathBuf>,
    pub html: Option<PathBuf>,
    pub markdown: Option<PathBuf>,
    pub hdr_log: Option<PathBuf>,
    pub assertions: Vec<Assertion>,
    pub label: Option<String>,
    pub metadata: Vec<(String, String)>,
    pub progress: bool,
    /// The run's name in a study.
    pub point: Option<String>,
    pub verbose: bool,
    pub dry_run: bool,
    pub fail_if_client_limited: bool,
}

impl Output {
    pub fn keeps_details(&self) -> bool {
        self.save.as_ref().is_some_and(|save| save.detailed)
            || self.collection.as_ref().is_some_and(|collection| collection.detailed)
    }
}

#[derive(Clone, Debug)]
pub struct Collection {
    pub path: PathBuf,
    pub detailed: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Save {
    pub folder: PathBuf,
    pub file_name: Option<PathBuf>,
    pub detailed: bool,
    pub append: bool,
}

/// Puts `label` before the extension, unless `path` is a device.
pub fn with_label(path: &Path, label: &str) -> PathBuf {
    if path.starts_with("/dev") && !path.starts_with("/dev/shm") {
        return path.to_owned();
    }
    path.with_extension(label).with_added_extension(path.extension().unwrap_or_default())
}
