//! The comparison of two sides at one load.

use super::change::{Change, ChangeVerdict};
use super::gate::Gate;
use super::held_back::is_held_back;
use super::methods::{Basis, Method};
use super::note::CompareNote;
use super::side::Side;
use super::unequal_work::{UnequalWork, shorter_replies_explain, unequal_work};
use super::{CompareError, Tolerance, add_new};
use crate::analysis::Setting;
use crate::metrics::{Figure, Metric, RunResult, Statistic, Total};

/// The totals that are always compared, where both sides have them.
const TOTALS: [Total; 7] = [
    Total::RequestThroughput,
    Total::RequestGoodput,
    Total::OutputThroughput,
    Total::Failed,
    Total::OutputThroughputPerGpu,
    Total::CostPerMillionOutputTokens,
    Total::JoulesPerOutputToken,
];

/// Two sides, A and B, and the change in each figure.
pub struct Point {
    /// The settings that tell this load from the others. It is empty if there is only one.
    pub settings: Vec<Setting>,
    pub sides: [Side; 2],
    pub basis: Basis,
    pub changes: Vec<Change>,
    /// The ways in which B did less work than A.
    pub unequal_work: Vec<UnequalWork>,
    pub gate: Gate,
    pub notes: Vec<CompareNote>,
}

impl Point {
    /// `points` is the number of loads in the whole comparison, each of which may raise a false alarm.
    pub fn of(
        settings: Vec<Setting>,
        sides: [Side; 2],
        tolerances: &[Tolerance],
        points: usize,
    ) -> Result<Self, CompareError> {
        let (method, figures) = (Method::of(&sides), figures(&sides, tolerances));
        let changes = figures.iter().filter_map(|it| method.change(*it, figures.len() * points));
        let (mut changes, basis) = (Vec::from_iter(changes), method.basis());
        let (mut all, mut notes) = (Vec::new(), Vec::new());
        for change in &mut changes {
            add_new(&mut all, unequal_work([&sides[0], &sides[1]], change.figure));
            add_new(&mut notes, check_substance(change, &sides));
            let is_open = change.verdict() == ChangeVerdict::Unknown;
            let lack = change.interval.err().filter(|_| is_open);
            add_new(&mut notes, lack.and_then(CompareNote::of_lack));
        }
        let gate = Gate::of(&sides, &changes, tolerances).map_err(CompareError::NoFigure)?;
        Ok(Self { settings, sides, basis, changes, unequal_work: all, gate, notes })
    }
}

/// The usual figures of either side, and then those that have a tolerance.
pub fn figures(sides: &[Side; 2], tolerances: &[Tolerance]) -> Vec<Figure> {
    let is_usual = |figure: &Figure| {
        matches!(figure, Figure::Of(metric, statistic)
            if *metric != Metric::DecodeSpeed && *statistic != Statistic::Percentile(50.0))
    };
    let runs = sides.iter().flat_map(Side::runs);
    let reported = runs.flat_map(RunResult::figures).filter_map(|(it, value)| value.and(Some(it)));
    let mut figures = Vec::from(TOTALS.map(Figure::Total));
    figures.retain(|figure| sides.iter().all(|side| side.mean(*figure).is_some()));
    add_new(&mut figures, reported.filter(is_usual).chain(tolerances.iter().map(|it| it.figure)));
    figures
}

/// Marks a change that the faster side may owe to something other than speed. Returns a note on it,
/// unless the warnings about B's work say enough.
fn check_substance(change: &mut Change, [a, b]: &[Side; 2]) -> Option<CompareNote> {
    let (figure, is_b_faster) = (change.figure, change.worsening() < 0.0);
    let (side, fast, other) = if is_b_faster { (1, b, a) } else { (0, a, b) };
    let mut unequal = unequal_work([other, fast], figure);
    // A baseline that ended early has fewer samples, but did the same work for each.
    unequal.retain(|it| is_b_faster || *it != UnequalWork::EndedEarly);
    let note = if !unequal.is_empty() {
        (!is_b_faster).then_some(CompareNote::LessWork { side })
    } else if change.verdict() == ChangeVerdict::NoClearChange {
        return None;
    } else if shorter_replies_explain(change, [other, fast]) {
        Some(CompareNote::LessWork { side })
    } else if is_held_back(figure, fast, other) {
        Some(CompareNote::HeldBack { side })
    } else {
        return None;
    };
    change.may_be_hollow = true;
    note.filter(|_| change.verdict() == ChangeVerdict::Unknown)
}
