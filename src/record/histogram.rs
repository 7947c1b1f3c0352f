//! An HdrHistogram of time spans, whose percentiles are interpolated as numpy's are.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::units::Nanos;

/// A span longer than a week is recorded as a week.
const LONGEST: Nanos = Nanos::from_secs(7 * 24 * 3600);

/// No run has more samples of anything, so a file that claims more is damaged.
pub const MOST_SAMPLES: u64 = 1 << 44;

/// Time spans in bounded memory. Percentiles are approximate; the mean and the deviation are exact.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct SpanHistogram {
    counts: Histogram<u64>,
    moments: Moments,
}

/// A histogram as a record file holds it.
#[derive(Serialize, Deserialize)]
struct Stored {
    /// The number of significant decimal digits that the buckets keep.
    digits: u8,
    /// The longest span and the count of each bucket that is not empty.
    buckets: Vec<(Nanos, u64)>,
    /// The two sums are stored as floats. That loses nothing, since the mean and the deviation are
    /// computed from floats anyway.
    sum_ns: f64,
    sum_of_squares: f64,
}

impl From<SpanHistogram> for Stored {
    fn from(SpanHistogram { counts, moments }: SpanHistogram) -> Self {
        let buckets = counts.iter_recorded();
        Self {
            digits: counts.sigfig(),
            buckets: buckets
                .map(|it| (Nanos(it.value_iterated_to()), it.count_at_value()))
                .collect(),
            sum_ns: moments.sum as f64,
            sum_of_squares: moments.squares as f64,
        }
    }
}

impl TryFrom<Stored> for SpanHistogram {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let count = stored.buckets.iter().map(|(_, count)| *count).fold(0, u64::saturating_add);
        if count > MOST_SAMPLES || !(2..=3).contains(&stored.digits) {
            return Err("a histogram's digits or counts are beyond those of any run");
        }
        let mut histogram = Self::with_digits(stored.digits);
        stored.buckets.into_iter().for_each(|(span, count)| histogram.record(span, count));
        histogram.moments =
            Moments { count, sum: stored.sum_ns as u128, squares: stored.sum_of_squares as u128 };
        Ok(histogram)
    }
}

impl Default for SpanHistogram {
    fn default() -> Self {
        Self::fine()
    }
}

impl SpanHistogram {
    /// An empty histogram that holds spans to within 0.1%. This is the default.
    pub fn fine() -> Self {
        Self::with_digits(3)
    }

    /// An empty histogram that holds spans to within 1%, in an eighth of the memory.
    pub fn coarse() -> Self {
        Self::with_digits(2)
    }

    #[expect(clippy::expect_used, reason = "the bounds are constants that the tests exercise")]
    fn with_digits(digits: u8) -> Self {
        let counts = Histogram::new_with_max(LONGEST.0, digits).expect("valid bounds");
        Self { counts, moments: Moments::default() }
    }

    /// Adds `times` samples of `span`.
    #[inline]
    pub fn record(&mut self, span: Nanos, times: u64) {
        if times > 0 {
            self.counts.saturating_record_n(span.0, times);
            self.moments.record(span, times);
        }
    }

    /// Adds all samples of `other`.
    pub fn add(&mut self, other: &Self) {
        // Adding fails only for a value out of range, and all histograms here have the same range.
        let _ = self.counts.add(&other.counts);
        self.moments = self.moments.joined(other.moments);
    }

    pub fn len(&self) -> u64 {
        self.counts.len()
    }

    /// The number of samples that are at most `limit`.
    pub fn count_up_to(&self, limit: Nanos) -> u64 {
        self.counts.count_between(0, limit.0)
    }

    pub fn hdr(&self) -> &Histogram<u64> {
        &self.counts
    }

    pub fn moments(&self) -> Moments {
        self.moments
    }

    /// The span at `percent`, interpolated between the two nearest ranks.
    pub fn percentile(&self, percent: f64) -> Option<Nanos> {
        interpolate_spans(self.len(), percent, |rank| self.at_rank(rank))
    }

    fn at_rank(&self, rank: u64) -> Option<Nanos> {
        let mut seen = 0;
        let bucket = self.counts.iter_recorded().find(|bucket| {
            seen += bucket.count_at_value();
            seen > rank
        })?;
        Some(Nanos(self.counts.median_equivalent(bucket.value_iterated_to())))
    }
}

/// The exact count, sum and sum of squares of some spans, for their mean and standard deviation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    count: u64,
    sum: u128,
    squares: u128,
}

impl Moments {
    pub fn of(spans: &[Nanos]) -> Self {
        let mut moments = Self::default();
        spans.iter().for_each(|&span| moments.record(span, 1));
        moments
    }

    #[inline]
    fn record(&mut self, span: Nanos, times: u64) {
        let sum = u128::from(span.0) * u128::from(times);
        let squares = sum.saturating_mul(u128::from(span.0));
        *self = self.joined(Self { count: times, sum, squares });
    }

    /// The moments of both sets of spans together.
    #[inline]
    pub fn joined(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            sum: self.sum.saturating_add(other.sum),
            squares: self.squares.saturating_add(other.squares),
        }
    }

    pub fn count(self) -> u64 {
        self.count
    }

    pub fn sum(self) -> Nanos {
        Nanos(u64::try_from(self.sum).unwrap_or(u64::MAX))
    }

    /// The mean and the population's standard deviation.
    pub fn mean_and_deviation(self) -> Option<(Nanos, Nanos)> {
        let count = self.count as f64;
        let mean = self.sum as f64 / count;
        let deviation = (self.squares as f64 / count - mean * mean).max(0.0).sqrt();
        (self.count > 0).then(|| (Nanos(mean.round() as u64), Nanos(deviation.round() as u64)))
    }
}

/// The percentile of `len` sorted numbers, by linear interpolation between the two nearest ranks.
/// `at_rank` gives the number at a rank, counted from zero.
pub fn interpolate(len: u64, percent: f64, at_rank: impl Fn(u64) -> Option<f64>) -> Option<f64> {
    let position = len.checked_sub(1)? as f64 * percent / 100.0;
    let (below, above) = (at_rank(position.floor() as u64)?, at_rank(position.ceil() as u64)?);
    Some(below + (above - below) * position.fract())
}

/// [`interpolate`] for time spans, rounded to the nanosecond.
pub fn interpolate_spans(
    len: u64,
    percent: f64,
    at_rank: impl Fn(u64) -> Option<Nanos>,
) -> Option<Nanos> {
    interpolate(len, percent, |rank| Some(at_rank(rank)?.0 as f64))
        .map(|nanos| Nanos(nanos.round() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpolates_between_ranks_within_a_thousandth() {
        let mut histogram = SpanHistogram::fine();
        assert_eq!(histogram.percentile(50.0), None);
        histogram.record(Nanos::from_millis(10), 3);
        histogram.record(Nanos::from_millis(110), 1);
        for (percent, millis) in [(0.0, 10.0), (50.0, 10.0), (90.0, 80.0), (100.0, 110.0)] {
            let found = histogram.percentile(percent).unwrap().as_millis_f64();
            assert!((found / millis - 1.0).abs() < 0.001, "p{percent} is {found}");
        }
    }
}
