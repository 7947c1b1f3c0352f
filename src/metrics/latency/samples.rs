//! The samples of one latency, in batches that follow the order of the run.

use super::confidence::{BatchSums, Confidence, Estimate, batch_ranges, ratio};
use super::distribution::Distribution;
use crate::metrics::figure::Statistic;
use crate::record::Nanos;
use crate::record::histogram::{Moments, SpanHistogram, interpolate_spans};

/// The percentile that has this many nines: 1 gives 90, 2 gives 99 and 3 gives 99.9.
fn percent_of_nines(nines: f64) -> f64 {
    100.0 - 100.0 * 0.1_f64.powf(nines)
}

/// A percentile's 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PercentileInterval {
    pub percent: f64,
    /// The number of samples that the interval rests on.
    pub samples: u64,
    pub low: Nanos,
    /// The upper bound, or `None` if there are too few samples to give one.
    pub high: Option<Nanos>,
}

/// The samples of one latency. They are kept in batches, from which confidence intervals are found.
#[derive(Clone, Debug)]
pub enum Samples {
    /// Every sample. The batches follow the order of the run, and each batch is sorted.
    Listed(Vec<Nanos>),
    /// A histogram of each batch and one of all, for samples that are too many to list.
    Pooled { batches: Vec<SpanHistogram>, all: SpanHistogram },
}

impl Default for Samples {
    fn default() -> Self {
        Self::Listed(Vec::new())
    }
}

impl Samples {
    pub fn listed(in_order: impl Iterator<Item = Nanos>) -> Self {
        Self::of_list(in_order.collect())
    }

    pub fn of_list(mut list: Vec<Nanos>) -> Self {
        batch_ranges(list.len()).for_each(|range| list[range].sort_unstable());
        Self::Listed(list)
    }

    pub fn pooled(mut batches: Vec<SpanHistogram>) -> Self {
        batches.retain(|batch| batch.len() > 0);
        let mut all = SpanHistogram::fine();
        batches.iter().for_each(|batch| all.add(batch));
        Self::Pooled { batches, all }
    }

    /// The samples of several runs together. They must all be listed, or all be pooled.
    pub fn joined(parts: impl Iterator<Item = Self>) -> Self {
        let (mut listed, mut pooled) = (Vec::new(), Vec::new());
        for part in parts {
            match part {
                Self::Listed(list) => listed.extend(list),
                Self::Pooled { all, .. } => pooled.push(all),
            }
        }
        if pooled.is_empty() { Self::of_list(listed) } else { Self::pooled(pooled) }
    }

