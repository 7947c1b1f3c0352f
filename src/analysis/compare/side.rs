//! The runs of one side of a comparison, which all had the same load.

use crate::analysis::study_file::StoredPoint;
use crate::metrics::{Estimate, Figure, RunResult, Total};

/// One side's runs. A row of a sweep stands for all of its repeats.
#[derive(Default)]
pub struct Side(Vec<StoredPoint>);

/// How many requests of a side failed, and how many ended at all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failures {
    pub failed: u64,
    pub of: u64,
}

impl FromIterator<RunResult> for Side {
    fn from_iter<I: IntoIterator<Item = RunResult>>(runs: I) -> Self {
        let mut side = Self::default();
        runs.into_iter().for_each(|run| side.push(run));
        side
    }
}

impl Side {
    pub fn push(&mut self, result: RunResult) {
        self.0.push(StoredPoint { result, ..StoredPoint::default() });
    }

    pub(super) fn push_stored(&mut self, point: StoredPoint) {
        self.0.push(point);
    }

    pub fn runs(&self) -> impl Iterator<Item = &RunResult> + Clone {
        self.0.iter().map(|point| &point.result)
    }

    /// How many runs were made.
    pub(super) fn repeats(&self) -> u64 {
        self.0.iter().map(|point| point.repeats.max(1)).sum()
    }

    pub(super) fn failures(&self) -> Failures {
        let sum =
            |count: fn(&RunResult) -> u64| self.runs().map(count).fold(0, u64::saturating_add);
        let failed = sum(|run| run.counts().failed);
        Failures { failed, of: failed.saturating_add(sum(|run| run.counts().completed)) }
    }

    pub fn has_success(&self) -> bool {
        self.runs().any(RunResult::has_success)
    }

    pub(super) fn is_partial(&self) -> bool {
        self.runs().any(RunResult::is_partial)
    }

    pub(super) fn is_audited(&self) -> bool {
        self.runs().all(|run| run.audit().is_some())
    }

    /// The mean tokens of a request, where `total` counts the input or the output.
    pub(super) fn mean_length(&self, total: Total) -> Option<f64> {
        let lengths = Vec::from_iter(self.0.iter().filter_map(|point| mean_length(point, total)));
        mean(&lengths)
    }

    /// The figure's mean over the runs that have it.
    pub(super) fn mean(&self, figure: Figure) -> Option<f64> {
        mean(&self.values(figure))
    }

    /// The figure's value in each run that has it.
    pub(super) fn values(&self, figure: Figure) -> Vec<f64> {
        self.0.iter().flat_map(|point| values_of(point, figure)).collect()
    }
}

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

pub fn mean_length(point: &StoredPoint, total: Total) -> Option<f64> {
    // A sweep's row has the sum of its repeats' requests, but the mean of their tokens.
    let requests = point.result.counts().completed as f64 / point.repeats.max(1) as f64;
    Some(point.result.total(total)? / requests).filter(|length| length.is_finite())
}

/// The value of a figure in one run. If the result lacks it, it may still follow from the samples.
pub fn value_in(run: &RunResult, figure: Figure) -> Option<f64> {
    run.figure(figure).or_else(|| match figure {
        Figure::Of(metric, statistic) => {
            Some(run.summary.samples(metric).statistic(statistic)?.as_millis_f64())
        }
        _ => None,
    })
}

/// A sweep's row has only the mean of its repeats and that mean's interval. The values that this gives
/// for such a row have the same mean and spread as the true ones, and nothing else of them is used.
fn values_of(point: &StoredPoint, figure: Figure) -> Vec<f64> {
    let Some(value) = value_in(&point.result, figure) else { return Vec::new() };
    let pattern = Vec::from_iter((0..point.repeats).map(|nth| (nth % 2) as f64));
    let Some(([_, high], unit)) = point.interval(figure).zip(Estimate::of_repeats(&pattern)) else {
        return vec![value];
    };
    let scale = (high - value) / (unit.high - unit.value);
    pattern.iter().map(|step| value + scale * (step - unit.value)).collect()
}
