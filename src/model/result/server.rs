//! The server's own account of a run.

use crate::model::{Nanos, Total};

/// Each figure is absent unless the server has the metrics for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServerFigures {
    /// Taken during the run.
    pub samples: u64,
    pub waiting: Option<Gauge>,
    pub running: Option<Gauge>,
    pub cache_usage: Option<Gauge>,
    pub prefix_hit_share: Option<f64>,
    pub preemptions: Option<u64>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub mean_queue_time: Option<Nanos>,
    pub mean_ttft: Option<Nanos>,
    pub mean_e2el: Option<Nanos>,
    pub speculation: Option<Speculation>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauge {
    pub mean: f64,
    pub max: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Speculation {
    pub drafts: u64,
    pub draft_tokens: u64,
    pub accepted_tokens: u64,
    pub acceptance_percent: f64,
    pub acceptance_length: f64,
    pub accepted_by_position: Vec<f64>,
}

impl Speculation {
    pub fn totals(&self) -> [(Total, f64); 5] {
        [
            (Total::SpecDecodeAcceptanceRate, self.acceptance_percent),
            (Total::SpecDecodeAcceptanceLength, self.acceptance_length),
            (Total::SpecDecodeNumDrafts, self.drafts as f64),
            (Total::SpecDecodeDraftTokens, self.draft_tokens as f64),
            (Total::SpecDecodeAcceptedTokens, self.accepted_tokens as f64),
        ]
    }
}
