//! The findings of `tokenwire sweep`.

use serde::Serialize;
use serde_json::{Map, Value};

use super::plots::{self, Latency, flag_in_words, in_words};
use super::{Cell, Sweep};
use crate::analysis::rows::{FigureValue, FigureValues, RowEvidence, Subject, column_title};
use crate::analysis::{Findings, Invocation, StudyNotes, as_flags};
use crate::metrics::names::{self, COSTS};
use crate::metrics::{Figure, Metric, Statistic, Total, verdict_of_runs};
use crate::record::{ConcernKind, Notable};
use crate::render::{Columns, Document, Statement, Title, Tone, amount, rounded};

#[derive(Debug, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
enum SweepNote {
    #[error(
        "Latencies are in ms.{}{}",
        if *counts_from_schedule { " * counts from the schedule, or from the sending where there is no rate." } else { "" },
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
    #[serde(skip)]
    tone: Tone,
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
            client_limited: cell.is_client_limited(),
            figures,
            label: results().next().and_then(|result| result.facts.label.clone()),
            result_files: cell.repeats.iter().filter_map(|run| run.file_name()).collect(),
            load_reached,
            fell_behind: results().any(|result| result.verdict().has(ConcernKind::FellBehind)),
            evidence: RowEvidence::of(&cell.repeats),
            tone: match knee {
                true => Tone::Chosen,
                false if cell.is_unsound() => Tone::Bad,
                false if cell.is_client_limited() || !load_reached => Tone::Doubt,
                false => Tone::Plain,
            },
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
        Latency {
            figure,
            from_schedule: figure.counted_from_schedule().filter(|it| has(sweep, *it)),
        }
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
    for flag in &sweep.varied {
        columns.add(Title::new(flag, flag_in_words(flag)), |row| row.setting(flag));
    }
    for figure in totals.filter(|figure| has(sweep, *figure)) {
        columns.add(column_title(figure), |row| row.figures.get(figure));
    }
    for latency in latencies.iter().filter(|it| has(sweep, it.titled())) {
        columns.add(column_title(latency.titled()), |row| latency.read(|it| row.figures.get(it)));
    }
    columns.add("Client-limited", |row| row.client_limited);
    columns.add("Knee", |row| row.knee);

    let throughput = Some(Figure::Total(Total::OutputThroughput)).filter(|it| has(sweep, *it));
    let throughput = throughput.unwrap_or(Figure::Total(Total::RequestThroughput));
    let chart = |latency: &Latency| plots::against_throughput(sweep, knees, throughput, *latency);
    Document {
        answer: answer(sweep, knees, throughput),
        headlines: headlines(sweep, knees, throughput),
        lead_charts: latencies.iter().rev().map(chart).collect(),
        tables: vec![columns.into_grid(|row| row.tone)],
        ..Document::default()
    }
}

/// The cell with the highest throughput, and that throughput.
fn highest(sweep: &Sweep, throughput: Figure) -> Option<(&Cell, f64)> {
    let all = sweep.cells.iter().filter_map(|cell| Some((cell, cell.mean(throughput)?)));
    all.max_by(|a, b| a.1.total_cmp(&b.1))
}

fn answer(sweep: &Sweep, knees: &[usize], throughput: Figure) -> Statement {
    let Some((top, most)) = highest(sweep, throughput).filter(|(_, most)| *most > 0.0) else {
        return Statement::new(Tone::Bad, "No request succeeded.");
    };
    let named =
        |cell: &Cell| in_words(cell.settings.iter().filter(|it| sweep.varied.contains(&it.0)));
    let unit = names::label(throughput).to_lowercase();
    let at = |cell| Some(named(cell)).filter(|it| !it.is_empty()).map(|it| format!(" at {it}"));
    let most = format!("{} {unit}{}", rounded(most), at(top).unwrap_or_default());
    let (tone, words) = match knees {
        [knee] => {
            let (flags, cell) = (named(&sweep.cells[*knee]), &sweep.cells[*knee]);
            let served = rounded(cell.mean(throughput).unwrap_or_default());
            (
                Tone::Chosen,
                format!(
                    "The knee is at {flags}, with {served} {unit}; beyond it, more load mostly adds waiting"
                ),
            )
        }
        [] if sweep.varies_load() => {
            (Tone::Doubt, format!("These loads show no knee, and the most served was {most}"))
        }
        [] => (Tone::Plain, format!("The most served was {most}")),
        _ => (
            Tone::Chosen,
            format!("{} lines have a knee, and the most served was {most}", knees.len()),
        ),
    };
    Statement::of_clause(tone, &words)
}

fn headlines(sweep: &Sweep, knees: &[usize], throughput: Figure) -> Vec<(String, String)> {
    let knee = |nth: &usize| ("Knee".to_owned(), label(sweep, &sweep.cells[*nth]));
    let mut headlines = Vec::from_iter(knees.iter().map(knee));
    if knees.is_empty() && sweep.varies_load() {
        headlines.push(("Knee".to_owned(), "none within these loads".to_owned()));
    }
    if let Some((_, most)) = highest(sweep, throughput) {
        let name = format!("Highest {}", names::label(throughput).to_lowercase());
        headlines.push((name, format!("{most:.2}")));
    }
    headlines
}
