//! The findings of `tokenwire chart`.

use serde::Serialize;

use super::answer::{self, choice_in_words};
use super::choice::{Choice, Doubt, RankBy, choose, obstacle};
use super::leaders::{self, Rivalry};
use super::mismatch::{Mismatch, mismatches};
use super::plots::plots;
use super::point::{Point, WithinLimits};
use super::{Line, Lines};
use crate::analysis::judge::Ruling;
use crate::analysis::rows::{FigureValue, FigureValues, column_title};
use crate::analysis::{Findings, Invocation, RealLoad, StudyNotes};
use crate::metrics::names::{self, COSTS};
use crate::metrics::{Figure, GoodputLimits, Metric, Statistic, Total, verdict_of_runs};
use crate::record::{Concern, ConcernKind, Notable, Verdict};
use crate::render::{Columns, Document, Grid, Statement, Title, Tone, amount};

const SERVES_THE_MOST: &str = "serves the most";
const ONLY_PREDICTIONS: &str = "all lines are predicted, and only a measured one can be chosen";
const MEETING_RULE: &str = " A point meets the limits if 99% of the requests of each class keep them \
    all, and the server does not fall behind.";

#[derive(Debug, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
enum ChartNote {
    #[error(
        "Latencies are in ms{}. Speed per user is 1000 / median TPOT.{}",
        if *has_rates { "; * counts from the schedule" } else { "" },
        if *has_limits { MEETING_RULE } else { "" }
    )]
    ChartLegend { has_limits: bool, has_rates: bool },
    #[error(
        "Some files hold only figures, so their points are judged by percentiles. Records and \
         sweeps let each request be judged."
    )]
    JudgedByFigures,
    #[error(
        "Throughput is each server's whole. --gpus makes it per GPU, and a cost needs that too."
    )]
    ChartWithoutGpus,
    #[error(
        "Predicted lines are drawn in grey. They are not in the table, and are never judged or chosen."
    )]
    PredictedLines,
}

impl Notable for ChartNote {}

#[derive(Serialize)]
pub struct Answer {
    warnings: Vec<String>,
    /// Absent if the chart has no limits.
    #[serde(flatten)]
    by_throughput: Option<ByThroughput>,
    /// Absent unless the prices differ too.
    #[serde(flatten)]
    by_cost: Option<ByCost>,
    leaders: Vec<LeaderRow>,
}

/// Who serves the most over a range of speeds per user.
#[derive(Serialize)]
struct LeaderRow {
    from: f64,
    until: f64,
    leader: String,
    /// The configurations that may be as good, and why they may.
    rivals: Vec<String>,
    doubt: Option<Rivalry>,
}

#[derive(Serialize)]
struct ByThroughput {
    /// The leader's name, or null if the lead is in doubt.
    best: Option<String>,
    leader: Option<String>,
    doubt: Option<Doubt>,
    /// The choice as a sentence.
    choice: String,
}

#[derive(Serialize)]
struct ByCost {
    cheapest: Option<String>,
}

#[derive(Serialize)]
pub struct PointRow {
    label: String,
    max_concurrency: Option<u64>,
    request_rate: Option<f64>,
    within_limits: Option<WithinLimits>,
    outcome: Option<Ruling>,
    pareto: bool,
    /// Null for another tool's result, which has no self-audit.
    client_limited: Option<bool>,
    partial: bool,
    #[serde(flatten)]
    figures: FigureValues,
    #[serde(skip)]
    tone: Tone,
}

