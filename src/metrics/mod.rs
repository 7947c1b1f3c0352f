//! The aggregator, and every formula. Only successful requests enter a figure.

mod aggregator;
mod audio;
mod audit;
mod confidence;
mod counts;
mod course;
mod cross_check;
mod distribution;
mod doubt;
mod extras;
mod figures;
mod gaps;
mod groups;
mod output;
#[cfg(test)]
mod reply_tests;
mod result;
mod rows;
mod samples;
mod server;
mod steady;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;

pub use aggregator::{Aggregator, Both, Observer, Setting};
pub use audio::{AudioFigures, PcmFormat, Sound};
pub use audit::{Audit, Cause, Clock};
pub use confidence::{Estimate, NORMAL_99};
pub use counts::Counts;
pub use course::{Moment, RequestSpan};
pub use cross_check::{CrossCheck, Discord};
pub use distribution::Distribution;
pub use doubt::Scope;
pub use figures::Figures;
pub use gaps::gaps;
pub use groups::{Group, GroupKey};
pub use output::CountSource;
pub use result::{Rank, RunResult, Stop};
pub use samples::{Samples, Tail, percent_of_nines};
pub use server::{Gauge, ServerFigures, ServerWatch, Speculation};
pub use steady::Steady;
pub use summary::Summary;

/// What a reply must hold to succeed, beyond what its dialect demands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modalities {
    pub text: bool,
    pub audio: bool,
}
