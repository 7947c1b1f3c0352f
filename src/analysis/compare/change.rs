//! One figure's change from side A to side B, and the verdict on it.

use super::side::Failures;
use crate::metrics::{Estimate, Figure, Total, normal_bound};
use crate::record::Nanos;

/// If a figure changed by this factor and its interval still includes zero, the interval is too wide
/// to show anything, and the verdict is unknown.
const BEYOND_NOISE: f64 = 5.0;
/// An interval that includes zero and a rise by this share rules out nothing.
const WIDEST: f64 = 9.0;
/// A change of less than this share counts as no change, however sure it is.
pub const NEGLIGIBLE: f64 = 0.01;

/// How a figure of side B compares with that of side A.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "lowercase")]
pub enum ChangeVerdict {
    Better,
    Worse,
    /// The change is within the noise, or negligible.
    #[strum(serialize = "no clear change")]
    NoClearChange,
    /// There are too few samples to tell by, or the runs are not alike enough.
    Unknown,
}

/// One figure on both sides.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub figure: Figure,
    pub values: [f64; 2],
    /// The confidence interval of the change from A to B, where 0.1 is 10% more.
    pub interval: Result<Estimate, NoInterval>,
    /// Whether the change is more than noise. `None` if the runs cannot tell.
    pub is_real: Option<bool>,
    /// The side that looks faster did less work or held its tokens back, which may be the whole change.
    pub may_be_hollow: bool,
    /// Present if the interval comes from pairs of blocks.
    pub outlook: Option<Outlook>,
}

/// What further pairs of blocks would do for an interval.
#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    /// Whether the interval stays valid if it is the reason to stop measuring.
    pub may_stop: bool,
    pub time_to_halve: Option<Nanos>,
}

/// Why a change has no interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoInterval {
    NoSamples,
    FewSamples,
    FewPairs,
    /// Too few of the repeats have the figure, or it is zero.
    NoSpread,
    /// The figure is a count of requests, which is tested without one.
    Count,
}

impl Change {
    pub fn new(figure: Figure, values: [f64; 2], interval: Result<Estimate, NoInterval>) -> Self {
        let [a, b] = values;
        let is_real = interval.ok().and_then(|Estimate { low, high, .. }| {
            let is_real = low > 0.0 || high < 0.0;
            (is_real || a.max(b) < BEYOND_NOISE * a.min(b)).then_some(is_real)
        });
        Self { figure, values, interval, is_real, may_be_hollow: false, outlook: None }
    }

    /// The change in the completed or failed requests of a run, where each side made `runs` runs.
    /// They are tested as Poisson counts, with a share `alarms` of false alarms.
    pub fn of_counts(total: Total, sides: [Failures; 2], runs: [u64; 2], alarms: f64) -> Self {
        let counts =
            sides.map(|it| if total == Total::Failed { it.failed } else { it.of - it.failed });
        let [a, b] = [0, 1].map(|side| counts[side] as f64 / runs[side] as f64);
        let error = (a / runs[0] as f64 + b / runs[1] as f64).sqrt();
        let is_real = Some((a - b).abs() > normal_bound(alarms) * error);
        Self { is_real, ..Self::new(Figure::Total(total), [a, b], Err(NoInterval::Count)) }
    }

    pub fn counts_requests(&self) -> bool {
        self.interval == Err(NoInterval::Count)
    }

    /// The change from A to B, where 0.1 is 10% more. It is infinite for a rise from zero.
    pub fn share(&self) -> f64 {
        let [a, b] = self.values;
        if a == b { 0.0 } else { b / a - 1.0 }
    }

    pub fn verdict(&self) -> ChangeVerdict {
        match self.is_real {
            None if matches!(self.interval, Err(NoInterval::NoSamples | NoInterval::FewPairs)) => {
                ChangeVerdict::Unknown
            }
            _ if self.share().abs() < NEGLIGIBLE => ChangeVerdict::NoClearChange,
            None => ChangeVerdict::Unknown,
            Some(false) if self.is_too_wide() => ChangeVerdict::Unknown,
            Some(false) => ChangeVerdict::NoClearChange,
            _ if self.may_be_hollow => ChangeVerdict::Unknown,
            _ if self.worsening() > 0.0 => ChangeVerdict::Worse,
            _ => ChangeVerdict::Better,
        }
    }

    /// Whether the interval spans so much that it says nothing.
    pub fn is_too_wide(&self) -> bool {
        self.interval.is_ok_and(|it| it.low < 0.0 && it.high > WIDEST)
    }

    /// The change as a share that is positive if the figure got worse.
    pub fn worsening(&self) -> f64 {
        if self.figure.is_better_when_higher() { -self.share() } else { self.share() }
    }

    /// The least and the most [`Self::worsening`] that the interval allows.
    pub fn worsening_bounds(&self) -> Option<[f64; 2]> {
        let Estimate { low, high, .. } = self.interval.ok()?;
        Some(if self.figure.is_better_when_higher() { [-high, -low] } else { [low, high] })
    }

    /// The largest change in either direction that the interval allows.
    pub fn reach(&self) -> Option<f64> {
        self.interval.ok().map(|it| it.low.abs().max(it.high.abs()))
    }
}
