//! The gaps between token events, and how far uncertain stamps may have moved them.

use crate::histogram::SpanHistogram;
use crate::record::Burst;
use crate::units::Nanos;

/// Each gap between consecutive token events.
pub fn gaps(bursts: &[Burst]) -> impl Iterator<Item = Nanos> {
    let before = std::iter::once(None).chain(bursts.iter().map(Some));
    bursts.iter().zip(before).flat_map(|(burst, before)| {
        let leading = before.map(|before| burst.stamp.at - before.stamp.at);
        leading.into_iter().chain((1..burst.events).map(|_| Nanos::ZERO))
    })
}

/// The least and the most that each sample of a figure can truly have been. Its true percentiles
/// lie between those of the two.
pub struct Bounds {
    pub low: SpanHistogram,
    pub high: SpanHistogram,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { low: SpanHistogram::fine(), high: SpanHistogram::fine() }
    }
}

impl Bounds {
    #[inline]
    pub fn record(&mut self, low: Nanos, high: Nanos, times: u64) {
        self.low.record(low, times);
        self.high.record(high, times);
    }
}

/// The gaps of all requests, pooled.
pub struct Gaps {
    pub measured: SpanHistogram,
    pub bounds: Bounds,
}

impl Default for Gaps {
    fn default() -> Self {
        Self { measured: SpanHistogram::fine(), bounds: Bounds::default() }
    }
}

impl Gaps {
    pub fn add(&mut self, bursts: &[Burst]) {
        for [before, burst] in bursts.array_windows() {
            let gap = burst.stamp.at - before.stamp.at;
            self.measured.record(gap, 1);
            self.bounds.record(gap - burst.first_slack(), gap + before.last_slack(), 1);
        }
        for burst in bursts.iter().filter(|burst| burst.events > 1) {
            let inner = u64::from(burst.events - 1);
            self.measured.record(Nanos::ZERO, inner);
            // These gaps add up to the slack at most, so the nth longest is at most an nth of it.
            let mut nth = 1;
            while nth <= inner {
                let alike = nth.div_ceil(4).min(inner + 1 - nth);
                self.bounds.record(Nanos::ZERO, burst.stamp.slack / nth, alike);
                nth += alike;
            }
        }
    }
}
