//! The figures of a whole run, and the rates and shares that follow from its counts.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::audit::{Audit, NetworkFigures};
use super::cost::TokenRates;
use super::counts::Counts;
use super::facts::Facts;
use super::figure::Figure;
use super::groups::{Group, GroupKey};
use super::header_values::{HeaderGroup, HeaderValues};
use super::highlights::Highlights;
use super::latency::{
    Distribution, NoSteadyState, PercentileInterval, Samples, Steady, TimeSeriesPoint,
};
use super::metric::Metric;
use super::rows::{CutTail, Detail, Row, SparseVec};
use super::sessions::SessionFigures;
use crate::record::{Instant, Nanos, Tokens};

/// The figures of a whole run.
///
/// A summary that is read from a result file has only `figures`, the main counts, the audit's
/// conclusions and any samples that the file holds.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Each figure that is reported, in order and in its unit. A figure without samples has no
    /// value.
    pub figures: Vec<(Figure, Option<f64>)>,
    /// The start of the schedule.
    pub origin: Instant,
    pub counts: Counts,
    /// The time from the start of the schedule until the last request ended.
    pub duration: Nanos,
    /// The requests that met the goodput limits, or `None` if there are no limits.
    pub good_requests: Option<u64>,
    /// The requests that met the goodput limits with TTFT and E2EL counted from the due time.
    pub good_requests_from_schedule: Option<u64>,
    /// The prompts or sessions that started per second, up to the last start.
    pub achieved_rate: Option<f64>,
    /// The most output tokens that arrived in one second.
    pub peak_output: Option<Tokens>,
    pub peak_concurrency: u64,
    /// The latencies to report, in order.
    pub latencies: Vec<(Metric, Distribution)>,
    /// The 95% confidence intervals of the percentiles in `latencies`, in the same order.
    pub intervals: Vec<(Metric, PercentileInterval)>,
    pub steady: Option<Steady>,
    /// Why `steady` is `None`. This is not restored from a result file.
    pub no_steady_state: Option<NoSteadyState>,
    /// Set if requests that the client gave up had already waited longer than a reported P99.
    pub cut_tail: Option<CutTail>,
    /// The other metrics to report, each in its unit.
    pub extras: Vec<(Metric, Distribution<f64>)>,
    /// The decode speed in tokens per second. It is kept whether or not it was asked for.
    pub decode_speed: Distribution<f64>,
    pub groups: BTreeMap<GroupKey, Group>,
    /// The values that the groups by a reply header stand for.
    pub header_values: HeaderValues,
    pub sessions: Option<SessionFigures>,
    pub connect: Distribution,
    pub tls_handshake: Distribution,
    pub network: NetworkFigures,
    pub audit: Audit,
    pub rows: SparseVec<Row>,
    /// Each request's text and gaps. It is empty unless a detailed result was asked for.
    pub details: SparseVec<Detail>,
    /// The samples of ITL.
    pub gaps: Samples,
    /// Concurrency and failures over time.
    pub time_series: Vec<TimeSeriesPoint>,
    /// The output tokens in each second, counted from when the first request was due.
    pub output_by_second: Vec<Tokens>,
    pub highlights: Highlights,
}

impl Summary {
    /// The groups, kind by kind. A header's values are sorted, so that two runs list them alike.
    pub fn sorted_groups(&self) -> Vec<(GroupKey, &Group)> {
        let mut groups = Vec::from_iter(self.groups.iter().map(|(key, group)| (*key, group)));
        groups.sort_by_key(|(key, _)| match *key {
            GroupKey::Header(own @ HeaderGroup::Value(_)) => {
                (GroupKey::Header(HeaderGroup::Value(0)), self.header_values.value_of(own))
            }
            key => (key, None),
        });
        groups
    }

    /// The samples of a latency. They are empty for the first answer, and for a metric that is not
    /// a latency.
    pub fn samples(&self, metric: Metric) -> Cow<'_, Samples> {
        match metric {
            Metric::Itl => Cow::Borrowed(&self.gaps),
            _ => Cow::Owned(self.rows.samples(metric)),
        }
    }

    /// Whether `metric` is among the reported distributions.
    pub fn reports(&self, metric: Metric) -> bool {
        self.latencies.iter().any(|(own, _)| *own == metric)
            || self.extras.iter().any(|(own, _)| *own == metric)
    }

    /// When each successful request ended, where that is known.
    pub fn ends(&self) -> Vec<Nanos> {
        let ends = self.rows.iter().filter(|row| row.succeeded()).map(|row| row.end.0);
        ends.filter(|end| *end > Nanos::ZERO).collect()
    }

    pub(super) fn token_rates(&self) -> TokenRates {
        let input = self.per_second(self.counts.input_tokens.as_f64());
        [self.output_throughput(), input, self.total_token_throughput()]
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

    /// The seconds of input audio that were transcribed per second. It is zero for text requests.
    pub fn rtfx(&self) -> f64 {
        self.per_second(self.counts.input_audio.as_secs_f64()).unwrap_or_default()
    }

    /// The seconds of audio that were generated per second.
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

    /// The share of the input that a prefix cache of unlimited size would have held, if the dataset
    /// knows what it repeats.
    pub fn ideal_cached_share(&self, facts: &Facts) -> Option<f64> {
        let Counts { prefix_tokens, repeated_prefix_tokens, asked_input_tokens, .. } = self.counts;
        let is_known = facts.is_multi_turn || facts.knows_repeats || prefix_tokens > Tokens::ZERO;
        Some(repeated_prefix_tokens.as_f64() / asked_input_tokens.as_f64())
            .filter(|share| is_known && share.is_finite())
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

    pub fn has_several_tokens_per_event(&self) -> bool {
        self.tokens_per_event().is_some_and(|tokens| tokens >= 1.5)
    }

    /// Whether over a tenth of the token events reached the client together with the one before.
    pub fn is_bunched(&self) -> bool {
        self.audit.bunched_events * 10 > self.counts.token_events
    }

    pub fn connections_opened(&self) -> u64 {
        self.connect.samples
    }

    /// `amount` divided by the run's duration, unless that is zero.
    pub fn per_second(&self, amount: f64) -> Option<f64> {
        self.duration.rate_of(amount)
    }
}
