//! Decides whether a server sustains a load: enough requests of each class meet the limits,
//! counted from the schedule, and the wait does not keep growing.
//!
//! `capacity` and `chart` both decide by [`Assessment::ruling`]. An assessment is exact when it comes
//! from the requests themselves ([`Evidence`]). When only a result's figures are left, it holds
//! bounds, and the ruling may be unknown.

mod collector;
mod evidence;
mod from_figures;
mod growth;
#[cfg(test)]
mod tests;

pub use self::collector::{EvidenceCollector, Judge};
pub use self::evidence::{Evidence, Overrun};
pub use self::from_figures::assess_figures;
use self::growth::WaitGrowth;

/// If a class has this many cancelled requests and no others, the ruling is unknown.
const MOST_UNDECIDED: u64 = 10;

/// Whether the server sustained a load, or why that cannot be told. Files have it as `outcome`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::IntoStaticStr, strum::EnumString,
)]
#[serde(into = "&str")]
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
pub struct Thresholds {
    /// The share of each class's requests that may miss.
    pub allowance: f64,
    /// The seconds by which the wait may grow in each second.
    pub most_growth: f64,
}

impl Thresholds {
    pub const USUAL: Self = Self { allowance: 0.01, most_growth: 0.02 };

    /// How many of `requests` may miss the limits.
    fn allowed(self, requests: u64) -> u64 {
        (requests as f64 * self.allowance + 1e-6) as u64
    }
}

/// How one class's requests fared against its limits.
#[derive(Clone, Copy, Debug, Default)]
struct MissCounts {
    judged: u64,
    missed: u64,
    /// The misses that remain when the client's own lateness is taken out.
    missed_without_lag: u64,
    /// The misses that remain when times count from the sending, and not from the schedule.
    missed_at_server: u64,
    /// Further requests that may or may not have missed.
    unclear: u64,
    /// Requests that were given up before they had missed. They are not judged.
    undecided: u64,
    /// How many requests the class would have had, if its run was stopped for too many misses.
    planned: Option<u64>,
}

/// All that a ruling on one run depends on.
#[derive(Clone, Debug, Default)]
pub struct Assessment {
    miss_counts: Vec<MissCounts>,
    /// Each limit that some request broke. Only a [`Judge`] sees all requests, and so fills this in.
    pub overruns: Vec<Overrun>,
    growth: WaitGrowth,
    /// Requests were due at set times, but had to wait for a slot under a concurrency limit.
    is_capped: bool,
    /// The run never filled its concurrency.
    is_underfilled: bool,
    /// The run ended early, or its file lacks something that could hide a miss.
    is_incomplete: bool,
}

impl Assessment {
    /// The share of requests within the limits, in the class that fared worst.
    pub fn share_met(&self) -> Option<f64> {
        let judged = self.miss_counts.iter().filter(|misses| misses.judged > 0);
        let share = |it: &MissCounts| it.judged.saturating_sub(it.missed) as f64 / it.judged as f64;
        judged.map(share).min_by(f64::total_cmp)
    }

    /// The seconds by which the wait for a first token grew in each second.
    pub fn wait_growth(&self) -> f64 {
        self.growth.least
    }

    pub fn ruling(&self, thresholds: Thresholds) -> Ruling {
        let allowed =
            |misses: &MissCounts| thresholds.allowed(misses.planned.unwrap_or(misses.judged));
        let missing = || self.miss_counts.iter().filter(|misses| misses.missed > allowed(misses));
        let (growth, most_growth) = (self.growth, thresholds.most_growth);
        let may_be_due_to_cap = self.is_capped && growth.at_server <= most_growth;
        if missing().next().is_some() {
            return if missing().all(|it| it.missed_without_lag <= allowed(it)) {
                Ruling::ClientLate
            } else if may_be_due_to_cap && missing().all(|it| it.missed_at_server <= allowed(it)) {
                Ruling::NotReached
            } else {
                Ruling::Missed
            };
        }
        if growth.least > most_growth {
            return if growth.may_be_due_to_client(most_growth) {
                Ruling::ClientLate
            } else if may_be_due_to_cap {
                Ruling::NotReached
            } else {
                Ruling::FallsBehind
            };
        }
        let is_undecided = |misses: &MissCounts| {
            misses.missed.saturating_add(misses.unclear) > allowed(misses)
                || (misses.judged == 0 && misses.undecided >= MOST_UNDECIDED)
        };
        let is_unknown = self.is_incomplete
            || self.share_met().is_none()
            || self.miss_counts.iter().any(is_undecided)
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
