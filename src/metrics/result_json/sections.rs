//! The small parts of a result that no type of `metrics` holds in the file's form.
//!
//! Each struct's fields are the JSON's keys, in the order of the file.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::values::{Count, OrInfinite};
use crate::metrics::facts::Class;
use crate::metrics::groups::{Group, GroupKey, LengthBucket};
use crate::metrics::header_values::HeaderGroup;
use crate::metrics::latency::NoSteadyState;
use crate::metrics::result::RunResult;
use crate::record::{Pace, Ramp, Tokens, WallTime};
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
    /// The keys of this struct whose value may be a text.
    pub const TEXT_KEYS: [&str; 11] = [
        "date",
        "endpoint_type",
        "backend",
        "label",
        "model_id",
        "tokenizer_id",
        "num_prompts",
        "request_rate",
        "burstiness",
        "max_concurrency",
        "ramp_up_strategy",
    ];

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
pub struct GroupEntry<'a> {
    /// The key of the list that holds this entry.
    #[serde(skip)]
    pub list: &'static str,
    #[serde(flatten)]
    id: GroupId,
    #[serde(flatten)]
    group: &'a Group,
}

impl<'a> GroupEntry<'a> {
    pub fn new(key: GroupKey, group: &'a Group, result: &RunResult) -> Self {
        let (list, id) = list_and_id(key, result);
        Self { list, id, group }
    }
}

/// The keys that tell a group from the others in its list.
#[derive(Serialize)]
#[serde(untagged)]
enum GroupId {
    Target { target: String },
    Header { header: Option<String>, value: Option<String>, further_values: bool },
    Class { class: String, weight: f64, dataset: String, model_id: String },
    Agent { agent: &'static str },
    Turn { turn: u16 },
    Lengths { min_tokens: Tokens, max_tokens: Tokens },
    Prefix { r#use: &'static str },
}

fn list_and_id(
    key: GroupKey,
    RunResult { facts, summary, .. }: &RunResult,
) -> (&'static str, GroupId) {
    let lengths = |bucket: LengthBucket| {
        let (min_tokens, max_tokens) = bucket.lengths().into_inner();
        GroupId::Lengths { min_tokens, max_tokens }
    };
    match key {
        GroupKey::Target(nth) => {
            let target = facts.targets.get(usize::from(nth)).cloned().unwrap_or_default();
            ("per_target", GroupId::Target { target })
        }
        GroupKey::Header(own) => {
            let id = GroupId::Header {
                header: facts.group_header.clone(),
                value: summary.header_values.value_of(own).map(str::to_owned),
                further_values: own == HeaderGroup::FurtherValues,
            };
            ("per_header", id)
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
        GroupKey::Context(bucket) => ("per_context_length", lengths(bucket)),
        GroupKey::NewInput(bucket) => ("per_new_tokens", lengths(bucket)),
        GroupKey::Prefix { is_repeat } => {
            let r#use = if is_repeat { "repeated" } else { "first" };
            ("per_prefix_use", GroupId::Prefix { r#use })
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
