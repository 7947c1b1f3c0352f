//! The verdict of one run.

use super::{Rank, RunResult, Stop};
use crate::metrics::audit::{Shortfall, client_limited};
use crate::metrics::counts::Counts;
use crate::metrics::figure::Total;
use crate::metrics::groups::{Group, GroupKey};
use crate::metrics::latency::{Backlog, NoSteadyState};
use crate::metrics::limits::Assertion;
use crate::metrics::names;
use crate::record::ConcernKind::{
    BrokenLimit, CutFile, Failures, FellBehind, LoadNotReached, MissedGoodput, Partial,
};
use crate::record::{Audited, Concern, Verdict};
use crate::render::percent;

/// This share of the requests may miss the `--goodput` limits, as `capacity` allows by default.
const ALLOWED_MISSES: f64 = 0.01;
/// A latency shows a backlog if it has grown by this factor, and by this share of the run's length.
const BACKLOG: (f64, f64) = (2.0, 0.02);

pub fn of_run(run: &RunResult) -> Verdict {
    let audit = run.audit();
    let mut verdict = Verdict::new(audit.map_or(Audited::None, |_| Audited::All));
    verdict.extend(failures(run.counts()));
    verdict.extend(run.stop.as_ref().map(|stop| Concern::new(Partial, stopped(stop))));
    for assertion in &run.facts.selection.assertions {
        let broken = broken_limit(run, assertion);
        // A limit that a partial run kept might not have held for the whole run.
        let is_kept = broken.is_none() && !run.is_partial();
        verdict.kept_limits.extend(is_kept.then(|| assertion.text.clone()));
        verdict.extend(broken);
    }
    verdict.extend(audit.and_then(|audit| client_limited(audit, &run.facts)));
    verdict.extend(run.shortfall().map(|it| Concern::new(LoadNotReached, fell_short(run, it))));
    verdict.extend(fell_behind(run));
    verdict.extend(missed_goodput(run));
    verdict.extend(run.cut_files.iter().map(|path| {
        let path = path.display();
        Concern::new(CutFile, format!("the file {path} could not be written whole."))
    }));
    verdict
}

pub fn broken_limit(run: &RunResult, assertion: &Assertion) -> Option<Concern> {
    let (Assertion { text, figure, .. }, found) = (assertion, run.figure(assertion.figure));
    let value = found.map_or("missing".to_owned(), |it| ((it * 1e3).round() / 1e3).to_string());
    let text = format!("--assert {text} does not hold, since {} is {value}.", figure.key());
    (!assertion.holds_for(found)).then(|| Concern::new(BrokenLimit, text))
}

fn fell_short(run: &RunResult, shortfall: Shortfall) -> String {
    let samples = if run.facts.is_multi_turn { "sessions" } else { "requests" };
    match shortfall {
        Shortfall::TooFewSamples { asked, sent } => format!(
            "the concurrency of {asked} was not reached: there were only {sent} {samples}. \
             Send more, or lower --max-concurrency."
        ),
        Shortfall::Concurrency { asked, peak } => format!(
            "the concurrency of {asked} was not reached: the most requests in flight were {peak}."
        ),
        Shortfall::Schedule { due, sent } => {
            let load = match run.facts.pace.rate() {
                Some(rate) => format!("the rate of {} {samples}/s", rate.0),
                None => "the scheduled load".to_owned(),
            };
            let remedy = run.facts.max_concurrency.map(|limit| {
                format!(" The others may have waited for --max-concurrency {limit}: raise it, or lower the load.")
            });
            format!(
                "{load} was not reached: {sent} of {due} {samples} had been sent when the last was due.{}",
                remedy.unwrap_or_default()
            )
        }
    }
}

/// A concern if the server could not keep up with a constant rate. It is not raised if the client
/// did not keep that rate, since that has a concern of its own and may be the cause.
fn fell_behind(run: &RunResult) -> Option<Concern> {
    let rate = run.facts.pace.rate()?.0;
    let is_as_asked = run.shortfall().is_none() && !run.summary.audit.impact().on_load;
    let evidence = match run.backlog {
        Some(Backlog::Recorded) => String::new(),
        // Later turns have longer prompts, so the latencies of sessions climb even on a server with
        // spare capacity.
        _ if !is_as_asked || run.facts.is_multi_turn => return None,
        _ => format!(": {}", latency_climb(run)?),
    };
    let text = format!(
        "the server fell behind at {rate} requests/s{evidence}, so the latencies depend on the length of the run."
    );
    Some(Concern::new(FellBehind, text))
}

