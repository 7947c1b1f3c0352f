//! The requests and gaps that a run's page draws: a random sample, and the worst of each stretch of time.
//!
//! The memory does not grow with the run, and the choice does not depend on the order of the records, so
//! a page from a record file equals the run's own.

mod stretches;

use std::collections::BTreeMap;

use self::stretches::{Stretch, Stretches};
use super::metric::Metric;
use super::request::RequestFigures;
use crate::record::{FailureClass, Instant, Nanos, Record, Tokens, digest};

const SAMPLED_REQUESTS: usize = 400;
const SAMPLED_OF_EACH_FAILURE: usize = 40;
/// How many of the slowest requests are kept for each of [`RANKED`].
const SLOWEST_REQUESTS: usize = 20;
/// ITL stands for a request's longest gap.
const RANKED: [Metric; 4] = [Metric::Ttft, Metric::Tpot, Metric::Itl, Metric::E2el];

/// One request. Its instants count from the start of the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RequestOutline {
    pub index: u64,
    pub target: u8,
    pub class: u8,
    pub due: Nanos,
    /// For a request that was never sent, this is its end.
    pub start: Nanos,
    pub end: Nanos,
    pub ttft: Option<Nanos>,
    pub tpot: Option<Nanos>,
    pub e2el: Option<Nanos>,
    pub longest_gap: Option<Gap>,
    pub input: Tokens,
    pub output: Tokens,
    pub is_success: bool,
    pub failure: Option<FailureClass>,
}

/// A wait between two token events. Longer gaps sort higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    pub length: Nanos,
    pub start: Nanos,
    pub request: u64,
}

/// The gaps that began in one stretch of time.
#[derive(Clone, Copy, Debug, Default)]
pub struct GapStretch {
    pub longest: Option<Gap>,
    sum: Nanos,
    count: u64,
}

/// For each of [`RANKED`], the slowest request that started in one stretch of time.
#[derive(Clone, Debug, Default)]
struct SlowestOfStretch([Option<RequestOutline>; RANKED.len()]);

/// The requests with the highest keys. A request's index breaks ties.
#[derive(Clone, Debug, Default)]
struct Highest(BTreeMap<(u64, u64), RequestOutline>);

#[derive(Clone, Debug, Default)]
pub struct Highlights {
    sample: Highest,
    failures: BTreeMap<FailureClass, Highest>,
    slowest: [Highest; RANKED.len()],
    slowest_by_stretch: Stretches<SlowestOfStretch>,
    pub gaps: Stretches<GapStretch>,
}

impl Highlights {
    /// `origin` is the start of the run.
    pub fn add(&mut self, record: &Record, figures: &RequestFigures, origin: Instant) {
        let is_success = record.outcome.is_success();
        let request = RequestOutline {
            index: record.index,
            target: record.tags.target,
            class: record.tags.class,
            due: record.sending.due - origin,
            start: record.sending.start.unwrap_or(record.end) - origin,
            end: record.end - origin,
            ttft: figures.ttft,
            tpot: figures.tpot,
            e2el: figures.e2el,
            longest_gap: if is_success { self.add_gaps(record, origin) } else { None },
            input: figures.input,
            output: figures.output,
            is_success,
            failure: record.outcome.failure().map(|failure| failure.class),
        };
        // Every nth request would fall in step with servers, classes and turns that take turns.
        let lot = digest(record.index);
        self.sample.offer(lot, &request, SAMPLED_REQUESTS);
        if let Some(class) = request.failure {
            self.failures.entry(class).or_default().offer(lot, &request, SAMPLED_OF_EACH_FAILURE);
        }
        for (slowest, metric) in self.slowest.iter_mut().zip(RANKED) {
            if let Some(latency) = request.latency(metric) {
                slowest.offer(latency.0, &request, SLOWEST_REQUESTS);
            }
        }
        self.slowest_by_stretch.at(request.start).offer(&request);
    }

    /// Returns the reply's longest gap.
    fn add_gaps(&mut self, record: &Record, origin: Instant) -> Option<Gap> {
        let mut longest = None;
        for [before, after] in record.reply.bursts.array_windows() {
            if after.opens_sequence {
                continue;
            }
            let (start, length) = (before.stamp.at - origin, after.stamp.at - before.stamp.at);
            let gap = Some(Gap { length, start, request: record.index });
            let own = GapStretch { longest: gap, sum: length, count: after.events.into() };
            self.gaps.at(start).absorb(own);
            longest = longest.max(gap);
        }
        longest
    }

