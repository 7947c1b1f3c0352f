//! The parts of a record that `explain` needs. All times count from the start of the run's schedule.

use std::ops::Range;
use std::sync::Arc;

use super::interval::Interval;
use crate::record::{Nanos, Tokens};

/// Token events that arrived together. This is a record's `Burst` in 16 bytes, because up to 100 million
/// are kept in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompactBurst {
    pub at: Nanos,
    pub events: u32,
    slack_micros: u32,
}

impl CompactBurst {
    pub fn new(at: Nanos, events: u32, slack: Nanos) -> Self {
        Self { at, events, slack_micros: u32::try_from(slack.0.div_ceil(1000)).unwrap_or(u32::MAX) }
    }

    /// How much earlier than `at` some of the events may have arrived.
    pub fn slack(self) -> Nanos {
        Nanos::from_micros(self.slack_micros.into())
    }
}

/// One reply's token events. A request that asks for several choices has a stream for each.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    /// The index of the request.
    pub index: u64,
    /// Which of the request's choices this is.
    pub sequence: u32,
    /// The stream's row in charts and traces, which no concurrent stream of its server shares. It is
    /// not the server's own slot.
    pub slot: u32,
    pub session: Option<Arc<str>>,
    pub start: Nanos,
    /// When the response headers began to arrive.
    pub first_byte: Nanos,
    /// At least one burst, in order of time.
    pub bursts: Vec<CompactBurst>,
    pub is_success: bool,
    pub input: Tokens,
    /// The reply's tokens, which may be more than its events. Zero if they are unknown.
    pub output: Tokens,
    /// The value of the reply header that the run recorded.
    pub header: Option<Arc<str>>,
    /// The server's count of input tokens that it found in its prefix cache, if it reports one.
    pub cached: Option<Tokens>,
    /// The length of the prefix that this prompt shares with an earlier one.
    pub repeated: Tokens,
    pub send_lag: Nanos,
    /// TCP's round-trip time on the connection.
    pub round_trip: Option<Nanos>,
    /// The time that connecting took, if this was the first request on its connection.
    pub connect: Option<Nanos>,
    /// The number of TCP segments that were retransmitted or came out of order.
    pub lost_segments: u32,
}

impl Stream {
    /// When the first token arrived.
    pub fn first(&self) -> Nanos {
        self.bursts.first().map_or(self.start, |first| first.at)
    }

    /// When the last token arrived.
    pub fn last(&self) -> Nanos {
        self.bursts.last().map_or(self.start, |last| last.at)
    }

    pub fn ttft(&self) -> Nanos {
        self.first() - self.start
    }

    pub fn longest_gap(&self) -> Nanos {
        self.waits().skip(1).map(|(gap, _)| gap).max().unwrap_or_default()
    }

    /// The two bursts around the longest gap, as a stream without a TTFT. Without a gap, it has one burst.
    pub fn part_with_longest_gap(&self) -> Self {
        let longest = self.bursts.array_windows().max_by_key(|[a, b]| b.at - a.at);
        let mut bursts = longest.map_or(self.bursts.clone(), |pair| pair.to_vec());
        bursts
            .iter_mut()
            .take(1)
            .for_each(|first| *first = CompactBurst::new(first.at, 1, Nanos::ZERO));
        let start = bursts.first().map_or(self.start, |first| first.at);
        Self {
            index: self.index,
            start,
            first_byte: start,
            bursts,
            lost_segments: self.lost_segments,
            ..Self::default()
        }
    }

    pub fn tokens_per_event(&self) -> f64 {
        (self.output.as_f64() / self.events().max(1) as f64).max(1.0)
    }

    /// About how many tokens the stream holds in the KV cache once this burst has been made.
    pub fn context_at(&self, burst: u32) -> Tokens {
        let bursts = (self.bursts.len() as u64).max(1);
        self.input + Tokens(self.output.0.max(bursts).saturating_mul(u64::from(burst) + 1) / bursts)
    }

    /// Whether the interval names this stream's request or, if it names none, falls within the stream.
    pub fn takes_part_in(&self, interval: &Interval) -> bool {
        let overlaps = self.start < interval.end() && self.last() > interval.start;
        interval.request.map_or(overlaps, |index| index == self.index)
    }

    pub fn events(&self) -> u64 {
        self.bursts.iter().map(|burst| u64::from(burst.events)).sum()
    }

    /// Returns each burst with the wait before it: TTFT for the first burst, and the gap for the others.
    pub fn waits(&self) -> impl Iterator<Item = (Nanos, CompactBurst)> {
        let before = [self.start].into_iter().chain(self.bursts.iter().map(|it| it.at));
        before.zip(&self.bursts).map(|(before, burst)| (burst.at - before, *burst))
    }

    /// Makes an interval that names this stream's request.
    pub fn interval(&self, start: Nanos, duration: Nanos) -> Interval {
        Interval { start, duration, request: Some(self.index) }
    }
}

/// A request that ended before its first token, although the server had not refused it. The server may
/// still have spent time on its prompt.
pub struct AbandonedRequest {
    pub lifetime: Range<Nanos>,
    pub input: Tokens,
}
