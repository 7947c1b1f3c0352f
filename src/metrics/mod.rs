//! The aggregator, and every formula. Only successful requests enter a figure.

mod aggregator;
mod audit;
mod counts;
mod distribution;
mod figures;
mod gaps;
mod rows;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;

pub use aggregator::{Aggregator, Observer, Setting};
pub use audit::{Audit, Cause, Clock};
pub use counts::Counts;
pub use distribution::Distribution;
pub use figures::{CountSource, Figures};
pub use gaps::gaps;
pub use summary::Summary;

use crate::units::Nanos;

/// A latency whose distribution can be reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    Ttft,
    FirstAnswer,
    Tpot,
    Itl,
    E2el,
    TtftFromSchedule,
    E2elFromSchedule,
    ClientQueueTime,
    E2elIncludingClientQueue,
}

impl Metric {
    pub const ALL: [Self; 9] = [
        Self::Ttft,
        Self::FirstAnswer,
        Self::Tpot,
        Self::Itl,
        Self::E2el,
        Self::TtftFromSchedule,
        Self::E2elFromSchedule,
        Self::ClientQueueTime,
        Self::E2elIncludingClientQueue,
    ];

    /// Its name in flags and JSON keys.
    pub fn key(self) -> &'static str {
        match self {
            Self::Ttft => "ttft",
            Self::FirstAnswer => "first_answer",
            Self::Tpot => "tpot",
            Self::Itl => "itl",
            Self::E2el => "e2el",
            Self::TtftFromSchedule => "ttft_from_schedule",
            Self::E2elFromSchedule => "e2el_from_schedule",
            Self::ClientQueueTime => "client_queue_time",
            Self::E2elIncludingClientQueue => "e2el_including_client_queue",
        }
    }

    pub fn named(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|metric| metric.key() == key)
    }
}

/// The limits that a request must meet to count towards goodput.
#[derive(Clone, Copy, Debug, Default)]
pub struct GoodputLimits {
    pub ttft: Option<Nanos>,
    pub tpot: Option<Nanos>,
    pub e2el: Option<Nanos>,
}

/// Which figures the user asked for.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub metrics: Vec<Metric>,
    pub percentiles: Vec<f64>,
    pub goodput: Option<GoodputLimits>,
}
