//! Reads AIPerf's `profile_export_aiperf.json`, and the like file of its forerunner GenAI-Perf.
//!
//! Each metric is an object with its `unit` and its statistics. The file has no time of any one request.

use std::path::Path;

use serde_json::Value;

use super::measured::{Measured, as_positive, backend_of, stated_latency};
use crate::metrics::counts::Counts;
use crate::metrics::facts::Facts;
use crate::metrics::latency::Distribution;
use crate::metrics::metric::Metric;
use crate::metrics::result::{RunResult, Stop};
use crate::metrics::result_json::values::{as_count, as_finite, origins};
use crate::record::{Nanos, Pace, Rate, Tokens};

/// The keys whose objects and lists this reader needs.
pub const NESTED_KEYS: [&str; 14] = [
    "input_config",
    "error_summary",
    "request_count",
    "error_request_count",
    "request_throughput",
    "benchmark_duration",
    "total_isl",
    "total_osl",
    "input_sequence_length",
    "output_sequence_length",
    "time_to_first_token",
    "inter_token_latency",
    "inter_chunk_latency",
    "request_latency",
];

/// AIPerf's "inter token latency" is one value for each request, and its "chunks" are our events.
const LATENCIES: [(Metric, &str); 4] = [
    (Metric::Ttft, "time_to_first_token"),
    (Metric::Tpot, "inter_token_latency"),
    (Metric::Itl, "inter_chunk_latency"),
    (Metric::E2el, "request_latency"),
];

/// How requests were sent.
#[derive(Clone, Copy, PartialEq)]
struct Load {
    pace: Pace,
    burstiness: Option<f64>,
    concurrency: Option<u64>,
}

/// Whether one of the two tools wrote the object that has the keys `file`.
pub fn wrote(file: &Value) -> bool {
    file["input_config"].is_object() || file["aiperf_version"].is_string()
}

/// The result that `file` holds, or what is wrong with it.
pub fn result(file: &Value, path: &Path) -> Result<RunResult, String> {
    let counts = counts(file)?;
    let throughput = &file["request_throughput"];
    let request_throughput =
        as_positive(&throughput["avg"]).filter(|_| throughput["unit"] == "requests/sec");
    // The throughput counts from the start of the schedule, as ours does. `benchmark_duration` starts
    // later, with the first request.
    let seconds = match (counts.completed, request_throughput) {
        (0, _) => as_positive(&file["benchmark_duration"]["avg"]).unwrap_or_default(),
        (completed, Some(rate)) => completed as f64 / rate,
        (_, None) => return Err("it has no `request_throughput` in requests/sec".to_owned()),
    };
    // GenAI-Perf saves only the mean lengths.
    let tokens = |total: &str, length: &str| {
        let by_mean = || Some(as_positive(&file[length]["avg"])? * counts.completed as f64);
        let tokens = as_positive(&file[total]["avg"]).or_else(by_mean)?;
        as_count(&tokens.round().into()).map(Tokens)
    };
    let stop = match (&file["was_cancelled"], &file["is_complete"]) {
        (Value::Bool(true), _) => Some(Stop::Interrupted),
        (_, Value::Bool(false)) => Some(Stop::Incomplete),
        _ => None,
    };
    let measured = Measured {
        facts: facts(&file["input_config"], path)?,
        input: tokens("total_isl", "input_sequence_length"),
        output: tokens("total_osl", "output_sequence_length"),
        duration: Nanos::from_secs_f64(seconds),
        request_throughput,
        latencies: latencies(file)?,
        counts,
        stop,
    };
    Ok(measured.into_result())
}

fn counts(file: &Value) -> Result<Counts, &'static str> {
    // AIPerf leaves out a count that is zero.
    let count = |key: &str| file.get(key).map_or(Some(0), |it| as_count(&it["avg"]));
    let (completed, errors) = count("request_count")
        .zip(count("error_request_count"))
        .filter(|(completed, errors)| completed + errors > 0)
        .ok_or("it has no number of requests under `request_count`")?;
    // Its errors include the requests that `--request-cancellation-rate` closed on purpose.
    let kinds = file["error_summary"].as_array().into_iter().flatten();
    let closed = kinds.filter(|it| it["error_details"]["type"] == "RequestCancellationError");
    let cancelled = closed.filter_map(|it| as_count(&it["count"])).fold(0, u64::saturating_add);
    let cancelled = cancelled.min(errors);
    Ok(Counts { completed, failed: errors - cancelled, cancelled, ..Counts::default() })
}

