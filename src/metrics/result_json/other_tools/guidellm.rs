//! Reads GuideLLM's `benchmarks.json`, which has one benchmark for each load.

use serde::Deserialize;
use serde_json::Value;

use super::measured::{Measured, PERCENTS, as_positive, backend_of, stated_latency};
use crate::metrics::counts::Counts;
use crate::metrics::facts::Facts;
use crate::metrics::latency::Distribution;
use crate::metrics::metric::Metric;
use crate::metrics::result::{RunResult, Stop};
use crate::metrics::result_json::columns::Columns;
use crate::metrics::result_json::values::{as_count, as_finite, origins};
use crate::record::{Nanos, Pace, Rate, Tokens};

/// GuideLLM saves this as the limit on concurrency if the user set none.
const NO_LIMIT: u64 = 10_240;

/// The parts of a benchmark that are needed. The rest, such as the text of each request, is skipped.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Benchmark {
    config: Value,
    /// Release 0.3 has its settings in `args` and `worker`, and its counts outside `metrics`.
    args: Value,
    worker: Value,
    request_totals: Value,
    metrics: Value,
    scheduler_state: Value,
    /// The measured period, in seconds of Unix time. It leaves out the warm-up and the cool-down.
    start_time: Value,
    end_time: Value,
    cooldown_duration: Value,
    requests: Option<Requests>,
}

/// The requests of the whole run with its warm-up, or a random sample of them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Requests {
    successful: Option<Vec<Request>>,
}

/// One request. A time is in seconds unless its name says otherwise.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    #[serde(alias = "start_time")]
    request_start_time: Option<f64>,
    request_latency: Option<f64>,
    time_to_first_token_ms: Option<f64>,
    output_tokens: Option<f64>,
}

/// The result of each benchmark, or what is wrong with them. `file` has the file's other keys.
pub fn results(benchmarks: &[Benchmark], file: &Value) -> Result<Vec<RunResult>, String> {
    if benchmarks.is_empty() {
        return Err("its list `benchmarks` is empty".to_owned());
    }
    let labels = file["config"]["metadata"]["labels"].as_object().into_iter().flatten();
    let labels = labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())));
    let labels = Vec::from_iter(labels);
    let result = |(number, benchmark): (usize, &Benchmark)| {
        benchmark.result(&labels).map_err(|missing| format!("benchmark {number} has no {missing}"))
    };
    (1..).zip(benchmarks).map(result).collect()
}

