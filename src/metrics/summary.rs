//! All that a run found.

use super::rows::{Detail, Ordered, Row};
use super::{Audit, Counts, Distribution, Metric};
use crate::units::{Nanos, Tokens};

#[derive(Debug)]
pub struct Summary {
    pub counts: Counts,
    /// From the schedule's start until the last request ended.
    pub duration: Nanos,
    /// Requests that met the goodput limits, if there are any.
    pub good_requests: Option<u64>,
    /// Requests started per second, up to the last start.
    pub achieved_rate: Option<f64>,
    /// The most output tokens that arrived in one second.
    pub peak_output: Option<Tokens>,
    pub peak_concurrency: u64,
    /// The latencies to report, in order.
    pub latencies: Vec<(Metric, Distribution)>,
    pub connect: Distribution,
    pub tls_handshake: Distribution,
    pub audit: Audit,
    pub rows: Ordered<Row>,
    /// Empty unless details were asked for.
    pub details: Ordered<Detail>,
}

impl Summary {
    pub fn request_throughput(&self) -> Option<f64> {
        self.per_second(self.counts.completed)
    }

    pub fn request_goodput(&self) -> Option<f64> {
        self.per_second(self.good_requests?)
    }

    pub fn output_throughput(&self) -> Option<f64> {
        self.per_second(self.counts.output_tokens.0)
    }

    pub fn total_token_throughput(&self) -> Option<f64> {
        self.per_second((self.counts.input_tokens + self.counts.output_tokens).0)
    }

    pub fn tokens_per_event(&self) -> Option<f64> {
        let events = self.counts.token_events;
        (events > 0).then(|| self.counts.output_tokens.as_f64() / events as f64)
    }

    /// Whether a notable share of token events reached the client together with another.
    pub fn is_bunched(&self) -> bool {
        self.audit.bunched_events * 10 > self.counts.token_events
    }

    pub fn connections_opened(&self) -> u64 {
        self.connect.samples
    }

    fn per_second(&self, count: u64) -> Option<f64> {
        (self.duration > Nanos::ZERO).then(|| count as f64 / self.duration.as_secs_f64())
    }
}
