//! Says where the time of the slowest requests went, against that of the median request.

use std::collections::BTreeMap;

use serde::Serialize;

use super::attribution;
use super::breakdown::{Breakdown, Category, Phase};
use super::cause::Cause;
use super::detectors::Observations;
use super::interval::Interval;
use super::stream::Stream;
use crate::record::Nanos;

/// A run with fewer successes has no tail to speak of.
const MIN_REQUESTS: usize = 10;
/// The slowest 1% are at least this many requests, and the requests around the median this many.
const MIN_SLOWEST: usize = 3;
const MIN_TYPICAL: usize = 5;
/// A larger group is sampled evenly.
const MAX_GROUP: usize = 200;
const LISTED_REQUESTS: usize = 3;
/// A cause makes a tail if it takes this share of what the slowest requests take beyond the median.
const MIN_SHARE: f64 = 0.5;
/// A busy machine pauses for up to this long now and then, so a shorter pause makes no finding.
const HICCUP: Nanos = Nanos::from_millis(250);

/// What requests are ranked by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum TailMetric {
    #[strum(to_string = "TTFT")]
    Ttft,
    #[strum(to_string = "TPOT")]
    Tpot,
    #[strum(to_string = "longest gap")]
    LongestGap,
}

/// The slowest 1% of the requests by one metric.
#[derive(Clone, Debug)]
pub struct Tail {
    pub metric: TailMetric,
    pub median: Nanos,
    /// The least value among the slowest requests, which is about the P99.
    pub threshold: Nanos,
    pub requests: usize,
    /// The mean time in each category: of the slowest requests, and of those around the median.
    pub slowest: BTreeMap<Category, Nanos>,
    pub typical: BTreeMap<Category, Nanos>,
    /// Whether most of the slowest requests were sent before the run's first token had come.
    pub is_opening_burst: bool,
    /// The very slowest requests, with the worst first.
    pub worst: Vec<WorstRequest>,
    /// The engine that served most of the slowest requests.
    pub engine: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct WorstRequest {
    pub engine: usize,
    pub index: u64,
    pub sent: Nanos,
    pub value: Nanos,
    /// The time over which the value was measured.
    pub interval: Interval,
    /// The category in which the request lost the most against the median request.
    pub cause: Category,
}

/// A stream with its value of a metric.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ranked {
    value: Nanos,
    engine: usize,
    nth: usize,
}

impl TailMetric {
    pub const ALL: [Self; 3] = [Self::Ttft, Self::Tpot, Self::LongestGap];

    fn of(self, stream: &Stream) -> Option<Nanos> {
        match self {
            Self::Ttft => Some(stream.ttft()),
            _ if stream.bursts.len() < 2 => None,
            Self::Tpot => Some((stream.last() - stream.first()) / later_tokens(stream)),
            Self::LongestGap => Some(stream.longest_gap()),
        }
    }

    /// A tail is long if it begins at this many times the median, and this far above it.
    fn long_tail(self) -> (f64, Nanos) {
        match self {
            Self::Ttft => (4.0, Nanos::from_millis(50)),
            Self::Tpot => (1.75, Nanos::from_millis(2)),
            Self::LongestGap => (5.0, Nanos::from_millis(200)),
        }
    }
}

fn later_tokens(stream: &Stream) -> u64 {
    stream.output.0.max(stream.events()) - 1
}

