//! The three ways to find the interval of a change, from the weakest evidence to the strongest.

mod average;
mod block;
mod pairs;
mod repeats;
mod sequence;
mod single_runs;

pub use self::pairs::{Pairs, is_set_by_the_rate};
pub use self::sequence::FIRST_LOOK;
use super::change::Change;
use super::side::Side;
use crate::metrics::{Figure, Metric, Statistic, Total};

/// If nothing has changed, at most this share of all comparisons may call any figure changed.
const FALSE_ALARMS: f64 = 0.01;

/// Where the intervals of a comparison come from.
pub enum Method<'a> {
    /// The spread within one run a side, and an allowance for the spread between runs.
    SingleRuns(&'a [Side; 2]),
    /// The spread between the runs of each side.
    Repeats(&'a [Side; 2]),
    /// The spread of the changes within the pairs of blocks that `ab` measured.
    Pairs(Pairs<'a>),
}

/// Which [`Method`] was used, and on how much.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    SingleRuns,
    /// The number of runs of each side.
    Repeats([u64; 2]),
    Pairs(usize),
}

impl Basis {
    /// The runs or blocks of each side.
    pub fn runs(self) -> [u64; 2] {
        match self {
            Self::SingleRuns => [1; 2],
            Self::Repeats(runs) => runs,
            Self::Pairs(pairs) => [pairs as u64; 2],
        }
    }
}

impl<'a> Method<'a> {
    pub fn of(sides: &'a [Side; 2]) -> Self {
        match Pairs::of(sides) {
            Some(pairs) => Self::Pairs(pairs),
            None if sides.iter().all(|side| side.repeats() == 1) => Self::SingleRuns(sides),
            None => Self::Repeats(sides),
        }
    }

    pub fn basis(&self) -> Basis {
        match self {
            Self::SingleRuns(_) => Basis::SingleRuns,
            Self::Repeats(sides) => Basis::Repeats(sides.each_ref().map(Side::repeats)),
            Self::Pairs(pairs) => Basis::Pairs(pairs.count()),
        }
    }

    /// The change in one of the `figures` of a comparison, or `None` if a side lacks the figure.
    pub fn change(&self, figure: Figure, figures: usize) -> Option<Change> {
        // Any figure may raise a false alarm, so each gets only its part of the allowed share.
        let alarms = FALSE_ALARMS / figures.max(1) as f64;
        match self {
            Self::SingleRuns([a, b]) => {
                single_runs::change(figure, [a.runs().next()?, b.runs().next()?])
            }
            Self::Repeats(sides) => repeats::change(figure, sides, alarms),
            Self::Pairs(pairs) => pairs.change(figure, alarms),
        }
    }
}

/// The share by which repeats of one run can differ on an unchanged server, beyond what the spread
/// within a run suggests. `docs/comparing.md` says where these values come from.
pub fn usual_variation(figure: Figure) -> f64 {
    let is_tail = |statistic: Statistic| statistic.percent().is_some_and(|it| it >= 90.0);
    match figure {
        Figure::Of(Metric::Ttft | Metric::TtftFromSchedule, _) => 0.3,
        Figure::Of(_, statistic) if is_tail(statistic) => 0.3,
        // The same requests have the same lengths, however fast the machine is.
        Figure::Total(Total::InputTokens | Total::OutputTokens) => 0.0,
        _ => 0.15,
    }
}
