//! The gaps between token events, and how far uncertain stamps may have moved them.

use crate::metrics::latency::{Distribution, Samples};
use crate::record::histogram::SpanHistogram;
use crate::record::{Burst, Instant, Nanos, sequences};

/// When there are this many batches, each two neighbours are joined into one.
const MOST_BATCHES: usize = 14;
/// If the client did not look at a socket for longer than this, the events that piled up cannot be
/// told from a server's flush.
const LONGEST_POLL_GAP: Nanos = Nanos::from_millis(20);
/// Reading a full buffer of events takes less than this.
const READ_TIME: Nanos = Nanos::from_millis(2);
/// A proxy that flushes a buffer writes its events less than this apart.
const FLUSH_WRITE_GAP: Nanos = Nanos::from_micros(100);

/// Each gap between consecutive token events of one sequence.
pub fn gaps(bursts: &[Burst]) -> impl Iterator<Item = Nanos> {
    let before = std::iter::once(None).chain(bursts.iter().map(Some));
    bursts.iter().zip(before).flat_map(|(burst, before)| {
        let leading =
            before.filter(|_| !burst.opens_sequence).map(|before| burst.stamp.at - before.stamp.at);
        leading.into_iter().chain((1..burst.events).map(|_| Nanos::ZERO))
    })
}

fn neighbours(bursts: &[Burst]) -> impl Iterator<Item = &[Burst; 2]> {
    bursts.array_windows().filter(|[_, after]| !after.opens_sequence)
}

/// The longest gap within any sequence, or `None` if no sequence came in more than one read.
pub fn longest_gap(bursts: &[Burst]) -> Option<Nanos> {
    neighbours(bursts).map(|[before, after]| after.stamp.at - before.stamp.at).max()
}

/// The lower and the upper bound on the true longest gap.
pub fn longest_gap_bounds(bursts: &[Burst]) -> [Option<Nanos>; 2] {
    let gaps = || {
        neighbours(bursts).map(|[before, after]| (before, after, after.stamp.at - before.stamp.at))
    };
    let within = bursts.iter().filter(|it| it.events > 1).map(Burst::first_slack);
    let most = gaps().map(|(before, _, gap)| gap + before.last_slack()).chain(within).max();
    [gaps().map(|(_, after, gap)| gap - after.first_slack()).max(), most]
}

/// The shortest and the longest that each gap can truly have been. The true percentiles lie between
/// the percentiles of `low` and of `high`.
#[derive(Default)]
pub struct GapBounds {
    low: SpanHistogram,
    high: SpanHistogram,
    /// How much smaller the true sum of all gaps may be. A sequence's gaps add up to its span, so
    /// only its two ends can move the sum.
    sum_below: Nanos,
    /// How much larger the true sum of all gaps may be.
    sum_above: Nanos,
}

impl GapBounds {
    #[inline]
    fn record(&mut self, low: Nanos, high: Nanos, times: u64) {
        self.low.record(low, times);
        self.high.record(high, times);
    }

    /// The gap distributions if every uncertain gap took its shortest, and its longest, possible
    /// value.
    pub fn distributions(&self, reported: &Distribution, percents: &[f64]) -> [Distribution; 2] {
        let least_mean = reported.mean.map(|mean| mean - self.sum_below / reported.samples);
        let most_mean = reported.mean.map(|mean| mean + self.sum_above / reported.samples);
        [(&self.low, least_mean), (&self.high, most_mean)]
            .map(|(gaps, mean)| Distribution { mean, ..Distribution::pooled(gaps, percents) })
    }
}

/// The gaps of all requests, pooled in batches of whole replies.
#[derive(Default)]
pub struct Gaps {
    filling: SpanHistogram,
    filled: Vec<SpanHistogram>,
    replies: u64,
    /// How often neighbouring batches have been joined, which doubles the replies in a batch.
    doublings: u32,
    bounds: GapBounds,
    /// The token events that a server or proxy sent together with the one before.
    pub bunched_events: u64,
}

impl Gaps {
    pub fn conclude(mut self) -> (Samples, GapBounds) {
        // The last batch is short and would weigh as much as a full one, so it joins the one
        // before.
        match self.filled.last_mut() {
            Some(last) => last.add(&self.filling),
            None => self.filled.push(self.filling),
        }
        (Samples::pooled(self.filled), self.bounds)
    }

