//! The figures that follow from a summary's counts, and the list of all that a run reports.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use super::audit::{Audit, NetworkFigures};
use super::counts::Counts;
use super::facts::Facts;
use super::figure::{Figure, Series, Total};
use super::groups::{Group, GroupKey, SessionFigures};
use super::latency::{Distribution, Samples, Tail};
use super::metric::Metric;
use super::rows::{Detail, Ordered, Row};
use crate::record::{Instant, Nanos, ReplyKind, Tokens};

/// Read from a result file, it has the figures, the main counts, the verdict and any samples.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Each figure that is reported, in order and in its unit. One without samples has no value.
    pub figures: Vec<(Figure, Option<f64>)>,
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
    /// Why `steady` is absent. A result file does not bring this back.
    pub no_steady_state: Option<NoSteadyState>,
    /// Present if requests that the client gave up had already outlasted a reported P99.
    pub cut_tail: Option<CutTail>,
    /// The other metrics to report, each in its unit.
    pub extras: Vec<(Metric, Distribution<f64>)>,
    pub decode_speed: Distribution<f64>,
    pub groups: BTreeMap<GroupKey, Group>,
    pub sessions: Option<SessionFigures>,
    pub connect: Distribution,
    pub tls_handshake: Distribution,
    pub network: NetworkFigures,
    pub audit: Audit,
    pub rows: Ordered<Row>,
    /// Empty unless details were asked for.
    pub details: Ordered<Detail>,
    pub gaps: Samples,
    pub course: Vec<Moment>,
}

impl Summary {
    /// In the order of vLLM's result, and then those that it lacks.
    pub(super) fn reported_figures(&self, facts: &Facts) -> Vec<(Figure, Option<f64>)> {
        let total = |(total, value)| (Figure::Total(total), value);
        let mut figures: Vec<_> = self.vllm_totals(facts).into_iter().map(total).collect();
        for (metric, distribution) in self.distributions() {
            figures.extend(distribution.figures(Series::Metric(metric)));
        }
        figures.extend(self.own_totals(facts).into_iter().map(total));
        for (is_repeat, series) in
            [(false, Series::TtftFirstPrefix), (true, Series::TtftRepeatedPrefix)]
        {
            let group = self.groups.get(&GroupKey::Prefix { is_repeat });
            if let Some((_, ttft)) = group.and_then(|group| group.latencies.first()) {
                figures.extend(ttft.in_millis().figures(series));
            }
        }
        if let Some(SessionFigures { begun, completed, time, active_time }) = &self.sessions {
            let counts = [(Total::Sessions, *begun), (Total::CompletedSessions, *completed)];
            figures.extend(counts.map(|(name, count)| total((name, Some(count as f64)))));
            figures.extend(time.in_millis().figures(Series::SessionTime));
            figures.extend(active_time.in_millis().figures(Series::SessionActiveTime));
        }
        figures.push(total((Total::MeanTokensPerEvent, self.tokens_per_event())));
        if self.extras.iter().all(|(metric, _)| *metric != Metric::DecodeSpeed) {
            figures.extend(self.decode_speed.figures(Series::Metric(Metric::DecodeSpeed)));
        }
        figures.extend(self.audit.send_lag.in_millis().figures(Series::SendLag));
        figures.extend(self.connect.in_millis().figures(Series::Connect));
        if facts.uses_tls() {
            figures.extend(self.tls_handshake.in_millis().figures(Series::TlsHandshake));
        }
        let tpot = self.latencies.iter().find(|(metric, _)| *metric == Metric::Tpot);
        let speed = tpot.map(|(_, tpot)| super::cost::speed_per_user(tpot.median?.as_millis_f64()));
        figures.extend(speed.map(|speed| total((Total::OutputThroughputPerUser, speed))));
        // One rank has only a share of the tokens that the GPUs made.
        if facts.shard.is_none() {
            figures.extend(super::cost::cost_figures(facts.selection.hardware, self.token_rates()));
        }
        figures.shrink_to_fit();
        figures
    }

