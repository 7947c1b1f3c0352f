//! The console's account of the client itself: its connections, its counts and its self-audit.

use super::console::{MISSING, Table, percent};
use super::statistics::names;
use crate::metrics::{Audit, Cause, CountSource, Counts, Distribution, GroupKey, RunResult, Scope};
use crate::model::{Aspect, Facts, Metric, Statistic};

pub(super) const CLEAN: &str = "the figures describe the server, not the client.";
pub(super) const NO_SUCCESS: &str = "no request succeeded, so there are no figures to vouch for.";

pub(super) fn write(table: &mut Table, outcome: &RunResult) {
    let (summary, facts) = (&outcome.summary, &outcome.facts);
    let (counts, audit) = (&summary.counts, &summary.audit);
    table.row("Connections opened:", summary.connections_opened());
    table.row("Replays on stale connections:", counts.replays);
    if facts.retries > 0 {
        table.row("Retries:", counts.retries);
    }
    if counts.throttled > 0 {
        table.row("Replies with status 429 or 503:", counts.throttled);
    }
    spread(table, "Connect time", &summary.connect);
    if summary.tls_handshake.samples > 0 {
        spread(table, "TLS handshake", &summary.tls_handshake);
    }
    if audit.socket_waits > 0 {
        let waits = format_args!("{}, at most {}", audit.socket_waits, audit.longest_socket_wait);
        table.row("Requests that waited for a socket:", waits);
    }
    if facts.pace.is_scheduled() {
        table.number("Request rate achieved (RPS):", summary.achieved_rate);
    }
    let is_exact = outcome.facts.tokenizer_id.is_some();
    table.row("Prompt lengths:", if is_exact { "by the tokenizer" } else { "approximate" });
    if let Some((shared, repeated)) = summary.prefix_shares() {
        table.row(
            "Input in a shared prefix:",
            format_args!("{}, {} repeated", percent(shared), percent(repeated)),
        );
    }
    if let Some((cached, share)) = counts.cached_tokens.zip(summary.cached_share()) {
        table.row("Cached input tokens:", format_args!("{cached}, {}", percent(share)));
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
    if counts.finish_reasons.keys().any(|reason| reason != Counts::NO_REASON) {
        let reasons =
            counts.finish_reasons.iter().map(|(reason, count)| format!("{reason} {count}"));
        table.row("Finish reasons:", reasons.collect::<Vec<_>>().join(", "));
    }

    table.title("Self-audit", '-');
    table.row("Clock source:", audit.clock);
    spread(table, "Read delay", &audit.read_delay);
    spread(table, "Send lag", &audit.send_lag);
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
    table.line(format_args!("Verdict: {}", verdict(audit, facts)));
    table.title("", '=');
}

fn spread(table: &mut Table, name: &str, distribution: &Distribution) {
    let both = distribution.median.zip(distribution.p99);
    let value = both.map_or(MISSING.to_owned(), |(median, p99)| format!("{median} / {p99}"));
    table.row(&format!("{name}, median / P99:"), value);
}

pub(super) fn verdict(audit: &Audit, facts: &Facts) -> String {
    let Some(&cause) = audit.causes.first() else {
        return if audit.has_figures { CLEAN } else { NO_SUCCESS }.to_owned();
    };
    let why = match cause {
        Cause::Doubt { scope, metric, aspect, reported, by } => {
            let is_from_schedule =
                matches!(metric, Metric::TtftFromSchedule | Metric::E2elFromSchedule);
            let late = if is_from_schedule { "sends or reads" } else { "reads" };
            let aspect = match aspect {
                Aspect::Of(Statistic::Mean) => "mean".to_owned(),
                Aspect::Of(Statistic::Median) => "P50".to_owned(),
                Aspect::Of(Statistic::Percentile(percent)) => format!("P{percent}"),
                Aspect::Deviation => "the deviation of".to_owned(),
            };
            let scope = match scope {
                Scope::Run => String::new(),
                Scope::Steady => " in the steady state".to_owned(),
                Scope::Group(GroupKey::Target(nth)) => format!(" of server {}", u32::from(nth) + 1),
                Scope::Group(GroupKey::Turn(nth)) => format!(" of turn {}", u32::from(nth) + 1),
                Scope::Group(GroupKey::Prefix { is_repeat }) => {
                    format!(" of {} prefixes", if is_repeat { "repeated" } else { "new" })
                }
            };
            format!(
                "late {late} may have moved {aspect} {}{scope} ({reported}) by {by}",
                names(metric).1
            )
        }
        Cause::Goodput { requests } => {
            format!(
                "late sends or reads may have moved {requests} requests across the goodput limits"
            )
        }
        Cause::Peak { by } => {
            format!("late reads may have raised the peak throughput by {by} tokens")
        }
        Cause::SlowBurst { requests, took } => {
            format!("{requests} requests were due at once, but sending them took {took}")
        }
        Cause::IdleSlots { share } => {
            format!("late sends left {:.0}% of the concurrency unused", share * 100.0)
        }
        Cause::NoSockets { requests } => {
            format!("{requests} requests failed because this machine had no socket for them")
        }
        Cause::LateStart(by) => format!("the first request left {by} after the start"),
        Cause::Rank(rank) => format!("rank {rank} was"),
        Cause::PoolFull { requests } => format!("{requests} requests waited for a full pool"),
        Cause::SlowServer => {
            "a server got its requests late, because a slower one's backlog filled the memory for prompts".to_owned()
        }
        Cause::AggregatorBehind => {
            "requests were held back until their records were counted".to_owned()
        }
    };
    let remedy = match cause {
        Cause::PoolFull { .. } if facts.connections.is_some() => "Raise --connections",
        Cause::PoolFull { .. } => "Raise `ulimit -n`, or set --max-concurrency",
        Cause::NoSockets { .. } => {
            "Raise `ulimit -n` or net.ipv4.ip_local_port_range, or reuse connections"
        }
        Cause::LateStart(_) => "Give --start-at a later time, or check the clocks",
        Cause::SlowBurst { .. } => {
            "Set a --max-concurrency or --request-rate that the client can keep, or share the run among more machines"
        }
        Cause::Rank(_) => "Its own verdict says why",
        Cause::SlowServer => "Give each server a run of its own, or lower the load",
        Cause::AggregatorBehind => "Put --records on a faster disk, or try --skip-tokenizer-init",
        _ if facts.busy_poll && !audit.is_loop_busy() => {
            "The client was kept from running: try --pin-cpus on a core that nothing else uses"
        }
        _ if audit.is_loop_busy() => "The loop was busy: try more --threads",
        _ => "The client was kept from running: try --pin-cpus on a free core, with --busy-poll",
    };
    format!("client-limited: {why}. {remedy}.")
}
