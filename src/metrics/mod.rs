//! The aggregator, and every formula. Only successful requests enter a figure.

mod aggregator;
mod audio;
mod audit;
mod columns;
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
mod network;
#[cfg(test)]
mod network_tests;
mod notes;
mod output;
#[cfg(test)]
mod reply_tests;
mod rows;
mod samples;
mod server;
mod sessions;
mod steady;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;

pub use aggregator::{Aggregator, Both, Observer, Setting};
pub use audio::{AudioFigures, PcmFormat, Sound};
pub use columns::Columns;
pub use confidence::{Estimate, NORMAL_99};
pub use course::RequestSpan;
pub use figures::Figures;
pub use gaps::gaps;
pub use network::DELAYED_ACK;
pub use samples::percent_of_nines;
pub use server::ServerWatch;

/// What a reply must hold to succeed, beyond what its dialect demands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modalities {
    pub text: bool,
    pub audio: bool,
}
