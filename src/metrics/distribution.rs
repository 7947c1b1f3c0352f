//! Mean, spread and percentiles of one latency.

use crate::histogram::{Moments, SpanHistogram, interpolate};
use crate::units::Nanos;

/// A percentile with fewer samples than this beyond it is weak.
const FIRM_TAIL: f64 = 5.0;

/// Every figure is absent when there are no samples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Distribution {
    pub samples: u64,
    pub mean: Option<Nanos>,
    pub deviation: Option<Nanos>,
    pub median: Option<Nanos>,
    /// Kept for the audit, whichever percentiles were asked for.
    pub p99: Option<Nanos>,
    pub percentiles: Vec<(f64, Option<Nanos>)>,
}

impl Distribution {
    pub fn exact(samples: impl Iterator<Item = Nanos>, percents: &[f64]) -> Self {
        let mut sorted: Vec<_> = samples.collect();
        sorted.sort_unstable();
        let mut moments = Moments::default();
        sorted.iter().for_each(|&sample| moments.record(sample, 1));
        let len = sorted.len() as u64;
        let at = |percent| interpolate(len, percent, |rank| sorted.get(rank as usize).copied());
        Self::new(len, moments, percents, at)
    }

    pub fn pooled(histogram: &SpanHistogram, percents: &[f64]) -> Self {
        Self::new(histogram.len(), histogram.moments(), percents, |p| histogram.percentile(p))
    }

    fn new(
        samples: u64,
        moments: Moments,
        percents: &[f64],
        at: impl Fn(f64) -> Option<Nanos>,
    ) -> Self {
        let (mean, deviation) = moments.mean_and_deviation().unzip();
        let percentiles = percents.iter().map(|&percent| (percent, at(percent))).collect();
        Self { samples, mean, deviation, median: at(50.0), p99: at(99.0), percentiles }
    }

    /// The percentiles that rest on too few samples to be repeatable.
    pub fn weak_percentiles(&self) -> impl Iterator<Item = f64> {
        let is_weak = |percent: &f64| {
            let tail = percent.min(100.0 - percent) / 100.0;
            self.samples > 0 && tail > 0.0 && self.samples as f64 * tail < FIRM_TAIL - 1e-9
        };
        self.percentiles.iter().map(|(percent, _)| *percent).filter(is_weak)
    }
}