/// A rise of some latency that is large enough to show a backlog.
fn latency_climb(run: &RunResult) -> Option<NoSteadyState> {
    let steep = match run.backlog {
        Some(Backlog::Steep { metric, from, to }) => {
            Some(NoSteadyState::Latency { metric, from, to })
        }
        _ => None,
    };
    let least = run.summary.duration.times(BACKLOG.1);
    run.summary.no_steady_state.into_iter().chain(steep).find(|climb| {
        matches!(*climb, NoSteadyState::Latency { from, to, .. }
            if to > from.times(BACKLOG.0) && to - from > least)
    })
}

/// The concerns about missed goodput limits, by class if any class missed its own. Failed requests
/// have a concern of their own, so only the successful ones count here.
fn missed_goodput(run: &RunResult) -> Vec<Concern> {
    let concern = |share: f64, whose: &str, limits: &str| {
        let text = format!("{} of the successful requests{whose} missed {limits}.", percent(share));
        (share > ALLOWED_MISSES).then_some(Concern { kind: MissedGoodput, text, share })
    };
    let of_class = |(key, group): (&GroupKey, &Group)| {
        let GroupKey::Class(nth) = *key else { return None };
        let name = &run.facts.classes.get(usize::from(nth))?.name;
        let limits = format!("its limits ({})", names::limits(run.facts.limits_of(nth)?));
        let share = 1.0 - group.good? as f64 / group.completed as f64;
        concern(share, &format!(" of the class {name}"), &limits)
    };
    let of_classes = Vec::from_iter(run.summary.groups.iter().filter_map(of_class));
    if !of_classes.is_empty() {
        return of_classes;
    }
    let [all, good, from_schedule] =
        [Total::RequestThroughput, Total::RequestGoodput, Total::RequestGoodputFromSchedule]
            .map(|total| run.total(total));
    let limits = match from_schedule {
        Some(_) if from_schedule != good => "the --goodput limits, counted from the schedule",
        _ => "the --goodput limits",
    };
    let share = from_schedule.or(good).zip(all).map(|(good, all)| 1.0 - good / all);
    Vec::from_iter(share.and_then(|share| concern(share, "", limits)))
}

/// The verdict of one rank. It leaves out the limits and the load, which apply to all ranks
/// together.
pub fn of_rank(rank: &Rank) -> Verdict {
    let mut verdict = Verdict::new(Audited::All);
    verdict.extend(failures(&rank.counts));
    verdict.extend(rank.is_partial.then(|| Concern::new(Partial, "it ended early.")));
    verdict.extend(client_limited(&rank.audit, &rank.facts));
    verdict
}

fn failures(counts: &Counts) -> Option<Concern> {
    if counts.completed == 0 {
        return Some(Concern::no_success());
    }
    let (failed, ended) = (counts.failed, counts.failed + counts.completed);
    let share = failed as f64 / ended as f64;
    // A percentage that would be rounded to zero is left out; the two counts say enough.
    let in_percent = Some(format!(" ({})", percent(share))).filter(|_| share >= 0.0005);
    let text = format!(
        "{failed} of {ended} requests failed{}, and the figures leave them out.",
        in_percent.unwrap_or_default()
    );
    (failed > 0).then_some(Concern { kind: Failures, text, share })
}

fn stopped(stop: &Stop) -> &'static str {
    match stop {
        Stop::Interrupted => "the run was interrupted, so its figures are partial.",
        Stop::Unreachable { .. } => "the run stopped, because a server could not be reached.",
        Stop::AllFailed(_) => "the run stopped, because its first requests all failed alike.",
        Stop::Broken(_) => "the client's event loop failed, so the figures are partial.",
        Stop::Decided => "the run was stopped once it had missed its limits.",
        Stop::Incomplete => "some requests have no record, so the figures are partial.",
    }
}
