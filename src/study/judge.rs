//! Decides whether a load is sustained: enough requests meet their limits, counted from the
//! schedule, and the wait does not keep growing.

use crate::metrics::{Figures, Observer};
use crate::model::{Distribution, Facts, GoodputLimits, Nanos, Origin, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Met,
    Missed,
    /// The limits held, but would not for long.
    FallsBehind,
    /// It missed, but the client's own lateness may be why.
    ClientLate,
    /// The dataset ran out before the load could be judged.
    TooFewRows,
}

#[derive(Default)]
pub struct Judge {
    limits: GoodputLimits,
    /// The share of requests that may miss.
    allowance: f64,
    /// The first requests of a closed loop all come at once, and are not judged.
    opening: u64,
    most_turns: u64,
    /// No more requests than this will be judged.
    expected: u64,
    judged: u64,
    missed: u64,
    /// Those that would have missed with a perfect client too.
    surely_missed: u64,
    longest_lag: Nanos,
    /// Each scheduled request's due time, and its wait from then for its first token.
    waits: Vec<(Nanos, Nanos)>,
    is_scheduled: bool,
}

impl Judge {
    pub fn new(limits: GoodputLimits, allowance: f64, opening: u64, most_turns: u64) -> Self {
        Self { limits, allowance, opening, most_turns, ..Self::default() }
    }

    pub fn share_met(&self) -> Option<f64> {
        (self.judged > 0).then(|| (self.judged - self.missed) as f64 / self.judged as f64)
    }

    /// `most_slip` is the share by which the server may be slower than the schedule.
    pub fn ruling(&self, most_slip: f64) -> Ruling {
        let allowed =
            self.allowed(if self.has_seen_enough() { self.expected } else { self.judged });
        // Requests that were held up leave together, and then queue at the server.
        let stalled = self.limits.tightest_wait().is_some_and(|limit| self.longest_lag > limit / 4);
        match self.missed > allowed || self.judged == 0 {
            true if self.missed > 0
                && (self.surely_missed <= allowed || (stalled && self.is_scheduled)) =>
            {
                Ruling::ClientLate
            }
            true => Ruling::Missed,
            false if self.slip() <= Some(most_slip) => Ruling::Met,
            false
                if self.longest_lag.as_secs_f64() > self.span().as_secs_f64() * most_slip / 2.0 =>
            {
                Ruling::ClientLate
            }
            false => Ruling::FallsBehind,
        }
    }

    fn allowed(&self, of: u64) -> u64 {
        (of as f64 * self.allowance + 1e-6) as u64
    }

    fn span(&self) -> Nanos {
        let dues = || self.waits.iter().map(|(due, _)| *due);
        dues().max().unwrap_or_default() - dues().min().unwrap_or_default()
    }

    /// How fast the median wait grew from the second quarter to the last, in seconds a second.
    fn slip(&self) -> Option<f64> {
        let mut waits = self.waits.clone();
        waits.sort_unstable();
        let medians = |nth: usize| {
            let quarter = &waits[nth * waits.len() / 4..(nth + 1) * waits.len() / 4];
            let wait = Distribution::exact(quarter.iter().map(|(_, wait)| *wait), &[]).median?;
            Some((quarter.get(quarter.len() / 2)?.0, wait))
        };
        let (early, late) = (medians(1)?, medians(3)?);
        Some((late.1 - early.1).as_secs_f64() / (late.0 - early.0).as_secs_f64())
            .filter(|slip| slip.is_finite())
    }
}

impl Observer for Judge {
    fn handle_start(&mut self, _: Origin, facts: &Facts) {
        let judged = facts.requests.map_or(u64::MAX, |count| count.saturating_sub(self.opening));
        self.expected = judged.saturating_mul(self.most_turns);
        self.is_scheduled = facts.is_scheduled();
    }

    fn handle_record(&mut self, record: &Record, figures: &Figures) {
        if record.outcome.was_given_up() || record.tags.sample < self.opening {
            return;
        }
        let (waited, lag) = (figures.queue_time.unwrap_or_default(), record.sending.send_lag);
        let misses = |waited| {
            u64::from(!record.outcome.is_success() || !figures.meets(&self.limits, waited))
        };
        let (missed, surely_missed) = (misses(waited), misses(waited - lag));
        // Otherwise a conversation that is refused at once would weigh less than one that is served.
        let lost = if record.outcome.is_success() { 0 } else { record.unsent_turns };
        self.judged += 1 + lost;
        self.missed += missed + lost;
        self.surely_missed += surely_missed + lost;
        self.longest_lag = self.longest_lag.max(lag);
        let first_token = figures.ttft.or(figures.e2el).filter(|_| self.is_scheduled);
        self.waits
            .extend(first_token.map(|first_token| (record.sending.due.0, waited + first_token)));
    }

    fn has_seen_enough(&self) -> bool {
        self.missed > self.allowed(self.expected)
    }
}
