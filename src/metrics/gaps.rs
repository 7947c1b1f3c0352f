//! The gaps between token events, and how far uncertain stamps may have moved them.

use super::Samples;
use crate::histogram::SpanHistogram;
use crate::record::Burst;
use crate::units::Nanos;

/// At this many, neighbouring batches are joined.
const MOST_BATCHES: usize = 14;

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

/// The gaps of all requests, pooled in batches of whole replies.
pub struct Gaps {
    filling: SpanHistogram,
    filled: Vec<SpanHistogram>,
    replies: u64,
    replies_per_batch: u64,
    pub bounds: Bounds,
}

impl Default for Gaps {
    fn default() -> Self {
        Self {
            filling: SpanHistogram::fine(),
            filled: Vec::new(),
            replies: 0,
            replies_per_batch: 1,
            bounds: Bounds::default(),
        }
    }
}

impl Gaps {
    pub fn conclude(mut self) -> (Samples, Bounds) {
        // A short last batch would pass for a whole one.
        match self.filled.last_mut() {
            Some(last) => last.add(&self.filling),
            None => self.filled.push(self.filling),
        }
        (Samples::pooled(self.filled), self.bounds)
    }

    pub fn add(&mut self, bursts: &[Burst]) {
        self.record(bursts);
        self.replies += 1;
        if self.replies.is_multiple_of(self.replies_per_batch) {
            self.filled.push(std::mem::replace(&mut self.filling, SpanHistogram::fine()));
        }
        if self.filled.len() == MOST_BATCHES {
            for nth in 0..MOST_BATCHES / 2 {
                let second = self.filled.remove(nth + 1);
                self.filled[nth].add(&second);
            }
            self.replies_per_batch *= 2;
        }
    }

    fn record(&mut self, bursts: &[Burst]) {
        for [before, burst] in bursts.array_windows() {
            let gap = burst.stamp.at - before.stamp.at;
            self.filling.record(gap, 1);
            self.bounds.record(gap - burst.first_slack(), gap + before.last_slack(), 1);
        }
        for burst in bursts.iter().filter(|burst| burst.events > 1) {
            let inner = u64::from(burst.events - 1);
            self.filling.record(Nanos::ZERO, inner);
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
