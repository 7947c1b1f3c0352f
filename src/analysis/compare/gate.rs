//! `--max-regression`: whether side B is worse than is allowed.

use super::change::{Change, NoInterval};
use super::side::Side;
use super::unequal_work::{UnequalWork, unequal_work};
use super::{SIDE_NAMES, Tolerance, add_new};
use crate::metrics::Figure;
use crate::render::{percent_as_given, signed};

/// What became of the tolerances at one load.
#[derive(Default)]
pub struct Gate {
    pub failures: Vec<GateFailure>,
    /// The tolerances that B passed, although it may be worse than they allow.
    pub undecided: Vec<Undecided>,
    pub kept: Vec<Tolerance>,
}

/// Why side B does not pass.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum GateFailure {
    #[error("{} changed by {}, past the {} allowed{}", tolerance.figure, signed(*change), percent_as_given(tolerance.share), if *is_sure { "" } else { ", with no interval to tell that from noise" })]
    Regression { tolerance: Tolerance, change: f64, is_sure: bool },
    #[error(transparent)]
    UnequalWork(UnequalWork),
    /// `side` is 0 for A, and 1 for B.
    #[error("no request of run {} succeeded", SIDE_NAMES[*side])]
    NoSuccess { side: usize },
}

/// Why a tolerance is neither broken nor shown to be kept.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Undecided {
    #[error("{} changed by {}, but may be up to {} worse, and {} is allowed", tolerance.figure, signed(*change), percent_as_given((worst * 1000.0).ceil() / 1000.0), percent_as_given(tolerance.share))]
    WideInterval { tolerance: Tolerance, change: f64, worst: f64 },
    #[error("{} changed by {}, but the runs cannot show whether that holds", tolerance.figure, signed(*change))]
    NoEvidence { tolerance: Tolerance, change: f64 },
    #[error("B fell behind the rate, so {} would be worse in a long run than in a block", tolerance.figure)]
    FellBehind { tolerance: Tolerance },
}

impl Gate {
    /// The error is a figure that has a tolerance, but is not among the `changes`.
    pub fn of(
        sides: &[Side; 2],
        changes: &[Change],
        tolerances: &[Tolerance],
    ) -> Result<Self, Figure> {
        let mut gate = Self::default();
        let empty = sides.iter().position(|side| !side.has_success());
        if let Some(side) = empty.filter(|_| !tolerances.is_empty()) {
            gate.failures.push(GateFailure::NoSuccess { side });
            return Ok(gate);
        }
        let change_in = |figure| changes.iter().find(|change| change.figure == figure);
        // A tolerance for `failed` or `completed` says how many failures the user accepts.
        let allows_failures = tolerances.iter().any(|tolerance| {
            change_in(tolerance.figure)
                .is_some_and(|it| it.counts_requests() && it.worsening() <= tolerance.share)
        });
        // A block ends before a growing queue has shown how bad it gets.
        let fell_behind =
            sides[1].runs().any(|run| run.facts.pair.is_some() && run.backlog.is_some());
        for &tolerance in tolerances {
            let found = change_in(tolerance.figure).ok_or(tolerance.figure)?;
            let mut unequal = unequal_work([&sides[0], &sides[1]], tolerance.figure);
            let is_excused = allows_failures && !unequal.is_empty();
            unequal.retain(|it| !(allows_failures && matches!(it, UnequalWork::Failures { .. })));
            let change = found.share();
            let worst = found.worsening_bounds().map_or(found.worsening(), |[_, most]| most);
            if found.worsening() > tolerance.share && found.is_real != Some(false) {
                gate.failures.push(GateFailure::Regression {
                    tolerance,
                    change,
                    is_sure: found.is_real.is_some(),
                });
            } else if !unequal.is_empty() {
                add_new(&mut gate.failures, unequal.into_iter().map(GateFailure::UnequalWork));
            } else if fell_behind {
                gate.undecided.push(Undecided::FellBehind { tolerance });
            } else if worst > tolerance.share && found.interval.is_ok() && !found.is_too_wide() {
                gate.undecided.push(Undecided::WideInterval { tolerance, change, worst });
            } else if worst > tolerance.share
                || matches!(found.interval, Err(NoInterval::FewPairs | NoInterval::FewSamples))
                || (found.may_be_hollow && found.worsening() < 0.0 && !is_excused)
            {
                gate.undecided.push(Undecided::NoEvidence { tolerance, change });
            } else {
                gate.kept.push(tolerance);
            }
        }
        Ok(gate)
    }
}
