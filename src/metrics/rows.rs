//! What is kept of each request until the run ends, and the figures that need all requests at once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::groups::Membership;
use super::latency::{Distribution, Latencies, Samples};
use super::metric::Metric;
use super::request::RequestFigures;
use crate::net::Secrets;
use crate::record::{Burst, Instant, Nanos, Outcome, Record, Reply, ServerTimings, Tokens};

/// A P99 gets a note if it would be over this many times as high with the requests that were given
/// up.
const NOTABLY_LOW: f64 = 1.1;

/// An `Option<Nanos>` in 8 bytes instead of 16.
#[derive(Clone, Copy, Debug)]
pub struct OptionalNanos(Nanos);

impl OptionalNanos {
    pub fn new(span: Option<Nanos>) -> Self {
        Self(span.unwrap_or(Nanos::MAX))
    }

    fn get(self) -> Option<Nanos> {
        Some(self.0).filter(|span| *span != Nanos::MAX)
    }
}

/// The times of one request. A run keeps one for every request, so it is held to 56 bytes.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub due: Instant,
    pub end: Instant,
    pub queue_time: OptionalNanos,
    pub ttft: OptionalNanos,
    pub e2el: OptionalNanos,
    /// TPOT in nanoseconds, to seven digits. It is NaN where TPOT is undefined.
    pub tpot: f32,
    pub membership: Membership,
    /// Whether the request succeeded, or `None` if the client gave it up.
    pub is_success: Option<bool>,
}

const _: () = assert!(size_of::<Option<Row>>() <= 56);

impl Row {
    pub(super) fn new(record: &Record, figures: &RequestFigures, membership: Membership) -> Self {
        Self {
            due: record.sending.due,
            end: record.end,
            queue_time: OptionalNanos::new(figures.queue_time),
            ttft: OptionalNanos::new(figures.ttft),
            e2el: OptionalNanos::new(figures.e2el),
            tpot: figures.tpot.map_or(f32::NAN, |tpot| tpot.0 as f32),
            membership,
            is_success: (!record.outcome.was_given_up()).then(|| record.outcome.is_success()),
        }
    }

    pub fn succeeded(&self) -> bool {
        self.is_success == Some(true)
    }

    pub fn failed(&self) -> bool {
        self.is_success == Some(false)
    }

    /// When the request was sent, if it ever was.
    pub fn start(&self) -> Option<Instant> {
        Some(self.due + self.queue_time.get()?)
    }

    pub fn queue_time(&self) -> Option<Nanos> {
        self.queue_time.get()
    }

    /// For a request that the client gave up after sending it, the least that its TTFT or E2EL
    /// would have been.
    pub fn lower_bound(&self, metric: Metric) -> Option<Nanos> {
        let waited = self.end - self.start().filter(|_| self.is_success.is_none())?;
        Some(self.ttft.get().filter(|_| metric == Metric::Ttft).unwrap_or(waited))
    }

    /// The request's value of `metric`. It is `None` unless the request succeeded and rows hold
    /// that metric.
    pub fn sample(&self, metric: Metric) -> Option<Nanos> {
        if !self.succeeded() {
            return None;
        }
        let (queue_time, ttft, e2el) = (self.queue_time.get(), self.ttft.get(), self.e2el.get());
        match metric {
            Metric::Ttft => ttft,
            Metric::Tpot => (!self.tpot.is_nan()).then_some(Nanos(self.tpot as u64)),
            Metric::E2el => e2el,
            Metric::TtftFromSchedule => Some(queue_time? + ttft?),
            Metric::E2elFromSchedule | Metric::E2elIncludingClientQueue => {
                Some(queue_time? + e2el?)
            }
            Metric::ClientQueueTime => queue_time,
            _ => None,
        }
    }
}

/// What a detailed result adds for one request. One that did not succeed has only its input length
/// and its error.
#[derive(Clone, Debug, Default)]
pub struct Detail {
    pub input: Tokens,
    pub output: Tokens,
    pub bursts: Vec<Burst>,
    pub server_timings: ServerTimings,
    pub text: String,
    pub error: String,
}

