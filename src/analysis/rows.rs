//! The parts that the rows of sweeps, capacity searches, rounds and charts have in common.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::MeasuredRun;
use super::judge::Evidence;
use crate::metrics::names::{COSTS, label, names};
use crate::metrics::{Estimate, Figure, Metric, RunResult, Statistic, Total};
use crate::render::{Cell, Flag, Point, Title};

/// The marks of a point whose run is in doubt.
pub const UNSOUND: Flag = Flag::Cross("had failures, or was cut short");
pub const PREDICTED: Flag = Flag::Hollow("predicted, not measured");
pub const LIMITED: Flag = Flag::Asterisk("client-limited");

/// The value of one figure in a row.
#[derive(Clone, Copy)]
pub enum FigureValue {
    Count(u64),
    Amount(f64),
    /// The mean of several repeats, with its 95% interval.
    Mean(f64, Estimate),
}

impl Cell for FigureValue {
    fn text(&self) -> Option<String> {
        match self {
            Self::Count(count) => count.text(),
            Self::Amount(amount) => amount.text(),
            Self::Mean(mean, Estimate { low, high, .. }) => {
                Some(format!("{} ± {:.2}", mean.text()?, (high - low) / 2.0))
            }
        }
    }
}

/// The figures of a row. A file has them under a result's flat keys, such as `p99_ttft_ms`, with the
/// ends of an interval under `p99_ttft_ms_low` and `p99_ttft_ms_high`.
#[derive(Default)]
pub struct FigureValues(Vec<(Figure, Option<FigureValue>)>);

impl FigureValues {
    pub fn of(figures: impl Iterator<Item = (Figure, Option<f64>)>) -> Self {
        let typed = |figure: Figure, value: f64| match figure.is_count() {
            true => FigureValue::Count(value as u64),
            false => FigureValue::Amount(value),
        };
        let mut all = Self::default();
        figures.for_each(|(figure, value)| all.set(figure, value.map(|it| typed(figure, it))));
        all
    }

    pub fn get(&self, figure: Figure) -> Option<FigureValue> {
        self.0.iter().find(|(own, _)| *own == figure)?.1
    }

    /// Replaces the figure's value, or adds the figure at the end.
    pub fn set(&mut self, figure: Figure, value: Option<FigureValue>) {
        match self.0.iter_mut().find(|(own, _)| *own == figure) {
            Some(entry) => entry.1 = value,
            None => self.0.push((figure, value)),
        }
    }
}

impl Serialize for FigureValues {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        for (figure, value) in &self.0 {
            let key = figure.key();
            match value {
                None => map.serialize_entry(&key, &())?,
                Some(FigureValue::Count(count)) => map.serialize_entry(&key, count)?,
                Some(FigureValue::Amount(amount)) => map.serialize_entry(&key, amount)?,
                Some(FigureValue::Mean(mean, interval)) => {
                    map.serialize_entry(&key, mean)?;
                    map.serialize_entry(&format!("{key}_low"), &interval.low)?;
                    map.serialize_entry(&format!("{key}_high"), &interval.high)?;
                }
            }
        }
        map.end()
    }
}

/// The row of a single run.
#[derive(Serialize)]
pub struct RunRow {
    #[serde(flatten)]
    pub figures: FigureValues,
    pub client_limited: bool,
    result_file: Option<String>,
}

impl RunRow {
    pub fn of(run: &MeasuredRun) -> Self {
        Self {
            figures: FigureValues::of(run.result.figures()),
            client_limited: run.result.is_client_limited(),
            result_file: run.file_name(),
        }
    }
}

/// What a row must hold so that `chart` can judge its repeats by any limits later.
#[derive(Serialize)]
pub struct RowEvidence {
    samples: Option<u64>,
    unsent: Option<u64>,
    /// One entry for each repeat, or none at all if any repeat lacks its evidence.
    evidence: Option<Vec<Evidence>>,
}

impl RowEvidence {
    pub fn of(repeats: &[MeasuredRun]) -> Self {
        let first = repeats.first().map(|run| &run.result);
        Self {
            samples: first.map(|result| result.counts().samples),
            unsent: first.map(RunResult::unsent),
            evidence: repeats.iter().map(|run| run.evidence.clone()).collect(),
        }
    }
}

/// What all runs of a study measured, so that `chart` can tell whether two studies are alike.
#[derive(Serialize)]
pub struct Subject {
    model_id: String,
    backend: String,
    dataset: String,
}

impl Subject {
    pub fn of(RunResult { facts, .. }: &RunResult) -> Self {
        Self {
            model_id: facts.model_id.clone(),
            backend: facts.backend.clone(),
            dataset: facts.dataset.clone(),
        }
    }
}

/// Adds a run's main figures to the tooltip of its point. `value` gives each of them.
pub fn with_figures(point: Point, value: impl Fn(Figure) -> Option<f64>) -> Point {
    let totals =
        [Total::OutputThroughput, Total::RequestThroughput, Total::CostPerMillionOutputTokens];
    let latencies = [Metric::Ttft, Metric::Tpot].into_iter().flat_map(|metric| {
        [Statistic::Median, Statistic::Percentile(99.0)].map(|it| Figure::Of(metric, it))
    });
    let figures = totals.map(Figure::Total).into_iter().chain(latencies);
    let point =
        figures.fold(point, |point, figure| point.with_amount(label(figure), value(figure)));
    let failed = Figure::Total(Total::Failed);
    match value(failed).filter(|count| *count > 0.0) {
        Some(count) => point.with(label(failed), count),
        None => point,
    }
}

/// The title of a figure's column. A latency that counts from the schedule is marked with `*`.
pub fn column_title(figure: Figure) -> Title {
    let short = short_title(figure);
    let mark = if short.ends_with('*') { "*" } else { "" };
    Title::new(short, label(figure) + mark)
}

fn short_title(figure: Figure) -> String {
    let title = match figure {
        Figure::Of(metric, statistic) => {
            let name = names(metric).1.replace(" from Schedule", "*");
            return match statistic {
                Statistic::Percentile(percent) => format!("P{percent} {name}"),
                Statistic::Median => format!("P50 {name}"),
                Statistic::Mean => format!("Mean {name}"),
            };
        }
        Figure::Total(Total::Completed) => Some("OK"),
        Figure::Total(Total::Failed) => Some("Failed"),
        Figure::Total(Total::Duration) => Some("Seconds"),
        Figure::Total(Total::RequestThroughput) => Some("Req/s"),
        Figure::Total(Total::RequestGoodput) => Some("Good req/s"),
        Figure::Total(Total::OutputThroughput) => Some("Tok/s"),
        _ => COSTS.iter().find(|cost| Figure::Total(cost.0) == figure).map(|cost| cost.1),
    };
    title.map_or(figure.to_string(), str::to_owned)
}
