//! The parts of a result that have fixed keys, except for the `tokenwire` object.
//!
//! Each struct's fields are the JSON's keys, in the order of the file.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::values::{Count, OrInfinite};
use crate::metrics::facts::{Class, Facts};
use crate::metrics::figure::Series;
use crate::metrics::groups::{Band, Group, GroupKey};
use crate::metrics::latency::Distribution;
use crate::metrics::metric::Metric;
use crate::metrics::result::RunResult;
use crate::metrics::server::ServerFigures;
use crate::metrics::summary::{NoSteadyState, Steady, Summary};
use crate::record::{Nanos, Pace, Ramp, Tokens, WallTime};
use crate::render::local_time;

/// The keys that open a result: the run's date and its main flags.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    date: String,
    endpoint_type: String,
    pub backend: String,
    pub label: Option<String>,
    pub model_id: String,
    pub tokenizer_id: Option<String>,
    pub num_prompts: Option<i64>,
    #[serde(flatten, skip_deserializing)]
    metadata: Map<String, Value>,
    pub request_rate: OrInfinite,
    /// A tool that lacks this setting sends as a Poisson process.
    #[serde(default = "poisson")]
    pub burstiness: OrInfinite,
    pub max_concurrency: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ramp_up_strategy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ramp_up_start_rps: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ramp_up_end_rps: Option<Count>,
}

fn poisson() -> OrInfinite {
    OrInfinite(Some(1.0))
}

impl Settings {
    pub fn new(result: &RunResult, date: &str) -> Self {
        let facts = &result.facts;
        let ramp = if let Pace::Ramp(ramp) = facts.pace { Some(ramp) } else { None };
        let metadata = facts.metadata.iter().cloned().map(|(key, value)| (key, value.into()));
        Self {
            date: date.to_owned(),
            endpoint_type: facts.backend.clone(),
            backend: facts.backend.clone(),
            label: facts.label.clone(),
            model_id: facts.model_id.clone(),
            tokenizer_id: facts.tokenizer_id.clone(),
            num_prompts: Some(result.num_prompts()),
            metadata: metadata.collect(),
            request_rate: OrInfinite(facts.pace.rate().map(|rate| rate.0)),
            burstiness: OrInfinite(facts.burstiness),
            max_concurrency: facts.max_concurrency.map(|limit| Count(limit as u64)),
            ramp_up_strategy: ramp.map(|ramp| ramp.name().to_owned()),
            ramp_up_start_rps: ramp.map(|ramp| Count(ramp.start)),
            ramp_up_end_rps: ramp.map(|ramp| Count(ramp.end)),
        }
    }

    pub fn ramp(&self) -> Option<Ramp> {
        let is_exponential = self.ramp_up_strategy.as_deref() == Some("exponential");
        Some(Ramp {
            is_exponential,
            start: self.ramp_up_start_rps?.0,
            end: self.ramp_up_end_rps?.0,
        })
    }
}

/// An entry of `rps_change_events`: the local time at which a ramp reached a rate.
#[derive(Serialize)]
pub struct RateChange {
    rps: u64,
    timestamp: String,
}

impl RateChange {
    pub fn new(&(rps, at): &(u64, WallTime)) -> Self {
        Self { rps, timestamp: format!("{:.6}", local_time(at)) }
    }
}

/// An entry of a breakdown such as `per_turn`: the figures of one group of requests.
#[derive(Serialize)]
pub struct GroupEntry {
    /// The key of the list that holds this entry.
    #[serde(skip)]
    pub list: &'static str,
    #[serde(flatten)]
    id: GroupId,
    completed: u64,
    failed: u64,
    cancelled: u64,
    total_input_tokens: Tokens,
    total_output_tokens: Tokens,
    total_cached_tokens: Option<Tokens>,
    request_throughput: Option<f64>,
    request_goodput: Option<f64>,
    output_throughput: Option<f64>,
    #[serde(flatten)]
    latencies: Map<String, Value>,
}

impl GroupEntry {
    pub fn new(key: GroupKey, group: &Group, facts: &Facts, summary: &Summary) -> Self {
        let per_second = |count: u64| summary.per_second(count as f64);
        let (list, id) = list_and_id(key, facts);
        Self {
            list,
            id,
            completed: group.completed,
            failed: group.failed,
            cancelled: group.cancelled,
            total_input_tokens: group.input_tokens,
            total_output_tokens: group.output_tokens,
            total_cached_tokens: group.cached_tokens,
            request_throughput: per_second(group.completed),
            request_goodput: group.good.and_then(per_second),
            output_throughput: per_second(group.output_tokens.0),
            latencies: latency_keys(&group.latencies),
        }
    }
}

