//! Two runs side by side: each figure's change, with an interval where there are samples.

use serde_json::Value;

use crate::formats::saved::SavedResult;
use crate::metrics::{Estimate, NORMAL_99, Samples, Summary};
use crate::model::{Figure, Metric, Statistic, Total};

/// A smaller change is called none, however sure it is.
const NEGLIGIBLE: f64 = 0.01;
/// Mean lengths that differ by more than this share make another workload.
const LIKE_LENGTHS: f64 = 0.02;
const TOTALS: [Total; 4] =
    [Total::RequestThroughput, Total::RequestGoodput, Total::OutputThroughput, Total::Failed];

pub struct Side {
    pub result: SavedResult,
    /// Present when it was rebuilt from records.
    pub summary: Option<Summary>,
}

/// By what share a figure may get worse.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    pub figure: Figure,
    pub share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Better,
    Worse,
    /// Within the noise, or negligible.
    Same,
    /// There are no samples to tell by.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub figure: Figure,
    pub values: [f64; 2],
    pub interval: Option<Estimate>,
}

/// Something besides the server that differs between the runs.
pub enum Difference {
    Workload { what: &'static str, values: [Value; 2] },
    Tool { what: &'static str, values: [Value; 2] },
}

impl Side {
    fn samples(&self, metric: Metric) -> Option<Samples> {
        let own = self.summary.as_ref().map(|summary| summary.samples(metric));
        own.or_else(|| self.result.samples(metric)).filter(|samples| samples.count() > 0)
    }

    /// A figure that the result lacks may still follow from its samples.
    fn value(&self, figure: Figure) -> Option<f64> {
        self.result.figure(figure).or_else(|| match figure {
            Figure::Of(metric, statistic) => Some(self.samples(metric)?.estimate(statistic)?.value),
            _ => None,
        })
    }

    fn estimate(&self, figure: Figure) -> Option<Estimate> {
        let relative = match figure {
            Figure::Of(metric, statistic) => self.samples(metric)?.estimate(statistic)?,
            Figure::Total(Total::Completed | Total::Failed)
            | Figure::Spread(..)
            | Figure::Plain(_) => return None,
            Figure::Total(_) if self.is_scheduled() => {
                let own = self.summary.as_ref().map(|summary| {
                    summary
                        .rows
                        .iter()
                        .filter(|row| row.succeeded())
                        .map(|row| row.end().0)
                        .collect()
                });
                Estimate::of_rate(own.or_else(|| self.result.ends())?)?
            }
            // By Little's law, a closed loop's throughput is as uncertain as its mean latency.
            Figure::Total(_) => self.samples(Metric::E2el)?.estimate(Statistic::Mean)?,
        };
        relative.around(self.value(figure)?)
    }

    fn is_scheduled(&self) -> bool {
        self.result.get("request_rate").is_number()
            || !self.result.get("achieved_request_rate").is_null()
    }

    fn of_each_batch(&self, figure: Figure) -> Option<Vec<f64>> {
        match figure {
            Figure::Of(metric, statistic) => Some(self.samples(metric)?.of_each_batch(statistic)),
            Figure::Total(Total::Completed | Total::Failed)
            | Figure::Spread(..)
            | Figure::Plain(_) => None,
            Figure::Total(_) => Some(
                self.samples(Metric::E2el)
                    .filter(|_| !self.is_scheduled())?
                    .of_each_batch(Statistic::Mean),
            ),
        }
    }

    /// The relative variance of a throughput that comes from which requests happened to count.
    fn chance_in(&self, figure: Figure) -> Option<f64> {
        let total = |total| self.result.figure(Figure::Total(total));
        let completed = total(Total::Completed)?;
        let counted = match figure {
            Figure::Total(Total::RequestGoodput) => {
                completed * total(Total::RequestGoodput)? / total(Total::RequestThroughput)?
            }
            Figure::Total(
                Total::RequestThroughput | Total::OutputThroughput | Total::TokenThroughput,
            ) => completed,
            _ => return None,
        };
        Some((counted.recip() - (completed + total(Total::Failed)?).recip()).max(0.0))
    }

    fn mean_length(&self, total: &str) -> Option<f64> {
        Some(self.result.get(total).as_f64()? / self.result.get("completed").as_f64()?)
            .filter(|mean| mean.is_finite())
    }
}

impl Change {
    pub fn of(figure: Figure, sides: &[Side; 2]) -> Option<Self> {
        let [a, b] = sides;
        let change = Self { figure, values: [a.value(figure)?, b.value(figure)?], interval: None };
        let paired = || {
            Estimate::of_paired(
                change.share(),
                [&a.of_each_batch(figure)?, &b.of_each_batch(figure)?],
            )
        };
        let apart = a.estimate(figure).zip(b.estimate(figure)).and_then(|(a, b)| a.change_to(b));
        let chance =
            NORMAL_99 * sides.iter().filter_map(|side| side.chance_in(figure)).sum::<f64>().sqrt();
        Some(Self {
            interval: apart.map(|apart| paired().unwrap_or(apart).widened(chance)),
            ..change
        })
    }

    /// Whether it is more than noise, if that can be told.
    fn is_real(&self) -> Option<bool> {
        let [a, b] = self.values;
        match self.figure {
            Figure::Total(Total::Completed | Total::Failed) => {
                Some((a - b).abs() > NORMAL_99 * (a + b).sqrt())
            }
            _ => self.interval.map(|found| found.low > 0.0 || found.high < 0.0),
        }
    }

    /// From the first to the second, where 0.1 is 10% more. Infinite for a rise from zero.
    pub fn share(&self) -> f64 {
        let [a, b] = self.values;
        if a == b { 0.0 } else { b / a - 1.0 }
    }

    pub fn verdict(&self) -> Verdict {
        match self.is_real() {
            None => Verdict::Unknown,
            Some(false) => Verdict::Same,
            _ if self.share().abs() < NEGLIGIBLE => Verdict::Same,
            _ if self.worsening() > 0.0 => Verdict::Worse,
            _ => Verdict::Better,
        }
    }

    /// Whether it got worse by more than `share`, and noise does not account for it.
    pub fn exceeds(&self, share: f64) -> bool {
        self.worsening() > share && self.is_real() != Some(false)
    }

    pub fn worsening(&self) -> f64 {
        if self.figure.is_better_when_higher() { -self.share() } else { self.share() }
    }
}

/// The usual figures that both runs have, and then those of `more` that are not among them.
pub fn changes(sides: &[Side; 2], more: impl Iterator<Item = Figure>) -> Vec<Change> {
    let reported =
        sides.iter().flat_map(|side| side.result.0.keys()).filter_map(|key| Figure::named(key));
    let is_usual = |figure: &Figure| matches!(figure, Figure::Of(metric, statistic) if *metric != Metric::DecodeSpeed && *statistic != Statistic::Percentile(50.0));
    let mut figures = Vec::from(TOTALS.map(Figure::Total));
    for figure in reported.filter(is_usual).chain(more) {
        if !figures.contains(&figure) {
            figures.push(figure);
        }
    }
    figures.into_iter().filter_map(|figure| Change::of(figure, sides)).collect()
}

pub fn differences(sides: &[Side; 2]) -> Vec<Difference> {
    let differing = |values: [Value; 2]| {
        let [a, b] = &values;
        (a != b && (a.as_f64().is_none() || a.as_f64() != b.as_f64())).then_some(values)
    };
    let both = |of: &dyn Fn(&Side) -> Value| differing(sides.each_ref().map(of));
    let own = |key| {
        both(&|side| side.result.own(key).clone()).filter(|values| !values.contains(&Value::Null))
    };
    let lengths = |total| {
        let [a, b] = [sides[0].mean_length(total)?, sides[1].mean_length(total)?];
        ((a - b).abs() > LIKE_LENGTHS * a.max(b))
            .then(|| [a, b].map(|mean| Value::from((mean * 10.0).round() / 10.0)))
    };
    let settings = [
        "model_id",
        "backend",
        "num_prompts",
        "request_rate",
        "burstiness",
        "max_concurrency",
        "ramp_up_start_rps",
        "ramp_up_end_rps",
    ];
    let workload =
        (settings.map(|key| (key, both(&|side| side.result.get(key).clone()))).into_iter())
            .chain([("dataset", own("dataset")), ("seed", own("seed"))])
            .chain([
                ("mean input length", lengths("total_input_tokens")),
                ("mean output length", lengths("total_output_tokens")),
            ]);
    let program = both(&|side| {
        if side.result.get("tokenwire").is_null() { "another tool" } else { "tokenwire" }.into()
    });
    let tool = [("program", program), ("version", own("version")), ("clock", own("clock"))];
    (workload.filter_map(|(what, values)| Some(Difference::Workload { what, values: values? })))
        .chain(
            tool.into_iter()
                .filter_map(|(what, values)| Some(Difference::Tool { what, values: values? })),
        )
        .collect()
}