impl Tail {
    /// Ranks the successful requests of all engines. `skips_opening` leaves out the opening burst, whose
    /// slowness says more about the benchmark than about the server.
    pub fn of(
        metric: TailMetric,
        engines: &[Observations<'_>],
        skips_opening: bool,
    ) -> Option<Self> {
        let opening_ends = engines.iter().flat_map(|it| it.streams).map(Stream::first).min()?;
        let stream_of = |it: &Ranked| &engines[it.engine].streams[it.nth];
        let opens = |it: &Ranked| stream_of(it).start < opening_ends;
        let mut all = Vec::new();
        for (engine, seen) in engines.iter().enumerate() {
            let successes = seen.streams.iter().enumerate().filter(|(_, it)| it.is_success);
            all.extend(
                successes
                    .filter_map(|(nth, it)| Some(Ranked { value: metric.of(it)?, engine, nth })),
            );
        }
        all.retain(|it| !(skips_opening && opens(it)));
        if all.len() < MIN_REQUESTS {
            return None;
        }
        all.sort_unstable();
        let count = (all.len() / 100 + 1).max(MIN_SLOWEST);
        let slowest = &all[all.len() - count..];
        let typical = &all[(all.len() - count.max(MIN_TYPICAL)) / 2..][..count.max(MIN_TYPICAL)];
        let typical = mean_time(metric, engines, typical);
        let worst = |it: &Ranked| {
            let (stream, own) = (stream_of(it), mean_time(metric, engines, &[*it]));
            WorstRequest {
                engine: it.engine,
                index: stream.index,
                sent: stream.start,
                value: it.value,
                interval: measured_over(metric, stream),
                cause: excesses(&own, &typical).first().map_or(Category::Unexplained, |it| it.0),
            }
        };
        let served = |engine: &usize| slowest.iter().filter(|it| it.engine == *engine).count();
        Some(Self {
            metric,
            median: all[all.len() / 2].value,
            threshold: slowest[0].value,
            requests: count,
            slowest: mean_time(metric, engines, slowest),
            is_opening_burst: slowest.iter().filter(|it| opens(it)).count() * 2 > count
                && all.iter().filter(|it| opens(it)).count() * 2 < all.len(),
            worst: slowest.iter().rev().take(LISTED_REQUESTS).map(worst).collect(),
            engine: (0..engines.len()).max_by_key(served).unwrap_or(0),
            typical,
        })
    }

    /// Each category's share of what the slowest requests took beyond the median one, largest first.
    pub fn shares(&self) -> Vec<(Category, f64)> {
        let excesses = excesses(&self.slowest, &self.typical);
        let all: Nanos = excesses.iter().map(|(_, excess)| *excess).sum();
        excesses.into_iter().map(|(category, excess)| (category, excess.share_of(all))).collect()
    }

    pub fn is_long(&self) -> bool {
        let (factor, least) = self.metric.long_tail();
        self.threshold >= self.median.times(factor).max(self.median + least)
    }

    /// The cause that makes the tail long, if it is long, with its share.
    pub fn cause(&self) -> Option<(Cause, f64)> {
        let (is_long, excess) = (self.is_long(), self.threshold - self.median);
        match *self.shares().first().filter(|(_, share)| is_long && *share >= MIN_SHARE)? {
            (Category::Lost(Cause::Pause), _) if excess < HICCUP => None,
            (Category::Lost(cause), share) => Some((cause, share)),
            _ => None,
        }
    }
}

/// The categories in which `own` took longer than `typical`, with the largest excess first.
fn excesses(
    own: &BTreeMap<Category, Nanos>,
    typical: &BTreeMap<Category, Nanos>,
) -> Vec<(Category, Nanos)> {
    let excess = |(category, time): (&Category, &Nanos)| {
        (*category, *time - typical.get(category).copied().unwrap_or_default())
    };
    let mut all = Vec::from_iter(own.iter().map(excess).filter(|(_, it)| *it > Nanos::ZERO));
    all.sort_by_key(|(_, excess)| std::cmp::Reverse(*excess));
    all
}

fn measured_over(metric: TailMetric, stream: &Stream) -> Interval {
    let (from, until) = match metric {
        TailMetric::Ttft => (stream.start, stream.first()),
        TailMetric::Tpot => (stream.first(), stream.last()),
        TailMetric::LongestGap => {
            let part = stream.part_with_longest_gap();
            (part.first(), part.last())
        }
    };
    stream.interval(from, until - from)
}

/// The mean of the group's values of `metric`, split into categories.
fn mean_time(
    metric: TailMetric,
    engines: &[Observations<'_>],
    group: &[Ranked],
) -> BTreeMap<Category, Nanos> {
    let sampled = Vec::from_iter(group.iter().step_by(group.len().div_ceil(MAX_GROUP)));
    let mut means = BTreeMap::new();
    for Ranked { engine, nth, .. } in &sampled {
        let (seen, stream) = (&engines[*engine], &engines[*engine].streams[*nth]);
        let (Breakdown(time), phase, parts) = match metric {
            TailMetric::Ttft => (attribution::of_part(seen, *nth, stream), Phase::Ttft, 1),
            TailMetric::Tpot => {
                (attribution::of_part(seen, *nth, stream), Phase::Gaps, later_tokens(stream))
            }
            TailMetric::LongestGap => {
                (attribution::of_part(seen, *nth, &stream.part_with_longest_gap()), Phase::Gaps, 1)
            }
        };
        for (category, time) in time.into_iter().filter(|(_, time)| time.of(phase) > Nanos::ZERO) {
            *means.entry(category).or_default() += time.of(phase) / parts / sampled.len() as u64;
        }
    }
    means
}
