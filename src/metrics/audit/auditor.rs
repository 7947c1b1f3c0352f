//! Runs the self-audit, which decides whether a run was client-limited.
//!
//! It was if the client's lateness may have moved a reported figure (see `error_bounds`), or if the
//! client offered markedly less load than was asked for.

use super::error_bounds::{ErrorBounds, NOTABLE, NOTABLE_SHARE};
use super::findings::{Audit, Cause, Clock};
use super::network::NetworkFigures;
use super::shortfall::shortfall;
use crate::metrics::facts::Facts;
use crate::metrics::latency::{Distribution, Timeline};
use crate::metrics::request::{GapBounds, RequestFigures};
use crate::metrics::summary::Summary;
use crate::record::histogram::SpanHistogram;
use crate::record::{FailureKind, Instant, LoopStats, Nanos, Record, Tokens};

/// Requests that are due at the same instant can only be sent one after another, each in about this
/// long.
const TIME_PER_SEND: Nanos = Nanos::from_micros(50);
/// The peak throughput is uncertain if late reads may have raised it by over this share and over
/// [`PEAK_TOKENS`]. It is one second's count, which a token more or less at either end changes.
const PEAK_SHARE: f64 = 0.05;
const PEAK_TOKENS: Tokens = Tokens(2);
/// The share of the reads that the server may have held back for an ACK. It is half the usual
/// share, since each such read lengthens one gap and shortens at least one more.
const HELD_SHARE: f64 = NOTABLE_SHARE / 2.0;
/// A slot that stands empty for less than this is put down to the operating system's scheduler.
const NOTABLE_IDLENESS: Nanos = Nanos::from_millis(100);

/// Collects from each record what the client itself added to it.
#[derive(Default)]
pub struct Auditor {
    error_bounds: ErrorBounds,
    send_lag: SpanHistogram,
    /// The counts and maxima of the audit so far.
    audit: Audit,
    /// The requests that waited notably long because the connection pool was full.
    pool_waits: u64,
    /// The requests that failed because this machine had no socket for them.
    without_socket: u64,
    /// The number of requests that were due at the very start.
    opening_requests: u64,
    /// The least and the greatest send lag of those requests.
    opening_lags: Option<(Nanos, Nanos)>,
    /// The sum of all notable send lags, during which a slot stood empty.
    late_total: Nanos,
    /// The sum of the times for which requests held their slots.
    held_total: Nanos,
}

impl Auditor {
    pub fn add(
        &mut self,
        record: &Record,
        figures: &RequestFigures,
        facts: &Facts,
        origin: Instant,
    ) {
        let (sending, audit) = (&record.sending, &mut self.audit);
        let pool_wait = if facts.pool_is_the_limit() { sending.slot_wait } else { Nanos::ZERO };
        self.send_lag.record(sending.send_lag, 1);
        audit.socket_waits += u64::from(pool_wait + sending.socket_wait > Nanos::ZERO);
        audit.longest_socket_wait = audit.longest_socket_wait.max(pool_wait + sending.socket_wait);
        self.pool_waits += u64::from(pool_wait > NOTABLE);
        self.held_total += record.end - (sending.due + sending.slot_wait);
        // The requests that are due at the very start are judged by `opening_causes`.
        if sending.send_lag > NOTABLE && sending.due > origin {
            self.late_total += sending.send_lag;
        }
        if sending.due == origin {
            let (least, most) = self.opening_lags.unwrap_or((Nanos::MAX, Nanos::ZERO));
            self.opening_lags = Some((least.min(sending.send_lag), most.max(sending.send_lag)));
            self.opening_requests += 1;
        }
        if !record.outcome.is_success() {
            let kind = record.outcome.failure().map(|failure| failure.kind());
            self.without_socket += u64::from(kind == Some(FailureKind::Client));
            return;
        }
        audit.longest_upload_lag = audit.longest_upload_lag.max(sending.upload_lag);
        for burst in record.reply.bursts.iter().filter(|burst| burst.uncertain_events() > 0) {
            audit.uncertain_events += u64::from(burst.uncertain_events());
            audit.uncertainty = audit.uncertainty.max(burst.stamp.slack);
        }
        let client_wait =
            if facts.is_scheduled() { sending.send_lag + pool_wait } else { Nanos::ZERO };
        self.error_bounds.add(record, figures, client_wait, facts);
    }

