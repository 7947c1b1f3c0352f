//! What one address's pages counted during a run, and whether one server wrote them all.
//!
//! A load balancer answers for several replicas, each with counters of its own. The difference between
//! two replicas' counters says nothing about the run, so such pages give no figures.

use std::collections::BTreeMap;

use super::samples::ServerSeries::{self, *};
use super::samples::{Offset, SamplePhase, ServerPage};

/// A float sum may come out this much smaller when its terms are added in another order.
const ROUNDING: f64 = 1e-9;
/// A restarted server counts at most this many times as fast as it does in any other interval.
const RESTART_SPEED: f64 = 3.0;
/// A rise counts as a jump to another replica only if it is this many times as fast as in a usual
/// interval.
const LEAP_SPEED: f64 = 10.0;
/// A server that did not show a counter yet was idle, so only this share of the usual allowance for
/// other clients applies.
const IDLE_BURST: f64 = 0.1;

/// How far each counter rose.
pub type Growth = BTreeMap<ServerSeries, f64>;

/// One page of one address, with the time when it was read.
#[derive(Clone, Copy)]
pub struct Scrape<'a> {
    pub at: Offset,
    pub phase: SamplePhase,
    pub page: &'a ServerPage,
}

/// What the client sent and received, which says how far a counter can have risen for it.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub requests: f64,
    pub input_tokens: f64,
    pub output_tokens: f64,
}

impl Traffic {
    /// The counters that show the size of the traffic. Each comes with the client's own amount, and
    /// with an allowance for other clients' requests that all end at one moment.
    pub(super) fn reference_counters(self) -> [(ServerSeries, f64, f64); 6] {
        [
            (OutputTokens, self.output_tokens, 1e4),
            (E2elCount, self.requests, 1e3),
            (TtftCount, self.requests, 1e3),
            (DraftTokens, 8.0 * self.output_tokens, 1e5),
            (InputTokens, self.input_tokens, 1e6),
            (PrefixQueries, self.input_tokens, 1e6),
        ]
    }
}

/// How far one server's counters rose, and how often it restarted.
pub struct CounterHistory {
    pub growth: Growth,
    pub restarts: usize,
}

/// The step from one page to the next.
struct Step<'a> {
    seconds: f64,
    /// The last known value of each series. A series that was never shown counts as zero, since
    /// servers add a series when they first use it.
    old: ServerPage,
    new: &'a ServerPage,
}

impl CounterHistory {
    /// Follows the counters through `scrapes`, which are in the order of time. Counting begins at
    /// the first. Returns `None` if the pages came from several servers.
    pub fn of(scrapes: &[Scrape<'_>], traffic: Traffic) -> Option<Self> {
        let speeds = Speeds::of(scrapes, traffic);
        let mut history = Self { growth: Growth::new(), restarts: 0 };
        let mut before_restart = ServerPage::default();
        for step in steps(scrapes) {
            let is_same_server = match step.start_times() {
                Some((old, new)) if old != new => new > old && speeds.fit_a_restart(&step),
                Some(_) => !step.falls(),
                // Without a start time, a second fall is more likely a second replica's turn.
                None if step.falls() => {
                    history.restarts == 0 && step.falls_by_half() && speeds.fit_a_restart(&step)
                }
                None => !speeds.show_a_leap(&step) && !step.returns_to(&before_restart, traffic),
            };
            if !is_same_server {
                return None;
            }
            let is_restart = step.is_reset();
            for (series, value) in step.new.counters() {
                let rise = if is_restart { value } else { step.rise(series).max(0.0) };
                *history.growth.entry(series).or_default() += rise;
            }
            if is_restart {
                history.restarts += 1;
                before_restart = step.old;
            }
        }
        Some(history)
    }
}

fn steps<'a>(scrapes: &[Scrape<'a>]) -> impl Iterator<Item = Step<'a>> {
    let mut old = scrapes.first().map(|first| first.page.clone()).unwrap_or_default();
    scrapes.array_windows().map(move |[before, after]| {
        let seconds = after.at.seconds_since(before.at);
        let step = Step { seconds, old: old.clone(), new: after.page };
        // After a restart, a series that the server does not show yet is zero again.
        if step.is_reset() {
            old.0.clear();
        }
        old.0.extend(&after.page.0);
        step
    })
}