fn latencies(file: &Value) -> Result<Vec<(Metric, Distribution<f64>)>, String> {
    let mut latencies = Vec::new();
    for (metric, key) in LATENCIES {
        let it = &file[key];
        if it.is_null() || (metric == Metric::Tpot && has_other_tpot(file)) {
            continue;
        }
        let millis = match it["unit"].as_str() {
            Some("ns") => 1e-6,
            Some("us") => 1e-3,
            Some("ms") => 1.0,
            Some("sec") => 1e3,
            _ => return Err(format!("its `{key}` has no known unit of time")),
        };
        let latency = stated_latency([&it["avg"], &it["std"]], |name| &it[name], millis);
        // GenAI-Perf writes zeros for a latency that has no samples.
        latencies.extend(latency.filter(|it| it.mean > Some(0.0)).map(|it| (metric, it)));
    }
    Ok(latencies)
}

/// With `--per-chunk-usage`, AIPerf's divisor leaves out all tokens of the first event, and ours leaves
/// out one. The two agree if every event has one token.
fn has_other_tpot(file: &Value) -> bool {
    let events = as_finite(&file["inter_chunk_latency"]["count"])
        .zip(as_finite(&file["request_count"]["avg"]))
        .map(|(gaps, requests)| gaps + requests);
    file["input_config"]["endpoint"]["per_chunk_usage"] == true
        && events < as_finite(&file["total_osl"]["avg"])
}

fn facts(config: &Value, path: &Path) -> Result<Facts, &'static str> {
    let endpoint = &config["endpoint"];
    let lists = [&config["models"]["items"], &endpoint["model_names"], &config["model_names"]];
    let models = lists.into_iter().filter_map(Value::as_array).flatten();
    let models = Vec::from_iter(models.filter_map(|it| it.get("name").unwrap_or(it).as_str()));
    let Load { pace, burstiness, concurrency } = load(config, path)?;
    Ok(Facts {
        model_id: models.join(","),
        backend: backend_of(&endpoint["type"]),
        targets: origins(endpoint.get("urls").unwrap_or(&endpoint["url"])),
        pace,
        burstiness,
        max_concurrency: concurrency.map(|limit| limit as usize),
        ..Facts::default()
    })
}

/// The load of the measured phases, which must all have the same.
fn load(config: &Value, path: &Path) -> Result<Load, &'static str> {
    let Some(phases) = config["phases"].as_array() else { return Ok(load_without_phases(config)) };
    // Each phase also has a file of its own under `phases/NAME`, where only the path says which it is.
    let path = std::path::absolute(path).unwrap_or_default();
    let is_own = |phase: &&Value| {
        let folder = phase["name"].as_str().map(|name| Path::new("phases").join(name));
        path.parent().zip(folder).is_some_and(|(parent, folder)| parent.ends_with(folder))
    };
    if let Some(phase) = phases.iter().find(is_own) {
        return load_of_phase(phase);
    }
    let is_measured = |it: &&Value| it["kind"] != "warmup" && it["exclude_from_results"] != true;
    let loads = phases.iter().filter(is_measured).map(load_of_phase);
    match &loads.collect::<Result<Vec<_>, _>>()?[..] {
        [first, others @ ..] if others.iter().all(|other| other == first) => Ok(*first),
        [] => Err("its `phases` has no measured phase"),
        _ => Err("it pools phases of different loads, each of which has a file under phases/"),
    }
}

fn load_of_phase(phase: &Value) -> Result<Load, &'static str> {
    // A phase that has no single rate follows a series of rates, or its dataset's timestamps.
    let paced = as_positive(&phase["rate"]).map_or(Pace::Trace, |rate| Pace::Rate(Rate(rate)));
    let limit = as_count(&phase["concurrency"]);
    let (pace, burstiness, concurrency) = match phase["type"].as_str() {
        Some("concurrency") => (Pace::Unpaced, Some(1.0), limit.or(Some(1))),
        Some("constant" | "user_centric") => (paced, None, limit),
        Some("poisson" | "gamma" | "fixed_schedule") => {
            (paced, as_positive(&phase["smoothness"]).or(Some(1.0)), limit)
        }
        _ => return Err("one of its `phases` has no known `type`"),
    };
    Ok(Load { pace, burstiness, concurrency })
}

/// The load in the files of early AIPerf releases and of GenAI-Perf.
fn load_without_phases(config: &Value) -> Load {
    let stimulus = config["perf_analyzer"].get("stimulus");
    let settings = stimulus.unwrap_or(&config["loadgen"]);
    let rate = as_positive(&settings["request_rate"]).map(|rate| Pace::Rate(Rate(rate)));
    let is_even = stimulus.is_some() || settings["request_rate_mode"] == "constant";
    Load {
        pace: rate.unwrap_or_default(),
        burstiness: (rate.is_none() || !is_even).then_some(1.0),
        concurrency: as_count(&settings["concurrency"]),
    }
}