    /// The audit's measurements. [`Self::judge`] adds the conclusions later.
    pub fn observations(
        &self,
        bunched_events: u64,
        network: &NetworkFigures,
        stats: &LoopStats,
        facts: &Facts,
    ) -> Audit {
        let is_kernel = match stats.kernel_stamped_reads + stats.user_stamped_reads {
            0 => facts.kernel_stamps,
            _ => stats.kernel_stamped_reads > stats.user_stamped_reads,
        };
        let percents = &facts.selection.percentiles;
        Audit {
            clock: match (facts.packet_stamps, is_kernel) {
                (true, _) if network.missed_reads <= network.reads / 2 => Clock::Packet,
                (_, true) => Clock::Kernel,
                (_, false) => Clock::User,
            },
            cpu_limit: stats.cpu_limit,
            read_delay: Distribution::pooled(&stats.read_delay, percents),
            send_lag: Distribution::pooled(&self.send_lag, percents),
            loop_load: stats.load,
            longest_stall: stats.load.map(|_| stats.longest_stall),
            bunched_events,
            ..self.audit.clone()
        }
    }

    /// Adds to the audit of `summary` the reasons why the run was client-limited, and any shortfall
    /// of the load.
    pub fn judge(
        self,
        summary: &mut Summary,
        gaps: &GapBounds,
        timeline: &Timeline,
        stats: &LoopStats,
        facts: &Facts,
    ) {
        let mut causes = Vec::new();
        if self.without_socket > 0 {
            causes.push(Cause::NoSockets { requests: self.without_socket });
        }
        summary.audit.has_figures = summary.counts.completed > 0;
        if summary.audit.has_figures {
            causes.extend(self.opening_causes(summary.duration).into_iter().flatten());
            if self.pool_waits as f64 > self.send_lag.len() as f64 * NOTABLE_SHARE {
                causes.push(Cause::PoolFull { requests: self.pool_waits });
            }
            causes.extend(stats.held_for_aggregator.then_some(Cause::AggregatorBehind));
            causes.extend(stats.held_for_slow_server.then_some(Cause::SlowServer));
            let NetworkFigures { held_reads, reads, .. } = summary.network;
            if held_reads as f64 > reads as f64 * HELD_SHARE {
                causes.push(Cause::HeldAcks { reads: held_reads });
            }
            causes.extend(self.error_bounds.conclude(summary, gaps, facts));
            let share = self.late_total.as_secs_f64() / self.held_total.as_secs_f64();
            let idleness = Nanos::from_secs_f64(share * summary.duration.as_secs_f64());
            if !facts.is_scheduled() && share > NOTABLE_SHARE && idleness > NOTABLE_IDLENESS {
                causes.push(Cause::IdleSlots { share });
            }
            let peak = summary.peak_output.unwrap_or_default();
            let by = peak - timeline.least_peak().unwrap_or_default();
            if by > PEAK_TOKENS && by.as_f64() > peak.as_f64() * PEAK_SHARE {
                causes.push(Cause::Peak { by });
            }
        }
        summary.audit.causes = causes;
        summary.audit.shortfall = shortfall(summary, facts);
    }

    /// Whether the requests that were due at the very start began late, or took too long to send.
    fn opening_causes(&self, duration: Nanos) -> [Option<Cause>; 2] {
        let (first, last) = self.opening_lags.unwrap_or_default();
        let (requests, took) = (self.opening_requests, last - first);
        let is_much_of_the_run =
            |span: Nanos| span.as_secs_f64() > duration.as_secs_f64() * NOTABLE_SHARE;
        let is_slow = took > NOTABLE_IDLENESS + Nanos(TIME_PER_SEND.0.saturating_mul(requests))
            && (is_much_of_the_run(took)
                || requests as f64 > self.send_lag.len() as f64 * NOTABLE_SHARE);
        [
            (first > NOTABLE_IDLENESS && is_much_of_the_run(first))
                .then_some(Cause::LateStart(first)),
            is_slow.then_some(Cause::SlowBurst { requests, took }),
        ]
    }
}
