//! The samples of one latency, and what describes them.

use crate::model::Nanos;
use crate::model::histogram::SpanHistogram;

/// Every figure is absent when there are no samples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Distribution<T = Nanos> {
    pub samples: u64,
    pub mean: Option<T>,
    pub deviation: Option<T>,
    pub median: Option<T>,
    /// Kept for the audit, whichever percentiles were asked for.
    pub p99: Option<T>,
    pub percentiles: Vec<(f64, Option<T>)>,
}

#[derive(Clone, Debug)]
pub enum Samples {
    /// Each of its batches is sorted.
    Listed(Vec<Nanos>),
    Pooled {
        batches: Vec<SpanHistogram>,
        all: SpanHistogram,
    },
}

/// A percentile's 95% interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tail {
    pub percent: f64,
    pub low: Nanos,
    /// Absent when there are too few samples to bound it.
    pub high: Option<Nanos>,
}

impl Default for Samples {
    fn default() -> Self {
        Self::Listed(Vec::new())
    }
}