impl Step<'_> {
    fn start_times(&self) -> Option<(f64, f64)> {
        self.old.get(StartTime).zip(self.new.get(StartTime))
    }

    /// Whether the counters began anew: one of them fell, or the start time changed.
    fn is_reset(&self) -> bool {
        self.falls() || self.start_times().is_some_and(|(old, new)| old != new)
    }

    fn rise(&self, series: ServerSeries) -> f64 {
        self.new.get(series).map_or(0.0, |new| new - self.old.get(series).unwrap_or_default())
    }

    /// Whether a counter is back at its `earlier` value, by a rise that the run cannot explain. If
    /// so, the page that looked like a restart came from an idle replica.
    fn returns_to(&self, earlier: &ServerPage, traffic: Traffic) -> bool {
        traffic.reference_counters().into_iter().any(|(series, own, _)| {
            let is_back = earlier.get(series).is_some_and(|old| self.new.get(series) >= Some(old));
            is_back && self.rise(series) > 2.0 * own
        })
    }

    /// The old and the new value of each counter that fell.
    fn fallen(&self) -> impl Iterator<Item = (f64, f64)> {
        let both = self.new.counters().filter_map(|(it, new)| Some((self.old.get(it)?, new)));
        both.filter(|(old, new)| *new < old * (1.0 - ROUNDING))
    }

    fn falls(&self) -> bool {
        self.fallen().next().is_some()
    }

    fn falls_by_half(&self) -> bool {
        self.fallen().any(|(old, new)| new < old / 2.0)
    }
}

/// For each reference counter, its rise per second in each step, with the fastest first.
struct Speeds {
    traffic: Traffic,
    by_series: BTreeMap<ServerSeries, Vec<f64>>,
}

impl Speeds {
    fn of(scrapes: &[Scrape<'_>], traffic: Traffic) -> Self {
        let mut by_series = BTreeMap::<_, Vec<f64>>::new();
        for step in steps(scrapes) {
            for (series, ..) in traffic.reference_counters() {
                // The last page may follow the one before at once, which would inflate a speed.
                let speed = step.rise(series).max(0.0) / step.seconds.max(0.5);
                by_series.entry(series).or_default().push(speed);
            }
        }
        by_series.values_mut().for_each(|speeds| speeds.sort_by(|a, b| b.total_cmp(a)));
        Self { traffic, by_series }
    }

    /// The speed just below the median, so that several jumps between replicas cannot make each
    /// other look usual.
    fn usual(&self, series: ServerSeries) -> f64 {
        let speeds = &self.by_series[&series];
        speeds.get(speeds.len().div_ceil(2)).copied().unwrap_or_default()
    }

    /// Whether the new page's counters can have grown from zero within the step.
    fn fit_a_restart(&self, step: &Step<'_>) -> bool {
        self.traffic.reference_counters().into_iter().all(|(series, own, _)| {
            let most = match self.by_series[&series][0] {
                0.0 => own,
                speed => RESTART_SPEED * speed * step.seconds.max(0.5),
            };
            step.new.get(series).is_none_or(|value| value <= most)
        })
    }

    /// Whether a counter rose by more than this run and other clients' usual traffic can explain.
    fn show_a_leap(&self, step: &Step<'_>) -> bool {
        self.traffic.reference_counters().into_iter().any(|(series, own, burst)| {
            let usual = LEAP_SPEED * self.usual(series) * step.seconds.max(0.5);
            let burst = if step.old.get(series).is_some() { burst } else { IDLE_BURST * burst };
            step.rise(series) > 2.0 * own + usual + burst
        })
    }
}
