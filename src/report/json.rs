//! The result JSON: vLLM's keys in vLLM's order, then new figures, then the `tokenwire` object.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::{Report, SCHEMA, client_block};
use crate::metrics::{Audit, Distribution, Metric, Summary, gaps};
use crate::run::Stop;
use crate::units::Nanos;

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

    fn set_distribution(&mut self, name: &str, distribution: &Distribution) {
        let Distribution { mean, median, deviation, .. } = *distribution;
        let named = [("mean", mean), ("median", median), ("std", deviation)]
            .map(|(s, v)| (s.to_owned(), v));
        let percentiles =
            distribution.percentiles.iter().map(|(p, value)| (format!("p{p}"), *value));
        for (statistic, value) in named.into_iter().chain(percentiles) {
            self.set(&format!("{statistic}_{name}_ms"), value.map(Nanos::as_millis_f64));
        }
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
            Column::Errors => out.collect_seq(details.map(|detail| &detail.error)),
        }
    }
}

impl Report<'_> {
    pub(super) fn write_json(&self, out: &mut dyn Write, detailed: bool) -> io::Result<()> {
        let mut object = Object::default();
        self.set_settings(&mut object);
        self.set_figures(&mut object, detailed);
        object.set("tokenwire", self.run_facts());
        let entries = object.0.iter().map(|(key, entry)| (key, entry));
        Ok(serde_json::Serializer::new(out).collect_map(entries)?)
    }

    fn set_settings(&self, object: &mut Object<'_>) {
        let (plan, facts) = (self.plan, &self.outcome.facts);
        let finite = |number: f64| if number.is_finite() { json!(number) } else { json!("inf") };
        object.set("date", self.date.as_str());
        object.set("endpoint_type", plan.backend.as_str());
        object.set("backend", plan.backend.as_str());
        object.set("label", plan.output.label.as_deref());
        object.set("model_id", facts.model_id.as_str());
        object.set("tokenizer_id", facts.tokenizer_id.as_deref());
        object.set(
            "num_prompts",
            plan.load.requests.unwrap_or(self.outcome.summary.counts.requests()),
        );
        for (key, value) in &plan.output.metadata {
            object.set(key, value.as_str());
        }
        object.set("request_rate", finite(plan.load.rate.map_or(f64::INFINITY, |rate| rate.0)));
        object.set("burstiness", finite(plan.load.burstiness));
        object.set("max_concurrency", plan.load.max_concurrency);
    }

    fn set_figures<'a>(&'a self, object: &mut Object<'a>, detailed: bool) {
        let summary = &self.outcome.summary;
        object.set("duration", summary.duration.as_secs_f64());
        object.set("completed", summary.counts.completed);
        object.set("failed", summary.counts.failed);
        object.set("total_input_tokens", summary.counts.input_tokens.0);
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
        for (metric, distribution) in &summary.latencies {
            object.set_distribution(metric.key(), distribution);
        }
        if self.plan.load.rate.is_some() {
            object.set("achieved_request_rate", summary.achieved_rate);
        }
        object.set("total_cached_tokens", summary.counts.cached_tokens.map(|tokens| tokens.0));
        object.set("mean_tokens_per_event", summary.tokens_per_event());
        object.set_distribution("send_lag", &summary.audit.send_lag);
        object.set_distribution("connect", &summary.connect);
        if self.plan.target.is_tls {
            object.set_distribution("tls_handshake", &summary.tls_handshake);
        }
    }

    fn run_facts(&self) -> Value {
        let (plan, facts, summary) = (self.plan, &self.outcome.facts, &self.outcome.summary);
        let counts = &summary.counts;
        let failures = counts.failures.iter().map(|(class, group)| {
            json!({ "kind": class.kind, "status": class.status, "count": group.count, "messages": group.messages })
        });
        let samples =
            summary.latencies.iter().map(|(metric, d)| (metric.key().to_owned(), d.samples.into()));
        let stopped = self.outcome.stop.as_ref().map(|stop| match stop {
            Stop::Interrupted => "interrupted",
            Stop::Unreachable(_) => "unreachable",
            Stop::Hopeless(_) => "all_failed",
            Stop::Broken(_) => "client_error",
        });
        json!({
            "schema": SCHEMA,
            "clock": summary.audit.clock,
            "connections_opened": summary.connections_opened(),
            "replays": counts.replays,
            "retries": counts.retries,
            "version": env!("CARGO_PKG_VERSION"),
            "partial": stopped.is_some(),
            "stopped": stopped,
            "interrupted": counts.interrupted,
            "failures": failures.collect::<Vec<_>>(),
            "dataset": plan.dataset.name(),
            "seed": plan.seeds.shape,
            "text_seed": plan.seeds.text,
            "prompt_lengths": if facts.tokenizer_id.is_some() { "exact" } else { "approximate" },
            "inputs_counted_by_server": counts.inputs_from_usage,
            "outputs_counted_by": counts.output_sources,
            "token_events": counts.token_events,
            "samples": samples.collect::<Map<_, _>>(),
            "threads": plan.loops.count,
            "pool_capacity": facts.pool_capacity,
            "client_limited": summary.audit.is_client_limited(),
            "verdict": client_block::verdict(&summary.audit, plan),
            "audit": audit(&summary.audit),
            "notes": facts.notes.iter().chain(&self.notes).collect::<Vec<_>>(),
        })
    }
}

fn audit(audit: &Audit) -> Value {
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
