//! The interval of a change from the spread between several runs a side.

use super::usual_variation;
use crate::analysis::compare::change::{Change, NoInterval};
use crate::analysis::compare::side::{Side, mean};
use crate::metrics::{Estimate, Figure, Total, student_bound};

/// With two or three runs a side, the strict level would not even call a doubling. A change by this
/// factor therefore needs only this share of false alarms by itself.
const LARGE_CHANGE: (f64, f64) = (1.75, 0.01);

/// Student's test on the two sides' means. `alarms` is the allowed share of false alarms.
pub fn change(figure: Figure, sides: &[Side; 2], alarms: f64) -> Option<Change> {
    if let Figure::Total(total @ (Total::Completed | Total::Failed)) = figure {
        return Some(Change::of_counts(
            total,
            sides.each_ref().map(Side::failures),
            sides.each_ref().map(Side::repeats),
            alarms,
        ));
    }
    let runs = sides.each_ref().map(|side| side.values(figure));
    let values = [mean(&runs[0])?, mean(&runs[1])?];
    let counts = runs.each_ref().map(Vec::len);
    let degrees = counts[0] + counts[1] - 2;
    let squares = runs
        .iter()
        .zip(values)
        .flat_map(|(runs, mean)| runs.iter().map(move |value| (value / mean - 1.0).powi(2)));
    let variance = squares.sum::<f64>() / degrees as f64;
    let error = (variance * counts.iter().map(|count| (*count as f64).recip()).sum::<f64>()).sqrt();
    let of_a_large_change = LARGE_CHANGE.0.ln().max(error * student_bound(LARGE_CHANGE.1, degrees));
    let margin = of_a_large_change.min(error * student_bound(alarms, degrees));
    // The blocks of one `ab` lie too close together to show how a server varies between runs.
    let are_blocks = sides.iter().flat_map(Side::runs).any(|run| run.facts.pair.is_some());
    let margin = if are_blocks { margin.hypot(usual_variation(figure).ln_1p()) } else { margin };
    let interval = Estimate::of_change(values, margin).filter(|_| error.is_finite());
    Some(Change::new(figure, values, interval.ok_or(NoInterval::NoSpread)))
}
