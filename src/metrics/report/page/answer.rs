//! The sentence with which a run's page opens: what failed, how fast the rest was, and any catch.

use super::requests::WorstWait;
use crate::metrics::counts::Counts;
use crate::metrics::metric::Metric;
use crate::metrics::names::names;
use crate::metrics::result::RunResult;
use crate::record::{ConcernKind, Verdict};
use crate::render::{Statement, Tone, counted, listed, rounded};

pub fn answer(result: &RunResult, verdict: &Verdict, worst: Option<WorstWait>) -> Statement {
    let counts = result.counts();
    let losses = listed(&losses(counts));
    if !result.has_success() {
        let reasons = if losses.is_empty() { losses } else { format!(": {losses}") };
        return Statement::of_clause(Tone::Bad, &format!("No request succeeded{reasons}"));
    }
    let who = match losses.is_empty() {
        true => counted(counts.completed, "request"),
        false => format!("{losses}; the {} that succeeded", counts.completed),
    };
    let mut catches = Vec::from_iter(verdict.concerns().iter().filter_map(|it| catch(it.kind)));
    catches.dedup();
    catches.extend(worst.filter(WorstWait::is_stall).map(|worst| worst.to_string()));
    let is_bad = [ConcernKind::Failures, ConcernKind::BrokenLimit, ConcernKind::MissedGoodput];
    let tone = match catches.is_empty() {
        _ if is_bad.into_iter().any(|kind| verdict.has(kind)) => Tone::Bad,
        true => Tone::Plain,
        false => Tone::Doubt,
    };
    let catches =
        if catches.is_empty() { String::new() } else { format!(", but {}", listed(&catches)) };
    Statement::of_clause(tone, &format!("{who} {}{catches}", speed(result)))
}

/// A clause for each way in which requests did not succeed.
fn losses(counts: &Counts) -> Vec<String> {
    let of_all = |count: u64, fate: &str| {
        (count > 0).then(|| format!("{count} of {} {fate}", counted(counts.requests(), "request")))
    };
    let commonest = counts.failures.iter().max_by_key(|(_, group)| group.count);
    let failures = commonest.and_then(|(class, group)| {
        let share = if group.count == counts.failed { "with" } else { "mostly with" };
        of_all(counts.failed, &format!("failed, {share} {class}"))
    });
    let given_up =
        [(counts.cancelled, "were cancelled on purpose"), (counts.interrupted, "were interrupted")];
    failures
        .into_iter()
        .chain(given_up.into_iter().filter_map(|(count, fate)| of_all(count, fate)))
        .collect()
}

fn speed(RunResult { summary, .. }: &RunResult) -> String {
    let throughput = match summary.output_throughput().filter(|rate| *rate > 0.0) {
        Some(tokens) => format!("got {} output tokens/s", rounded(tokens)),
        None => {
            format!("ended at {} a second", rounded(summary.request_throughput().unwrap_or(0.0)))
        }
    };
    let median = |metric| {
        let median = summary.samples(metric).percentile(50.0)?.as_millis_f64();
        Some(format!("a median {} of {} ms", names(metric).1, rounded(median)))
    };
    let medians = [median(Metric::Ttft).or_else(|| median(Metric::E2el)), median(Metric::Tpot)];
    match listed(&Vec::from_iter(medians.into_iter().flatten())) {
        medians if medians.is_empty() => throughput,
        medians => format!("{throughput}, with {medians}"),
    }
}

/// A concern in a few words. The verdict has the details.
fn catch(kind: ConcernKind) -> Option<String> {
    let words = match kind {
        ConcernKind::Partial => "the run ended early",
        ConcernKind::BrokenLimit => "an --assert does not hold",
        ConcernKind::ClientLimited => "the client may have moved these figures",
        ConcernKind::LoadNotReached => "the load was lower than asked for",
        ConcernKind::FellBehind => "the server fell behind",
        ConcernKind::MissedGoodput => "requests missed their limits",
        ConcernKind::NoSuccess
        | ConcernKind::UndecidedLimit
        | ConcernKind::Predicted
        | ConcernKind::Failures
        | ConcernKind::CutFile => return None,
    };
    Some(words.to_owned())
}
