//! The findings of `tokenwire capacity`.

use serde_json::{Value, json};

use super::{Bracket, Capacity, Goal, Stage, Trial};
use crate::analysis::FindingNote;
use crate::analysis::judge::Ruling;
use crate::analysis::report::{
    columns, evidence_of, failures_in, figures_of, remarks, row, subject, titled,
};
use crate::metrics::{RunResult, figure_value, names};
use crate::record::{Concern, ConcernKind, Nanos, Verdict};
use crate::render::html::{Chart, Series};
use crate::render::{self, Findings, MISSING, Remark, Row, percent};
use crate::run::config::Search;

pub fn capacity(found: &Capacity) -> Findings {
    let (Capacity { goal, trials, .. }, Bracket { low, high }) = (found, &found.bracket());
    let (search, unit, ttft) = match goal.search {
        Search::Rate => ("request_rate", "requests/s", "ttft_from_schedule.p99"),
        Search::Concurrency => ("max_concurrency", "concurrent requests", "ttft.p99"),
    };
    let is_mix = goal.rarest_share.is_some();
    let within =
        if is_mix { "each class's own limits".to_owned() } else { names::limits(goal.limits) };
    let limits = goal.limits.all().map(|(metric, limit)| (metric.key(), limit.filter(|_| !is_mix)));
    let best = found.best().map(|best| &best.measured.result);
    let costs = best.into_iter().flat_map(names::costs);
    let costs = costs.map(|(name, value)| (format!("{name} at capacity"), value));
    let bracket = match high {
        None if *low == 0.0 => "none found".to_owned(),
        None => format!("at least {low} {unit}"),
        Some(high) if *low == 0.0 => format!("below {high} {unit}"),
        Some(high) => format!("{low} to {high} {unit}"),
    };
    let full = || trials.iter().filter(|trial| trial.stage == Stage::Full);
    let bounding = || {
        full().filter(|trial| {
            trial.load == *low || Some(trial.load) == *high || (high.is_none() && trial.load > *low)
        })
    };
    let is_within = |trial: &Trial| trial.load > *low && high.is_none_or(|high| trial.load < high);
    let was_ruled = |ruling| full().any(|trial| trial.ruling == ruling && is_within(trial));
    let obstacle = match trials.last() {
        Some(Trial { stage: Stage::Probe, ruling: Ruling::Missed, measured, .. })
            if measured.result.has_success() =>
        {
            Some(FindingNote::OneRequestMisses)
        }
        _ if high.is_none() && full().any(|trial| trial.ruling == Ruling::TooFewRows) => {
            Some(FindingNote::DatasetTooShort)
        }
        Some(Trial { stage: Stage::Probe, ruling: Ruling::Unknown, .. }) => {
            Some(FindingNote::NothingToJudge)
        }
        _ if was_ruled(Ruling::NotReached) && goal.search == Search::Rate => {
            Some(FindingNote::RateHeldBack)
        }
        _ if was_ruled(Ruling::ClientLate) || was_ruled(Ruling::NotReached) => {
            Some(FindingNote::ClientTooLate)
        }
        _ => was_ruled(Ruling::Unknown).then_some(FindingNote::NothingToJudge),
    };
    let mut notes: Vec<Remark> =
        obstacle.into_iter().chain([FindingNote::CapacityLegend]).map(Remark::from).collect();
    let is_best = |trial| found.best().is_some_and(|best| std::ptr::eq(best, trial));
    for (trial, nth) in trials.iter().zip(1..).filter(|(trial, _)| !is_best(*trial)) {
        let remark =
            |note: FindingNote| Remark { run: Some(format!("Trial {nth}")), note: note.into() };
        notes.extend(failures_in(&trial.measured.result).map(remark));
    }
    notes.extend(remarks(
        ["At"; 2],
        found.best().map(|best| (format!("{low} {unit}"), &best.measured.result)).into_iter(),
    ));
    let mut points: Vec<_> =
        full().filter_map(|trial| Some((trial.load, trial.share_met? * 100.0))).collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    let judged = bounding().chain(trials.first().filter(|_| full().next().is_none()));
    let mut verdict = Verdict::of_runs(judged.map(|trial| {
        let place = match trial.stage {
            Stage::Probe => "in the probe".to_owned(),
            _ => format!("at {} {unit}", trial.load),
        };
        (place, &trial.measured.result)
    }));
    // The trial above the capacity is meant to miss.
    verdict.remove(ConcernKind::MissedGoodput);
    verdict.remove(ConcernKind::FellBehind);
    verdict.extend(best.is_none().then(Concern::no_load_met));
    Findings {
        kind: "capacity",
        columns: (titled(&[("stage", "Stage"), ("load", "Load")]).into_iter())
            .chain(columns(&["completed", "failed", "output_throughput", ttft, "tpot.p99"]))
            .chain(titled(&[
                ("met_percent", "Met %"),
                ("outcome", "Outcome"),
                ("client_limited", "Client-limited"),
            ]))
            .collect(),
        rows: trials
            .iter()
            .map(|trial| {
                let figures = figures_of(&trial.measured).into_iter();
                let evidence = evidence_of(std::slice::from_ref(&trial.measured));
                trial_row(trial).into_iter().chain(figures).chain(evidence).collect()
            })
            .collect(),
        rows_key: "trials",
        headlines: vec![
            ("Capacity".to_owned(), bracket),
            (
                "Goal".to_owned(),
                format!("{} within {within}", render::percent_as_given(goal.attainment)),
            ),
        ].into_iter().chain(costs).collect(),
        top_level: row(json!({
            "capacity_low": low,
            "capacity_high": high,
            "capacity_of": search,
            "attainment": goal.attainment,
            "limits_ms": serde_json::Map::from_iter(limits.map(|(name, limit)| (name.to_owned(), json!(limit.map(Nanos::as_millis_f64))))),
        })).into_iter().chain(subject(trials.iter().map(|it| &it.measured.result))).chain(best.into_iter().flat_map(cost_row)).collect(),
        verdict,
        notes,
        charts: vec![Chart::new(
            "Requests within the limits (%)",
            unit,
            vec![Series::line("", points)],
        )],
        ..Findings::default()
    }
}

