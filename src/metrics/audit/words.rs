//! What the self-audit found, in words, with the flag to try.

use super::findings::{Audit, Cause, Impact, Lateness, NoPackets, Scope};
use crate::metrics::facts::Facts;
use crate::metrics::figure::{Descriptor, Statistic};
use crate::metrics::groups::GroupKey;
use crate::metrics::metric::Metric;
use crate::metrics::names::names;
use crate::record::{Concern, ConcernKind};

/// The verdict's concern for a client-limited run: its first cause, what that spoils, and what to
/// try.
pub fn client_limited(audit: &Audit, facts: &Facts) -> Option<Concern> {
    let cause = *audit.causes.first()?;
    let claims = match audit.impact() {
        _ if !audit.has_figures || cause == Cause::Recorded => "",
        Impact { on_figures: false, .. } => {
            " The figures are exact, but the load was not as asked."
        }
        Impact { on_load: false, .. } if audit.shortfall.is_some() => " The figures are not exact.",
        Impact { on_load: false, .. } => " The load was as asked, but the figures are not exact.",
        Impact { .. } => " The figures are not exact, and the load was not as asked.",
    };
    let (why, remedy) = (why(cause, facts), remedy(cause, audit, facts));
    let packets = on_packets(audit, facts);
    let text = format!("the run was client-limited: {why}.{claims} {remedy}.{packets}");
    Some(Concern::new(ConcernKind::ClientLimited, text))
}

/// Advice on how to get the packet clock, for a run that did without it.
fn on_packets(audit: &Audit, facts: &Facts) -> String {
    let read_late = audit.has_late_reads();
    let gain = "keeps each token's time when the client is late";
    match facts.no_packets {
        Some(NoPackets::NoCapability) => {
            format!(" The packet clock {gain}, but needs CAP_NET_RAW. {}.", NoPackets::GRANT)
        }
        Some(NoPackets::ServerUnseen) if read_late => format!(
            " The packet clock {gain}, but saw nothing of the server, whose address this machine may \
             rewrite. Give its real address."
        ),
        None if read_late && !facts.packet_stamps => format!(" --clock packet {gain}."),
        _ => String::new(),
    }
}

/// Names a statistic, as in "P99 TTFT in the steady state".
pub fn uncertain_figure_name(
    scope: Scope,
    metric: Metric,
    descriptor: Descriptor,
    facts: &Facts,
) -> String {
    let descriptor = match descriptor {
        Descriptor::Of(Statistic::Mean) => "mean".to_owned(),
        Descriptor::Of(Statistic::Median) => "P50".to_owned(),
        Descriptor::Of(Statistic::Percentile(percent)) => format!("P{percent}"),
        Descriptor::Deviation => "the deviation of".to_owned(),
    };
    let scope = match scope {
        Scope::Run => String::new(),
        Scope::Steady => " in the steady state".to_owned(),
        Scope::Group(GroupKey::Target(nth)) => format!(" of server {}", u32::from(nth) + 1),
        Scope::Group(GroupKey::Header(_)) => {
            format!(" of a group by {}", facts.group_header.as_deref().unwrap_or_default())
        }
        Scope::Group(GroupKey::Class(nth)) => {
            let class = facts.classes.get(usize::from(nth));
            format!(" of the class {}", class.map_or("", |class| &class.name))
        }
        Scope::Group(GroupKey::Agent { is_sub }) => {
            format!(" of the {}", if is_sub { "sub-agents" } else { "parents" })
        }
        Scope::Group(GroupKey::Context(bucket)) => {
            format!(" of inputs up to {} tokens", bucket.lengths().end())
        }
        Scope::Group(GroupKey::NewInput(bucket)) => {
            format!(" of new inputs up to {} tokens", bucket.lengths().end())
        }
        Scope::Group(GroupKey::Turn(nth)) => format!(" of turn {}", u32::from(nth) + 1),
        Scope::Group(GroupKey::Prefix { is_repeat }) => {
            format!(" of {} prefixes", if is_repeat { "repeated" } else { "new" })
        }
    };
    format!("{descriptor} {}{scope}", names(metric).1)
}

fn words_for(late: Lateness) -> &'static str {
    match late {
        Lateness::Reads => "late reads",
        Lateness::Uploads => "stalls during uploads",
        Lateness::Sends => "late sends",
    }
}

fn why(cause: Cause, facts: &Facts) -> String {
    match cause {
        Cause::UncertainFigure { late, scope, metric, descriptor, reported, by } => {
            let figure = uncertain_figure_name(scope, metric, descriptor, facts);
            format!("{} may have moved {figure} ({reported}) by {by}", words_for(late))
        }
        Cause::Goodput { late, requests } => {
            format!("{} may have moved {requests} requests across the goodput limits", words_for(late))
        }
        Cause::HeldAcks { reads } => {
            format!("the server waits for ACKs, and late reads held up its tokens {reads} times")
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
        Cause::Recorded => "its result says so".to_owned(),
        Cause::Rank(rank, _) => format!("rank {rank} was"),
        Cause::PoolFull { requests } => format!("{requests} requests waited for a full pool"),
        Cause::SlowServer => {
            "a server got its requests late, because a slower one's backlog filled the memory for prompts".to_owned()
        }
        Cause::AggregatorBehind => {
            "requests were held back until their records were counted".to_owned()
        }
    }
}

fn remedy(cause: Cause, audit: &Audit, facts: &Facts) -> String {
    let remedy = match cause {
        Cause::PoolFull { .. } if facts.connections.is_some() => "Raise --connections",
        Cause::PoolFull { .. } => "Raise `ulimit -n`, or set --max-concurrency",
        Cause::NoSockets { .. } => {
            "Raise `ulimit -n` or net.ipv4.ip_local_port_range, or reuse connections"
        }
        Cause::LateStart(_) => "Give --start-at a later time, or check the clocks",
        Cause::Rank(..) | Cause::Recorded => "Its own verdict says why",
        Cause::SlowServer => "Give each server a run of its own, or lower the load",
        Cause::HeldAcks { .. } => "Set TCP_NODELAY in the server, or give the client a free core",
        _ if let Some(limit) = audit.throttling(cause) => &format!(
            "The container's CPU limit of {:.2} cores held the client for {} in all: try a higher one",
            limit.cores, limit.throttled
        ),
        Cause::SlowBurst { .. } => {
            "Set a --max-concurrency or --request-rate that the client can keep, or share the run among more machines"
        }
        Cause::AggregatorBehind => "Put --records on a faster disk, or try --skip-tokenizer-init",
        _ if facts.busy_poll && !audit.is_loop_busy() => {
            "The client was kept from running: try --pin-cpus on a core that nothing else uses"
        }
        _ if audit.is_loop_busy() => "The loop was busy: try more --threads",
        _ => "The client was kept from running: try --pin-cpus on a free core, with --busy-poll",
    };
    remedy.to_owned()
}
