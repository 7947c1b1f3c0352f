//! The self-audit: how far the client itself may have moved the figures.
//!
//! Every sample has a least and a most that it can truly have been. A run is client-limited when a
//! median or p99 of those lies more than 1% and more than a millisecond from the reported one, or
//! when the client offered markedly less load than was asked for.

use std::collections::BTreeMap;

use super::Metric;
use super::distribution::Distribution;
use super::figures::Figures;
use super::gaps::Bounds;
use crate::facts::Facts;
use crate::failure::FailureKind;
use crate::histogram::SpanHistogram;
use crate::loop_stats::LoopStats;
use crate::record::{Record, Stamp};
use crate::units::{Instant, Nanos};

const NOTABLE: Nanos = Nanos::from_millis(1);
const NOTABLE_SHARE: f64 = 0.01;
/// Slots left empty for less than this, each, are a scheduler's hiccup.
const NOTABLE_IDLENESS: Nanos = Nanos::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    Kernel,
    User,
}

impl std::fmt::Display for Clock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Kernel { "kernel" } else { "user" })
    }
}

/// Why a run is client-limited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// Late reads, or for a figure from the schedule late sends, leave a percentile in doubt.
    Doubt {
        metric: Metric,
        percent: f64,
        reported: Nanos,
        by: Nanos,
    },
    /// Slots stood empty for this share of the time while the client was late to fill them.
    IdleSlots {
        share: f64,
    },
    PoolFull {
        requests: u64,
    },
    AggregatorBehind,
    /// The first request left this long after an agreed start.
    LateStart(Nanos),
    /// One process of a merged run was client-limited by itself.
    Rank(usize),
    NoSockets {
        requests: u64,
    },
}

#[derive(Clone, Debug)]
pub struct Audit {
    pub clock: Clock,
    pub read_delay: Distribution,
    pub send_lag: Distribution,
    /// These two are absent when the run was rebuilt from its records.
    pub loop_load: Option<f64>,
    pub longest_stall: Option<Nanos>,
    pub uncertain_events: u64,
    /// No uncertain stamp is later than the truth by more than this.
    pub uncertainty: Nanos,
    /// Token events that came together with the one before, after a silence that the loop witnessed.
    pub bunched_events: u64,
    /// Requests that waited for a socket, and the longest such wait.
    pub socket_waits: u64,
    pub longest_socket_wait: Nanos,
    pub causes: Vec<Cause>,
}

impl Audit {
    pub fn is_client_limited(&self) -> bool {
        !self.causes.is_empty()
    }

    /// Busy enough that its own work, and not the scheduler, is the likely cause of late reads.
    pub fn is_loop_busy(&self) -> bool {
        self.loop_load > Some(0.5)
    }

    pub fn is_loop_saturated(&self) -> bool {
        self.loop_load > Some(0.9)
    }
}

pub(super) struct Auditor {
    bounds: BTreeMap<Metric, Bounds>,
    send_lag: SpanHistogram,
    uncertain_events: u64,
    uncertainty: Nanos,
    bunched_events: u64,
    socket_waits: u64,
    longest_socket_wait: Nanos,
    pool_waits: u64,
    without_socket: u64,
    /// The least send lag of the requests that were due at the start.
    opening_lag: Option<Nanos>,
    late_total: Nanos,
    held_total: Nanos,
}

impl Auditor {
    pub fn new() -> Self {
        Self {
            bounds: BTreeMap::new(),
            send_lag: SpanHistogram::fine(),
            uncertain_events: 0,
            uncertainty: Nanos::ZERO,
            bunched_events: 0,
            socket_waits: 0,
            longest_socket_wait: Nanos::ZERO,
            pool_waits: 0,
            without_socket: 0,
            opening_lag: None,
            late_total: Nanos::ZERO,
            held_total: Nanos::ZERO,
        }
    }

    pub fn add(&mut self, record: &Record, figures: &Figures, facts: &Facts, origin: Instant) {
        let sending = &record.sending;
        let pool_wait = if facts.pool_is_the_limit() { sending.slot_wait } else { Nanos::ZERO };
        self.send_lag.record(sending.send_lag, 1);
        self.socket_waits += u64::from(pool_wait + sending.socket_wait > Nanos::ZERO);
        self.longest_socket_wait = self.longest_socket_wait.max(pool_wait + sending.socket_wait);
        self.pool_waits += u64::from(pool_wait > NOTABLE);
        self.held_total += record.end - (sending.due + sending.slot_wait);
        // Requests that are all due at the start can only go one after another.
        if sending.send_lag > NOTABLE && sending.due > origin {
            self.late_total += sending.send_lag;
        }
        if sending.due == origin {
            self.opening_lag = Some(sending.send_lag.min(self.opening_lag.unwrap_or(Nanos::MAX)));
        }
        if let Some(failure) = &record.failure {
            self.without_socket += u64::from(failure.kind() == FailureKind::Client);
            return;
        }
        let mut previous = sending.start.unwrap_or_default();
        for burst in &record.reply.bursts {
            let Stamp { at, slack } = burst.stamp;
            let silence = at - std::mem::replace(&mut previous, at);
            if burst.uncertain_events() > 0 {
                self.uncertain_events += u64::from(burst.uncertain_events());
                self.uncertainty = self.uncertainty.max(slack);
            }
            if slack <= silence / 4 {
                self.bunched_events += u64::from(burst.events - 1);
            }
        }
        self.add_bounds(figures, facts.is_scheduled().then_some(sending.send_lag + pool_wait));
    }

