//! One figure's change between two runs, with an interval where there are samples enough.

use std::borrow::Cow;

use crate::metrics::{Estimate, Figure, Metric, NORMAL_99, RunResult, Samples, Statistic, Total};
use crate::render::{percent_as_given, signed};

/// An interval comes from the spread between ten batches of a run, so it needs this many successes.
const FEWEST_REQUESTS: u64 = 10;
/// If a figure changed by this factor and its interval still includes zero, the interval is too wide
/// to show anything, and the verdict is unknown.
const BEYOND_NOISE: f64 = 5.0;
/// A change of less than this share counts as no change, however sure it is.
const NEGLIGIBLE: f64 = 0.01;

/// How a figure of run B compares with that of run A.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "lowercase")]
pub enum ChangeVerdict {
    Better,
    Worse,
    /// The change is within the noise, or negligible.
    #[strum(serialize = "no clear change")]
    NoClearChange,
    /// There are too few samples to tell by, or the runs are not alike enough.
    Unknown,
}

/// A figure that got worse by more than `--max-regression` allows. Both numbers are shares.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("{figure} changed by {}, past the {} allowed", signed(*change), percent_as_given(*allowed))]
pub struct Regression {
    pub figure: Figure,
    pub change: f64,
    pub allowed: f64,
}

/// One figure in both runs.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub figure: Figure,
    pub values: [f64; 2],
    /// The 99% confidence interval of the change from A to B, where 0.1 is 10% more.
    pub interval: Result<Estimate, NoInterval>,
    /// Run B did less work, which may have made the figure look better.
    pub has_unequal_work: bool,
}

/// Why a change has no interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoInterval {
    NoSamples,
    FewSamples,
}

/// One run, as a comparison sees it.
#[derive(Clone, Copy)]
struct Side<'a>(&'a RunResult);

impl<'a> Side<'a> {
    fn samples(self, metric: Metric) -> Option<Cow<'a, Samples>> {
        Some(self.0.summary.samples(metric)).filter(|samples| samples.count() > 0)
    }

    /// A figure that the result lacks may still follow from its samples.
    fn value(self, figure: Figure) -> Option<f64> {
        self.0.figure(figure).or_else(|| match figure {
            Figure::Of(metric, statistic) => {
                Some(self.samples(metric)?.statistic(statistic)?.as_millis_f64())
            }
            _ => None,
        })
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
        // A percentile has no upper bound unless at least one sample lies beyond it.
        let tail = statistic.percent().map_or(1.0, |percent| percent.min(100.0 - percent) / 100.0);
        let beyond = samples.count() as f64 * tail;
        if samples.count().min(self.0.counts().completed) < FEWEST_REQUESTS || beyond < 1.0 - 1e-9 {
            return Err(NoInterval::FewSamples);
        }
        let relative = match self.is_paced(figure) {
            true => Estimate::of_rate(self.0.summary.ends()),
            false => samples.estimate(statistic),
        };
        relative
            .and_then(|relative| relative.around(self.value(figure)?))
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

impl Change {
    pub fn of(figure: Figure, runs: &[RunResult; 2]) -> Option<Self> {
        let [a, b] = runs.each_ref().map(Side);
        let values = [a.value(figure)?, b.value(figure)?];
        let change =
            Self { figure, values, interval: Err(NoInterval::NoSamples), has_unequal_work: false };
        let interval = || {
            let apart =
                a.estimate(figure)?.change_to(b.estimate(figure)?).ok_or(NoInterval::NoSamples)?;
            let batches = a.of_each_batch(figure).zip(b.of_each_batch(figure));
            let paired = batches.and_then(|(a, b)| Estimate::of_paired(change.share(), [&a, &b]));
            let chance: f64 =
                [a, b].iter().filter_map(|side| side.variance_from_failures(figure)).sum();
            Ok(paired.unwrap_or(apart).widened(NORMAL_99 * chance.sqrt()))
        };
        Some(Self { interval: interval(), ..change })
    }

    pub fn counts_requests(&self) -> bool {
        matches!(self.figure, Figure::Total(Total::Completed | Total::Failed))
    }

    /// Whether the change is more than noise. `None` if the runs cannot tell.
    fn is_real(&self) -> Option<bool> {
        let [a, b] = self.values;
        if self.counts_requests() {
            return Some((a - b).abs() > NORMAL_99 * (a + b).sqrt());
        }
        let Estimate { low, high, .. } = self.interval.ok()?;
        let is_real = low > 0.0 || high < 0.0;
        (is_real || a.max(b) < BEYOND_NOISE * a.min(b)).then_some(is_real)
    }

    /// The change from A to B, where 0.1 is 10% more. It is infinite for a rise from zero.
    pub fn share(&self) -> f64 {
        let [a, b] = self.values;
        if a == b { 0.0 } else { b / a - 1.0 }
    }

    pub fn verdict(&self) -> ChangeVerdict {
        match self.is_real() {
            None if self.interval == Err(NoInterval::NoSamples) => ChangeVerdict::Unknown,
            _ if self.share().abs() < NEGLIGIBLE => ChangeVerdict::NoClearChange,
            None => ChangeVerdict::Unknown,
            Some(false) => ChangeVerdict::NoClearChange,
            _ if self.worsening() > 0.0 => ChangeVerdict::Worse,
            _ if self.has_unequal_work => ChangeVerdict::Unknown,
            _ => ChangeVerdict::Better,
        }
    }

    /// Whether the figure got worse by more than `share`, and noise does not account for it.
    pub fn exceeds(&self, share: f64) -> bool {
        self.worsening() > share && self.is_real() != Some(false)
    }

    /// The change as a share that is positive if the figure got worse.
    pub fn worsening(&self) -> f64 {
        if self.figure.is_better_when_higher() { -self.share() } else { self.share() }
    }
}
