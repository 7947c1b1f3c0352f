//! The little that is kept of each request, in the order of the schedule.

use super::Membership;
use crate::model::{Burst, Instant, Metric, Nanos, ServerTimings, Tokens};

/// An optional span in one word.
#[derive(Clone, Copy, Debug)]
pub struct Packed(Nanos);

impl Packed {
    pub fn new(span: Option<Nanos>) -> Self {
        Self(span.unwrap_or(Nanos::MAX))
    }

    fn get(self) -> Option<Nanos> {
        Some(self.0).filter(|span| *span != Nanos::MAX)
    }
}

/// Seven words a request.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub due: Instant,
    pub end: Instant,
    pub queue_time: Packed,
    pub ttft: Packed,
    pub e2el: Packed,
    /// In nanoseconds, to seven digits; NaN when it is undefined.
    pub tpot: f32,
    pub membership: Membership,
    /// Absent when the client gave it up.
    pub is_success: Option<bool>,
}

impl Row {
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

    /// The least that its TTFT or E2EL would have been, if the client gave it up after sending it.
    pub fn lower_bound(&self, metric: Metric) -> Option<Nanos> {
        let waited = self.end - self.start().filter(|_| self.is_success.is_none())?;
        Some(self.ttft.get().filter(|_| metric == Metric::Ttft).unwrap_or(waited))
    }

    /// Absent for a failed request, and for a metric that rows do not hold.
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
#[derive(Clone, Debug)]
pub struct Ordered<T>(Vec<Option<T>>);

impl<T> Default for Ordered<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Ordered<T> {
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
