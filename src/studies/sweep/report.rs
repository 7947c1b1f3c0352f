//! The findings of `tokenwire sweep`.

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Cell, Sweep};
use crate::analysis::rows::{FigureValue, FigureValues, RowEvidence, Subject, column_title};
use crate::analysis::{Findings, Invocation, StudyNotes, as_flags};
use crate::metrics::names::COSTS;
use crate::metrics::{Figure, Metric, Statistic, Total, verdict_of_runs};
use crate::record::{ConcernKind, Notable};
use crate::render::{Chart, Columns, Document, Series, amount};

#[derive(Debug, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
enum SweepNote {
    #[error(
        "Latencies are in ms.{}{}",
        if *counts_from_schedule { " * counts from the schedule." } else { "" },
        if *has_repeats { " Figures are means over the repeats, ± their 95% interval." } else { "" }
    )]
    SweepLegend { counts_from_schedule: bool, has_repeats: bool },
}

impl Notable for SweepNote {}

/// One combination of settings, with the figures of its repeats.
#[derive(Serialize)]
pub struct PointRow {
    /// The value of each swept setting, under a key such as `max_concurrency`.
    #[serde(flatten)]
    settings: Map<String, Value>,
    repeats: usize,
    knee: bool,
    client_limited: bool,
    #[serde(flatten)]
    figures: FigureValues,
    label: Option<String>,
    result_files: Vec<String>,
    load_reached: bool,
    fell_behind: bool,
    #[serde(flatten)]
    evidence: RowEvidence,
}

impl PointRow {
    fn of(cell: &Cell, knee: bool, load_reached: bool) -> Self {
        let setting = |(flag, text): &(String, String)| {
            (flag.replace('-', "_"), serde_json::from_str(text).unwrap_or(text.as_str().into()))
        };
        let results = || cell.repeats.iter().map(|run| &run.result);
        let mut figures = FigureValues::default();
        for (figure, _) in results().flat_map(|result| result.figures()) {
            figures.set(figure, combined(cell, figure));
        }
        Self {
            settings: cell.settings.iter().map(setting).collect(),
            repeats: cell.repeats.len(),
            knee,
            client_limited: results().any(|result| result.is_client_limited()),
            figures,
            label: results().next().and_then(|result| result.facts.label.clone()),
            result_files: cell.repeats.iter().filter_map(|run| run.file_name()).collect(),
            load_reached,
            fell_behind: results().any(|result| result.verdict().has(ConcernKind::FellBehind)),
            evidence: RowEvidence::of(&cell.repeats),
        }
    }

    fn setting(&self, flag: &str) -> Option<String> {
        Some(match self.settings.get(&flag.replace('-', "_"))? {
            Value::String(text) => text.clone(),
            number if number.is_f64() => amount(number.as_f64()?),
            other => other.to_string(),
        })
    }
}

/// Requests are counted over all repeats. Every other figure is the mean of the repeats.
fn combined(cell: &Cell, figure: Figure) -> Option<FigureValue> {
    if matches!(figure, Figure::Total(Total::Completed | Total::Failed)) {
        return Some(FigureValue::Count(cell.total(figure) as u64));
    }
    let mean = cell.mean(figure)?;
    Some(cell.interval(figure).map_or(FigureValue::Amount(mean), |it| FigureValue::Mean(mean, it)))
}

pub fn findings(sweep: &Sweep) -> Findings<Option<Subject>, PointRow> {
    let knees = sweep.knees();
    let measured = sweep.cells.iter().enumerate().filter(|(_, cell)| !cell.repeats.is_empty());
    let row = |(nth, cell)| PointRow::of(cell, knees.contains(&nth), sweep.reaches(cell));
    let rows = Vec::from_iter(measured.map(row));
    let results = || {
        let cells = sweep.cells.iter();
        cells.flat_map(|cell| cell.repeats.iter().map(|run| (label(sweep, cell), &run.result)))
    };

    let mut notes = StudyNotes::default();
    notes.add(SweepNote::SweepLegend {
        counts_from_schedule: has(sweep, Figure::Of(Metric::E2elFromSchedule, Statistic::Median)),
        has_repeats: rows.iter().any(|row| row.repeats > 1),
    });
    for (label, result) in results() {
        notes.add_failures(&format!("At {label}"), result);
        notes.add_new_notes(&format!("First at {label}"), result);
    }
    let verdict = verdict_of_runs(results().map(|(label, result)| match label.is_empty() {
        true => ("in one run".to_owned(), result),
        false => (format!("at {label}"), result),
    }));
    Findings {
        kind: "sweep",
        summary: results().next().map(|(_, first)| Subject::of(first)),
        document: document(sweep, &rows, &knees),
        rows_key: "points",
        rows,
        verdict,
        notes: notes.notes,
        invocation: Invocation::default(),
    }
}

