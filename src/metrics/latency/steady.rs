//! The figures of the steady state: the stretch after the load has built up and before it drains,
//! provided that the run is level there.

use std::ops::Range;

use serde::{Serialize, Serializer};

use super::distribution::{Distribution, Latencies, latency_keys};
use super::drift::{self, Drift};
use super::timeline::Timeline;
use crate::metrics::counts::Counts;
use crate::metrics::facts::Facts;
use crate::metrics::metric::Metric;
use crate::metrics::names::names;
use crate::metrics::rows::{Row, SparseVec};
use crate::metrics::sessions::Span;
use crate::record::{Instant, Nanos, Pace};
use crate::render::percent;

/// A smaller change of TPOT is only the noise of a busy machine.
const LEAST_TPOT_CHANGE: Nanos = Nanos::from_millis(1);
/// A smaller change of any other latency is only noise too.
const LEAST_CHANGE: Nanos = Nanos::from_millis(5);
/// A latency that changes by less than this share of E2EL counts as level, unless it changes by
/// this ratio.
const SMALL_CHANGE: (f64, f64) = (0.03, 3.0);
/// If TTFT is over this share of E2EL, each reply's tokens arrive nearly at once, as without
/// streaming.
const UNSTREAMED_SHARE: f64 = 0.9;

/// The figures of the steady state. They serialize as a result file's `steady_state` object.
#[derive(Clone, Debug, Serialize)]
pub struct Steady {
    /// When the steady state began and ended, counted from the start of the schedule.
    #[serde(flatten, serialize_with = "window_keys")]
    pub window: Range<Nanos>,
    /// The number of successful requests that started in the window.
    #[serde(rename = "completed")]
    pub requests: u64,
    pub request_throughput: f64,
    pub output_throughput: f64,
    #[serde(flatten, serialize_with = "latency_keys")]
    pub latencies: Latencies,
}

fn window_keys<S: Serializer>(window: &Range<Nanos>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map([("start_s", window.start.as_secs_f64()), ("end_s", window.end.as_secs_f64())])
}

impl Steady {
    /// Whether the request started in the window. `origin` is the start of the schedule.
    pub fn holds(&self, row: &Row, origin: Instant) -> bool {
        begins_in(&self.window, row, origin)
    }
}

/// Why a run has no steady state.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum NoSteadyState {
    /// Too little of the run lies between the build-up of the load and its draining.
    #[error("the run is too short")]
    TooShort,
    #[error("the request rate is a ramp")]
    Ramp,
    /// A latency climbs or falls between these typical values.
    #[strum(serialize = "latency_drifts")]
    #[error("{} {} from about {from} to {to}", names(*.metric).1, direction(.from, .to))]
    Latency { metric: Metric, from: Nanos, to: Nanos },
    /// The successful requests per second climb or fall between these values.
    #[strum(serialize = "rate_drifts")]
    #[error("the rate of successful requests {} from about {from:.2} to {to:.2} a second",
        direction(.from, .to))]
    Rate { from: f64, to: f64 },
    /// The share of the requests that fail changes from the window's first half to its second.
    #[strum(serialize = "failures_drift")]
    #[error("the share of failed requests {} from {} to {}",
        direction(.from, .to), percent(*.from), percent(*.to))]
    Failures { from: f64, to: f64 },
}

fn direction<T: PartialOrd>(from: T, to: T) -> &'static str {
    if to > from { "climbs" } else { "falls" }
}

/// The parts of a run from which its steady state is found.
pub struct SteadyStateSearch<'a> {
    pub facts: &'a Facts,
    pub counts: &'a Counts,
    pub rows: &'a SparseVec<Row>,
    pub timeline: &'a Timeline,
    pub origin: Instant,
    /// The sessions that ran to their end.
    pub sessions: &'a [Span],
    /// The earliest start of a request that was in flight when the run was stopped.
    pub first_interrupted: Option<Instant>,
}

