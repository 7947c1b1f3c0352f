//! The findings of `tokenwire capacity`.

use serde::Serialize;

use super::misses::{self, Miss, misses};
use super::plots::plots;
use super::settings::Search;
use super::{Bracket, Capacity, Goal, Stage, Trial};
use crate::analysis::judge::Ruling;
use crate::analysis::rows::{FigureValues, RowEvidence, RunRow, Subject, column_title};
use crate::analysis::{Findings, Invocation, StudyNotes};
use crate::metrics::{Figure, GoodputLimits, Metric, Statistic, Total, names, verdict_of_runs};
use crate::record::{Concern, ConcernKind, Nanos, Notable, Verdict};
use crate::render::{
    Columns, Document, MISSING, Statement, Title, Tone, percent, percent_as_given,
};

/// The table's legend, and the reasons for which a search can end without a narrow bracket.
#[derive(Debug, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
enum CapacityNote {
    #[error(
        "Latencies are in ms; * counts from the schedule. Only full trials set the bracket, \
         and the verdict describes the trials at its ends."
    )]
    CapacityLegend,
    #[error(
        "Even one request at a time misses the limits. Loosen --goodput, or shorten the prompts."
    )]
    OneRequestMisses,
    #[error(
        "The client was too late to judge a higher load. Try more --threads, or --distributed runs."
    )]
    ClientTooLate,
    #[error("The dataset has too few rows to judge a higher load. Give more, or let them repeat.")]
    DatasetTooShort,
    #[error(
        "--max-concurrency held requests back, so a higher rate never reached the server. \
         Raise that limit, or remove it."
    )]
    RateHeldBack,
    #[error(
        "A trial could not be judged: its requests were all cancelled, or no reply has a \
         figure that --goodput limits. Lower --cancel-share, or limit e2el instead."
    )]
    NothingToJudge,
}

impl Notable for CapacityNote {}

#[derive(Serialize)]
pub struct Answer {
    capacity_low: f64,
    capacity_high: Option<f64>,
    /// The key of the load that was searched.
    capacity_of: &'static str,
    attainment: f64,
    limits_ms: LimitsInMillis,
    #[serde(flatten)]
    subject: Option<Subject>,
    /// The speed per user and the costs at the highest load that met the limits.
    #[serde(flatten)]
    costs: FigureValues,
}

/// Every limit is null in a mix, where each class has its own.
#[derive(Serialize)]
struct LimitsInMillis {
    ttft: Option<f64>,
    tpot: Option<f64>,
    e2el: Option<f64>,
    itl: Option<f64>,
}

#[derive(Serialize)]
pub struct TrialRow {
    stage: Stage,
    load: Option<f64>,
    met_percent: Option<f64>,
    outcome: Ruling,
    stopped_early: bool,
    misses: Vec<Miss>,
    #[serde(flatten)]
    run: RunRow,
    #[serde(flatten)]
    evidence: RowEvidence,
}

impl TrialRow {
    fn of(trial: &Trial) -> Self {
        Self {
            stage: trial.stage,
            load: (trial.stage != Stage::Probe).then_some(trial.load),
            met_percent: trial.assessment.share_met().map(|share| share * 100.0),
            outcome: trial.ruling,
            stopped_early: trial.measured.result.is_partial(),
            misses: misses(trial),
            run: RunRow::of(&trial.measured),
            evidence: RowEvidence::of(std::slice::from_ref(&trial.measured)),
        }
    }
}

pub fn findings(search: &Capacity) -> Findings<Answer, TrialRow> {
    let rows = Vec::from_iter(search.trials.iter().map(TrialRow::of));
    Findings {
        kind: "capacity",
        summary: answer(search),
        document: document(search, &rows),
        rows_key: "trials",
        rows,
        verdict: verdict(search),
        notes: notes(search).notes,
        invocation: Invocation::default(),
    }
}

fn unit(goal: &Goal) -> &'static str {
    match goal.search {
        Search::Rate => "requests/s",
        Search::Concurrency => "concurrent requests",
    }
}

fn full_trials(search: &Capacity) -> impl Iterator<Item = &Trial> {
    search.trials.iter().filter(|trial| trial.stage == Stage::Full)
}

