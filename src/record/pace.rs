//! What decides when requests are due.

use super::units::Nanos;

/// A number of requests per second. It is positive and finite.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Rate(pub f64);

impl Rate {
    /// How many requests fall due within `span`.
    pub fn requests_in(self, span: Nanos) -> u64 {
        (self.0 * span.as_secs_f64() + 1e-9) as u64
    }
}

/// A rate that rises with the request's index, from `start` to `end` requests per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Ramp {
    pub is_exponential: bool,
    pub start: u64,
    pub end: u64,
}

impl Ramp {
    /// The value of `--ramp-up-strategy` for this ramp.
    pub fn name(self) -> &'static str {
        if self.is_exponential { "exponential" } else { "linear" }
    }

    /// The rate for request number `index`, from zero, of a run of `count` requests.
    pub fn rate_at(self, index: u64, count: u64) -> Rate {
        let (start, end) = (self.start as f64, self.end as f64);
        let progress = index as f64 / count.saturating_sub(1).max(1) as f64;
        Rate(if self.is_exponential {
            start * (end / start).powf(progress)
        } else {
            start + (end - start) * progress
        })
    }

    /// The number of requests divided by the time that the whole ramp takes.
    pub fn mean_rate(self) -> Rate {
        let (start, end) = (self.start as f64, self.end as f64);
        Rate(match (end / start).ln() {
            0.0 => start,
            growth if self.is_exponential => growth / (start.recip() - end.recip()),
            growth => (end - start) / growth,
        })
    }
}

/// What decides when requests are due.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    /// A closed loop: requests go as fast as the concurrency limit allows.
    #[default]
    Unpaced,
    Rate(Rate),
    Ramp(Ramp),
    /// The dataset's timestamps say when each request is due.
    Trace,
}

impl Pace {
    /// Whether requests are due at set times, and not as slots become free.
    pub fn is_scheduled(self) -> bool {
        self != Self::Unpaced
    }

    /// The rate, if it is constant.
    pub fn rate(self) -> Option<Rate> {
        if let Self::Rate(rate) = self { Some(rate) } else { None }
    }

    /// The constant rate, or a ramp's mean rate.
    pub fn mean_rate(self) -> Option<Rate> {
        if let Self::Ramp(ramp) = self { Some(ramp.mean_rate()) } else { self.rate() }
    }
}
