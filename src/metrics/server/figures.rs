//! The server's own account of a run.

use crate::metrics::figure::Total;
use crate::record::Nanos;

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
    pub acceptance_percent: Option<f64>,
    pub acceptance_length: f64,
    /// Only vLLM and llama.cpp count these.
    pub drafts: Option<Drafts>,
    /// Those of its figures that are means of a gauge's readings.
    pub approximate: Vec<Total>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Drafts {
    pub count: u64,
    pub tokens: u64,
    pub accepted_tokens: u64,
    pub accepted_by_position: Vec<f64>,
}

impl Speculation {
    pub fn totals(&self) -> impl Iterator<Item = (Total, f64)> {
        let rate = self.acceptance_percent.map(|rate| (Total::SpecDecodeAcceptanceRate, rate));
        let counts = self.drafts.iter().flat_map(|drafts| {
            [
                (Total::SpecDecodeNumDrafts, drafts.count as f64),
                (Total::SpecDecodeDraftTokens, drafts.tokens as f64),
                (Total::SpecDecodeAcceptedTokens, drafts.accepted_tokens as f64),
            ]
        });
        let length = (Total::SpecDecodeAcceptanceLength, self.acceptance_length);
        rate.into_iter().chain([length]).chain(counts)
    }
}