fn answer(search: &Capacity) -> Answer {
    let (goal, Bracket { low, high }) = (&search.goal, search.bracket());
    let limits = if goal.rarest_share.is_some() { GoodputLimits::default() } else { goal.limits };
    let [ttft, tpot, e2el, itl] =
        [limits.ttft, limits.tpot, limits.e2el, limits.itl].map(|it| it.map(Nanos::as_millis_f64));
    let figures = search.best().into_iter().flat_map(|best| best.measured.result.figures());
    Answer {
        capacity_low: low,
        capacity_high: high,
        capacity_of: match goal.search {
            Search::Rate => "request_rate",
            Search::Concurrency => "max_concurrency",
        },
        attainment: goal.attainment,
        limits_ms: LimitsInMillis { ttft, tpot, e2el, itl },
        subject: search.trials.first().map(|first| Subject::of(&first.measured.result)),
        costs: FigureValues::of(figures.filter(|(figure, _)| figure.is_of_cost())),
    }
}

fn document(search: &Capacity, rows: &[TrialRow]) -> Document {
    let goal = &search.goal;
    let ttft = if goal.search == Search::Rate { Metric::TtftFromSchedule } else { Metric::Ttft };
    let totals = [Total::Completed, Total::Failed, Total::OutputThroughput].map(Figure::Total);
    let tails = [ttft, Metric::Tpot].map(|metric| Figure::Of(metric, Statistic::Percentile(99.0)));

    let load = match goal.search {
        Search::Rate => Title::new("Load", "Load (requests/s)"),
        Search::Concurrency => Title::new("Load", "Load (concurrent requests)"),
    };
    let rows = Vec::from_iter(
        (1_u64..).zip(rows.iter().zip(&search.trials)).map(|(nth, (row, trial))| (nth, row, trial)),
    );
    let mut columns = Columns::of(&rows);
    columns.add("Trial", |(nth, ..)| *nth);
    columns.add("Stage", |(_, row, _)| <&str>::from(row.stage));
    columns.add(load.clone(), |(_, row, _)| row.load);
    for figure in totals.into_iter().chain(tails) {
        columns.add(column_title(figure), |(_, row, _)| row.run.figures.get(figure));
    }
    columns.add(Title::new("Met %", "Within the limits (%)"), |(_, row, _)| row.met_percent);
    columns.add("Outcome", |(_, row, _)| <&str>::from(row.outcome));
    columns.add("Client-limited", |(_, row, _)| row.run.client_limited);
    let trials = columns.into_grid(|(.., trial)| match trial.ruling {
        _ if search.is_best(trial) => Tone::Chosen,
        Ruling::Met => Tone::Plain,
        Ruling::Missed | Ruling::FallsBehind => Tone::Bad,
        _ => Tone::Doubt,
    });
    Document {
        answer: statement(search),
        headlines: headlines(search),
        lead_charts: plots(search, &load.full),
        tables: [trials].into_iter().chain(misses::table(search, load)).collect(),
        ..Document::default()
    }
}

/// Says what the server sustains, and which limit gives way above that.
fn statement(search: &Capacity) -> Statement {
    let (unit, Bracket { low, high }) = (unit(&search.goal), search.bracket());
    let above = full_trials(search).find(|it| Some(it.load) == high && it.ruling.is_overload());
    let broken = above.and_then(|trial| {
        Some(format!("at a load of {}, {}", trial.load, misses(trial).first()?.clause))
    });
    let sustains = format!("The server sustains {low} {unit} with {}", goal_in_words(&search.goal));
    let (tone, words) = match (search.best(), broken) {
        (Some(_), Some(broken)) => (Tone::Chosen, format!("{sustains}; {broken}")),
        (Some(_), None) => {
            (Tone::Doubt, format!("{sustains}, and no higher load was shown to miss"))
        }
        (None, Some(broken)) => (Tone::Bad, format!("No load met the goal: even {broken}")),
        (None, None) => {
            (Tone::Bad, format!("No load was shown to have {}", goal_in_words(&search.goal)))
        }
    };
    Statement::of_clause(tone, &words)
}

/// The goal, as in "99% within TTFT 200 ms".
fn goal_in_words(goal: &Goal) -> String {
    let limits = match goal.rarest_share {
        Some(_) => "each class's own limits".to_owned(),
        None => names::limits(goal.limits),
    };
    format!("{} within {limits}", percent_as_given(goal.attainment))
}

