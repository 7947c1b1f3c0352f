//! The objects and lists inside the result JSON.

use serde_json::{Map, Value, json};

use super::stop_name;
use crate::metrics::audit::{Audit, NetworkFigures};
use crate::metrics::facts::Class;
use crate::metrics::figure::{Figure, Series, Statistic};
use crate::metrics::groups::{Band, Group, GroupKey};
use crate::metrics::latency::{Distribution, Tail};
use crate::metrics::metric::Metric;
use crate::metrics::report::Report;
use crate::metrics::result::Rank;
use crate::record::Nanos;
use crate::render::SCHEMA;

impl Report<'_> {
    pub fn run_facts(&self) -> Value {
        let (facts, summary) = (self.facts(), &self.outcome.summary);
        let counts = &summary.counts;
        let failures = counts.failures.iter().map(|(class, group)| {
            json!({ "kind": class.kind, "status": class.status, "count": group.count, "messages": group.messages })
        });
        let samples =
            summary.latencies.iter().map(|(metric, d)| (metric.key().to_owned(), d.samples.into()));
        let (stopped, notes) =
            (self.outcome.stop.as_ref().map(stop_name), self.outcome.all_notes());
        let (verdict, shortfall) = (self.outcome.verdict(), self.outcome.shortfall());
        json!({
            "schema": SCHEMA,
            "clock": summary.audit.clock,
            "connections_opened": summary.connections_opened(),
            "replays": counts.replays,
            "retries": counts.retries,
            "throttled": counts.throttled,
            "version": facts.version,
            "command": facts.command,
            "spec": facts.spec,
            "partial": stopped.is_some(),
            "stopped": stopped,
            "interrupted": counts.interrupted,
            "cancelled": counts.cancelled,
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
            "figures_exact": summary.audit.has_figures && !summary.audit.harm().to_figures,
            "load_as_asked": !summary.audit.harm().to_load && shortfall.is_none(),
            "load_shortfall": shortfall,
            "verdict": verdict.to_string(),
            "concerns": verdict.concerns(),
            "audit": audit(&summary.audit),
            "network": network(&summary.network),
            "notes": notes,
            "note_kinds": notes.iter().map(|note| &note.kind).collect::<Vec<_>>(),
        })
    }

    /// The result's `per_…` lists, where there are any.
    pub fn group_lists(&self) -> Map<String, Value> {
        let mut lists = Map::new();
        for (&key, group) in &self.outcome.summary.groups {
            let (list, identity) = self.group_identity(key);
            if let Value::Array(items) = lists.entry(list).or_insert(json!([])) {
                items.push(self.group_json(identity, group));
            }
        }
        lists
    }

    /// A group's list, and the keys that tell it from the others there.
    fn group_identity(&self, key: GroupKey) -> (&'static str, Value) {
        let of_band = |band: Band| json!({ "min_tokens": band.lengths().start(), "max_tokens": band.lengths().end() });
        match key {
            GroupKey::Target(_) => ("per_target", json!({ "target": self.group_name(key) })),
            GroupKey::Class(nth) => {
                let class = self.facts().classes.get(usize::from(nth)).cloned().unwrap_or_default();
                let Class { name, weight, dataset, model_id, .. } = class;
                (
                    "per_class",
                    json!({ "class": name, "weight": weight, "dataset": dataset, "model_id": model_id }),
                )
            }
            GroupKey::Agent { is_sub } => {
                ("per_agent", json!({ "agent": if is_sub { "sub_agent" } else { "parent" } }))
            }
            GroupKey::Turn(nth) => ("per_turn", json!({ "turn": u16::from(nth) + 1 })),
            GroupKey::Context(band) => ("per_context_length", of_band(band)),
            GroupKey::NewInput(band) => ("per_new_tokens", of_band(band)),
            GroupKey::Prefix { is_repeat } => {
                ("per_prefix_use", json!({ "use": if is_repeat { "repeated" } else { "first" } }))
            }
        }
    }

    fn group_json(&self, mut object: Value, group: &Group) -> Value {
        let per_second = |count: u64| json!(self.outcome.summary.per_second(count as f64));
        for (key, value) in [
            ("completed", json!(group.completed)),
            ("failed", json!(group.failed)),
            ("cancelled", json!(group.cancelled)),
            ("total_input_tokens", json!(group.input_tokens)),
            ("total_output_tokens", json!(group.output_tokens)),
            ("total_cached_tokens", json!(group.cached_tokens)),
            ("request_throughput", per_second(group.completed)),
            ("request_goodput", group.good.map(per_second).into()),
            ("output_throughput", per_second(group.output_tokens.0)),
        ] {
            object[key] = value;
        }
        add_latencies(&mut object, &group.latencies);
        object
    }

    pub fn no_steady_state_json(&self) -> Value {
        let reason = self.outcome.summary.no_steady_state;
        reason.map(|it| json!({ "reason": <&str>::from(it), "text": it.to_string() })).into()
    }

    pub fn steady_state_json(&self) -> Value {
        let Some(steady) = &self.outcome.summary.steady else { return Value::Null };
        let mut object = json!({
            "start_s": steady.window.start.as_secs_f64(),
            "end_s": steady.window.end.as_secs_f64(),
            "completed": steady.requests,
            "request_throughput": steady.request_throughput,
            "output_throughput": steady.output_throughput,
        });
        add_latencies(&mut object, &steady.latencies);
        object
    }

    fn intervals_json(&self) -> Map<String, Value> {
        let interval = |(metric, _, tail): (Metric, u64, Tail)| {
            let key = Figure::Of(metric, Statistic::Percentile(tail.percent)).key();
            (key, json!([tail.low.as_millis_f64(), tail.high.map(Nanos::as_millis_f64)]))
        };
        self.outcome.summary.intervals().map(interval).collect()
    }

    pub fn server_json(&self) -> Option<Value> {
        let server = self.outcome.server.as_ref()?;
        let mut object = json!({
            "samples": server.samples,
            "prefix_hit_share": server.prefix_hit_share,
            "preemptions": server.preemptions,
            "input_tokens": server.input_tokens,
            "output_tokens": server.output_tokens,
            "mean_queue_time_ms": server.mean_queue_time.map(Nanos::as_millis_f64),
            "mean_ttft_ms": server.mean_ttft.map(Nanos::as_millis_f64),
            "mean_e2el_ms": server.mean_e2el.map(Nanos::as_millis_f64),
        });
        for (name, gauge) in [
            ("waiting", server.waiting),
            ("running", server.running),
            ("cache_usage", server.cache_usage),
        ] {
            object[format!("mean_{name}")] = gauge.map(|gauge| gauge.mean).into();
            object[format!("max_{name}")] = gauge.map(|gauge| gauge.max).into();
        }
        Some(object)
    }

    fn ranks_json(&self) -> Value {
        let of = |rank: &Rank| {
            json!({
                "rank": rank.rank,
                "file": rank.file.to_string_lossy(),
                "completed": rank.counts.completed,
                "failed": rank.counts.failed,
                "start_skew_ns": rank.start_skew,
                "partial": rank.is_partial,
                "clock": rank.audit.clock,
                "client_limited": rank.audit.is_client_limited(),
                "verdict": rank.verdict().to_string(),
                "audit": audit(&rank.audit),
            })
        };
        self.outcome.ranks.iter().map(of).collect()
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
        "longest_upload_lag_ns": audit.longest_upload_lag,
        "cpu_limit_cores": audit.cpu_limit.map(|limit| limit.cores),
        "cpu_throttled_ns": audit.cpu_limit.map(|limit| limit.throttled),
    })
}

fn network(network: &NetworkFigures) -> Value {
    json!({
        "median_round_trip_ns": network.round_trip.median,
        "p99_round_trip_ns": network.round_trip.p99,
        "round_trip_share_of_ttft": network.share_of_ttft,
        "retransmitted_segments": network.resent,
        "out_of_order_segments": network.out_of_order,
        "reads": network.reads,
        "missed_reads": network.missed_reads,
        "held_reads": network.held_reads,
        "delayed_ack_waits": network.ack_waits.map_or(0, |waits| waits.replies),
    })
}

fn add_latencies(object: &mut Value, latencies: &[(Metric, Distribution)]) {
    for (metric, latency) in latencies {
        for (figure, value) in latency.in_millis().figures(Series::Metric(*metric)) {
            object[figure.key()] = value.into();
        }
    }
}
