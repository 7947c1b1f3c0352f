//! The aggregator, and every formula. Only successful requests enter a figure.

mod aggregator;
mod audio;
mod audit;
mod counts;
mod distribution;
mod extras;
mod figures;
mod gaps;
mod groups;
mod metric;
mod rows;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;

pub use aggregator::{Aggregator, Observer, Setting};
pub use audio::PcmFormat;
pub use audit::{Audit, Cause, Clock};
pub use counts::Counts;
pub use distribution::Distribution;
pub use figures::{CountSource, Figures};
pub use gaps::gaps;
pub use groups::{Group, GroupKey};
pub use metric::{Metric, Unit};
pub use summary::Summary;

use crate::units::Nanos;

/// What a reply must hold to succeed, beyond what its dialect demands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modalities {
    pub text: bool,
    pub audio: bool,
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
    /// Other tools' names that were used for some of them, under which the result repeats them.
    pub aliases: Vec<(&'static str, Metric)>,
    pub percentiles: Vec<f64>,
    pub goodput: Option<GoodputLimits>,
}