fn headlines(search: &Capacity) -> Vec<(String, String)> {
    let (goal, unit, Bracket { low, high }) = (&search.goal, unit(&search.goal), search.bracket());
    let bracket = match high {
        None if low == 0.0 => "none found".to_owned(),
        None => format!("at least {low} {unit}"),
        Some(high) if low == 0.0 => format!("below {high} {unit}"),
        Some(high) => format!("{low} to {high} {unit}"),
    };
    let goal = goal_in_words(goal);
    let mut headlines = vec![("Capacity".to_owned(), bracket), ("Goal".to_owned(), goal)];
    let costs = search.best().into_iter().flat_map(|best| names::costs(&best.measured.result));
    headlines.extend(costs.map(|(name, value)| (format!("{name} at capacity"), value)));
    headlines
}

/// The verdict covers the trials at the ends of the bracket, or the probe if no full trial ran.
fn verdict(search: &Capacity) -> Verdict {
    let Bracket { low, high } = search.bracket();
    let is_at_an_end = |trial: &&Trial| {
        trial.load == low || high.map_or(trial.load > low, |high| trial.load == high)
    };
    let probe = search.trials.first().filter(|_| full_trials(search).next().is_none());
    let trials = full_trials(search).filter(is_at_an_end).chain(probe);
    let mut verdict = verdict_of_runs(trials.map(|trial| {
        let place = match trial.stage {
            Stage::Probe => "in the probe".to_owned(),
            _ => format!("at {} {}", trial.load, unit(&search.goal)),
        };
        (place, &trial.measured.result)
    }));
    // The trial above the capacity is meant to miss.
    verdict.remove(ConcernKind::MissedGoodput);
    verdict.remove(ConcernKind::FellBehind);
    verdict.extend(search.best().is_none().then(Concern::no_load_met));
    verdict
}

fn notes(search: &Capacity) -> StudyNotes {
    let mut notes = StudyNotes::default();
    obstacle(search).into_iter().for_each(|note| notes.add(note));
    notes.add(CapacityNote::CapacityLegend);
    for (trial, nth) in search.trials.iter().zip(1..).filter(|(trial, _)| !search.is_best(trial)) {
        notes.add_failures(&format!("Trial {nth}"), &trial.measured.result);
    }
    if let Some(best) = search.best() {
        let name = format!("At {} {}", search.bracket().low, unit(&search.goal));
        notes.add_failures(&name, &best.measured.result);
        notes.add_new_notes(&name, &best.measured.result);
    }
    notes
}

/// What kept the search from narrowing its bracket, if anything did.
fn obstacle(search: &Capacity) -> Option<CapacityNote> {
    let Bracket { low, high } = search.bracket();
    let is_inside = |trial: &Trial| trial.load > low && high.is_none_or(|high| trial.load < high);
    let was_ruled = |ruling| full_trials(search).any(|it| it.ruling == ruling && is_inside(it));
    let ran_out_of_rows = full_trials(search).any(|trial| trial.ruling == Ruling::TooFewRows);
    match search.trials.last()? {
        Trial { stage: Stage::Probe, ruling: Ruling::Missed, measured, .. }
            if measured.result.has_success() =>
        {
            Some(CapacityNote::OneRequestMisses)
        }
        _ if high.is_none() && ran_out_of_rows => Some(CapacityNote::DatasetTooShort),
        Trial { stage: Stage::Probe, ruling: Ruling::Unknown, .. } => {
            Some(CapacityNote::NothingToJudge)
        }
        _ if was_ruled(Ruling::NotReached) && search.goal.search == Search::Rate => {
            Some(CapacityNote::RateHeldBack)
        }
        _ if was_ruled(Ruling::ClientLate) || was_ruled(Ruling::NotReached) => {
            Some(CapacityNote::ClientTooLate)
        }
        _ => was_ruled(Ruling::Unknown).then_some(CapacityNote::NothingToJudge),
    }
}

/// Describes, for `--dry-run`, the trials whose loads cannot be known beforehand.
pub fn later_trials(goal: &Goal) -> String {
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

/// The line of progress that follows a trial.
pub fn trial_progress(trial: &Trial) -> String {
    let share = trial.assessment.share_met().map_or(MISSING.to_owned(), percent);
    format!("    {}, with {share} within the limits", <&str>::from(trial.ruling))
}
