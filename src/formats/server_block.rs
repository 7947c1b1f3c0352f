//! The server's own metrics, beside the client's figures.

use serde_json::{Value, json};

use super::Report;
use super::console::{MISSING, Table, percent};
use crate::metrics::{Gauge, Speculation};
use crate::model::{Metric, Nanos};

impl Report<'_> {
    pub(super) fn write_server(&self, table: &mut Table) {
        let (Some(server), summary) = (&self.outcome.server, &self.outcome.summary) else { return };
        table.title("Server Metrics", '-');
        let mut row = |label, value: Option<String>| {
            value.into_iter().for_each(|value| table.row(label, value))
        };
        let level = |gauge: Gauge| format!("{:.1} / {}", gauge.mean, gauge.max);
        let millis = |span: Nanos| format!("{:.2}", span.as_millis_f64());
        let ours = |metric| {
            summary.samples(metric).distribution(&[]).mean.map_or(MISSING.to_owned(), millis)
        };
        let beside =
            |theirs: Option<Nanos>, metric| Some(format!("{} / {}", millis(theirs?), ours(metric)));
        let counts = &summary.counts;
        row("Requests waiting, mean / max:", server.waiting.map(level));
        row("Requests running, mean / max:", server.running.map(level));
        row(
            "KV cache used, mean / max:",
            server
                .cache_usage
                .map(|used| format!("{} / {}", percent(used.mean), percent(used.max))),
        );
        row("Prefix cache hits:", server.prefix_hit_share.map(percent));
        row("Preemptions:", server.preemptions.map(|count| count.to_string()));
        row("Mean queue time (ms):", server.mean_queue_time.map(millis));
        row("Mean TTFT, server / client (ms):", beside(server.mean_ttft, Metric::Ttft));
        row("Mean E2EL, server / client (ms):", beside(server.mean_e2el, Metric::E2el));
        row(
            "Input tokens, server / client:",
            server.input_tokens.map(|theirs| format!("{theirs} / {}", counts.input_tokens)),
        );
        row(
            "Output tokens, server / client:",
            server.output_tokens.map(|theirs| format!("{theirs} / {}", counts.output_tokens)),
        );
    }

    pub(super) fn server_json(&self) -> Option<Value> {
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

    pub(super) fn write_speculation(&self, table: &mut Table) {
        let Some(found) = self.speculation() else { return };
        table.title("Speculative Decoding", '-');
        table.number("Acceptance rate (%):", Some(found.acceptance_percent));
        table.number("Acceptance length:", Some(found.acceptance_length));
        table.row("Drafts:", found.drafts);
        table.row("Draft tokens:", found.draft_tokens);
        table.row("Accepted tokens:", found.accepted_tokens);
        table.line("Per-position acceptance (%):");
        for (position, share) in found.accepted_by_position.iter().enumerate() {
            table.number(&format!("  Position {position}:"), Some(share * 100.0));
        }
    }

    pub(super) fn speculation_keys(&self) -> Vec<(&'static str, Value)> {
        let Some(found) = self.speculation() else { return Vec::new() };
        vec![
            ("spec_decode_acceptance_rate", json!(found.acceptance_percent)),
            ("spec_decode_acceptance_length", json!(found.acceptance_length)),
            ("spec_decode_num_drafts", json!(found.drafts)),
            ("spec_decode_draft_tokens", json!(found.draft_tokens)),
            ("spec_decode_accepted_tokens", json!(found.accepted_tokens)),
            ("spec_decode_per_position_acceptance_rates", json!(found.accepted_by_position)),
        ]
    }

    fn speculation(&self) -> Option<&Speculation> {
        self.outcome.server.as_ref()?.speculation.as_ref()
    }
}
