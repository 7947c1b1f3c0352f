//! The interval of a change from one run a side.
//!
//! The spread within the runs is only part of the error, since a server also varies between runs. That
//! part cannot be known here, so a usual value stands in for it.

use std::borrow::Cow;

use super::{FALSE_ALARMS, usual_variation};
use crate::analysis::compare::change::{Change, NoInterval};
use crate::analysis::compare::side::{Failures, value_in};
use crate::metrics::{Estimate, Figure, Metric, NORMAL_99, RunResult, Samples, Statistic, Total};

/// An interval comes from the spread between ten batches of a run, so it needs this many successes.
const FEWEST_REQUESTS: u64 = 10;
/// A typical value that changed by this factor has changed, even if there are no samples to check it by.
const LARGE_CHANGE: f64 = 2.0;

pub fn change(figure: Figure, runs: [&RunResult; 2]) -> Option<Change> {
    let values = [value_in(runs[0], figure)?, value_in(runs[1], figure)?];
    if let Figure::Total(total @ (Total::Completed | Total::Failed)) = figure {
        let counts = runs.map(RunResult::counts);
        let failures = counts
            .map(|it| Failures { failed: it.failed, of: it.failed.saturating_add(it.completed) });
        return Some(Change::of_counts(total, failures, [1; 2], FALSE_ALARMS));
    }
    let [a, b] = runs.map(Run);
    let interval = || {
        let apart =
            a.estimate(figure)?.change_to(b.estimate(figure)?).ok_or(NoInterval::NoSamples)?;
        let batches = a.of_each_batch(figure).zip(b.of_each_batch(figure));
        let paired = batches.and_then(|(a, b)| Estimate::of_paired(apart.value, [&a, &b]));
        let chance: f64 = [a, b].iter().filter_map(|run| run.variance_from_failures(figure)).sum();
        let within = paired.unwrap_or(apart).widened(NORMAL_99 * chance.sqrt());
        Ok(within.widened(usual_variation(figure).ln_1p()))
    };
    let mut change = Change::new(figure, values, interval());
    let is_typical = match figure {
        Figure::Of(_, statistic) => matches!(statistic, Statistic::Mean | Statistic::Median),
        _ => !figure.is_count(),
    };
    let is_large = values[0].max(values[1]) >= LARGE_CHANGE * values[0].min(values[1]);
    let has_requests = runs.iter().all(|run| run.counts().completed >= FEWEST_REQUESTS);
    if change.interval.is_err() && is_typical && is_large && has_requests {
        change.is_real = Some(true);
    }
    Some(change)
}

/// One run, as a comparison sees it.
#[derive(Clone, Copy)]
struct Run<'a>(&'a RunResult);

impl<'a> Run<'a> {
    fn samples(self, metric: Metric) -> Option<Cow<'a, Samples>> {
        Some(self.0.summary.samples(metric)).filter(|samples| samples.count() > 0)
    }

    /// The samples whose spread gives the figure's error, and the statistic to take of them.
    fn basis(self, figure: Figure) -> Option<(Cow<'a, Samples>, Statistic)> {
        use Total::{
            Duration, OutputThroughput, RequestGoodput, RequestThroughput, TokenThroughput,
        };
        match figure {
            Figure::Of(metric, statistic) => Some((self.samples(metric)?, statistic)),
            // By Little's law, a closed loop's throughput is as uncertain as its mean latency.
            Figure::Total(
                Duration | RequestThroughput | RequestGoodput | OutputThroughput | TokenThroughput,
            ) => Some((self.samples(Metric::E2el)?, Statistic::Mean)),
            Figure::Total(_) | Figure::Spread(..) => None,
        }
    }

    /// Whether the figure follows the schedule, and not the latencies.
    fn is_paced(self, figure: Figure) -> bool {
        self.0.facts.is_scheduled() && matches!(figure, Figure::Total(_))
    }

    fn estimate(self, figure: Figure) -> Result<Estimate, NoInterval> {
        let (samples, statistic) = self.basis(figure).ok_or(NoInterval::NoSamples)?;
        if samples.count().min(self.0.counts().completed) < FEWEST_REQUESTS
            || !samples.reach_beyond(statistic)
        {
            return Err(NoInterval::FewSamples);
        }
        let relative = match self.is_paced(figure) {
            true => Estimate::of_rate(self.0.summary.ends()),
            false => samples.estimate(statistic),
        };
        relative
            .and_then(|relative| relative.around(value_in(self.0, figure)?))
            .ok_or(NoInterval::NoSamples)
    }

    fn of_each_batch(self, figure: Figure) -> Option<Vec<f64>> {
        let (samples, statistic) = self.basis(figure).filter(|_| !self.is_paced(figure))?;
        Some(samples.of_each_batch(statistic))
    }

    /// The relative variance that a throughput has because requests fail or miss their limits at random.
    fn variance_from_failures(self, figure: Figure) -> Option<f64> {
        let total = |total| self.0.total(total);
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
        Some((counted.recip() - (completed + self.0.counts().failed as f64).recip()).max(0.0))
    }
}
