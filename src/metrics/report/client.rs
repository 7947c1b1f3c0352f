//! The console's rows about the client: its connections, how it counted tokens, and its self-audit.

use crate::metrics::counts::Counts;
use crate::metrics::latency::Distribution;
use crate::metrics::request::CountSource;
use crate::metrics::result::RunResult;
use crate::render::{MISSING, Table, percent};

/// The finish reasons of a reply that ended normally, in the words of the various dialects.
const USUAL_FINISHES: [&str; 6] =
    [Counts::NO_REASON, "stop", "length", "tool_calls", "end_turn", "max_tokens"];

/// Writes the rows that are shown even without `--verbose`. Each appears only if it applies to the run.
pub fn write_notable(table: &mut Table, RunResult { summary, facts, .. }: &RunResult) {
    let (counts, audit) = (&summary.counts, &summary.audit);
    if summary.good_requests_from_schedule != summary.good_requests {
        table.number("Goodput from schedule (req/s):", summary.request_goodput_from_schedule());
    }
    if counts.retries > 0 {
        table.row("Retries:", counts.retries);
    }
    if counts.throttled > 0 {
        table.row("Replies with status 429 or 503:", counts.throttled);
    }
    if audit.socket_waits > 0 {
        let waits = format_args!("{}, at most {}", audit.socket_waits, audit.longest_socket_wait);
        table.row("Requests that waited for a socket:", waits);
    }
    if facts.pace.is_scheduled() {
        table.number("Request rate achieved (RPS):", summary.achieved_rate);
    }
    let ideal_share = summary.ideal_cached_share(facts);
    if let Some(share) = ideal_share {
        table.row("Ideal cached share:", percent(share));
    }
    let cached = counts.cached_tokens.filter(|cached| cached.0 > 0 || ideal_share.is_some());
    if let Some((cached, share)) = cached.zip(summary.cached_share()) {
        table.row("Cached input tokens:", format_args!("{cached}, {}", percent(share)));
    }
    if has_unusual_finish(counts) {
        write_finish_reasons(table, counts);
    }
}

/// Writes the rows that only `--verbose` shows.
pub fn write_audit(table: &mut Table, RunResult { summary, facts, .. }: &RunResult) {
    let (counts, audit) = (&summary.counts, &summary.audit);
    table.row("Connections opened:", summary.connections_opened());
    table.row("Replays on stale connections:", counts.replays);
    write_median_and_p99(table, "Connect time", &summary.connect);
    if summary.tls_handshake.samples > 0 {
        write_median_and_p99(table, "TLS handshake", &summary.tls_handshake);
    }
    let network = &summary.network;
    if let Some(round_trip) = network.round_trip.median {
        let share = network.share_of_ttft.map(|share| format!(", {} of TTFT", percent(share)));
        table.row("Round trip, median:", format_args!("{round_trip}{}", share.unwrap_or_default()));
    }
    let is_exact = facts.tokenizer_id.is_some();
    table.row("Prompt lengths:", if is_exact { "by the tokenizer" } else { "approximate" });
    if let Some((shared, repeated)) = summary.prefix_shares().filter(|_| !facts.is_multi_turn) {
        table.row(
            "Input in a shared prefix:",
            format_args!("{}, {} repeated", percent(shared), percent(repeated)),
        );
    }
    if !counts.output_sources.is_empty() {
        let sources = counts.output_sources.keys().map(|source| match source {
            CountSource::Usage => "server's usage",
            CountSource::Tokenizer => "tokenizer",
            CountSource::Events => "token events",
        });
        table.row("Output counted by:", sources.collect::<Vec<_>>().join(", "));
        table.number("Tokens per event:", summary.tokens_per_event());
        table.number("Decode speed, median (tok/s):", summary.decode_speed.median);
    }
    // With an unusual finish reason, `write_notable` has written this row already.
    if !has_unusual_finish(counts) && counts.finish_reasons.keys().any(|it| it != Counts::NO_REASON)
    {
        write_finish_reasons(table, counts);
    }

    table.title("Self-audit", '-');
    table.row("Clock source:", audit.clock);
    write_median_and_p99(table, "Read delay", &audit.read_delay);
    write_median_and_p99(table, "Send lag", &audit.send_lag);
    table.row("Loop load:", audit.loop_load.map_or(MISSING.to_owned(), percent));
    table.row(
        "Longest stall:",
        audit.longest_stall.map_or(MISSING.to_owned(), |stall| stall.to_string()),
    );
    let mut uncertain = format!("{} of {}", audit.uncertain_events, counts.token_events);
    if audit.uncertain_events > 0 {
        uncertain += &format!(", by at most {}", audit.uncertainty);
    }
    table.row("Uncertain stamps:", uncertain);
}

fn has_unusual_finish(counts: &Counts) -> bool {
    counts.finish_reasons.keys().any(|reason| !USUAL_FINISHES.contains(&&**reason))
}

fn write_finish_reasons(table: &mut Table, counts: &Counts) {
    let reasons = counts.finish_reasons.iter().map(|(reason, count)| format!("{reason} {count}"));
    table.row("Finish reasons:", reasons.collect::<Vec<_>>().join(", "));
}

fn write_median_and_p99(table: &mut Table, name: &str, distribution: &Distribution) {
    let both = distribution.median.zip(distribution.p99);
    let value = both.map_or(MISSING.to_owned(), |(median, p99)| format!("{median} / {p99}"));
    table.row(&format!("{name}, median / P99:"), value);
}
