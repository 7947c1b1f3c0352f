//! The little that is kept of each request, in the order of the schedule.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Samples;
use super::figures::Figures;
use super::groups::Membership;
use crate::model::{Burst, Instant, Metric, Nanos, Record, ServerTimings, Tokens};

/// An optional span in one word.
#[derive(Clone, Copy, Debug)]
struct Packed(Nanos);

impl Packed {
    fn new(span: Option<Nanos>) -> Self {
        Self(span.unwrap_or(Nanos::MAX))
    }

    fn get(self) -> Option<Nanos> {
        Some(self.0).filter(|span| *span != Nanos::MAX)
    }
}

/// Six words a request.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    due: Instant,
    end: Instant,
    queue_time: Packed,
    ttft: Packed,
    e2el: Packed,
    /// In nanoseconds, to seven digits; NaN when it is undefined.
    tpot: f32,
    pub(super) membership: Membership,
    /// Absent when the client gave it up.
    is_success: Option<bool>,
}

impl Row {
    pub(super) fn new(record: &Record, figures: &Figures) -> Self {
        Self {
            due: record.sending.due,
            end: record.end,
            queue_time: Packed::new(figures.queue_time),
            ttft: Packed::new(figures.ttft),
            e2el: Packed::new(figures.e2el),
            tpot: figures.tpot.map_or(f32::NAN, |tpot| tpot.0 as f32),
            membership: Membership::of(record.tags),
            is_success: (!record.outcome.was_given_up()).then(|| record.outcome.is_success()),
        }
    }

    pub fn succeeded(&self) -> bool {
        self.is_success == Some(true)
    }

    pub fn failed(&self) -> bool {
        self.is_success == Some(false)
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn end(&self) -> Instant {
        self.end
    }

    pub fn start(&self) -> Option<Instant> {
        Some(self.due + self.queue_time.get()?)
    }

    pub fn queue_time(&self) -> Option<Nanos> {
        self.queue_time.get()
    }

    /// Absent for a failed request, and for a metric that rows do not hold.
    pub fn sample(&self, metric: Metric) -> Option<Nanos> {
        let queue_time = self.queue_time.get().filter(|_| self.succeeded())?;
        let (ttft, e2el) = (self.ttft.get(), self.e2el.get());
        match metric {
            Metric::Ttft => ttft,
            Metric::Tpot => (!self.tpot.is_nan()).then_some(Nanos(self.tpot as u64)),
            Metric::E2el => e2el,
            Metric::TtftFromSchedule => Some(queue_time + ttft?),
            Metric::E2elFromSchedule | Metric::E2elIncludingClientQueue => Some(queue_time + e2el?),
            Metric::ClientQueueTime => Some(queue_time),
            _ => None,
        }
    }
}

/// What a detailed result adds. A failed request has only its input length and its error.
#[derive(Clone, Debug, Default)]
pub struct Detail {
    pub input: Tokens,
    pub output: Tokens,
    pub bursts: Vec<Burst>,
    pub server_timings: ServerTimings,
    pub text: String,
    pub error: String,
}

/// Items that arrive in any order, each with its place.
#[derive(Debug)]
pub struct Ordered<T>(Vec<Option<T>>);

impl<T> Default for Ordered<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Ordered<T> {
    pub(super) fn insert(&mut self, index: u64, item: T) {
        let index = index as usize;
        if self.0.len() <= index {
            self.0.resize_with(index + 1, || None);
        }
        self.0[index] = Some(item);
    }

    pub(super) fn get(&self, place: u64) -> Option<&T> {
        self.0.get(place as usize)?.as_ref()
    }

    pub(super) fn with_places(&self) -> impl Iterator<Item = (u64, &T)> {
        (0..).zip(&self.0).filter_map(|(place, item)| Some((place, item.as_ref()?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }
}

impl Ordered<Row> {
    pub(super) fn samples(&self, metric: Metric) -> Samples {
        Samples::listed(self.iter().filter_map(|row| row.sample(metric)))
    }

    /// The most requests that were on the wire at one instant.
    pub(super) fn peak_concurrency(&self) -> u64 {
        let row = |at: u32| self.0[at as usize].as_ref();
        // Sorting positions, and not times, keeps this to half a word a request.
        let mut by_start: Vec<_> = (0..u32::try_from(self.0.len()).unwrap_or(u32::MAX)).collect();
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
