//! How many requests each kind of trial of a capacity search needs.

use super::Goal;
use super::settings::Search;
use crate::record::Nanos;

/// The least and the most time that a scout aims for.
const SCOUT_SECONDS: (f64, f64) = (1.0, 3.0);
/// At an overload of 2%, the wait takes 50 times its limit to grow to that limit.
const WAIT_LIMITS: f64 = 50.0;
const TRIAL_SECONDS: (f64, f64) = (5.0, 30.0);
/// A trial lasts at least this many times as long as one request.
const LIFETIMES: f64 = 10.0;
/// Under random arrivals, a full trial is long enough to allow this many misses, unless that would
/// take longer than [`LONGEST_SECONDS`].
const MISSES: f64 = 30.0;
const LONGEST_SECONDS: f64 = 90.0;

/// Works out how many requests a trial sends. If the dataset has sessions, it counts those instead.
#[derive(Clone, Copy)]
pub struct TrialSizes {
    goal: Goal,
    /// How long one request, or one whole conversation, takes on an idle server.
    pub lifetime: Nanos,
    /// The mean number of requests in a conversation, or 1 without conversations.
    turns: f64,
}

impl TrialSizes {
    pub fn new(goal: Goal, lifetime: Nanos, turns: f64) -> Self {
        Self { goal, lifetime: lifetime.max(Nanos::from_millis(1)), turns: turns.max(1.0) }
    }

    pub fn scout(self, load: f64) -> u64 {
        let seconds = (3.0 * self.wait_limit()).clamp(SCOUT_SECONDS.0, SCOUT_SECONDS.1);
        let count = match self.goal.search {
            Search::Rate => load * seconds.max(3.0 * self.lifetime.as_secs_f64()),
            Search::Concurrency => 2.0 * load,
        };
        count.max(10.0) as u64
    }

    pub fn rough(self, load: f64) -> u64 {
        let (lifetime, for_queue) = (self.lifetime.as_secs_f64(), WAIT_LIMITS * self.wait_limit());
        let count = match self.goal.search {
            Search::Rate => {
                load * for_queue.clamp(TRIAL_SECONDS.0, TRIAL_SECONDS.1).max(LIFETIMES * lifetime)
            }
            Search::Concurrency => load * LIFETIMES,
        };
        self.chosen(load).unwrap_or(count.max(self.requests_per_miss()) as u64)
    }

    pub fn full(self, load: f64) -> u64 {
        let for_bursts = (MISSES * self.requests_per_miss()).min(load * LONGEST_SECONDS);
        let for_bursts = if self.goal.has_random_arrivals { for_bursts as u64 } else { 0 };
        self.chosen(load).unwrap_or(self.rough(load).max(for_bursts))
    }

    /// An idle timeout far past every limit, after which a stalled request need not be waited for.
    pub fn idle_timeout(self, is_lifetime_known: bool) -> Nanos {
        let limits = self.goal.limits;
        let longest = limits.all().filter_map(|(_, limit)| limit).max().unwrap_or_default();
        let least = Nanos::from_secs(if is_lifetime_known { 10 } else { 120 });
        let slowest = longest.as_secs_f64().max(self.lifetime.as_secs_f64() / self.turns);
        Nanos::from_secs_f64((10.0 * slowest).ceil()).max(least)
    }

    /// The size that `--num-prompts` or `--duration` sets, if either is given.
    fn chosen(self, load: f64) -> Option<u64> {
        let rate = match self.goal.search {
            Search::Rate => load,
            Search::Concurrency => load / self.lifetime.as_secs_f64(),
        };
        let timed = self.goal.duration.map(|span| (rate * span.as_secs_f64()).ceil() as u64);
        let count = self.goal.requests.into_iter().chain(timed).min()?;
        Some(count.clamp(1, u64::from(u32::MAX) / 2))
    }

    fn requests_per_miss(self) -> f64 {
        let count = (1.0 - self.goal.attainment).recip().round();
        let requests = if count.is_finite() { count.clamp(20.0, 10_000.0) } else { 100.0 };
        // Each class is judged by itself.
        let requests = (requests / self.goal.rarest_share.unwrap_or(1.0)).min(10_000.0);
        (requests / self.turns).ceil()
    }

    fn wait_limit(self) -> f64 {
        self.goal.limits.tightest_wait().unwrap_or_default().as_secs_f64()
    }
}