    /// A random sample of all requests, which is all of them in a small run.
    pub fn sample(&self) -> impl Iterator<Item = &RequestOutline> {
        self.sample.0.values()
    }

    /// Some requests for each way of failing.
    pub fn failures(&self) -> impl Iterator<Item = &RequestOutline> {
        self.failures.values().flat_map(|class| class.0.values())
    }

    /// The slowest requests of the run, with the slowest first.
    pub fn slowest(&self, metric: Metric) -> impl Iterator<Item = &RequestOutline> {
        let own = RANKED.iter().zip(&self.slowest).filter(move |(ranked, _)| **ranked == metric);
        own.flat_map(|(_, slowest)| slowest.0.values().rev())
    }

    /// The slowest request of each stretch of time.
    pub fn slowest_by_stretch(&self, metric: Metric) -> impl Iterator<Item = &RequestOutline> {
        let nth = RANKED.iter().position(|ranked| *ranked == metric);
        self.slowest_by_stretch.iter().filter_map(move |(_, stretch)| stretch.0[nth?].as_ref())
    }
}

impl RequestOutline {
    pub fn was_given_up(&self) -> bool {
        !self.is_success && self.failure.is_none()
    }

    /// One of [`RANKED`]. As in the run's figures, only a success has latencies.
    pub fn latency(&self, metric: Metric) -> Option<Nanos> {
        let latency = match metric {
            Metric::Ttft => self.ttft,
            Metric::Tpot => self.tpot,
            Metric::Itl => self.longest_gap.map(|gap| gap.length),
            Metric::E2el => self.e2el,
            _ => None,
        };
        latency.filter(|_| self.is_success)
    }
}

impl GapStretch {
    pub fn mean(&self) -> Option<Nanos> {
        (self.count > 0).then(|| self.sum / self.count)
    }
}

impl Stretch for GapStretch {
    #[inline]
    fn absorb(&mut self, next: Self) {
        self.longest = self.longest.max(next.longest);
        (self.sum, self.count) = (self.sum + next.sum, self.count + next.count);
    }
}

impl SlowestOfStretch {
    fn offer(&mut self, request: &RequestOutline) {
        for (slowest, metric) in self.0.iter_mut().zip(RANKED) {
            let key = |it: &RequestOutline| Some((it.latency(metric)?, it.index));
            if key(request) > slowest.as_ref().and_then(key) {
                *slowest = Some(*request);
            }
        }
    }
}

impl Stretch for SlowestOfStretch {
    fn absorb(&mut self, next: Self) {
        next.0.iter().flatten().for_each(|request| self.offer(request));
    }
}

impl Highest {
    fn offer(&mut self, key: u64, request: &RequestOutline, most: usize) {
        let key = (key, request.index);
        if self.0.len() < most || self.0.keys().next() < Some(&key) {
            self.0.insert(key, *request);
        }
        if self.0.len() > most {
            self.0.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::tests::fixtures::{ms, request, summarise};

    #[test]
    fn a_long_run_keeps_its_worst_moment_and_a_lesser_one_elsewhere() {
        let record = |nth: u64| match nth {
            9000..9100 => request(nth * 10, [900, 910, 920], Some(3)),
            123 => request(nth * 10, [300, 310, 777], Some(3)),
            _ => request(nth * 10, [50, 60, 70], Some(3)),
        };
        let highlights = summarise((0..10_000).map(record).collect()).highlights;
        assert_eq!(highlights.sample().count(), SAMPLED_REQUESTS);
        assert!(highlights.slowest(Metric::Ttft).all(|it| it.ttft == Some(ms(900))));
        assert!(highlights.slowest_by_stretch(Metric::Ttft).any(|it| it.index == 123));
        let longest = highlights.gaps.iter().filter_map(|(_, it)| it.longest).max();
        assert_eq!(longest, Some(Gap { length: ms(467), start: ms(1540), request: 123 }));
        assert_eq!(highlights.gaps.iter().last().unwrap().1.mean(), Some(ms(10)));
    }
}