    /// Whether at least one sample lies beyond the statistic. A percentile has no bound otherwise.
    pub fn reach_beyond(&self, statistic: Statistic) -> bool {
        let tail = statistic.percent().map_or(1.0, |percent| percent.min(100.0 - percent) / 100.0);
        self.count() as f64 * tail >= 1.0 - 1e-9
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Listed(list) => list.len() as u64,
            Self::Pooled { all, .. } => all.len(),
        }
    }

    pub fn percentile(&self, percent: f64) -> Option<Nanos> {
        match self {
            Self::Listed(list) => {
                interpolate_spans(self.count(), percent, |rank| Some(at_rank(list, rank)))
            }
            Self::Pooled { all, .. } => all.percentile(percent),
        }
    }

    pub fn statistic(&self, statistic: Statistic) -> Option<Nanos> {
        statistic.percent().map_or_else(|| self.distribution(&[]).mean, |at| self.percentile(at))
    }

    pub fn distribution(&self, percents: &[f64]) -> Distribution {
        let moments = self.batch_moments().into_iter().fold(Moments::default(), Moments::joined);
        Distribution::new(self.count(), moments.mean_and_deviation(), percents, |p| {
            self.percentile(p)
        })
    }

    /// Points of the percentile curve, from the least sample up to the highest percentile that the
    /// number of samples supports. Each has its number of nines, as in [`percent_of_nines`].
    pub fn by_nines(&self) -> Vec<(f64, Nanos)> {
        const STEPS: u32 = 100;
        let most = (self.count() as f64).log10().max(1.0);
        let nines = (0..=STEPS).map(|step| most * f64::from(step) / f64::from(STEPS));
        nines.map_while(|nines| Some((nines, self.percentile(percent_of_nines(nines))?))).collect()
    }

    /// The 95% confidence interval of a percentile.
    pub fn percentile_interval(&self, percent: f64) -> Option<PercentileInterval> {
        let (low, high, is_open) = self.bounds(percent, Confidence::Single)?;
        Some(PercentileInterval {
            percent,
            samples: self.count(),
            low,
            high: (!is_open).then_some(high),
        })
    }

    /// A statistic in milliseconds, with the interval for a comparison.
    pub fn estimate(&self, statistic: Statistic) -> Option<Estimate> {
        let Some(percent) = statistic.percent() else {
            let sums = |moments: Moments| BatchSums {
                total: moments.sum().as_millis_f64(),
                weight: moments.count() as f64,
            };
            let batches: Vec<_> = self.batch_moments().into_iter().map(sums).collect();
            return Estimate::of_ratio(&batches, Confidence::Compared);
        };
        let (value, (low, high, is_open)) =
            (self.percentile(percent)?, self.bounds(percent, Confidence::Compared)?);
        // If the samples give no upper bound, it is set at least 1.5 times as far from the value as
        // the lower bound is.
        let high = if is_open { high.max(value + (value - low) + (value - low) / 2) } else { high };
        let [value, low, high] = [value, low, high].map(Nanos::as_millis_f64);
        Some(Estimate { value, low, high })
    }

    /// The statistic of each batch, in nanoseconds. It is empty for pooled samples.
    pub fn of_each_batch(&self, statistic: Statistic) -> Vec<f64> {
        let Self::Listed(list) = self else { return Vec::new() };
        let of = |batch: &[Nanos]| match statistic.percent() {
            Some(percent) => interpolate_spans(batch.len() as u64, percent, |rank| {
                batch.get(rank as usize).copied()
            }),
            None => Some(Moments::of(batch).mean_and_deviation()?.0),
        };
        batch_ranges(list.len()).filter_map(|range| Some(of(&list[range])?.0 as f64)).collect()
    }

    /// The lower and upper bound of a percentile, and whether the upper one lies beyond the
    /// samples.
    ///
    /// This finds a confidence interval for the share of samples below the percentile, and then
    /// looks up the percentiles at both ends of that interval.
    fn bounds(&self, percent: f64, level: Confidence) -> Option<(Nanos, Nanos, bool)> {
        let (count, batches) = (self.count() as f64, self.shares_up_to(self.percentile(percent)?));
        let share = (percent / 100.0).clamp(0.5 / count, 1.0 - 0.5 / count);
        let spread = share * (1.0 - share);
        let error = ratio(&batches)?.1.max((spread / count).sqrt());
        let factor = (level.critical_value(batches.len()) * error / spread).exp();
        let moved = |factor: f64| 100.0 / (1.0 + (1.0 - share) / share / factor);
        let (low, high) = (moved(factor.recip()).min(percent), moved(factor).max(percent));
        // The effective sample size: correlated samples say no more about the tail than this many
        // independent ones.
        let independent = spread / error.powi(2);
        let is_open = (1.0 - high / 100.0) * independent < 1.0;
        Some((self.percentile(low)?, self.percentile(high)?, is_open))
    }

    fn batch_moments(&self) -> Vec<Moments> {
        match self {
            Self::Listed(list) => {
                batch_ranges(list.len()).map(|range| Moments::of(&list[range])).collect()
            }
            Self::Pooled { batches, .. } => batches.iter().map(SpanHistogram::moments).collect(),
        }
    }

    /// For each batch, how many of its samples are at most `limit`, and how many it has.
    fn shares_up_to(&self, limit: Nanos) -> Vec<BatchSums> {
        let sums =
            |(within, all): (u64, u64)| BatchSums { total: within as f64, weight: all as f64 };
        match self {
            Self::Listed(list) => counts_up_to(list, limit).map(sums).collect(),
            Self::Pooled { batches, .. } => {
                batches.iter().map(|b| sums((b.count_up_to(limit), b.len()))).collect()
            }
        }
    }
}

fn counts_up_to(list: &[Nanos], limit: Nanos) -> impl Iterator<Item = (u64, u64)> {
    let batches = batch_ranges(list.len()).map(|range| &list[range]);
    batches.map(move |batch| {
        (batch.partition_point(|sample| *sample <= limit) as u64, batch.len() as u64)
    })
}

/// The sample at `rank`, counted from zero. In a long list, bisecting on the value spares a copy.
fn at_rank(list: &[Nanos], rank: u64) -> Nanos {
    const SHORT: usize = 256;
    if list.len() <= SHORT && rank < list.len() as u64 {
        return *list.to_vec().select_nth_unstable(rank as usize).1;
    }
    let ends = batch_ranges(list.len()).map(|range| list[range.end - 1].0);
    let (mut low, mut high) = (0, ends.max().unwrap_or(0));
    while low < high {
        let middle = low.midpoint(high);
        if counts_up_to(list, Nanos(middle)).map(|(within, _)| within).sum::<u64>() > rank {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    Nanos(low)
}
