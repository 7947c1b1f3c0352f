//! The load that a run really put on the server, which can be less than its settings ask for.
//! A load that was never reached says nothing about saturation.

use crate::metrics::{Facts, Figure, Metric, RunResult, Shortfall, Statistic, Total};

/// A load that is higher by this factor must bring more throughput, unless the server is saturated.
const CLEAR_RISE: f64 = 1.3;
/// A saturated server then holds more requests at once, by this factor at least.
const FULLER: f64 = 1.15;
/// A rate counts as reached if this share of it was sent on time.
const NEARLY_ALL: f64 = 0.9;

/// Whether `samples` prompts or sessions are too few to fill the slots of a closed loop.
fn are_too_few(samples: u64, facts: &Facts) -> bool {
    !facts.is_scheduled() && facts.max_concurrency.is_some_and(|slots| samples < slots as u64)
}

/// Whether a closed loop of `samples` prompts or sessions never had as many in flight as it should.
pub fn is_underfilled(result: &RunResult, samples: u64) -> bool {
    are_too_few(samples, &result.facts)
        || matches!(result.shortfall(), Some(Shortfall::Concurrency { .. }))
}

/// What a run asked of the server, as far as its result shows.
#[derive(Clone, Copy)]
pub struct RealLoad {
    /// Samples per second under a schedule. In a closed loop, the samples under way at once.
    offered: f64,
    /// The mean number of requests at the server, by Little's law.
    in_flight: Option<f64>,
    /// The load came up to what the settings asked for.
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
            // The load is the mean size of a wave: 16 requests make two waves of 8, even at a limit of 12.
            let slots = facts.max_concurrency.map_or(samples, |slots| slots as u64);
            let offered = samples as f64 / samples.div_ceil(slots.max(1)).max(1) as f64;
            let is_as_asked = is_full && !are_too_few(samples, facts);
            return Self { offered, in_flight, is_as_asked };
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

    /// Whether this load is so far above `lower` that a server with room would have served more.
    pub fn is_well_above(self, lower: Self) -> bool {
        self.offered >= CLEAR_RISE * lower.offered && self.is_fuller_than(lower) != Some(false)
    }

    /// Whether the server held markedly more requests at once, if both results show that.
    pub fn is_fuller_than(self, lower: Self) -> Option<bool> {
        Some(self.in_flight? >= FULLER * lower.in_flight?)
    }
}