/// The keys that tell a group from the others in its list.
#[derive(Serialize)]
#[serde(untagged)]
enum GroupId {
    Target { target: String },
    Class { class: String, weight: f64, dataset: String, model_id: String },
    Agent { agent: &'static str },
    Turn { turn: u16 },
    Lengths { min_tokens: Tokens, max_tokens: Tokens },
    Prefix { r#use: &'static str },
}

fn list_and_id(key: GroupKey, facts: &Facts) -> (&'static str, GroupId) {
    let lengths = |band: Band| {
        let (min_tokens, max_tokens) = band.lengths().into_inner();
        GroupId::Lengths { min_tokens, max_tokens }
    };
    match key {
        GroupKey::Target(nth) => {
            let target = facts.targets.get(usize::from(nth)).cloned().unwrap_or_default();
            ("per_target", GroupId::Target { target })
        }
        GroupKey::Class(nth) => {
            let Class { name, weight, dataset, model_id, .. } =
                facts.classes.get(usize::from(nth)).cloned().unwrap_or_default();
            ("per_class", GroupId::Class { class: name, weight, dataset, model_id })
        }
        GroupKey::Agent { is_sub } => {
            ("per_agent", GroupId::Agent { agent: if is_sub { "sub_agent" } else { "parent" } })
        }
        GroupKey::Turn(nth) => ("per_turn", GroupId::Turn { turn: u16::from(nth) + 1 }),
        GroupKey::Context(band) => ("per_context_length", lengths(band)),
        GroupKey::NewInput(band) => ("per_new_tokens", lengths(band)),
        GroupKey::Prefix { is_repeat } => {
            let r#use = if is_repeat { "repeated" } else { "first" };
            ("per_prefix_use", GroupId::Prefix { r#use })
        }
    }
}

/// The `steady_state` object.
#[derive(Serialize)]
pub struct SteadySection {
    start_s: f64,
    end_s: f64,
    completed: u64,
    request_throughput: f64,
    output_throughput: f64,
    #[serde(flatten)]
    latencies: Map<String, Value>,
}

impl SteadySection {
    pub fn new(steady: &Steady) -> Self {
        Self {
            start_s: steady.window.start.as_secs_f64(),
            end_s: steady.window.end.as_secs_f64(),
            completed: steady.requests,
            request_throughput: steady.request_throughput,
            output_throughput: steady.output_throughput,
            latencies: latency_keys(&steady.latencies),
        }
    }
}

/// The `no_steady_state` object.
#[derive(Serialize)]
pub struct NoSteadySection {
    reason: &'static str,
    text: String,
}

impl NoSteadySection {
    pub fn new(reason: NoSteadyState) -> Self {
        Self { reason: reason.into(), text: reason.to_string() }
    }
}

/// The `server_metrics` object.
#[derive(Serialize)]
pub struct ServerSection {
    samples: u64,
    prefix_hit_share: Option<f64>,
    preemptions: Option<u64>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    mean_queue_time_ms: Option<f64>,
    mean_ttft_ms: Option<f64>,
    mean_e2el_ms: Option<f64>,
    mean_waiting: Option<f64>,
    max_waiting: Option<f64>,
    mean_running: Option<f64>,
    max_running: Option<f64>,
    mean_cache_usage: Option<f64>,
    max_cache_usage: Option<f64>,
}

impl ServerSection {
    pub fn new(server: &ServerFigures) -> Self {
        Self {
            samples: server.samples,
            prefix_hit_share: server.prefix_hit_share,
            preemptions: server.preemptions,
            input_tokens: server.input_tokens,
            output_tokens: server.output_tokens,
            mean_queue_time_ms: server.mean_queue_time.map(Nanos::as_millis_f64),
            mean_ttft_ms: server.mean_ttft.map(Nanos::as_millis_f64),
            mean_e2el_ms: server.mean_e2el.map(Nanos::as_millis_f64),
            mean_waiting: server.waiting.map(|gauge| gauge.mean),
            max_waiting: server.waiting.map(|gauge| gauge.max),
            mean_running: server.running.map(|gauge| gauge.mean),
            max_running: server.running.map(|gauge| gauge.max),
            mean_cache_usage: server.cache_usage.map(|gauge| gauge.mean),
            max_cache_usage: server.cache_usage.map(|gauge| gauge.max),
        }
    }
}

/// Each statistic of each latency, under a flat key such as `mean_ttft_ms`.
fn latency_keys(latencies: &[(Metric, Distribution)]) -> Map<String, Value> {
    let mut keys = Map::new();
    for (metric, latency) in latencies {
        for (figure, value) in latency.in_millis().figures(Series::Metric(*metric)) {
            keys.insert(figure.key(), value.into());
        }
    }
    keys
}
