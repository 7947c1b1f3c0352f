//! The statistics that describe a distribution: its mean, deviation and percentiles.

use serde::Serializer;

use crate::metrics::figure::{Descriptor, Figure, Quantity, Statistic};
use crate::metrics::metric::Metric;
use crate::record::Nanos;
use crate::record::histogram::{Moments, SpanHistogram, interpolate, interpolate_spans};

/// A percentile with fewer samples than this beyond it is weak.
const LEAST_TAIL_SAMPLES: f64 = 5.0;

/// The statistics of some samples. Each is `None` if there are no samples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Distribution<T = Nanos> {
    /// The number of samples.
    pub samples: u64,
    pub mean: Option<T>,
    pub deviation: Option<T>,
    pub median: Option<T>,
    /// The P99, which the audit needs whichever percentiles were asked for.
    pub p99: Option<T>,
    /// Each percentile that was asked for, with its value.
    pub percentiles: Vec<(f64, Option<T>)>,
}

impl Distribution {
    /// The exact statistics of `samples`.
    pub fn exact(samples: impl Iterator<Item = Nanos>, percents: &[f64]) -> Self {
        let mut sorted = Vec::from_iter(samples);
        sorted.sort_unstable();
        let (len, moments) = (sorted.len() as u64, Moments::of(&sorted).mean_and_deviation());
        let at_rank = |rank| sorted.get(rank as usize).or(sorted.last()).copied();
        Self::new(len, moments, percents, |percent| interpolate_spans(len, percent, at_rank))
    }

    /// The statistics of a histogram, whose percentiles are as precise as its buckets.
    pub fn pooled(histogram: &SpanHistogram, percents: &[f64]) -> Self {
        Self::new(histogram.len(), histogram.moments().mean_and_deviation(), percents, |p| {
            histogram.percentile(p)
        })
    }

    /// Writes the two keys `median_NAME_ns` and `p99_NAME_ns` of a result file.
    pub fn write_keys<S: Serializer>(&self, name: &str, out: S) -> Result<S::Ok, S::Error> {
        let key = |statistic| format!("{statistic}_{name}_ns");
        out.collect_map([(key("median"), self.median), (key("p99"), self.p99)])
    }

    pub fn in_millis(&self) -> Distribution<f64> {
        let millis = |span: Option<Nanos>| span.map(Nanos::as_millis_f64);
        Distribution {
            samples: self.samples,
            mean: millis(self.mean),
            deviation: millis(self.deviation),
            median: millis(self.median),
            p99: millis(self.p99),
            percentiles: self.percentiles.iter().map(|&(at, span)| (at, millis(span))).collect(),
        }
    }
}

impl Distribution<f64> {
    /// Each statistic as a figure of `quantity`, in the order of a result.
    pub fn figures(&self, quantity: Quantity) -> impl Iterator<Item = (Figure, Option<f64>)> {
        let named = [
            (Descriptor::Of(Statistic::Mean), self.mean),
            (Descriptor::Of(Statistic::Median), self.median),
            (Descriptor::Deviation, self.deviation),
        ];
        let percentile =
            |&(percent, value)| (Descriptor::Of(Statistic::Percentile(percent)), value);
        let all = named.into_iter().chain(self.percentiles.iter().map(percentile));
        all.map(move |(descriptor, value)| (Figure::new(quantity, descriptor), value))
    }

    /// The exact statistics of samples that are not time spans.
    pub fn of_numbers(mut samples: Vec<f64>, percents: &[f64]) -> Self {
        samples.sort_unstable_by(f64::total_cmp);
        let (len, count) = (samples.len() as u64, samples.len() as f64);
        let mean = samples.iter().sum::<f64>() / count;
        let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / count;
        let at = |percent| interpolate(len, percent, |rank| samples.get(rank as usize).copied());
        Self::new(len, (len > 0).then_some((mean, variance.sqrt())), percents, at)
    }
}

impl<T> Distribution<T> {
    /// `moments` is the mean and the standard deviation, and `at` gives the value at a percentile.
    pub fn new(
        samples: u64,
        moments: Option<(T, T)>,
        percents: &[f64],
        at: impl Fn(f64) -> Option<T>,
    ) -> Self {
        let (mean, deviation) = moments.unzip();
        let percentiles = percents.iter().map(|&percent| (percent, at(percent))).collect();
        Self { samples, mean, deviation, median: at(50.0), p99: at(99.0), percentiles }
    }

    /// The percentiles that rest on too few samples to be repeatable.
    pub fn weak_percentiles(&self) -> impl Iterator<Item = f64> {
        let is_weak = |percent: &f64| {
            let tail = percent.min(100.0 - percent) / 100.0;
            self.samples > 0 && tail > 0.0 && self.samples as f64 * tail < LEAST_TAIL_SAMPLES - 1e-9
        };
        self.percentiles.iter().map(|(percent, _)| *percent).filter(is_weak)
    }
}

/// The distributions of TTFT, TPOT and E2EL for a part of the run, in that order.
pub type Latencies = Vec<(Metric, Distribution)>;

/// Writes each statistic of each latency under its key in a result file, such as `mean_ttft_ms`.
pub fn latency_keys<S: Serializer>(latencies: &Latencies, out: S) -> Result<S::Ok, S::Error> {
    let figures = latencies.iter().flat_map(|(metric, latency)| {
        Vec::from_iter(latency.in_millis().figures(Quantity::Metric(*metric)))
    });
    out.collect_map(figures.map(|(figure, value)| (figure.key(), value)))
}