pub fn findings(lines: &Lines) -> Findings<Answer, PointRow> {
    let [choice, by_cost] = [RankBy::Throughput, RankBy::Cost]
        .map(|rank_by| choose(lines, rank_by).filter(|_| !lines.all.is_empty()));
    let leader = |choice: &Choice<'_>| choice.leader.map(|(nth, _)| lines.all[nth].name());
    let winner = |choice: &Choice<'_>| leader(choice).filter(|_| choice.doubt.is_none());
    let obstacle = obstacle(lines);
    let ranges = if obstacle.is_none() { leaders::ranges(lines) } else { Vec::new() };
    let leader_row = |leaders::Range { from, until, lead }: &leaders::Range| LeaderRow {
        from: *from,
        until: *until,
        leader: lines.all[lead.leader].name(),
        rivals: lead
            .rivals
            .iter()
            .flat_map(|(all, _)| all)
            .map(|nth| lines.all[*nth].name())
            .collect(),
        doubt: lead.rivals.as_ref().map(|(_, rivalry)| *rivalry),
    };
    let statement = match &choice {
        _ if lines.all.is_empty() => Statement::of_clause(Tone::Doubt, ONLY_PREDICTIONS),
        Some(choice) => answer::of_choice(lines, choice, SERVES_THE_MOST),
        None => answer::of_ranges(lines, &ranges, obstacle),
    };
    let answer = Answer {
        leaders: ranges.iter().map(leader_row).collect(),
        warnings: mismatches(lines).iter().map(|mismatch| warning(lines, mismatch)).collect(),
        by_throughput: choice.as_ref().map(|choice| ByThroughput {
            best: winner(choice),
            leader: leader(choice),
            doubt: choice.doubt,
            choice: choice_in_words(lines, choice, SERVES_THE_MOST),
        }),
        by_cost: by_cost.as_ref().map(|choice| ByCost { cheapest: winner(choice) }),
    };
    let headlines = [
        ("Limits", lines.limits.map(names::limits)),
        ("Choice", choice.as_ref().map(|choice| choice_in_words(lines, choice, SERVES_THE_MOST))),
        ("Answer", choice.is_none().then(|| statement.text.trim_end_matches('.').to_owned())),
        ("Cheapest", by_cost.map(|choice| choice_in_words(lines, &choice, "costs the least"))),
    ];
    let headlines = headlines.into_iter().filter_map(|(name, it)| Some((name.into(), it?)));
    let rows = rows(lines, choice.as_ref());
    let tables = [
        Some(table(lines, &rows)),
        answer::table_of_ranges(lines, &ranges).filter(|_| choice.is_none()),
    ];
    Findings {
        kind: "chart",
        document: Document {
            headlines: headlines.collect(),
            answer: statement,
            tables: tables.into_iter().flatten().collect(),
            warnings: answer.warnings.clone(),
            lead_charts: plots(lines, choice.as_ref()),
            ..Document::default()
        },
        summary: answer,
        rows_key: "points",
        rows,
        verdict: verdict(lines, choice.as_ref()),
        notes: notes(lines).notes,
        invocation: Invocation::default(),
    }
}

fn rows(lines: &Lines, choice: Option<&Choice<'_>>) -> Vec<PointRow> {
    let (front, divisor) = (lines.front(), lines.divisor());
    let is_on_front = |position: (f64, f64)| {
        front
            .binary_search_by(|it| position.0.total_cmp(&it.0))
            .is_ok_and(|nth| front[nth] == position)
    };
    let row = |line: &Line, point: &Point| {
        let result = &point.result;
        let mut figures = FigureValues::of(result.figures());
        figures.set(Figure::Total(Total::Failed), Some(FigureValue::Count(result.counts().failed)));
        PointRow {
            label: line.name(),
            max_concurrency: result.facts.max_concurrency.map(|limit| limit as u64),
            request_rate: point.rate(),
            within_limits: lines.limits.map(|_| point.within_limits()),
            outcome: point.ruling,
            pareto: !point.is_failing() && point.position(divisor(point)).is_some_and(is_on_front),
            client_limited: result.audit().map(|_| result.is_client_limited()),
            partial: result.is_partial(),
            figures,
            tone: match choice.filter(|choice| choice.is_led_by(point)) {
                Some(choice) if choice.doubt.is_none() => Tone::Chosen,
                _ if point.is_failing() || point.within_limits() == WithinLimits::Missed => {
                    Tone::Bad
                }
                _ if result.is_client_limited() => Tone::Doubt,
                _ => Tone::Plain,
            },
        }
    };
    lines.all.iter().flat_map(|line| line.points.iter().map(|point| row(line, point))).collect()
}

