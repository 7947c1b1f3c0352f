//! A look at the pairs that `ab` has measured so far: how the answer stands, and whether it is clear.

use std::fmt;

use super::Tolerance;
use super::change::{Change, NEGLIGIBLE};
use super::methods::Method;
use super::point::figures;
use super::side::Side;
use crate::metrics::{Figure, Metric, Statistic};
use crate::render::signed;

/// Without `--max-regression`, the answer is clear once these figures are.
const MAIN_FIGURES: [Figure; 3] = [
    Figure::Of(Metric::Ttft, Statistic::Median),
    Figure::Of(Metric::Tpot, Statistic::Median),
    Figure::Of(Metric::E2el, Statistic::Mean),
];

/// The figures that decide when to stop.
pub struct Look {
    changes: Vec<Change>,
    pub is_clear: bool,
}

impl Look {
    pub fn at(sides: &[Side; 2], tolerances: &[Tolerance]) -> Self {
        let (method, count) = (Method::of(sides), figures(sides, tolerances).len());
        let gated =
            tolerances.iter().filter_map(|it| Some((method.change(it.figure, count)?, it.share)));
        // A count has no interval that could settle it, so it is judged only at the end.
        let gated = Vec::from_iter(gated.filter(|(change, _)| !change.counts_requests()));
        if gated.is_empty() {
            let changes =
                Vec::from_iter(MAIN_FIGURES.iter().filter_map(|it| method.change(*it, count)));
            let is_settled = |change: &Change| {
                bounds(change).is_some_and(|[least, most]| {
                    least > NEGLIGIBLE
                        || most < -NEGLIGIBLE
                        || least.abs().max(most.abs()) < NEGLIGIBLE
                })
            };
            return Self {
                is_clear: !changes.is_empty() && changes.iter().all(is_settled),
                changes,
            };
        }
        let is_broken =
            gated.iter().any(|(it, limit)| bounds(it).is_some_and(|[least, _]| least > *limit));
        let is_kept =
            gated.iter().all(|(it, limit)| bounds(it).is_some_and(|[_, most]| most <= *limit));
        Self {
            changes: gated.into_iter().map(|(change, _)| change).collect(),
            is_clear: is_broken || is_kept,
        }
    }
}

/// How much worse the figure may be at least and at most, if a decision to stop may rest on that.
fn bounds(change: &Change) -> Option<[f64; 2]> {
    change.worsening_bounds().filter(|_| change.outlook.is_some_and(|it| it.may_stop))
}

/// Writes each figure's change, such as `tpot.median +4.9% (+3.1% to +6.7%)`.
impl fmt::Display for Look {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.changes.iter().map(|change| {
            let interval = change.interval.ok().filter(|_| !change.is_too_wide());
            let interval =
                interval.map(|it| format!(" ({} to {})", signed(it.low), signed(it.high)));
            format!("{} {}{}", change.figure, signed(change.share()), interval.unwrap_or_default())
        });
        f.write_str(&Vec::from_iter(words).join(", "))
    }
}