    /// Adds the gaps of one successful reply, whose request started at `start`.
    pub fn add(&mut self, bursts: &[Burst], start: Instant) {
        sequences(bursts).for_each(|sequence| self.record(sequence, start));
        self.replies += 1;
        if self.replies.is_multiple_of(1 << self.doublings) {
            self.filled.push(std::mem::take(&mut self.filling));
        }
        if self.filled.len() == MOST_BATCHES {
            for nth in 0..MOST_BATCHES / 2 {
                let second = self.filled.remove(nth + 1);
                self.filled[nth].add(&second);
            }
            self.doublings += 1;
        }
    }

    /// Counts the bunched events that [`Self::add`] misses under the packet clock. A proxy may
    /// write each event of a bunch by itself. One read mostly takes them all, but the packet clock
    /// gives each its own time.
    pub fn count_bunches_of_packets(&mut self, bursts: &[Burst], start: Instant) {
        for sequence in sequences(bursts) {
            let (mut before, mut bunch_ends) = (start, start);
            for burst in sequence {
                let at = burst.stamp.at;
                let gap = at - std::mem::replace(&mut before, at);
                if at < bunch_ends {
                    self.bunched_events += u64::from(gap < FLUSH_WRITE_GAP);
                } else if burst.first_slack() <= gap / 4 {
                    // A bunch is far shorter than the silence before it.
                    bunch_ends = at + gap / 10;
                }
            }
        }
    }

    /// Adds the gaps of one sequence and their bounds.
    ///
    /// A *flush* is many events at once after a silence during which the loop was watching the
    /// socket. If a flush is too large for one read, the later reads are late by the time that
    /// reading takes. That hides no gap, so it does not widen the bounds.
    fn record(&mut self, sequence: &[Burst], start: Instant) {
        let (mut before, mut is_in_flush) = (None::<&Burst>, false);
        for burst in sequence {
            let (slack, inner) = (burst.stamp.slack, u64::from(burst.events - 1));
            let gap = burst.stamp.at - before.map_or(start, |before| before.stamp.at);
            let was_read_promptly = slack <= gap / 4;
            let continues_flush = is_in_flush && before.is_some_and(|it| burst.waited_with(it));
            if let Some(before) = before {
                self.filling.record(gap, 1);
                let (least, most) = match continues_flush {
                    true => (if gap < READ_TIME { gap } else { Nanos::ZERO }, gap),
                    false => (gap - burst.first_slack(), gap + before.last_slack()),
                };
                self.bounds.record(least, most, 1);
            }
            // The packet clock cuts a flush into its segments. The first segments have exact
            // stamps, and some complete only one event.
            let opens_flush = inner > 0
                && match slack {
                    Nanos::ZERO => gap > LONGEST_POLL_GAP,
                    _ => was_read_promptly && slack <= LONGEST_POLL_GAP,
                };
            let is_backlog = inner > 0 && slack > Nanos::ZERO;
            let longest_gap = if is_backlog { LONGEST_POLL_GAP } else { READ_TIME };
            is_in_flush = opens_flush || (is_in_flush && gap <= longest_gap);
            before = Some(burst);
            if inner == 0 {
                continue;
            }
            self.filling.record(Nanos::ZERO, inner);
            self.bunched_events += if was_read_promptly || continues_flush { inner } else { 0 };
            // The gaps inside a burst add up to at most its slack, so the nth longest is at most
            // `slack / n`.
            let (slack, mut nth) =
                (if continues_flush && is_in_flush { Nanos::ZERO } else { slack }, 1);
            while nth <= inner {
                let left = inner + 1 - nth;
                let alike = if slack == Nanos::ZERO { left } else { nth.div_ceil(4).min(left) };
                self.bounds.record(Nanos::ZERO, slack / nth, alike);
                nth += alike;
            }
        }
        if let (Some(first), Some(last)) = (sequence.first(), sequence.last())
            && (sequence.len() > 1 || first.events > 1)
        {
            self.bounds.sum_below += last.last_slack();
            self.bounds.sum_above += first.first_slack();
        }
    }
}