/// The figures of speed and cost that a run has.
fn cost_row(result: &RunResult) -> impl Iterator<Item = (String, Value)> {
    let own = result.figures().filter(|(figure, _)| figure.is_of_cost());
    own.map(|(figure, value)| (figure.key(), figure_value(figure, value)))
}

/// What a dry run cannot show.
pub fn outlook(goal: &Goal) -> String {
    let first = match (goal.search, goal.start) {
        (Search::Rate, None) => {
            "The first scout's rate keeps one request in flight at the probe's latency; --request-rate sets it. "
        }
        _ => "",
    };
    format!(
        "{first}Scouts double the load until one misses the limits, and are longer if requests are slow. \
        Longer trials then narrow the bracket; --num-prompts or --duration bounds each of those."
    )
}

fn trial_row(trial: &Trial) -> Row {
    let stage = match trial.stage {
        Stage::Probe => "probe",
        Stage::Scout => "scout",
        Stage::Rough => "rough",
        Stage::Full => "full",
    };
    row(json!({
        "stage": stage,
        "load": (trial.stage != Stage::Probe).then_some(trial.load),
        "met_percent": trial.share_met.map(|share| share * 100.0),
        "outcome": <&str>::from(trial.ruling),
        "stopped_early": trial.measured.result.is_partial(),
    }))
}

pub fn trial_ruling(trial: &Trial) -> String {
    format!(
        "    {}, with {} within the limits",
        <&str>::from(trial.ruling),
        trial.share_met.map_or(MISSING.to_owned(), percent)
    )
}
