//! What the judge needs to know of a run's requests, whatever the limits are.
//!
//! A study saves this with each point, so that `chart` can judge the point by other limits later.
//! These fields are therefore part of the format of a study's file.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::growth::WaitGrowth;
use super::{Assessment, MissCounts, Thresholds};
use crate::metrics::{GoodputLimits, Metric, RequestFigures};
use crate::record::{Burst, Nanos, Record, Tokens};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    /// One entry for each class of a mix, or a single one for any other run.
    pub(super) classes: Vec<ClassEvidence>,
    pub(super) wait_growth: WaitGrowth,
    /// The longest time by which the client missed its schedule. Zero without a schedule.
    #[serde(rename = "longest_lag_ns")]
    pub(super) longest_lag: Nanos,
    /// Samples that fell due, but were never sent.
    pub(super) unsent: u64,
    /// Requests were due at set times, but also had a concurrency limit.
    pub(super) is_capped: bool,
    /// The run never filled its concurrency.
    pub(super) is_underfilled: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClassEvidence {
    pub succeeded: u64,
    /// The failed requests, and the turns that those failures left unsent.
    pub failed: u64,
    /// Requests that were cancelled, cut or interrupted.
    pub given_up: u64,
    /// Whether any success has a TTFT, a TPOT, an E2EL and a longest gap, in that order.
    pub is_measured: [bool; 4],
    /// The requests that did not fail: all of them, until [`Evidence::trimmed`] drops the fast ones.
    pub slowest: Vec<Timing>,
}

/// The times of one request that limits apply to. A success that lacks one misses its limit.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    /// TTFT, TPOT, E2EL and the longest gap. A request that was given up has the least that each
    /// would have been.
    #[serde(rename = "latencies_ns")]
    pub latencies: [Option<Nanos>; 4],
    /// By how much each latency may really have been shorter, because the client read late.
    #[serde(rename = "slack_ns")]
    pub slack: [Nanos; 4],
    /// The time from being due until being sent.
    #[serde(rename = "queue_ns")]
    pub queue: Nanos,
    /// The part of `queue` that was the client's own lateness.
    #[serde(rename = "lag_ns")]
    pub lag: Nanos,
    pub given_up: bool,
}

/// How the requests of one class broke one limit, or failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overrun {
    /// The index of the class.
    pub class: usize,
    /// `None` stands for the requests that failed.
    pub limit: Option<(Metric, Nanos)>,
    /// The requests that broke the limit, and all that were judged.
    pub late: u64,
    pub of: u64,
    /// How far the late requests were over the limit. `None` if they lack the figure altogether.
    pub median_excess: Option<Nanos>,
    pub largest_excess: Option<Nanos>,
}

/// One way to count a request's times.
type View = fn(&Timing) -> Timing;

impl Timing {
    pub fn of(record: &Record, figures: &RequestFigures) -> Self {
        let (given_up, none) = (record.outcome.was_given_up(), Some(Nanos::ZERO));
        let RequestFigures { ttft, tpot, e2el, longest_gap, .. } = *figures;
        let has_no_pace = figures.output <= Tokens(1)
            || (figures.decode_steps == Tokens::ZERO && figures.token_events > 0);
        let latencies = if given_up {
            let lasted = Some(record.end - record.sending.start.unwrap_or(record.end));
            [ttft.or(lasted), none, lasted, longest_gap.or(none)]
        } else if has_no_pace {
            [ttft, none, e2el, none]
        } else {
            [ttft, tpot, e2el, longest_gap]
        };
        let (queue, lag) = (figures.queue_time.unwrap_or_default(), record.sending.send_lag);
        let gap_slack =
            record.reply.bursts.iter().map(Burst::first_slack).max().unwrap_or_default();
        let tpot_slack = figures.e2el_slack / figures.decode_steps.0;
        let slack = [figures.ttft_slack, tpot_slack, figures.e2el_slack, gap_slack];
        Self { latencies, slack, queue, lag, given_up }
    }

    /// The shortest times that the request may have had if the client had never been late.
    fn without_lateness(&self) -> Self {
        let latencies = std::array::from_fn(|nth| Some(self.latencies[nth]? - self.slack[nth]));
        Self { latencies, queue: self.queue - self.lag, ..*self }
    }

    /// The times counted from the sending, without the wait before it.
    fn at_server(&self) -> Self {
        Self { queue: Nanos::ZERO, ..*self }
    }

    /// The latencies, with the wait before sending inside TTFT and E2EL.
    fn whole(&self) -> [Nanos; 4] {
        let [ttft, tpot, e2el, gap] = self.latencies.map(|it| it.unwrap_or(Nanos::MAX));
        [ttft + self.queue, tpot, e2el + self.queue, gap]
    }

    pub fn misses(&self, limits: &[Option<Nanos>; 4]) -> bool {
        let mut pairs = self.whole().into_iter().zip(limits);
        pairs.any(|(latency, limit)| limit.is_some_and(|limit| latency > limit))
    }
}

