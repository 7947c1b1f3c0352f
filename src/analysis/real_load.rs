//! The load that a run really put on the server, which can be less than its settings ask for.
//! A load that was never reached says nothing about saturation.

use crate::metrics::{Facts, Figure, Metric, RunResult, Shortfall, Statistic, Total};

/// This many times the load must bring more throughput, unless the server is full.
const TELLING_RISE: f64 = 1.3;
/// A full server has more requests in flight at such a load, by this factor at least.
const FULLER: f64 = 1.15;
/// A rate counts as reached if this share of it was sent on time.
const NEARLY_ALL: f64 = 0.9;

impl Facts {
    /// Whether so many prompts or sessions are too few to fill the slots of a closed loop.
    pub fn is_underfilled_by(&self, samples: u64) -> bool {
        !self.is_scheduled() && self.max_concurrency.is_some_and(|slots| samples < slots as u64)
    }
}

/// Whether the audit found that a closed loop never had as many requests in flight as it should.
pub fn has_unused_slots(result: &RunResult) -> bool {
    matches!(result.shortfall(), Some(Shortfall::Concurrency { .. }))
}

/// What a run asked of the server, as far as its result shows.
#[derive(Clone, Copy)]
pub struct RealLoad {
    /// Samples per second under a schedule. In a closed loop, the samples under way at once.
    offered: f64,
    /// The mean number of requests at the server, by Little's law.
    in_flight: Option<f64>,
    pub is_as_asked: bool,
}

impl RealLoad {
    pub fn of(result: &RunResult) -> Self {
        let (facts, samples) = (&result.facts, result.counts().samples);
        let mean = |metric| result.figure(Figure::Of(metric, Statistic::Mean)).map(|ms| ms / 1e3);
        let in_flight = result.total(Total::RequestThroughput).zip(mean(Metric::E2el));
        let in_flight = in_flight.map(|(rate, latency)| rate * latency);
        let is_full = result.shortfall().is_none();
        let Some(rate) = facts.pace.mean_rate() else {
            // 16 requests take two waves at a concurrency of 8, and still two at 12.
            let slots = facts.max_concurrency.map_or(samples, |slots| slots as u64);
            let offered = samples as f64 / samples.div_ceil(slots.max(1)).max(1) as f64;
            return Self {
                offered,
                in_flight,
                is_as_asked: is_full && !facts.is_underfilled_by(samples),
            };
        };
        // A client's queue that grows steadily delays the last sample by twice its mean wait.
        let queued = mean(Metric::E2elFromSchedule).zip(mean(Metric::E2el));
        let delay = queued.map_or(0.0, |(whole, own)| 2.0 * (whole - own).max(0.0));
        let planned = (samples + result.unsent()) as f64 / rate.0;
        let sent_in_time =
            samples as f64 / if result.unsent() > 0 { planned } else { planned + delay };
        let offered = if sent_in_time.is_finite() { sent_in_time } else { rate.0 };
        Self { offered, in_flight, is_as_asked: is_full && offered >= NEARLY_ALL * rate.0 }
    }

    /// Whether it is so much more than `lower` that a server with room would have served more.
    pub fn is_well_above(self, lower: Self) -> bool {
        self.offered >= TELLING_RISE * lower.offered && self.is_fuller_than(lower) != Some(false)
    }

    /// Whether the server held markedly more requests at once, if both results show that.
    pub fn is_fuller_than(self, lower: Self) -> Option<bool> {
        Some(self.in_flight? >= FULLER * lower.in_flight?)
    }
}