fn table(lines: &Lines, rows: &[PointRow]) -> Grid {
    let mut columns = Columns::of(rows);
    columns.add("Configuration", |row| row.label.as_str());
    if rows.iter().any(|row| row.max_concurrency.is_some()) {
        columns.add("Concurrency", |row| {
            row.max_concurrency.map_or("no limit".into(), |it| it.to_string())
        });
    }
    if rows.iter().any(|row| row.request_rate.is_some()) {
        let title = Title::new("Rate", "Rate (requests/s)");
        columns.add(title, |row| row.request_rate.map_or("inf".into(), amount));
    }
    for figure in shown_figures(lines.limits.unwrap_or_default()) {
        columns.add(column_title(figure), |row| row.figures.get(figure));
    }
    columns.add("Limits", |row| row.within_limits.map(<&str>::from));
    // The outcome gets a column only where it says more than the column of limits.
    let is_plain = |it: Ruling| matches!(it, Ruling::Met | Ruling::Missed | Ruling::Unknown);
    if !rows.iter().filter_map(|row| row.outcome).all(is_plain) {
        columns.add("Outcome", |row| row.outcome.map(<&str>::from));
    }
    columns.add(Title::new("Pareto", "On the Pareto front"), |row| row.pareto);
    columns.add("Client-limited", |row| row.client_limited);
    columns.remove_empty();
    columns.into_grid(|row| row.tone)
}

/// The totals and costs, the P99 of TTFT and TPOT, and the P99 of any other latency that has a limit.
fn shown_figures(limits: GoodputLimits) -> Vec<Figure> {
    let mut totals = vec![Total::Failed, Total::OutputThroughput];
    totals.extend(COSTS.map(|cost| cost.0));
    // No percentile shows whether a limit on each request's longest gap was kept, but the goodput does.
    if limits.itl.is_some() {
        totals.extend([Total::RequestThroughput, Total::RequestGoodput]);
    }
    let mut figures = Vec::from_iter(totals.into_iter().map(Figure::Total));
    for (metric, limit) in limits.all() {
        if limit.is_some() || matches!(metric, Metric::Ttft | Metric::Tpot) {
            let tail = Figure::Of(metric, Statistic::Percentile(99.0));
            figures.push(tail);
            figures.extend(tail.counted_from_schedule());
        }
    }
    figures
}

fn notes(lines: &Lines) -> StudyNotes {
    let mut notes = StudyNotes::default();
    notes.add(ChartNote::ChartLegend {
        has_limits: lines.limits.is_some(),
        has_rates: lines.points().any(|point| point.rate().is_some()),
    });
    if lines.points().any(|point| point.is_judged_by_figures && point.ruling.is_some()) {
        notes.add(ChartNote::JudgedByFigures);
    }
    if !lines.predicted.is_empty() {
        notes.add(ChartNote::PredictedLines);
    }
    if !lines.is_per_gpu() {
        notes.add(ChartNote::ChartWithoutGpus);
    }
    lines.notes.iter().for_each(|note| notes.add(note.clone()));
    notes
}

fn verdict(lines: &Lines, choice: Option<&Choice<'_>>) -> Verdict {
    let mut verdict = verdict_of_runs(lines.all.iter().flat_map(|line| {
        line.points.iter().map(|point| (format!("at a point of {}", line.name()), &point.result))
    }));
    let first_line_with = |is_so: fn(&Point) -> bool| {
        lines.all.iter().find(|it| it.points.iter().any(is_so)).map(Line::name)
    };
    verdict.extend(first_line_with(|point| point.is_of_partial_study).map(|name| {
        let text = format!("the study of {name} ended early, so some of its points are missing.");
        Concern::new(ConcernKind::Partial, text)
    }));
    // A study's row does not say how its load fell short, but its figures show that it did.
    if !verdict.has(ConcernKind::LoadNotReached) {
        let fell_short = |point: &Point| {
            point.ruling == Some(Ruling::NotReached)
                || (!point.is_failing() && !RealLoad::of(&point.result).is_as_asked)
        };
        verdict.extend(first_line_with(fell_short).map(|name| {
            let text = format!("a point of {name} did not reach the load that it is listed under.");
            Concern::new(ConcernKind::LoadNotReached, text)
        }));
    }
    // Each run may have had other limits, and only the chart's own count here.
    verdict.remove(ConcernKind::MissedGoodput);
    verdict.extend(choice.filter(|choice| choice.leader.is_none()).map(|_| Concern::no_load_met()));
    verdict
}

fn warning(lines: &Lines, Mismatch { what, sides, .. }: &Mismatch) -> String {
    if let [(nth, a), (other, b)] = sides
        && nth == other
    {
        return format!(
            "the points of {} differ in {what}: {a} against {b}.",
            lines.all[*nth].name()
        );
    }
    let [a, b] =
        sides.each_ref().map(|(nth, value)| format!("{value} for {}", lines.all[*nth].name()));
    format!("the workloads differ in {what}: {a}, against {b}.")
}
