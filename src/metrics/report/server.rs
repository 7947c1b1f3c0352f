//! The console's rows for the metrics that the server itself reports.

use crate::metrics::figure::Total;
use crate::metrics::metric::Metric;
use crate::metrics::result::RunResult;
use crate::metrics::server::Gauge;
use crate::record::Nanos;
use crate::render::{MISSING, Table, percent};

/// Writes the figures of `--server-metrics`, each beside the client's own figure if it has one.
/// Without that flag, it writes only the preemptions.
pub fn write_metrics(table: &mut Table, result: &RunResult) {
    let (Some(server), summary) = (&result.server, &result.summary) else { return };
    if server.is_default_read {
        return server.preemptions.into_iter().for_each(|count| table.row("Preemptions:", count));
    }
    table.title("Server Metrics", '-');
    let mut row =
        |label, value: Option<String>| value.into_iter().for_each(|value| table.row(label, value));
    let mean_and_max = |gauge: Gauge| format!("{:.1} / {}", gauge.mean, gauge.max);
    let millis = |span: Nanos| format!("{:.2}", span.as_millis_f64());
    let ours =
        |metric| summary.samples(metric).distribution(&[]).mean.map_or(MISSING.to_owned(), millis);
    let beside =
        |theirs: Option<Nanos>, metric| Some(format!("{} / {}", millis(theirs?), ours(metric)));
    let counts = &summary.counts;
    let tokens = |theirs: Option<u64>, ours| Some(format!("{} / {ours}", theirs?));
    let shares = |gauge: Gauge| format!("{} / {}", percent(gauge.mean), percent(gauge.max));
    row("Requests waiting, mean / max:", server.waiting.map(mean_and_max));
    row("Requests running, mean / max:", server.running.map(mean_and_max));
    row("KV cache used, mean / max:", server.cache_usage.map(shares));
    row("Prefix cache hits:", server.prefix_hit_share.map(percent));
    row("Preemptions:", server.preemptions.map(|count| count.to_string()));
    row("Mean queue time (ms):", server.mean_queue_time.map(millis));
    row("Mean TTFT, server / client (ms):", beside(server.mean_ttft, Metric::Ttft));
    row("Mean E2EL, server / client (ms):", beside(server.mean_e2el, Metric::E2el));
    row("Input tokens, server / client:", tokens(server.input_tokens, counts.input_tokens));
    row("Output tokens, server / client:", tokens(server.output_tokens, counts.output_tokens));
}

/// Writes how many of the server's draft tokens were accepted, if it uses speculative decoding.
pub fn write_speculation(table: &mut Table, result: &RunResult) {
    let Some(speculation) = result.speculation() else { return };
    table.title("Speculative Decoding", '-');
    let label = |name: &str, total| match speculation.approximate.contains(&total) {
        true => format!("{name}, approximate:"),
        false => format!("{name}:"),
    };
    let rate = label("Acceptance rate (%)", Total::SpecDecodeAcceptanceRate);
    table.number(&rate, speculation.acceptance_percent);
    let length = label("Acceptance length", Total::SpecDecodeAcceptanceLength);
    table.number(&length, speculation.acceptance_length);
    let Some(drafts) = &speculation.drafts else { return };
    table.row("Drafts:", drafts.count);
    table.row("Draft tokens:", drafts.tokens);
    table.row("Accepted tokens:", drafts.accepted_tokens);
    table.line("Per-position acceptance (%):");
    for (position, share) in drafts.accepted_by_position.iter().enumerate() {
        table.number(&format!("  Position {position}:"), Some(share * 100.0));
    }
}