    fn vllm_totals(&self, facts: &Facts) -> Vec<(Total, Option<f64>)> {
        let counts = &self.counts;
        let mut totals = vec![
            (Total::Duration, Some(self.duration.as_secs_f64())),
            (Total::Completed, Some(counts.completed as f64)),
            (Total::Failed, Some(counts.failed as f64)),
            (Total::InputTokens, Some(counts.input_tokens.as_f64())),
        ];
        let requests = (Total::RequestThroughput, self.request_throughput());
        let goodput = (Total::RequestGoodput, self.request_goodput());
        let tokens = (Total::TokenThroughput, self.total_token_throughput());
        if facts.output == ReplyKind::Numbers {
            totals.extend([
                (Total::InputSequences, Some(counts.sequences as f64)),
                requests,
                (Total::InputSequenceThroughput, self.sequence_throughput()),
                tokens,
            ]);
            totals.extend(self.good_requests.map(|_| goodput));
            return totals;
        }
        totals.extend([
            (Total::OutputTokens, Some(counts.output_tokens.as_f64())),
            requests,
            goodput,
            (Total::OutputThroughput, self.output_throughput()),
            tokens,
            (Total::PeakOutput, self.peak_output.map(Tokens::as_f64)),
            (Total::PeakConcurrency, Some(self.peak_concurrency as f64)),
            (Total::Rtfx, Some(self.rtfx())),
        ]);
        if matches!(facts.output, ReplyKind::Audio | ReplyKind::TextAndAudio) {
            totals.extend([
                (Total::AudioDuration, Some(counts.audio_duration.as_secs_f64())),
                (Total::AudioFrames, Some(counts.audio_frames as f64)),
                (Total::AudioThroughput, self.audio_throughput()),
            ]);
        }
        totals
    }

    fn own_totals(&self, facts: &Facts) -> Vec<(Total, Option<f64>)> {
        let achieved = (Total::AchievedRequestRate, self.achieved_rate);
        let mut totals = Vec::from_iter(facts.is_scheduled().then_some(achieved));
        totals.extend([
            (Total::RequestGoodputFromSchedule, self.request_goodput_from_schedule()),
            (Total::CachedTokens, self.counts.cached_tokens.map(Tokens::as_f64)),
            (Total::CachedShare, self.cached_share()),
            (Total::IdealCachedShare, self.ideal_cached_share(facts)),
        ]);
        if let Some((shared, repeated)) = self.prefix_shares() {
            totals.extend([
                (Total::PrefixShare, Some(shared)),
                (Total::RepeatedPrefixShare, Some(repeated)),
            ]);
        }
        totals
    }

    /// Empty for first answers, and for what is no latency.
    pub fn samples(&self, metric: Metric) -> Cow<'_, Samples> {
        match metric {
            Metric::Itl => Cow::Borrowed(&self.gaps),
            _ => Cow::Owned(self.rows.samples(metric)),
        }
    }

    /// When each successful request ended, where that is known.
    pub fn ends(&self) -> Vec<Nanos> {
        let ends = self.rows.iter().filter(|row| row.succeeded()).map(|row| row.end.0);
        ends.filter(|end| *end > Nanos::ZERO).collect()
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

    /// Seconds of input audio per second, of which text requests have none.
    pub fn rtfx(&self) -> f64 {
        self.per_second(self.counts.input_audio.as_secs_f64()).unwrap_or_default()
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

    /// The share of the input that a prefix cache without bounds would have held, where the dataset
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

    /// Each percentile's interval, with its metric and that metric's number of samples.
    pub fn intervals(&self) -> impl Iterator<Item = (Metric, u64, Tail)> {
        self.latencies.iter().flat_map(|(metric, latency)| {
            self.tails
                .get(metric)
                .into_iter()
                .flatten()
                .map(|tail| (*metric, latency.samples, *tail))
        })
    }

    pub fn tokens_per_event(&self) -> Option<f64> {
        let events = self.counts.token_events;
        (events > 0).then(|| self.counts.output_tokens.as_f64() / events as f64)
    }

    pub fn has_several_tokens_per_event(&self) -> bool {
        self.tokens_per_event().is_some_and(|tokens| tokens >= 1.5)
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

#[derive(Clone, Debug)]
pub struct Steady {
    /// From the start of the schedule.
    pub window: Range<Nanos>,
    /// Successful requests that started in the window. The latencies are theirs.
    pub requests: u64,
    pub request_throughput: f64,
    pub output_throughput: f64,
    pub latencies: Vec<(Metric, Distribution)>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NoSteadyState {
    /// Too little of the run lies between the filling and the draining.
    TooShort,
    /// The rate was asked to change.
    Ramp,
    /// A latency climbs or falls between these typical values.
    #[strum(serialize = "latency_drifts")]
    Latency { metric: Metric, from: Nanos, to: Nanos },
    /// The successful requests per second climb or fall between these values.
    #[strum(serialize = "rate_drifts")]
    Rate { from: f64, to: f64 },
    /// The share of the requests that fail, in the first and in the second half.
    #[strum(serialize = "failures_drift")]
    Failures { from: f64, to: f64 },
}

/// A P99 that is too low, because the slowest requests were cancelled or interrupted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CutTail {
    pub metric: Metric,
    /// The P99 of the successful requests.
    pub reported: Nanos,
    /// The P99 if each request that was given up had been served at that very instant.
    pub at_least: Nanos,
}

/// One step of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    /// Its middle, from the start of the schedule.
    pub at: Nanos,
    pub output_throughput: f64,
    /// The mean over the step.
    pub in_flight: f64,
    pub failures_per_second: f64,
}
