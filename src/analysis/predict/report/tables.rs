//! The tables and charts of a prediction.

use super::rows::{CapacityRow, MAIN_FIGURES, PointRow, THROUGHPUT, Verification};
use crate::analysis::as_flags;
use crate::analysis::predict::fit::{CHECKED, Errors};
use crate::analysis::rows::PREDICTED;
use crate::metrics::names::label;
use crate::metrics::{Estimate, Figure};
use crate::render::{
    Axis, Chart, Columns, Flag, Grid, Point, Series, Tone, percent, rounded, signed,
};

const EXTRAPOLATED: Flag = Flag::Asterisk("extrapolated, or falls behind");

fn with_interval(Estimate { value, low, high }: Estimate) -> String {
    format!("{} ({} to {})", rounded(value), rounded(low), rounded(high))
}

fn caution(row: &PointRow) -> Option<String> {
    let beyond =
        row.extrapolated_to.map(|beyond| format!("extrapolated to {}", <&str>::from(beyond)));
    let all = Vec::from_iter(
        row.falls_behind.then(|| "falls behind".to_owned()).into_iter().chain(beyond),
    );
    (!all.is_empty()).then(|| all.join("; "))
}

pub fn points(rows: &[PointRow]) -> Grid {
    let mut columns = Columns::of(rows);
    columns.add("Workload", |row| (!row.workload.is_empty()).then(|| as_flags(&row.workload)));
    columns.add("Concurrency", |row| row.max_concurrency.map(|it| it as u64));
    columns.add("Rate", |row| row.request_rate);
    for figure in &MAIN_FIGURES[..4] {
        columns.add(label(*figure), |row| row.estimate(*figure).map(with_interval));
    }
    columns.add("Within limits", |row| row.good_share.map(percent));
    columns.add("Caution", caution);
    columns.remove_empty();
    let grid = columns.into_grid(|row| match (row.falls_behind, row.extrapolated) {
        (true, _) => Tone::Bad,
        (_, true) => Tone::Doubt,
        _ => Tone::Plain,
    });
    grid.titled("Predicted, not measured", "")
}

pub fn capacities(rows: &[CapacityRow]) -> Grid {
    let mut columns = Columns::of(rows);
    columns.add("Workload", |row| (!row.workload.is_empty()).then(|| as_flags(&row.workload)));
    columns.add("Predicted capacity (requests/s)", |row| {
        with_interval(Estimate {
            value: row.capacity,
            low: row.capacity_low,
            high: row.capacity_high,
        })
    });
    columns.add("Replicas", |row| row.replicas);
    columns.add("At worst", |row| row.replicas_high);
    columns.add("Cost an hour", |row| row.cost_per_hour);
    columns.add("Caution", |row| row.extrapolated.then_some("extrapolated"));
    columns.remove_empty();
    columns
        .into_grid(|row| if row.extrapolated { Tone::Doubt } else { Tone::Plain })
        .titled("Capacity of one replica", "")
}

pub fn errors(errors: &Errors) -> Grid {
    let rows = Vec::from_iter(CHECKED.into_iter().enumerate());
    let mut columns = Columns::of(&rows);
    columns.add("Checked figure", |(_, figure)| label(*figure));
    columns.add("Median error", |(nth, _)| errors.median(*nth).map(percent));
    columns.add("Largest error", |(nth, _)| errors.largest(*nth).map(percent));
    columns.into_grid(|_| Tone::Plain).titled("Errors on data that the fit had not seen", "")
}

pub fn verification(verified: &Verification) -> Grid {
    let mut columns = Columns::of(&verified.figures);
    columns.add("Verified figure", |row| label(row.of));
    columns.add("Predicted", |row| {
        with_interval(Estimate {
            value: row.predicted,
            low: row.predicted_low,
            high: row.predicted_high,
        })
    });
    columns.add("Measured", |row| rounded(row.measured));
    columns.add("Error", |row| signed(row.predicted / row.measured - 1.0));
    let grid =
        columns.into_grid(|row| if row.is_within_interval() { Tone::Good } else { Tone::Bad });
    grid.titled(format!("Measured at {}", verified.flags), "")
}

/// A latency against the throughput, with a line for each workload.
pub fn against_throughput(rows: &[PointRow], latency: Figure) -> Chart {
    let point = |row: &PointRow| {
        let (x, y) = (row.estimate(THROUGHPUT)?, row.estimate(latency)?);
        let mut point = Point::new(x.value, y.value);
        let load = [
            ("Concurrency", row.max_concurrency.map(|it| it as f64)),
            ("Rate (requests/s)", row.request_rate),
        ];
        for (name, value) in load.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            point = point.with(name, value).labelled(value.to_string());
        }
        let point =
            point.with(label(THROUGHPUT), with_interval(x)).with(label(latency), with_interval(y));
        Some(point.flagged(if caution(row).is_some() { EXTRAPOLATED } else { PREDICTED }))
    };
    let mut workloads = Vec::from_iter(rows.iter().map(|row| &row.workload));
    workloads.sort();
    workloads.dedup();
    let line = |workload: &Vec<_>| {
        Series::line(
            as_flags(workload),
            rows.iter().filter(|row| row.workload == *workload).filter_map(point),
        )
    };
    let title =
        format!("Predicted {} against throughput", label(latency).trim_end_matches(" (ms)"));
    Chart::new(
        title,
        Axis::new(label(THROUGHPUT)),
        Axis::new(label(latency)),
        workloads.into_iter().map(line).collect(),
    )
    .captioned("Each point is labelled with its load.")
}
