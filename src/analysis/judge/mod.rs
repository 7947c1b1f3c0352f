//! Decides whether a server sustains a load: enough requests of each class meet the limits,
//! counted from the schedule, and the wait does not keep growing.
//!
//! `capacity` and `chart` both ask [`Case::ruling`]. A case is exact when it comes from the
//! requests themselves ([`Evidence`]), and has bounds when it comes from a result's figures.

mod collector;
mod evidence;
mod from_figures;
mod growth;
#[cfg(test)]
mod tests;

pub use self::collector::{Judge, Witness};
pub use self::evidence::Evidence;
use self::growth::WaitGrowth;

/// A class with this many cancelled requests, and no others, cannot be said to meet anything.
const MOST_UNDECIDED: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Ruling {
    Met,
    Missed,
    /// The limits held, but the wait kept growing, so they would not hold for long.
    #[strum(serialize = "falls behind")]
    FallsBehind,
    /// The load missed, but the client's own lateness may be why.
    #[strum(serialize = "client late")]
    ClientLate,
    /// The dataset ran out before the load could be judged.
    #[strum(serialize = "too few rows")]
    TooFewRows,
    /// The server never saw this load: the run had too few requests to fill its concurrency, or a
    /// concurrency limit held its rate back.
    #[strum(serialize = "not reached")]
    NotReached,
    /// Too little is known of the requests.
    Unknown,
}

/// How much may go wrong at a load that is sustained.
#[derive(Clone, Copy, Debug)]
pub struct Standard {
    /// The share of each class's requests that may miss.
    pub allowance: f64,
    /// The seconds by which the wait may grow in each second.
    pub most_growth: f64,
}

impl Standard {
    pub const USUAL: Self = Self { allowance: 0.01, most_growth: 0.02 };

    /// How many of so many requests may miss.
    fn allowed(self, requests: u64) -> u64 {
        (requests as f64 * self.allowance + 1e-6) as u64
    }
}

/// How one class's requests fared against its limits.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    judged: u64,
    missed: u64,
    /// The misses that a client that is never late would have had too.
    missed_without_lag: u64,
    /// The misses that remain when times count from the sending, and not from the schedule.
    missed_at_server: u64,
    /// Further requests that may have missed, for all that is known.
    unclear: u64,
    /// Requests that were given up before they had missed. They are not judged.
    undecided: u64,
    /// How many requests the class would have had, if its run was stopped for too many misses.
    planned: Option<u64>,
}

/// All that a ruling on one run depends on.
#[derive(Clone, Debug, Default)]
pub struct Case {
    tallies: Vec<Tally>,
    growth: WaitGrowth,
    /// Requests were due at set times, but had to wait for a slot under a concurrency limit.
    is_capped: bool,
    /// The run never filled its concurrency.
    is_underfilled: bool,
    /// The run ended early, or its file lacks something that could hide a miss.
    is_incomplete: bool,
}

impl Case {
    /// The share of requests within the limits, in the class that fared worst.
    pub fn share_met(&self) -> Option<f64> {
        let judged = self.tallies.iter().filter(|tally| tally.judged > 0);
        let share = |it: &Tally| it.judged.saturating_sub(it.missed) as f64 / it.judged as f64;
        judged.map(share).min_by(f64::total_cmp)
    }

    pub fn ruling(&self, standard: Standard) -> Ruling {
        let allowed = |tally: &Tally| standard.allowed(tally.planned.unwrap_or(tally.judged));
        let missing = || self.tallies.iter().filter(|tally| tally.missed > allowed(tally));
        let (growth, most_growth) = (self.growth, standard.most_growth);
        let may_be_the_caps = self.is_capped && growth.at_server <= most_growth;
        if missing().next().is_some() {
            return if missing().all(|it| it.missed_without_lag <= allowed(it)) {
                Ruling::ClientLate
            } else if may_be_the_caps && missing().all(|it| it.missed_at_server <= allowed(it)) {
                Ruling::NotReached
            } else {
                Ruling::Missed
            };
        }
        if growth.least > most_growth {
            return if growth.may_be_the_clients(most_growth) {
                Ruling::ClientLate
            } else if may_be_the_caps {
                Ruling::NotReached
            } else {
                Ruling::FallsBehind
            };
        }
        let is_open = |tally: &Tally| {
            tally.missed.saturating_add(tally.unclear) > allowed(tally)
                || (tally.judged == 0 && tally.undecided >= MOST_UNDECIDED)
        };
        let is_unknown = self.is_incomplete
            || self.share_met().is_none()
            || self.tallies.iter().any(is_open)
            || growth.most > most_growth;
        match (self.is_underfilled, is_unknown) {
            (true, _) => Ruling::NotReached,
            (false, true) => Ruling::Unknown,
            (false, false) => Ruling::Met,
        }
    }
}

impl Ruling {
    /// The ruling on a load that was run several times. Every repeat must sustain it.
    pub fn of_repeats(rulings: impl Iterator<Item = Self>) -> Self {
        let weight = |ruling: &Self| (ruling.is_overload(), *ruling != Self::Met);
        rulings.max_by_key(weight).unwrap_or(Self::Unknown)
    }

    /// Whether the server is known not to sustain the load.
    pub fn is_overload(self) -> bool {
        matches!(self, Self::Missed | Self::FallsBehind)
    }
}
