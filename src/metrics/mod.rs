//! The aggregator, and every formula. Only successful requests enter a figure.

mod aggregator;
mod audio;
mod audit;
mod columns;
mod confidence;
mod cost;
mod counts;
mod course;
mod cross_check;
mod distribution;
mod doubt;
mod drift;
mod energy;
mod extras;
mod figures;
mod gaps;
mod groups;
mod journal;
mod network;
#[cfg(test)]
mod network_tests;
mod notes;
mod output;
mod recent;
#[cfg(test)]
mod reply_tests;
mod rows;
mod samples;
mod server;
mod sessions;
mod shortfall;
mod steady;
#[cfg(test)]
mod steady_tests;
mod summary;
mod survival;
mod telemetry;
#[cfg(test)]
mod tests;
mod timeline;

pub use aggregator::{Aggregator, Both, Observer, Setting};
pub use audio::{AudioFigures, PcmFormat, Sound};
pub use columns::Columns;
pub use confidence::{Estimate, NORMAL_99};
pub use cost::{cost_figures, speed_per_user};
pub use course::RequestSpan;
pub use energy::read_gpu_page;
pub use figures::Figures;
pub use gaps::{gaps, longest_gap};
pub use journal::{Backoff, Journal};
pub use network::DELAYED_ACK;
pub use recent::{Glance, Recent};
pub use samples::percent_of_nines;
pub use server::{SERVER_PERIOD, read_server_page};

/// What a reply must hold to succeed, beyond what its dialect demands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modalities {
    pub text: bool,
    pub audio: bool,
}