impl Detail {
    pub(super) fn new(record: Record, figures: &RequestFigures, secrets: &Secrets) -> Self {
        let (input, output) = (figures.input, figures.output);
        let error = match record.outcome {
            Outcome::Success => {
                let Reply { answer, mut bursts, server_timings, .. } = record.reply;
                let text = secrets.clean_text(answer.unescape());
                bursts.shrink_to_fit();
                return Self { input, output, bursts, server_timings, text, error: String::new() };
            }
            Outcome::Failure(failure) => failure.to_string(),
            Outcome::Interrupted | Outcome::Cut => "interrupted: the run was stopped".to_owned(),
            Outcome::Cancelled => "cancelled: closed by --cancel-share".to_owned(),
        };
        Self { input, error, ..Self::default() }
    }
}

/// A list whose items arrive in any order, each with its index, or *place*. Places that were never
/// filled are skipped.
#[derive(Clone, Debug)]
pub struct SparseVec<T>(Vec<Option<T>>);

impl<T> Default for SparseVec<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> SparseVec<T> {
    pub fn insert(&mut self, index: u64, item: T) {
        let index = index as usize;
        if self.0.len() <= index {
            self.0.resize_with(index + 1, || None);
        }
        self.0[index] = Some(item);
    }

    pub fn get(&self, place: u64) -> Option<&T> {
        self.0.get(place as usize)?.as_ref()
    }

    /// The number of places, filled or not.
    pub fn places(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn with_places(&self) -> impl Iterator<Item = (u64, &T)> {
        (0..).zip(&self.0).filter_map(|(place, item)| Some((place, item.as_ref()?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }
}

/// A P99 that is too low, because the slowest requests were cancelled or interrupted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CutTail {
    pub metric: Metric,
    /// The P99 of the successful requests.
    pub reported: Nanos,
    /// The P99 if each request that was given up had been served at the moment when it was given
    /// up.
    pub at_least: Nanos,
}

impl SparseVec<Row> {
    pub(super) fn samples(&self, metric: Metric) -> Samples {
        Samples::listed(self.iter().filter_map(|row| row.sample(metric)))
    }

    /// The latencies of the requests that `is_member` picks.
    pub(super) fn latencies_of(
        &self,
        is_member: impl Fn(&Row) -> bool,
        percents: &[f64],
    ) -> Latencies {
        let distribution = |metric| {
            let samples =
                self.iter().filter(|row| is_member(row)).filter_map(|row| row.sample(metric));
            (metric, Distribution::exact(samples, percents))
        };
        [Metric::Ttft, Metric::Tpot, Metric::E2el].map(distribution).into()
    }

    /// The first request of each prompt or session.
    pub(super) fn openers(&self) -> impl Iterator<Item = &Row> {
        self.iter().filter(|row| row.membership.opens_sample)
    }

    /// The prompts or sessions that started per second, from `origin` up to the last start.
    pub(super) fn achieved_rate(&self, origin: Instant) -> Option<f64> {
        let starts = || self.openers().filter_map(Row::start);
        (starts().max()? - origin).rate_of(starts().count() as f64)
    }

    /// Finds a P99 of TTFT or E2EL that is notably too low. Only successes enter a latency, so
    /// giving up slow requests shortens its tail.
    pub(super) fn cut_tail(&self) -> Option<CutTail> {
        self.iter().find(|row| row.lower_bound(Metric::E2el).is_some())?;
        [Metric::Ttft, Metric::E2el].into_iter().find_map(|metric| {
            let reported = self.samples(metric).percentile(99.0)?;
            let all = self.iter().filter_map(|row| row.sample(metric).or(row.lower_bound(metric)));
            let at_least = Samples::listed(all).percentile(99.0)?;
            (at_least > reported.times(NOTABLY_LOW)).then_some(CutTail {
                metric,
                reported,
                at_least,
            })
        })
    }

    /// The most requests that were on the wire at one instant.
    pub(super) fn peak_concurrency(&self) -> u64 {
        let row = |at: u32| self.get(at.into());
        // Sorting 32-bit indexes instead of times keeps this to 4 bytes a request.
        let mut by_start: Vec<_> = (0..u32::try_from(self.places()).unwrap_or(u32::MAX)).collect();
        by_start.sort_unstable_by_key(|&at| row(at).and_then(Row::start));
        let mut ends = BinaryHeap::new();
        let in_flight = by_start.into_iter().filter_map(|at| {
            let (start, end) = (row(at)?.start()?, row(at)?.end);
            while ends.peek().is_some_and(|Reverse(end)| *end <= start) {
                ends.pop();
            }
            ends.push(Reverse(end));
            Some(ends.len() as u64)
        });
        in_flight.max().unwrap_or(0)
    }
}
