//! The result JSON: vLLM's keys in vLLM's order, then new figures, then the `tokenwire` object.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::statistics::named_statistics;
use super::{Report, client_block, local_time};
use crate::formats::saved::{SCHEMA, SavedResult};
use crate::metrics::{Audit, Distribution, GroupKey, Stop, Summary, gaps};
use crate::model::{Metric, Nanos, Output, Pace, Unit};

/// An array with one item for each request. These are written straight from the summary.
#[derive(Clone, Copy)]
enum Column {
    InputLens,
    OutputLens,
    Ttfts,
    Itls,
    Latencies,
    StartTimes,
    QueueTimes,
    GeneratedTexts,
    Errors,
    ServerQueueTimes,
    ServerTtfts,
}

/// Each column's key, and whether only a detailed result has it.
const COLUMNS: [(&str, Column, bool); 9] = [
    ("input_lens", Column::InputLens, true),
    ("output_lens", Column::OutputLens, true),
    ("ttfts", Column::Ttfts, true),
    ("itls", Column::Itls, true),
    ("latencies", Column::Latencies, false),
    ("start_times", Column::StartTimes, true),
    ("queue_times", Column::QueueTimes, false),
    ("generated_texts", Column::GeneratedTexts, true),
    ("errors", Column::Errors, true),
];

enum Entry<'a> {
    Value(Value),
    Column(Column, &'a Summary),
}

/// An object in which a repeated key keeps its first place and takes its last value.
#[derive(Default)]
struct Object<'a>(Vec<(String, Entry<'a>)>);

impl<'a> Object<'a> {
    fn put(&mut self, key: &str, entry: Entry<'a>) {
        match self.0.iter_mut().find(|(held, _)| held == key) {
            Some((_, held)) => *held = entry,
            None => self.0.push((key.to_owned(), entry)),
        }
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.put(key, Entry::Value(value.into()));
    }

    fn set_distribution(&mut self, name: &str, unit: Unit, distribution: &Distribution<f64>) {
        for (statistic, value) in named_statistics(distribution) {
            self.set(&format!("{statistic}_{name}{}", unit.key_ending()), value);
        }
    }

    fn set_latency(&mut self, name: &str, latency: &Distribution) {
        self.set_distribution(name, Unit::Millis, &latency.in_millis());
    }
}

impl Serialize for Entry<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (column, summary) = match self {
            Self::Value(value) => return value.serialize(out),
            Self::Column(column, summary) => (column, summary),
        };
        let (rows, details) = (summary.rows.iter(), summary.details.iter());
        // vLLM's format has no null here.
        let seconds = |span: Option<Nanos>| span.unwrap_or_default().as_secs_f64();
        match column {
            Column::InputLens => out.collect_seq(details.map(|detail| detail.input)),
            Column::OutputLens => out.collect_seq(details.map(|detail| detail.output)),
            Column::Ttfts => out.collect_seq(rows.map(|row| seconds(row.sample(Metric::Ttft)))),
            Column::Itls => out
                .collect_seq(details.map(|detail| {
                    gaps(&detail.bursts).map(Nanos::as_secs_f64).collect::<Vec<_>>()
                })),
            Column::Latencies => out.collect_seq(rows.map(|row| seconds(row.sample(Metric::E2el)))),
            Column::StartTimes => {
                out.collect_seq(rows.map(|row| seconds(row.start().map(|at| at.0))))
            }
            Column::QueueTimes => out.collect_seq(rows.map(|row| seconds(row.queue_time()))),
            Column::GeneratedTexts => out.collect_seq(details.map(|detail| &detail.text)),
            Column::ServerQueueTimes => out.collect_seq(
                details.map(|detail| detail.server_timings.queue.map(Nanos::as_secs_f64)),
            ),
            Column::ServerTtfts => out.collect_seq(
                details.map(|detail| detail.server_timings.prefill().map(Nanos::as_secs_f64)),
            ),
            Column::Errors => out.collect_seq(details.map(|detail| &detail.error)),
        }
    }
}

