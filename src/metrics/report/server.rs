//! The server's own metrics, beside the client's figures.

use super::Report;
use crate::metrics::figure::Total;
use crate::metrics::metric::Metric;
use crate::metrics::server::Gauge;
use crate::record::Nanos;
use crate::render::{MISSING, Table, percent};

impl Report<'_> {
    pub fn write_server(&self, table: &mut Table) {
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

    pub fn write_speculation(&self, table: &mut Table) {
        let Some(found) = self.outcome.speculation() else { return };
        table.title("Speculative Decoding", '-');
        let label = |name: &str, total| match found.approximate.contains(&total) {
            true => format!("{name}, approximate:"),
            false => format!("{name}:"),
        };
        let rate = label("Acceptance rate (%)", Total::SpecDecodeAcceptanceRate);
        table.number(&rate, found.acceptance_percent);
        let length = label("Acceptance length", Total::SpecDecodeAcceptanceLength);
        table.number(&length, Some(found.acceptance_length));
        let Some(drafts) = &found.drafts else { return };
        table.row("Drafts:", drafts.count);
        table.row("Draft tokens:", drafts.tokens);
        table.row("Accepted tokens:", drafts.accepted_tokens);
        table.line("Per-position acceptance (%):");
        for (position, share) in drafts.accepted_by_position.iter().enumerate() {
            table.number(&format!("  Position {position}:"), Some(share * 100.0));
        }
    }
}