impl Benchmark {
    /// The error names what the benchmark lacks.
    fn result(&self, labels: &[(String, String)]) -> Result<RunResult, &'static str> {
        let totals = self.metrics.get("request_totals").unwrap_or(&self.request_totals);
        let count = |status: &str| as_count(&totals[status]).ok_or("counts in `request_totals`");
        let counts = Counts {
            completed: count("successful")?,
            failed: count("errored")?,
            // These were under way when the time was up, and GuideLLM closed them.
            interrupted: count("incomplete")?,
            ..Counts::default()
        };
        let period = as_finite(&self.start_time).zip(as_finite(&self.end_time));
        let (start, end) = period
            .filter(|(start, end)| start < end || counts.completed == 0)
            .ok_or("`start_time` with a later `end_time`")?;
        let duration = Nanos::from_secs_f64(end - start);
        // The counts include requests that ended in the cool-down, and only GuideLLM's rate does not.
        let request_throughput = match as_positive(&self.cooldown_duration) {
            Some(_) => as_positive(&self.successes("requests_per_second")["mean"]),
            None => duration.rate_of(counts.completed as f64),
        };
        let tokens = |metric| as_count(&self.successes(metric)["total_sum"]).map(Tokens);
        let mut sampled = RunResult::default().summary;
        sampled.counts.completed = counts.completed;
        self.columns(start, end, counts.completed).unwrap_or_default().add_to(&mut sampled);
        let exact = |metric| (metric, sampled.samples(metric).distribution(&PERCENTS).in_millis());
        let latencies = match sampled.rows.places() {
            0 => self.stated_latencies(),
            _ => [Metric::Ttft, Metric::Tpot, Metric::E2el].map(exact).into(),
        };
        let mut result = Measured {
            facts: Facts { metadata: labels.to_vec(), ..self.facts()? },
            counts,
            input: tokens("prompt_token_count"),
            output: tokens("output_token_count"),
            duration,
            request_throughput,
            latencies,
            stop: self.stop(),
        }
        .into_result();
        result.summary.rows = sampled.rows;
        Ok(result)
    }

    /// The statistics of `metric` over the successful requests.
    fn successes(&self, metric: &str) -> &Value {
        &self.metrics[metric]["successful"]
    }

    fn facts(&self) -> Result<Facts, &'static str> {
        let strategy = self.config.get("strategy").unwrap_or(&self.args["strategy"]);
        let rate = || as_positive(&strategy["rate"]).map(|it| Pace::Rate(Rate(it))).ok_or("`rate`");
        let limit = as_count(&strategy["max_concurrency"]).filter(|limit| *limit != NO_LIMIT);
        let kind = strategy["type_"].as_str();
        let (pace, concurrency) = match kind {
            Some("synchronous") => (Pace::Unpaced, Some(1)),
            Some("concurrent") => {
                (Pace::Unpaced, Some(as_count(&strategy["streams"]).ok_or("`streams`")?))
            }
            Some("throughput") => (Pace::Unpaced, limit),
            Some("constant" | "poisson") => (rate()?, limit),
            Some("trace") => (Pace::Trace, limit),
            _ => return Err("`strategy` of a known type"),
        };
        let backend = &self.config["backend"];
        let model = backend.get("model").unwrap_or(&self.worker["backend_model"]);
        Ok(Facts {
            model_id: model.as_str().unwrap_or_default().to_owned(),
            backend: backend_of(&backend["request_format"]),
            targets: origins(backend.get("target").unwrap_or(&self.worker["backend_target"])),
            pace,
            burstiness: (kind != Some("constant")).then_some(1.0),
            max_concurrency: concurrency.map(|limit| limit as usize),
            ..Facts::default()
        })
    }

    /// GuideLLM can give up on a server that fails or is overloaded.
    fn stop(&self) -> Option<Stop> {
        let constraints = self.scheduler_state["end_processing_constraints"].as_object()?;
        let gave_up = |name: &String| name.contains("error") || name.contains("saturation");
        constraints.keys().any(gave_up).then_some(Stop::Incomplete)
    }

    /// The times of the successes that overlap the period from `start` to `end`, which are those that
    /// GuideLLM counts. It is `None` unless the file has all `completed` of them.
    fn columns(&self, start: f64, end: f64, completed: u64) -> Option<Columns> {
        let mut timed = Vec::new();
        for request in self.requests.as_ref()?.successful.as_ref()? {
            let (began, e2el) = (request.request_start_time?, request.request_latency?);
            // A reply that was not streamed has no TTFT, which a column holds as zero.
            let ttft = request.time_to_first_token_ms.unwrap_or_default() / 1e3;
            if !(0.0..1e9).contains(&e2el) || !(0.0..1e9).contains(&ttft) {
                return None;
            }
            if began <= end && began + e2el >= start {
                timed.push((began, ttft, e2el, request.output_tokens.unwrap_or_default()));
            }
        }
        // The file has the requests in the order of their ends, and intervals need that of their starts.
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (origin, mut columns) = (timed.first()?.0, Columns::default());
        for (began, ttft, e2el, output) in timed {
            columns.starts.push(Nanos::from_secs_f64(began - origin));
            columns.ttfts.push(Nanos::from_secs_f64(ttft));
            columns.e2els.push(Nanos::from_secs_f64(e2el));
            columns.outputs.push(Tokens(output as u64));
        }
        (columns.requests() as u64 == completed).then_some(columns)
    }

    /// The latencies from GuideLLM's own statistics.
    ///
    /// Its `time_per_output_token_ms` includes TTFT, and is never used. Its `inter_token_latency_ms` is
    /// each request's TPOT, but weighted by the request's tokens. So it is our TPOT only if all replies
    /// have one length.
    fn stated_latencies(&self) -> Vec<(Metric, Distribution<f64>)> {
        let lengths = self.successes("output_token_count");
        let has_one_length = as_finite(&lengths["min"]).is_some_and(|min| lengths["max"] == min);
        let stated = |(metric, key, millis): (Metric, &str, f64)| {
            let it = self.successes(key);
            // GuideLLM counts a time that a request lacks as zero, which spoils every statistic.
            as_positive(&it["min"]).filter(|_| metric != Metric::Tpot || has_one_length)?;
            let moments = [&it["mean"], &it["std_dev"]];
            Some((metric, stated_latency(moments, |name| &it["percentiles"][name], millis)?))
        };
        let all = [
            (Metric::Ttft, "time_to_first_token_ms", 1.0),
            (Metric::Tpot, "inter_token_latency_ms", 1.0),
            (Metric::E2el, "request_latency", 1e3),
        ];
        all.into_iter().filter_map(stated).collect()
    }
}