/// The flags that tell a cell from the other cells.
fn label(sweep: &Sweep, cell: &Cell) -> String {
    as_flags(cell.settings.iter().filter(|(flag, _)| sweep.varied.contains(flag)))
}

fn has(sweep: &Sweep, figure: Figure) -> bool {
    sweep.cells.iter().any(|cell| cell.mean(figure).is_some())
}

fn document(sweep: &Sweep, rows: &[PointRow], knees: &[usize]) -> Document {
    // Where there is a schedule, latencies count from it, so that they include the wait to be sent.
    let latency = |metric, statistic| {
        let figure = Figure::Of(metric, statistic);
        figure.counted_from_schedule().filter(|it| has(sweep, *it)).unwrap_or(figure)
    };
    let latencies = [
        latency(Metric::Ttft, Statistic::Median),
        latency(Metric::Ttft, Statistic::Percentile(99.0)),
        latency(Metric::Tpot, Statistic::Median),
        latency(Metric::E2el, Statistic::Median),
    ];
    let totals = [
        Total::Completed,
        Total::Failed,
        Total::RequestThroughput,
        Total::RequestGoodput,
        Total::OutputThroughput,
    ];
    let totals = totals.into_iter().chain(COSTS.map(|cost| cost.0)).map(Figure::Total);

    let mut columns = Columns::of(rows);
    sweep.varied.iter().for_each(|flag| columns.add(flag, |row| row.setting(flag)));
    for figure in totals.chain(latencies).filter(|figure| has(sweep, *figure)) {
        columns.add(column_title(figure), |row| row.figures.get(figure));
    }
    columns.add("Client-limited", |row| row.client_limited);
    columns.add("Knee", |row| row.knee);

    let (throughput, unit) = match Figure::Total(Total::OutputThroughput) {
        tokens if has(sweep, tokens) => (tokens, "output tokens per second"),
        _ => (Figure::Total(Total::RequestThroughput), "requests per second"),
    };
    let chart = |latency: &Figure| {
        let title = format!("{} (ms) against throughput", column_title(*latency));
        Chart::new(title, unit, series(sweep, throughput, *latency))
    };
    Document {
        headlines: headlines(sweep, knees, throughput),
        table: columns.into_table(),
        sections: vec![("Charts", latencies[1..].iter().map(chart).collect())],
        ..Document::default()
    }
}

fn headlines(sweep: &Sweep, knees: &[usize], throughput: Figure) -> Vec<(String, String)> {
    let knee = |nth: &usize| ("Knee".to_owned(), label(sweep, &sweep.cells[*nth]));
    let mut headlines = Vec::from_iter(knees.iter().map(knee));
    if knees.is_empty() && sweep.varies_load() {
        headlines.push(("Knee".to_owned(), "none within these loads".to_owned()));
    }
    if let Some(highest) = sweep.cells.iter().filter_map(|it| it.mean(throughput)).reduce(f64::max)
    {
        let name = format!("Highest {}", column_title(throughput).to_lowercase());
        headlines.push((name, format!("{highest:.2}")));
    }
    headlines
}

/// One line for each series of the sweep, with each point labelled by its load.
fn series(sweep: &Sweep, x: Figure, y: Figure) -> Vec<Series> {
    let point = |nth: &usize| sweep.cells[*nth].mean(x).zip(sweep.cells[*nth].mean(y));
    let labelled = |nth: &usize| point(nth).zip(sweep.load_of(*nth).filter(|it| it.is_finite()));
    let line = |(shared, cells): (Vec<_>, Vec<usize>)| Series {
        labels: cells.iter().filter_map(labelled).collect(),
        ..Series::line(as_flags(&shared), cells.iter().filter_map(point))
    };
    sweep.series().into_iter().map(line).collect()
}
