//! The findings of `tokenwire sweep`.

use serde_json::{Value, json};

use super::{Cell, Sweep};
use crate::analysis::FindingNote;
use crate::analysis::report::{column, evidence_of, flags, remarks, row, subject, titled};
use crate::metrics::names::COSTS;
use crate::metrics::{Figure, Metric, Statistic, Total};
use crate::record::{ConcernKind, Verdict};
use crate::render::html::{Chart, Series};
use crate::render::{Findings, Row};

pub fn sweep(sweep: &Sweep) -> Findings {
    let knees = sweep.knees();
    let measured = || sweep.cells.iter().enumerate().filter(|(_, cell)| !cell.repeats.is_empty());
    let results = || {
        sweep.cells.iter().flat_map(|cell| cell.repeats.iter().map(move |run| (cell, &run.result)))
    };
    let label = |cell: &Cell| {
        flags(
            &cell
                .settings
                .iter()
                .filter(|(flag, _)| sweep.varied.contains(flag))
                .cloned()
                .collect::<Vec<_>>(),
        )
    };
    let has = |figure| measured().any(|(_, cell)| cell.mean(figure).is_some());
    let ttft = if has(Figure::Of(Metric::TtftFromSchedule, Statistic::Median)) {
        Metric::TtftFromSchedule
    } else {
        Metric::Ttft
    };
    let e2el = if has(Figure::Of(Metric::E2elFromSchedule, Statistic::Median)) {
        Metric::E2elFromSchedule
    } else {
        Metric::E2el
    };
    let (median, p99) = (Statistic::Median, Statistic::Percentile(99.0));
    let totals = [
        Total::Completed,
        Total::Failed,
        Total::RequestThroughput,
        Total::RequestGoodput,
        Total::OutputThroughput,
    ];
    let latencies = [(ttft, median), (ttft, p99), (Metric::Tpot, median), (e2el, median)]
        .map(|(metric, statistic)| Figure::Of(metric, statistic));
    let shown = totals
        .into_iter()
        .chain(COSTS.map(|it| it.0))
        .map(Figure::Total)
        .chain(latencies)
        .filter(|figure| has(*figure));

    let mut headlines: Vec<_> =
        knees.iter().map(|nth| ("Knee".to_owned(), label(&sweep.cells[*nth]))).collect();
    if knees.is_empty() && sweep.varies_load() {
        headlines.push(("Knee".to_owned(), "none within these loads".to_owned()));
    }
    let throughput = Figure::Total(if has(Figure::Total(Total::OutputThroughput)) {
        Total::OutputThroughput
    } else {
        Total::RequestThroughput
    });
    let highest = measured().filter_map(|(_, cell)| cell.mean(throughput)).reduce(f64::max);
    headlines.extend(highest.map(|highest| {
        (format!("Highest {}", column(throughput).1.to_lowercase()), format!("{highest:.2}"))
    }));
    let legend = FindingNote::SweepLegend {
        counts_from_schedule: e2el != Metric::E2el,
        has_repeats: measured().any(|(_, cell)| cell.repeats.len() > 1),
    };
    Findings {
        kind: "sweep",
        columns: (sweep.varied.iter().map(|flag| (flag.replace('-', "_"), flag.clone())))
            .chain(shown.map(column))
            .chain(titled(&[("client_limited", "Client-limited"), ("knee", "Knee")]))
            .collect(),
        rows: measured()
            .map(|(nth, cell)| cell_row(cell, knees.contains(&nth), sweep.reaches(cell)))
            .collect(),
        rows_key: "points",
        top_level: subject(results().map(|(_, result)| result)),
        headlines,
        verdict: Verdict::of_runs(results().map(|(cell, result)| match label(cell) {
            flags if flags.is_empty() => ("in one run".to_owned(), result),
            flags => (format!("at {flags}"), result),
        })),
        notes: [legend.into()]
            .into_iter()
            .chain(remarks(
                ["At", "First at"],
                results().map(|(cell, result)| (label(cell), result)),
            ))
            .collect(),
        charts: latencies[1..].iter().map(|latency| chart(sweep, throughput, *latency)).collect(),
        ..Findings::default()
    }
}

fn cell_row(cell: &Cell, is_knee: bool, is_reached: bool) -> Row {
    let number =
        |text: &String| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text.as_str()));
    let mut all: Row =
        cell.settings.iter().map(|(flag, value)| (flag.replace('-', "_"), number(value))).collect();
    let results = || cell.repeats.iter().map(|run| &run.result);
    all.extend(row(json!({ "repeats": cell.repeats.len(), "knee": is_knee, "client_limited": results().any(|it| it.is_client_limited()) })));
    for (figure, _) in results().flat_map(|result| result.figures()) {
        let key = figure.key();
        if matches!(figure, Figure::Total(Total::Completed | Total::Failed)) {
            all.insert(key, json!(cell.total(figure) as u64));
            continue;
        }
        all.insert(key.clone(), json!(cell.mean(figure)));
        if let Some(interval) = cell.interval(figure) {
            all.extend([
                (format!("{key}_low"), json!(interval.low)),
                (format!("{key}_high"), json!(interval.high)),
            ]);
        }
    }
    let files = cell.repeats.iter().filter_map(|run| Some(run.file.as_ref()?.to_string_lossy()));
    let label = results().next().map(|result| &result.facts.label);
    all.extend(row(json!({ "label": label, "result_files": files.collect::<Vec<_>>(), "load_reached": is_reached })));
    let fell_behind = results().any(|it| it.verdict().has(ConcernKind::FellBehind));
    all.insert("fell_behind".to_owned(), fell_behind.into());
    all.extend(evidence_of(&cell.repeats));
    all
}

fn chart(sweep: &Sweep, throughput: Figure, latency: Figure) -> Chart {
    let series = sweep.series().into_iter().map(|(shared, cells)| {
        let point =
            |nth: usize| sweep.cells[nth].mean(throughput).zip(sweep.cells[nth].mean(latency));
        let labels = cells
            .iter()
            .filter_map(|nth| point(*nth).zip(sweep.load_of(*nth).filter(|load| load.is_finite())));
        Series {
            labels: labels.collect(),
            ..Series::line(flags(&shared), cells.iter().copied().filter_map(point))
        }
    });
    let x_title = if throughput == Figure::Total(Total::OutputThroughput) {
        "output tokens per second"
    } else {
        "requests per second"
    };
    Chart::new(format!("{} (ms) against throughput", column(latency).1), x_title, series.collect())
}
