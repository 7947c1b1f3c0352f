//! Decides whether a load is sustained: enough requests meet their limits, counted from the
//! schedule, and the wait does not keep growing.

use crate::metrics::{Figures, Observer};
use crate::model::{Class, Distribution, Facts, GoodputLimits, Nanos, Origin, Outcome, Record};

/// A class with so many cancelled requests, and no other, cannot be said to meet anything.
const MOST_UNDECIDED: u64 = 10;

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
    /// For a run without classes. A mix's classes have their own.
    limits: GoodputLimits,
    /// The share of each class's requests that may miss.
    allowance: f64,
    /// The first requests of a closed loop all come at once, and are not judged.
    opening: u64,
    /// One for each class.
    tallies: Vec<Tally>,
    longest_lag: Nanos,
    /// Each scheduled request's due time, and its wait from then for its first token.
    waits: Vec<(Nanos, Nanos)>,
    is_scheduled: bool,
}

#[derive(Default)]
struct Tally {
    limits: GoodputLimits,
    /// No more requests than this will be judged.
    expected: u64,
    judged: u64,
    missed: u64,
    /// Those that would have missed with a perfect client too.
    surely_missed: u64,
    /// Cancelled before they had missed.
    undecided: u64,
}

impl Judge {
    pub fn new(limits: GoodputLimits, allowance: f64, opening: u64) -> Self {
        Self { limits, allowance, opening, ..Self::default() }
    }

    /// Of the class that fared worst.
    pub fn share_met(&self) -> Option<f64> {
        let judged = self.tallies.iter().filter(|tally| tally.judged > 0);
        judged.map(|it| (it.judged - it.missed) as f64 / it.judged as f64).min_by(f64::total_cmp)
    }

    /// `most_slip` is the share by which the server may be slower than the schedule.
    pub fn ruling(&self, most_slip: f64) -> Ruling {
        // A run that was cut short is judged by the classes that had already missed for good.
        let is_cut = self.has_seen_enough();
        let allowed = |it: &Tally| self.allowed(if is_cut { it.expected } else { it.judged });
        let is_clients = |tally: &Tally| {
            // Requests that were held up leave together, and then queue at the server.
            let stalled = tally.limits.tightest_wait().is_some_and(|it| self.longest_lag > it / 4);
            tally.surely_missed <= allowed(tally) || (stalled && self.is_scheduled)
        };
        let is_unknown = |tally: &Tally| tally.judged == 0 && tally.undecided >= MOST_UNDECIDED;
        let mut missing = self.tallies.iter().filter(|it| it.missed > allowed(it)).peekable();
        match missing.peek().copied() {
            Some(_) if missing.all(is_clients) => Ruling::ClientLate,
            Some(_) => Ruling::Missed,
            None if self.share_met().is_none() || self.tallies.iter().any(is_unknown) => {
                Ruling::Missed
            }
            None if self.slip() <= Some(most_slip) => Ruling::Met,
            None if self.longest_lag.as_secs_f64()
                > self.span().as_secs_f64() * most_slip / 2.0 =>
            {
                Ruling::ClientLate
            }
            None => Ruling::FallsBehind,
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
        let weights: f64 = facts.classes.iter().map(|class| class.weight).sum();
        let tally = |limits, samples: u64| Tally {
            limits,
            expected: samples.saturating_mul(facts.most_requests.max(1)),
            ..Tally::default()
        };
        let of_class = |(class, nth): (&Class, u8)| {
            let share = (judged as f64 * class.weight / weights) as u64;
            // A class has its share of any stretch, to within a sample or so at either end.
            let most = share.saturating_add(2 * facts.classes.len() as u64).min(judged);
            tally(facts.limits_of(nth).unwrap_or_default(), most)
        };
        self.tallies = facts.classes.iter().zip(0..).map(of_class).collect();
        self.tallies.extend(facts.classes.is_empty().then(|| tally(self.limits, judged)));
        self.is_scheduled = facts.is_scheduled();
    }

    fn handle_record(&mut self, record: &Record, figures: &Figures) {
        let is_cancelled = record.outcome == Outcome::Cancelled;
        if (record.outcome.was_given_up() && !is_cancelled) || record.tags.sample < self.opening {
            return;
        }
        let Some(tally) = self.tallies.get_mut(usize::from(record.tags.class)) else { return };
        let (waited, lag) = (figures.queue_time.unwrap_or_default(), record.sending.send_lag);
        let misses = |waited| {
            if is_cancelled {
                let lasted = waited + (record.end - record.sending.start.unwrap_or(record.end));
                let first_token = figures.ttft.map_or(lasted, |ttft| waited + ttft);
                let is_past = |limit: Option<Nanos>, span| limit.is_some_and(|limit| span > limit);
                return u64::from(
                    is_past(tally.limits.ttft, first_token)
                        || is_past(tally.limits.e2el, lasted)
                        || is_past(tally.limits.itl, figures.longest_gap.unwrap_or_default()),
                );
            }
            u64::from(!record.outcome.is_success() || !figures.meets(&tally.limits, waited))
        };
        let (missed, surely_missed) = (misses(waited), misses(waited - lag));
        if is_cancelled && missed == 0 {
            tally.undecided += 1;
            return;
        }
        // Otherwise a conversation that is refused at once would weigh less than one that is served.
        let lost = record.outcome.failure().map_or(0, |_| record.unsent_turns);
        tally.judged += 1 + lost;
        tally.missed += missed + lost;
        tally.surely_missed += surely_missed + lost;
        self.longest_lag = self.longest_lag.max(lag);
        let first_token = figures.ttft.or(figures.e2el).filter(|_| self.is_scheduled);
        self.waits
            .extend(first_token.map(|first_token| (record.sending.due.0, waited + first_token)));
    }

    fn has_seen_enough(&self) -> bool {
        self.tallies.iter().any(|tally| tally.missed > self.allowed(tally.expected))
    }
}