    /// `own_wait` is the client's part of the queue time, when there is a schedule.
    fn add_bounds(&mut self, figures: &Figures, own_wait: Option<Nanos>) {
        let mut bound = |metric, measured: Option<Nanos>, below, above| {
            if let Some(measured) = measured {
                self.bounds.entry(metric).or_default().record(
                    measured - below,
                    measured + above,
                    1,
                );
            }
        };
        let Figures { ttft, e2el, ttft_slack, e2el_slack, .. } = *figures;
        let steps = u64::from(figures.decode_steps);
        bound(Metric::Ttft, ttft, ttft_slack, Nanos::ZERO);
        bound(Metric::E2el, e2el, e2el_slack, Nanos::ZERO);
        bound(Metric::Tpot, figures.tpot, e2el_slack / steps, ttft_slack / steps);
        if let Some((own_wait, queue_time)) = own_wait.zip(figures.queue_time) {
            let from_schedule = |figure: Option<Nanos>| Some(figure? + queue_time);
            bound(
                Metric::TtftFromSchedule,
                from_schedule(ttft),
                ttft_slack + own_wait,
                Nanos::ZERO,
            );
            bound(
                Metric::E2elFromSchedule,
                from_schedule(e2el),
                e2el_slack + own_wait,
                Nanos::ZERO,
            );
        }
    }

    pub fn conclude(
        mut self,
        gap_bounds: Bounds,
        reported: &[(Metric, Distribution)],
        stats: &LoopStats,
        duration: Nanos,
        facts: &Facts,
    ) -> Audit {
        self.bounds.insert(Metric::Itl, gap_bounds);
        let mut causes = Vec::new();
        if self.without_socket > 0 {
            causes.push(Cause::NoSockets { requests: self.without_socket });
        }
        let is_late = |lag: &Nanos| {
            *lag > NOTABLE_IDLENESS && lag.as_secs_f64() > duration.as_secs_f64() * NOTABLE_SHARE
        };
        causes.extend(self.opening_lag.filter(is_late).map(Cause::LateStart));
        if self.pool_waits as f64 > self.send_lag.len() as f64 * NOTABLE_SHARE {
            causes.push(Cause::PoolFull { requests: self.pool_waits });
        }
        if stats.held_for_aggregator {
            causes.push(Cause::AggregatorBehind);
        }
        for (metric, distribution) in reported {
            causes.extend(self.bounds.get(metric).and_then(|b| doubt(*metric, distribution, b)));
        }
        let share = self.late_total.as_secs_f64() / self.held_total.as_secs_f64();
        let idleness = Nanos::from_secs_f64(share * duration.as_secs_f64());
        if !facts.is_scheduled() && share > NOTABLE_SHARE && idleness > NOTABLE_IDLENESS {
            causes.push(Cause::IdleSlots { share });
        }
        let is_kernel = match stats.kernel_stamped_reads + stats.user_stamped_reads {
            0 => facts.kernel_stamps,
            _ => stats.kernel_stamped_reads > stats.user_stamped_reads,
        };
        let percents = &facts.selection.percentiles;
        Audit {
            clock: if is_kernel { Clock::Kernel } else { Clock::User },
            read_delay: Distribution::pooled(&stats.read_delay, percents),
            send_lag: Distribution::pooled(&self.send_lag, percents),
            loop_load: stats.load,
            longest_stall: stats.load.map(|_| stats.longest_stall),
            uncertain_events: self.uncertain_events,
            uncertainty: self.uncertainty,
            bunched_events: self.bunched_events,
            socket_waits: self.socket_waits,
            longest_socket_wait: self.longest_socket_wait,
            causes,
        }
    }
}

fn doubt(metric: Metric, distribution: &Distribution, bounds: &Bounds) -> Option<Cause> {
    [(50.0, distribution.median), (99.0, distribution.p99)].into_iter().find_map(
        |(percent, reported)| {
            let reported = reported?;
            let (low, high) = (bounds.low.percentile(percent)?, bounds.high.percentile(percent)?);
            let by = (reported - low).max(high - reported);
            let is_notable =
                by > NOTABLE && by.as_secs_f64() > reported.as_secs_f64() * NOTABLE_SHARE;
            is_notable.then_some(Cause::Doubt { metric, percent, reported, by })
        },
    )
}