impl Report<'_> {
    pub(super) fn write_json(&self, out: &mut dyn Write, detailed: bool) -> io::Result<()> {
        let object = self.object(detailed);
        let entries = object.0.iter().map(|(key, entry)| (key, entry));
        Ok(serde_json::Serializer::new(out).collect_map(entries)?)
    }

    /// The result without its per-request arrays.
    pub fn figures(&self) -> SavedResult {
        let values = self.object(false).0.into_iter().filter_map(|(key, entry)| match entry {
            Entry::Value(value) => Some((key, value)),
            Entry::Column(..) => None,
        });
        SavedResult(values.collect())
    }

    fn object(&self, detailed: bool) -> Object<'_> {
        let mut object = Object::default();
        self.set_settings(&mut object);
        let summary = &self.outcome.summary;
        object.set("duration", summary.duration.as_secs_f64());
        object.set("completed", summary.counts.completed);
        object.set("failed", summary.counts.failed);
        object.set("total_input_tokens", summary.counts.input_tokens.0);
        match self.facts().output {
            Output::Numbers => self.set_pooling_totals(&mut object, detailed),
            _ => self.set_totals(&mut object, detailed),
        }
        self.set_metrics(&mut object);
        self.set_new_figures(&mut object);
        object.set("tokenwire", self.run_facts());
        object
    }

    fn set_settings(&self, object: &mut Object<'_>) {
        let facts = self.facts();
        let finite = |number: Option<f64>| number.map_or(json!("inf"), Value::from);
        object.set("date", self.date.as_str());
        object.set("endpoint_type", facts.backend.as_str());
        object.set("backend", facts.backend.as_str());
        object.set("label", facts.label.as_deref());
        object.set("model_id", facts.model_id.as_str());
        object.set("tokenizer_id", facts.tokenizer_id.as_deref());
        object.set(
            "num_prompts",
            facts.num_prompts.unwrap_or(self.outcome.summary.counts.requests().cast_signed()),
        );
        for (key, value) in &facts.metadata {
            object.set(key, value.as_str());
        }
        object.set("request_rate", finite(facts.pace.rate().map(|rate| rate.0)));
        object.set("burstiness", finite(facts.burstiness));
        object.set("max_concurrency", facts.max_concurrency);
        if let Pace::Ramp(ramp) = facts.pace {
            object.set("ramp_up_strategy", ramp.name());
            object.set("ramp_up_start_rps", ramp.start);
            object.set("ramp_up_end_rps", ramp.end);
        }
    }

    fn set_pooling_totals<'a>(&'a self, object: &mut Object<'a>, detailed: bool) {
        let summary = &self.outcome.summary;
        object.set("total_input_sequences", summary.counts.sequences);
        object.set("request_throughput", summary.request_throughput());
        object.set("input_sequence_throughput", summary.sequence_throughput());
        object.set("total_token_throughput", summary.total_token_throughput());
        for (key, column, is_detail) in COLUMNS {
            let applies = matches!(
                column,
                Column::InputLens | Column::Latencies | Column::QueueTimes | Column::Errors
            );
            if applies && (detailed || !is_detail) {
                object.put(key, Entry::Column(column, summary));
            }
        }
        if summary.good_requests.is_some() {
            object.set("request_goodput", summary.request_goodput());
        }
    }

    fn set_totals<'a>(&'a self, object: &mut Object<'a>, detailed: bool) {
        let summary = &self.outcome.summary;
        object.set("total_output_tokens", summary.counts.output_tokens.0);
        object.set("request_throughput", summary.request_throughput());
        object.set("request_goodput", summary.request_goodput());
        object.set("output_throughput", summary.output_throughput());
        object.set("total_token_throughput", summary.total_token_throughput());
        for (key, column, _) in COLUMNS.into_iter().filter(|(.., is_detail)| detailed || !is_detail)
        {
            object.put(key, Entry::Column(column, summary));
        }
        object.set("max_output_tokens_per_s", summary.peak_output.map(|tokens| tokens.as_f64()));
        object.set("max_concurrent_requests", summary.peak_concurrency);
        // Seconds of input audio per second, of which text requests have none.
        object.set("rtfx", 0.0);
        let has_server_timings =
            summary.details.iter().any(|detail| detail.server_timings != Default::default());
        if has_server_timings {
            object.put("server_queue_times", Entry::Column(Column::ServerQueueTimes, summary));
            object.put("server_ttfts", Entry::Column(Column::ServerTtfts, summary));
        }
        if matches!(self.facts().output, Output::Audio | Output::TextAndAudio) {
            object.set("total_audio_duration_s", summary.counts.audio_duration.as_secs_f64());
            object.set("total_audio_frames", summary.counts.audio_frames);
            object.set("audio_throughput", summary.audio_throughput());
        }
    }

    fn set_metrics(&self, object: &mut Object<'_>) {
        let changes = self.outcome.rate_changes.iter().map(|(rps, at)| {
            let local = local_time(*at);
            json!({ "rps": rps, "timestamp": format!("{local:.6}") })
        });
        if !self.outcome.rate_changes.is_empty() {
            object.set("rps_change_events", changes.collect::<Value>());
        }
        self.speculation_keys().into_iter().for_each(|(key, value)| object.set(key, value));
        for (metric, distribution) in self.outcome.summary.distributions() {
            let aliases =
                self.facts().selection.aliases.iter().filter(|(_, meant)| *meant == metric);
            for name in [metric.key()].into_iter().chain(aliases.map(|(alias, _)| alias.as_str())) {
                object.set_distribution(name, metric.unit(), &distribution);
            }
        }
    }

    fn set_new_figures(&self, object: &mut Object<'_>) {
        let summary = &self.outcome.summary;
        if self.facts().pace.is_scheduled() {
            object.set("achieved_request_rate", summary.achieved_rate);
        }
        object.set("request_goodput_from_schedule", summary.request_goodput_from_schedule());
        object.set("total_cached_tokens", summary.counts.cached_tokens.map(|tokens| tokens.0));
        object.set("cached_share", summary.cached_share());
        if let Some((shared, repeated)) = summary.prefix_shares() {
            object.set("prefix_share", shared);
            object.set("repeated_prefix_share", repeated);
        }
        for (is_repeat, name) in [(false, "ttft_first_prefix"), (true, "ttft_repeated_prefix")] {
            let group = summary.groups.get(&GroupKey::Prefix { is_repeat });
            if let Some((_, ttft)) = group.and_then(|group| group.latencies.first()) {
                object.set_latency(name, ttft);
            }
        }
        object.set("mean_tokens_per_event", summary.tokens_per_event());
        object.set_distribution(
            Metric::DecodeSpeed.key(),
            Unit::TokensPerSecond,
            &summary.decode_speed,
        );
        object.set_latency("send_lag", &summary.audit.send_lag);
        object.set_latency("connect", &summary.connect);
        if self.facts().uses_tls() {
            object.set_latency("tls_handshake", &summary.tls_handshake);
        }
        self.group_lists().into_iter().for_each(|(key, list)| object.set(&key, list));
        object.set("steady_state", self.steady_state_json());
        if let Some(server) = self.server_json() {
            object.set("server_metrics", server);
        }
    }

    fn run_facts(&self) -> Value {
        let (facts, summary) = (self.facts(), &self.outcome.summary);
        let counts = &summary.counts;
        let failures = counts.failures.iter().map(|(class, group)| {
            json!({ "kind": class.kind, "status": class.status, "count": group.count, "messages": group.messages })
        });
        let samples =
            summary.latencies.iter().map(|(metric, d)| (metric.key().to_owned(), d.samples.into()));
        let stopped = self.outcome.stop.as_ref().map(|stop| match stop {
            Stop::Interrupted => "interrupted",
            Stop::Unreachable { .. } => "unreachable",
            Stop::Hopeless(_) => "all_failed",
            Stop::Broken(_) => "client_error",
            Stop::Decided => "decided",
            Stop::Incomplete => "incomplete",
        });
        json!({
            "schema": SCHEMA,
            "clock": summary.audit.clock,
            "connections_opened": summary.connections_opened(),
            "replays": counts.replays,
            "retries": counts.retries,
            "throttled": counts.throttled,
            "version": facts.version,
            "command": facts.command,
            "partial": stopped.is_some(),
            "stopped": stopped,
            "interrupted": counts.interrupted,
            "unsent": self.outcome.unsent(),
            "unsent_turns": counts.unsent_turns,
            "failures": failures.collect::<Vec<_>>(),
            "dataset": facts.dataset,
            "seed": facts.seed,
            "text_seed": facts.text_seed,
            "prompt_lengths": if facts.tokenizer_id.is_some() { "exact" } else { "approximate" },
            "inputs_counted_by_server": counts.inputs_from_usage,
            "outputs_counted_by": counts.output_sources,
            "token_events": counts.token_events,
            "finish_reasons": counts.finish_reasons,
            "cross_check": counts.cross_check,
            "samples": samples.collect::<Map<_, _>>(),
            "intervals": self.intervals_json(),
            "threads": facts.threads,
            "pool_capacity": facts.pool_capacity,
            "shard": facts.shard,
            "ranks": self.ranks_json(),
            "client_limited": summary.audit.is_client_limited(),
            "verdict": client_block::verdict(&summary.audit, facts),
            "audit": audit(&summary.audit),
            "notes": facts.notes.iter().map(ToString::to_string).chain(self.notes.clone()).collect::<Vec<_>>(),
        })
    }
}

pub(super) fn audit(audit: &Audit) -> Value {
    json!({
        "median_read_delay_ns": audit.read_delay.median,
        "p99_read_delay_ns": audit.read_delay.p99,
        "median_send_lag_ns": audit.send_lag.median,
        "p99_send_lag_ns": audit.send_lag.p99,
        "loop_load": audit.loop_load,
        "longest_stall_ns": audit.longest_stall,
        "uncertain_events": audit.uncertain_events,
        "uncertainty_ns": audit.uncertainty,
        "bunched_events": audit.bunched_events,
        "socket_waits": audit.socket_waits,
        "longest_socket_wait_ns": audit.longest_socket_wait,
    })
}
