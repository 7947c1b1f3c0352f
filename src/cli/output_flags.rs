//! The flags that say what is reported, and where.

use std::path::PathBuf;

use clap::Args;

use super::values::{self, List};
use crate::model::{Assertion, FlagNote, GoodputLimits, Metric, Nanos, Selection};
use crate::spec::{Collection, Output, Save};

/// FastDeploy's names for metrics that tokenwire has too.
const METRIC_ALIASES: [(&str, Metric); 4] = [
    ("s_ttft", Metric::ServerTtft),
    ("s_e2el", Metric::ServerE2el),
    ("res_ttft", Metric::FirstAnswer),
    ("decode", Metric::DecodeSpeed),
];

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    #[command(flatten)]
    pub report: ReportFlags,
    /// Write one JSON line per request as the run goes
    #[arg(long, value_name = "FILE")]
    records: Option<PathBuf>,
    /// Add the result to this file as one line of JSON, as SGLang does
    #[arg(long, value_name = "FILE", hide = true)]
    output_file: Option<PathBuf>,
    /// Sample the server's Prometheus metrics, and set them beside ours [default: its /metrics]
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = "/metrics")]
    pub server_metrics: Option<String>,
    /// Show the length distributions and the first request, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Show no progress bar
    #[arg(long)]
    disable_tqdm: bool,
    /// The server's version, as the early benchmark_serving.py records it
    #[arg(long = "version", value_name = "TEXT", hide = true)]
    server_version: Option<String>,
}

// These apply to a record file too. clap would show a doc comment as the command's own.
#[derive(Args)]
pub struct ReportFlags {
    /// Any of ttft, tpot, itl, e2el, first_answer, decode_speed, ttft_from_schedule,
    /// e2el_from_schedule, client_queue_time and e2el_including_client_queue. Audio and the server's
    /// own timings are reported whenever replies hold them [default: ttft,tpot,itl]
    #[arg(long, value_name = "NAMES")]
    percentile_metrics: Option<String>,
    /// The percentiles to report, separated by commas [default: 99]
    #[arg(long, value_name = "LIST", value_parser = values::percentiles)]
    metric_percentiles: Option<List<f64>>,
    /// Also report the requests per second that meet these limits on ttft, tpot and e2el
    #[arg(long, value_name = "METRIC:MS", num_args = 1.., value_parser = values::goodput_limit)]
    goodput: Vec<(Metric, Nanos)>,
    /// Exit with status 4 unless these hold: 'ttft.p99<200ms' 'output_throughput>=500' failed=0
    #[arg(long, value_name = "LIMIT", num_args = 1.., value_parser = values::assertion)]
    assert: Vec<Assertion>,
    /// Exit with status 3 if the self-audit finds the run client-limited
    #[arg(long)]
    fail_if_client_limited: bool,
    /// Write the result as JSON
    #[arg(long)]
    save_result: bool,
    /// Add each request's lengths, token gaps, text and error to the saved result
    #[arg(long)]
    save_detailed: bool,
    /// Add the result to its file as a new line
    #[arg(long)]
    append_result: bool,
    /// The result's folder
    #[arg(long, value_name = "FOLDER")]
    result_dir: Option<PathBuf>,
    /// The result's name [default: LABEL-RATEqps-MODEL-DATE.json, or a study's own name]
    #[arg(long, value_name = "FILE")]
    result_filename: Option<PathBuf>,
    /// Names the result [default: the backend]
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Further keys for the result
    #[arg(long, value_name = "KEY=VALUE", num_args = 0.., value_parser = values::key_value)]
    metadata: Vec<(String, String)>,
    /// Write a page with charts, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write HdrHistogram's interval log of the latencies
    #[arg(long, value_name = "FILE")]
    hdr_log: Option<PathBuf>,
}

impl OutputFlags {
    pub fn output(&self, notes: &mut Vec<String>) -> Output {
        let detailed = self.report.save_detailed;
        let collection = self.output_file.clone().map(|path| Collection { path, detailed });
        let mut output = self.report.output_with(collection, notes);
        output.metadata.splice(
            ..0,
            self.server_version.clone().map(|version| ("version".to_owned(), version)),
        );
        Output {
            records: self.records.clone(),
            dry_run: self.dry_run,
            progress: !self.disable_tqdm,
            ..output
        }
    }
}

impl ReportFlags {
    /// Changes in `selection` only what the flags name.
    pub fn select(&self, selection: &mut Selection, notes: &mut Vec<String>) {
        if let Some(names) = &self.percentile_metrics {
            (selection.metrics, selection.aliases) = Default::default();
            for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
                let alias = METRIC_ALIASES.into_iter().find(|(alias, _)| *alias == name);
                selection.aliases.extend(alias.map(|(alias, metric)| (alias.to_owned(), metric)));
                match Metric::named(name).or(alias.map(|(_, metric)| metric)) {
                    Some(metric) => selection.metrics.push(metric),
                    None => notes.push(format!(
                        "--percentile-metrics has no metric named {name}; --help lists them."
                    )),
                }
            }
        }
        if let Some(List(percentiles)) = &self.metric_percentiles {
            selection.percentiles.clone_from(percentiles);
        }
        let limit = |wanted| {
            self.goodput.iter().rfind(|(metric, _)| *metric == wanted).map(|limit| limit.1)
        };
        if !self.goodput.is_empty() {
            selection.goodput = Some(GoodputLimits {
                ttft: limit(Metric::Ttft),
                tpot: limit(Metric::Tpot),
                e2el: limit(Metric::E2el),
            });
        }
        self.assert.iter().for_each(|assertion| selection.include(assertion.figure));
        selection.assertions.clone_from(&self.assert);
    }

    pub fn output(&self, notes: &mut Vec<String>) -> Output {
        self.output_with(None, notes)
    }

    fn output_with(&self, collection: Option<Collection>, notes: &mut Vec<String>) -> Output {
        let save = (self.save_result || self.append_result).then(|| Save {
            folder: self.result_dir.clone().unwrap_or_default(),
            file_name: self.result_filename.clone(),
            detailed: self.save_detailed,
            append: self.append_result,
        });
        if save.is_none()
            && collection.is_none()
            && (self.save_detailed || self.result_filename.is_some() || self.result_dir.is_some())
        {
            notes.push(FlagNote::NothingSaved.to_string());
        }
        Output {
            save,
            collection,
            html: self.html.clone(),
            hdr_log: self.hdr_log.clone(),
            assertions: self.assert.clone(),
            label: self.label.clone(),
            metadata: self.metadata.clone(),
            fail_if_client_limited: self.fail_if_client_limited,
            ..Output::default()
        }
    }
}