impl ClassEvidence {
    /// The limits in the order of a [`Timing`], without those on figures that no reply has.
    pub fn measurable(&self, limits: GoodputLimits) -> [Option<Nanos>; 4] {
        let all = [limits.ttft, limits.tpot, limits.e2el, limits.itl];
        std::array::from_fn(|nth| all[nth].filter(|_| self.is_measured[nth] || self.succeeded == 0))
    }

    fn count_misses(&self, limits: GoodputLimits) -> MissCounts {
        let measurable = self.measurable(limits);
        let missing =
            |view: View| self.slowest.iter().filter(move |it| view(it).misses(&measurable));
        let count = |view| self.failed.saturating_add(missing(view).count() as u64);
        // A request that was given up is judged only if it had missed by then.
        let given_up_late = missing(Timing::clone).filter(|it| it.given_up).count() as u64;
        let is_measurable = limits.all().map(|(_, limit)| limit).eq(measurable);
        MissCounts {
            judged: self.succeeded.saturating_add(self.failed).saturating_add(given_up_late),
            missed: count(Timing::clone),
            missed_without_lag: count(Timing::without_lateness),
            missed_at_server: count(Timing::at_server),
            unclear: if is_measurable { 0 } else { self.succeeded },
            undecided: self.given_up.saturating_sub(given_up_late),
            planned: None,
        }
    }

    fn overruns(&self, class: usize, limits: GoodputLimits) -> impl Iterator<Item = Overrun> {
        let limited = GoodputLimits::METRICS.into_iter().zip(self.measurable(limits)).enumerate();
        let of = self.count_misses(limits).judged;
        let failures = Overrun {
            class,
            limit: None,
            late: self.failed,
            of,
            median_excess: None,
            largest_excess: None,
        };
        let overruns = limited.filter_map(move |(nth, (metric, limit))| {
            let (limit, latencies) = (limit?, self.slowest.iter().map(|it| it.whole()[nth]));
            let mut late = Vec::from_iter(latencies.filter(|latency| *latency > limit));
            late.sort_unstable();
            let measured = &late[..late.partition_point(|latency| *latency < Nanos::MAX)];
            (!late.is_empty()).then(|| Overrun {
                class,
                limit: Some((metric, limit)),
                late: late.len() as u64,
                of,
                median_excess: measured.get(measured.len() / 2).map(|latency| *latency - limit),
                largest_excess: measured.last().map(|latency| *latency - limit),
            })
        });
        overruns.chain((self.failed > 0).then_some(failures))
    }

    /// Drops the fast requests. If 10 requests may miss, the slowest 11 by each latency are kept.
    /// Under any limits, either all 11 miss, which is too many, or no dropped request misses.
    fn trim(&mut self) {
        let kept = Thresholds::USUAL.allowed(self.succeeded + self.failed + self.given_up) + 1;
        let (mut order, mut places) = (Vec::from_iter(0..self.slowest.len()), BTreeSet::new());
        let views: [View; 3] = [Timing::clone, Timing::without_lateness, Timing::at_server];
        for (view, metric) in views.into_iter().flat_map(|it| (0..4).map(move |nth| (it, nth))) {
            let latency = |it: &Timing| view(it).whole()[metric];
            order.sort_by_cached_key(|&place| (Reverse(latency(&self.slowest[place])), place));
            places.extend(order.iter().take(kept as usize).copied());
        }
        self.slowest = places.into_iter().map(|place| self.slowest[place]).collect();
    }
}

impl Evidence {
    /// Keeps only the few percent of the requests that give the same ruling under [`Thresholds::USUAL`].
    #[must_use]
    pub fn trimmed(mut self) -> Self {
        self.classes.iter_mut().for_each(ClassEvidence::trim);
        self
    }

    /// Each limit that some request broke. The evidence must not have been trimmed.
    pub(super) fn overruns(&self, limits_of: impl Fn(usize) -> GoodputLimits) -> Vec<Overrun> {
        let classes = self.classes.iter().enumerate();
        classes.flat_map(|(nth, class)| class.overruns(nth, limits_of(nth))).collect()
    }

    /// `limits_of` gives each class's limits by its index. `is_partial` says that the run ended early.
    pub fn assess(
        &self,
        limits_of: impl Fn(usize) -> GoodputLimits,
        is_partial: bool,
    ) -> Assessment {
        let count = |(nth, class): (usize, &ClassEvidence)| {
            let (limits, mut misses) = (limits_of(nth), class.count_misses(limits_of(nth)));
            // After a stall of the client, the held requests leave together and queue at the server. Any miss
            // may then be the client's doing.
            if limits.tightest_wait().is_some_and(|limit| self.longest_lag > limit / 4) {
                misses.missed_without_lag = 0;
            }
            let share = self.unsent.div_ceil(self.classes.len() as u64);
            MissCounts { unclear: misses.unclear.saturating_add(share), ..misses }
        };
        Assessment {
            overruns: Vec::new(),
            miss_counts: self.classes.iter().enumerate().map(count).collect(),
            growth: self.wait_growth,
            is_capped: self.is_capped,
            is_underfilled: self.is_underfilled,
            is_incomplete: is_partial,
        }
    }
}