impl SteadyStateSearch<'_> {
    /// The figures of the steady state, or the reason why there is none.
    pub fn find(&self) -> Result<Steady, NoSteadyState> {
        if matches!(self.facts.pace, Pace::Ramp(ramp) if ramp.start != ramp.end) {
            return Err(NoSteadyState::Ramp);
        }
        let median_e2el = self.median(Metric::E2el).ok_or(NoSteadyState::TooShort)?;
        let loaded = self.loaded().ok_or(NoSteadyState::TooShort)?;
        let Some(window) = self.window(&loaded, median_e2el) else {
            // An overloaded server's replies can take so long that no window is left, however long
            // the run. The climb is then a better reason to give than the run's length.
            let is_open_loop =
                self.facts.is_scheduled() && loaded.end - loaded.start > median_e2el / 4;
            let climb = is_open_loop.then(|| self.latency_drift(&loaded, median_e2el)).flatten();
            return Err(climb.unwrap_or(NoSteadyState::TooShort));
        };
        let drift = self.latency_drift(&window, median_e2el).or_else(|| self.rate_drift(&window));
        match drift.or_else(|| self.failure_drift(&window)) {
            Some(drift) => Err(drift),
            None => Ok(self.figures(window, median_e2el)),
        }
    }

    fn median(&self, metric: Metric) -> Option<Nanos> {
        self.rows.samples(metric).percentile(50.0)
    }

    fn successes_begun_in(&self, span: &Range<Nanos>) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.succeeded() && begins_in(span, row, self.origin))
    }

    /// The time from the first start until the load begins to drain.
    fn loaded(&self) -> Option<Range<Nanos>> {
        let starts = || self.rows.iter().filter_map(Row::start);
        let last_opening = self.rows.openers().filter_map(Row::start).max();
        // Sessions go on sending while the load drains. The draining begins when a session ends and
        // no new one takes its place.
        let session_ends = self.sessions.iter().map(|session| session.end);
        let first_vacancy = session_ends.filter(|end| Some(*end) > last_opening).min();
        // After an interrupted request's start, only the quickest requests had the time to succeed.
        let end = [starts().max(), first_vacancy, self.first_interrupted].into_iter().flatten();
        Some(starts().min()? - self.origin..end.min()? - self.origin)
    }

    /// `loaded` without the time that the load takes to build up, cut to whole slices of the
    /// timeline. Returns `None` unless the window is longer than the median E2EL.
    fn window(&self, loaded: &Range<Nanos>, median_e2el: Nanos) -> Option<Range<Nanos>> {
        // Sessions that arrive at a rate pile up for as long as one of them lasts.
        let sessions = self.sessions.iter().filter(|_| self.facts.is_scheduled());
        let session_time = Distribution::exact(sessions.map(|it| it.end - it.start), &[]).median;
        let opens = loaded.start + median_e2el.max(session_time.unwrap_or_default());
        let slice = self.timeline.slice().0;
        let window =
            Nanos(opens.0.checked_next_multiple_of(slice)?)..Nanos(loaded.end.0 / slice * slice);
        (window.end - window.start > median_e2el).then_some(window)
    }

    fn latency_drift(&self, span: &Range<Nanos>, median_e2el: Nanos) -> Option<NoSteadyState> {
        use Metric::{E2el, E2elFromSchedule, Tpot, Ttft, TtftFromSchedule};
        let metrics: &[_] = match self.facts.is_scheduled() {
            true => &[Ttft, Tpot, E2el, TtftFromSchedule, E2elFromSchedule],
            false => &[Ttft, Tpot, E2el],
        };
        metrics.iter().find_map(|&metric| {
            let change = self.change_of(metric, span, median_e2el)?;
            let [from, to] = [change.from, change.to].map(Nanos::from_secs_f64);
            let small =
                median_e2el.times(SMALL_CHANGE.0).min(from.min(to).times(SMALL_CHANGE.1 - 1.0));
            let least = if metric == Tpot { LEAST_TPOT_CHANGE } else { LEAST_CHANGE.max(small) };
            (from.distance_to(to) >= least).then_some(NoSteadyState::Latency { metric, from, to })
        })
    }

    fn change_of(&self, metric: Metric, span: &Range<Nanos>, median_e2el: Nanos) -> Option<Drift> {
        let samples = |span: Range<Nanos>| {
            Vec::from_iter(self.successes_begun_in(&span).filter_map(|row| row.sample(metric)))
        };
        let within = samples(span.clone());
        let rise = drift::of_latency(&within).filter(|change| change.is_rise());
        let backlog = || {
            let run = self.facts.is_scheduled().then(|| samples(Nanos::ZERO..span.end))?;
            drift::of_backlog(&run, &within)
        };
        // Requests that start within the last median E2EL end on a server that is emptying, so they
        // are quicker even in a level run.
        let fall = || drift::of_latency(&samples(span.start..span.end - median_e2el));
        rise.or_else(backlog).or_else(|| fall().filter(|change| !change.is_rise()))
    }

    /// Looks for a drift in the rate of successes. The latencies may be level while a trace's rate
    /// changes, or while ever more requests fail.
    fn rate_drift(&self, window: &Range<Nanos>) -> Option<NoSteadyState> {
        let starts = self.successes_begun_in(window).filter_map(|row| Some(row.start()?.0));
        let mut starts = Vec::from_iter(starts);
        // The successes may cease well before the window closes.
        starts.push((self.origin + window.end).0);
        starts.sort_unstable();
        drift::of_rate(&starts).map(|Drift { from, to }| NoSteadyState::Rate { from, to })
    }

    /// Looks for a drift in the share of failures. The rate of successes may not show one: random
    /// arrivals hide it, and a closed loop replaces each failed request at once.
    fn failure_drift(&self, window: &Range<Nanos>) -> Option<NoSteadyState> {
        let begun = self.rows.iter().filter(|row| begins_in(window, row, self.origin));
        let Drift { from, to } =
            drift::of_share(&Vec::from_iter(begun.filter_map(|row| row.is_success)))?;
        Some(NoSteadyState::Failures { from: 1.0 - from, to: 1.0 - to })
    }

    fn figures(&self, window: Range<Nanos>, median_e2el: Nanos) -> Steady {
        let is_member = |row: &Row| begins_in(&window, row, self.origin);
        let (length, requests) = (window.end - window.start, self.requests_served_in(&window));
        let tokens = match self.median(Metric::Ttft) {
            // Counting arrivals would depend on whether a wave of whole replies falls just inside
            // the window or just outside it.
            Some(ttft) if ttft > median_e2el.times(UNSTREAMED_SHARE) => {
                let each = self.counts.output_tokens.as_f64() / self.counts.completed as f64;
                (requests * each).min(self.timeline.most_tokens_in(length).as_f64())
            }
            _ => self.timeline.tokens_in(&window).as_f64(),
        };
        Steady {
            requests: self.successes_begun_in(&window).count() as u64,
            request_throughput: requests / length.as_secs_f64(),
            output_throughput: tokens / length.as_secs_f64(),
            latencies: self.rows.latencies_of(is_member, &self.facts.selection.percentiles),
            window,
        }
    }

    /// How many requests the server served in `window`.
    ///
    /// Each request counts by the share of its time that lies in the window, since a count of ends
    /// would depend on a wave of them at either edge. But waiting in a queue is not service, so the
    /// sum is capped at the most requests that ended in any period as long as the window.
    fn requests_served_in(&self, window: &Range<Nanos>) -> f64 {
        let successes = || self.rows.iter().filter(|row| row.succeeded());
        let share_inside = |row: &Row| {
            let [start, end] = [row.start().unwrap_or(row.end), row.end].map(|at| at - self.origin);
            (end.min(window.end) - start.max(window.start)).share_of(end - start)
        };
        let mut ends = Vec::from_iter(successes().map(|row| row.end));
        ends.sort_unstable();
        let completed_from = |(nth, first): (usize, &Instant)| {
            ends[nth..].partition_point(|end| *end - *first < window.end - window.start)
        };
        let most = ends.iter().enumerate().map(completed_from).max().unwrap_or(0);
        successes().map(share_inside).sum::<f64>().min(most as f64)
    }
}

fn begins_in(window: &Range<Nanos>, row: &Row, origin: Instant) -> bool {
    row.start().is_some_and(|at| window.contains(&(at - origin)))
}
