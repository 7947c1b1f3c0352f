//! The self-audit's verdict in words, with the flag to try.

use super::names::names;
use crate::model::{Aspect, Audit, Cause, Facts, GroupKey, Metric, Scope, Statistic};

pub(super) const CLEAN: &str = "the figures describe the server, not the client.";
pub(super) const NO_SUCCESS: &str = "no request succeeded, so there are no figures to vouch for.";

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
        Cause::Recorded => "its result says so".to_owned(),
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
        Cause::Rank(_) | Cause::Recorded => "Its own verdict says why",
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
