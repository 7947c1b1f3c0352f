//! The `tokenwire` object of a result: the facts about a run that vLLM's format has no key for.
//!
//! Each struct's fields are the JSON's keys, in the order of the file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::values::Count;
use crate::metrics::audit::{Audit, Clock, NetworkFigures, Shortfall};
use crate::metrics::figure::{Figure, Statistic};
use crate::metrics::request::{CountSource, CrossCheck};
use crate::metrics::result::{Rank, RunResult};
use crate::record::{FailureClass, Nanos, Note, Shard, stored_notes};
use crate::render::SCHEMA;

/// The writer and the reader share this struct. The reader uses only the public fields, and a key
/// that an older release did not write gets its default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunSection {
    pub schema: Option<u64>,
    pub clock: Clock,
    connections_opened: u64,
    replays: u64,
    retries: u64,
    throttled: u64,
    pub version: String,
    pub command: Option<String>,
    pub spec: Option<Map<String, Value>>,
    pub partial: bool,
    /// The name of the kind of [`Stop`](crate::metrics::Stop), if the run ended early.
    pub stopped: Option<String>,
    pub interrupted: Count,
    pub cancelled: Count,
    pub unsent: Count,
    pub unsent_turns: Count,
    pub failures: Vec<FailureEntry>,
    pub dataset: String,
    pub seed: u64,
    pub text_seed: u64,
    prompt_lengths: String,
    inputs_counted_by_server: u64,
    outputs_counted_by: BTreeMap<CountSource, u64>,
    token_events: u64,
    finish_reasons: BTreeMap<String, u64>,
    #[serde(skip_deserializing)]
    cross_check: CrossCheck,
    /// The number of samples of each latency.
    samples: Map<String, Value>,
    /// The 95% confidence interval of each percentile, under that percentile's key.
    intervals: Map<String, Value>,
    pub threads: usize,
    pub pool_capacity: usize,
    pub shard: Option<Shard>,
    #[serde(skip_deserializing)]
    ranks: Vec<RankEntry>,
    /// `None` marks a result without a self-audit, which is another tool's.
    pub client_limited: Option<bool>,
    figures_exact: bool,
    load_as_asked: bool,
    pub load_shortfall: Option<Shortfall>,
    verdict: String,
    /// The verdict's concerns stay JSON, since a later release may write kinds that this one lacks.
    pub concerns: Vec<Value>,
    #[serde(skip_deserializing)]
    audit: Audit,
    #[serde(skip_deserializing)]
    network: NetworkFigures,
    #[serde(flatten, with = "stored_notes")]
    pub notes: Vec<Note>,
    /// The kind of study, if the file holds a study's findings and not a result.
    #[serde(skip_serializing)]
    pub study: Option<String>,
}

impl RunSection {
    pub fn new(result: &RunResult) -> Self {
        let RunResult { facts, summary, .. } = result;
        let (counts, audit) = (&summary.counts, &summary.audit);
        let verdict = result.verdict();
        let failures = counts.failures.iter().map(|(class, group)| FailureEntry {
            class: Some(*class),
            count: Count(group.count),
            messages: group.messages.clone(),
        });
        let samples = summary.latencies.iter();
        let samples = samples.map(|(metric, it)| (metric.key().to_owned(), it.samples.into()));
        let intervals = summary.intervals.iter().map(|(metric, it)| {
            let key = Figure::Of(*metric, Statistic::Percentile(it.percent)).key();
            (key, json!([it.low.as_millis_f64(), it.high.map(Nanos::as_millis_f64)]))
        });
        let prompt_lengths = if facts.tokenizer_id.is_some() { "exact" } else { "approximate" };
        Self {
            schema: Some(SCHEMA.into()),
            clock: audit.clock,
            connections_opened: summary.connections_opened(),
            replays: counts.replays,
            retries: counts.retries,
            throttled: counts.throttled,
            version: facts.version.clone(),
            command: facts.command.clone(),
            spec: facts.spec.clone(),
            partial: result.is_partial(),
            stopped: result.stop.as_ref().map(|stop| stop.as_ref().to_owned()),
            interrupted: Count(counts.interrupted),
            cancelled: Count(counts.cancelled),
            unsent: Count(result.unsent()),
            unsent_turns: Count(counts.unsent_turns),
            failures: failures.collect(),
            dataset: facts.dataset.clone(),
            seed: facts.seed,
            text_seed: facts.text_seed,
            prompt_lengths: prompt_lengths.to_owned(),
            inputs_counted_by_server: counts.inputs_from_usage,
            outputs_counted_by: counts.output_sources.clone(),
            token_events: counts.token_events,
            finish_reasons: counts.finish_reasons.clone(),
            cross_check: counts.cross_check,
            samples: samples.collect(),
            intervals: intervals.collect(),
            threads: facts.threads,
            pool_capacity: facts.pool_capacity,
            shard: facts.shard,
            ranks: result.ranks.iter().map(RankEntry::new).collect(),
            client_limited: Some(audit.is_client_limited()),
            figures_exact: audit.has_figures && !audit.impact().on_figures,
            load_as_asked: !audit.impact().on_load && result.shortfall().is_none(),
            load_shortfall: result.shortfall(),
            verdict: verdict.to_string(),
            concerns: verdict.concerns().iter().map(|concern| json!(concern)).collect(),
            audit: audit.clone(),
            network: summary.network.clone(),
            notes: result.all_notes(),
            study: None,
        }
    }
}

/// An entry of `failures`: the requests that failed with one kind and status.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FailureEntry {
    /// `None` if the file names a kind that this release does not know.
    #[serde(flatten)]
    pub class: Option<FailureClass>,
    pub count: Count,
    pub messages: Vec<String>,
}

/// An entry of `ranks`: one process of a merged run.
#[derive(Serialize)]
struct RankEntry {
    rank: usize,
    file: String,
    completed: u64,
    failed: u64,
    start_skew_ns: Option<Nanos>,
    partial: bool,
    clock: Clock,
    client_limited: bool,
    verdict: String,
    audit: Audit,
}

impl RankEntry {
    fn new(rank: &Rank) -> Self {
        Self {
            rank: rank.rank,
            file: rank.file.to_string_lossy().into_owned(),
            completed: rank.counts.completed,
            failed: rank.counts.failed,
            start_skew_ns: rank.start_skew,
            partial: rank.is_partial,
            clock: rank.audit.clock,
            client_limited: rank.audit.is_client_limited(),
            verdict: rank.verdict().to_string(),
            audit: rank.audit.clone(),
        }
    }
}
