//! All that a run found.

use std::collections::BTreeMap;

use super::rows::{Detail, Ordered, Row};
use super::timeline::Timeline;
use super::{Audit, Counts, Distribution, Group, GroupKey, Samples, Steady, Tail};
use crate::model::{Instant, Metric, Nanos, Tokens};

#[derive(Debug)]
pub struct Summary {
    pub origin: Instant,
    pub counts: Counts,
    /// From the schedule's start until the last request ended.
    pub duration: Nanos,
    /// Requests that met the goodput limits, if there are any.
    pub good_requests: Option<u64>,
    /// The same, with TTFT and E2EL counted from when each was due.
    pub good_requests_from_schedule: Option<u64>,
    /// Requests started per second, up to the last start.
    pub achieved_rate: Option<f64>,
    /// The most output tokens that arrived in one second.
    pub peak_output: Option<Tokens>,
    pub peak_concurrency: u64,
    /// The latencies to report, in order.
    pub latencies: Vec<(Metric, Distribution)>,
    /// The intervals of their percentiles.
    pub tails: BTreeMap<Metric, Vec<Tail>>,
    pub steady: Option<Steady>,
    /// The other metrics to report, each in its unit.
    pub extras: Vec<(Metric, Distribution<f64>)>,
    pub decode_speed: Distribution<f64>,
    pub groups: BTreeMap<GroupKey, Group>,
    pub connect: Distribution,
    pub tls_handshake: Distribution,
    pub audit: Audit,
    pub rows: Ordered<Row>,
    /// Empty unless details were asked for.
    pub details: Ordered<Detail>,
    pub(super) gaps: Samples,
    pub(super) timeline: Timeline,
}

impl Summary {
    /// Empty for first answers, and for what is no latency.
    pub fn samples(&self, metric: Metric) -> Samples {
        if metric == Metric::Itl { self.gaps.clone() } else { self.rows.samples(metric) }
    }

    pub fn request_throughput(&self) -> Option<f64> {
        self.per_second(self.counts.completed as f64)
    }

    pub fn request_goodput(&self) -> Option<f64> {
        self.per_second(self.good_requests? as f64)
    }

    pub fn request_goodput_from_schedule(&self) -> Option<f64> {
        self.per_second(self.good_requests_from_schedule? as f64)
    }

    pub fn output_throughput(&self) -> Option<f64> {
        self.per_second(self.counts.output_tokens.as_f64())
    }

    pub fn total_token_throughput(&self) -> Option<f64> {
        self.per_second((self.counts.input_tokens + self.counts.output_tokens).as_f64())
    }

    pub fn sequence_throughput(&self) -> Option<f64> {
        self.per_second(self.counts.sequences as f64)
    }

    /// Seconds of audio per second.
    pub fn audio_throughput(&self) -> Option<f64> {
        self.per_second(self.counts.audio_duration.as_secs_f64())
    }

    /// The shares of the input that lay in a shared prefix, and in one that had been sent before.
    pub fn prefix_shares(&self) -> Option<(f64, f64)> {
        let Counts { prefix_tokens, repeated_prefix_tokens, asked_input_tokens, .. } = self.counts;
        let share = |tokens: Tokens| tokens.as_f64() / asked_input_tokens.as_f64();
        (prefix_tokens > Tokens::ZERO)
            .then(|| (share(prefix_tokens), share(repeated_prefix_tokens)))
    }

    /// The share of the input that the server took from its cache.
    pub fn cached_share(&self) -> Option<f64> {
        Some(self.counts.cached_tokens?.as_f64() / self.counts.input_tokens.as_f64())
            .filter(|share| share.is_finite())
    }

    /// Every reported metric in its unit, in order.
    pub fn distributions(&self) -> impl Iterator<Item = (Metric, Distribution<f64>)> {
        let latencies =
            self.latencies.iter().map(|(metric, latency)| (*metric, latency.in_millis()));
        latencies.chain(self.extras.iter().cloned())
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

    pub fn per_second(&self, amount: f64) -> Option<f64> {
        (self.duration > Nanos::ZERO).then(|| amount / self.duration.as_secs_f64())
    }
}
