//! Two runs side by side, and whether the second is worse than is allowed.

mod change;
mod differences;
mod report;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;

use self::change::{Change, Lack, Verdict};
use self::differences::{UnequalWork, flatteries};
pub use self::report::compare;
use super::note::FindingNote;
use crate::metrics::{
    Facts, Figure, Metric, ReadError, ReadNote, RunResult, Statistic, Total, holds_records,
    read_result,
};
use crate::record::Note;
use crate::render::percent_as_given;
use crate::run::cluster::rebuild;

const TOTALS: [Total; 7] = [
    Total::RequestThroughput,
    Total::RequestGoodput,
    Total::OutputThroughput,
    Total::Failed,
    Total::OutputThroughputPerGpu,
    Total::CostPerMillionOutputTokens,
    Total::JoulesPerOutputToken,
];

/// By what share a figure may get worse.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    pub figure: Figure,
    pub share: f64,
}

/// As the flag takes it.
impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.figure, percent_as_given(self.share))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CompareError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(
        "{0} is not in both runs, so --max-regression cannot check it. Compare files from --records, or name it in --percentile-metrics and --metric-percentiles"
    )]
    NoFigure(Figure),
}

/// Why the second run does not pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Objection {
    Regression {
        figure: Figure,
        change: f64,
        allowed: f64,
    },
    Flattered(UnequalWork),
    /// Of the first run or the second.
    NoSuccess {
        side: usize,
    },
}

pub struct Comparison {
    pub runs: [RunResult; 2],
    pub changes: Vec<Change>,
    pub flatteries: Vec<UnequalWork>,
    /// Empty without tolerances.
    pub objections: Vec<Objection>,
    /// The tolerances to which nothing objects.
    pub kept: Vec<Tolerance>,
    pub notes: Vec<Note>,
}

impl Comparison {
    /// Each path is a result, or a file or folder of records.
    pub fn read(paths: [&Path; 2], tolerances: &[Tolerance]) -> Result<Self, CompareError> {
        let mut notes = Vec::new();
        let [a, b] = paths.map(|path| read_run(path, tolerances, &mut notes));
        Self::of([a?, b?], tolerances, notes)
    }

    fn of(
        runs: [RunResult; 2],
        tolerances: &[Tolerance],
        notes: Vec<Note>,
    ) -> Result<Self, CompareError> {
        let (mut changes, mut all) = (Vec::new(), Vec::new());
        for change in figures(&runs, tolerances).into_iter().filter_map(|it| Change::of(it, &runs))
        {
            let found = flatteries(&runs, change.figure);
            changes.push(Change { is_flattered: !found.is_empty(), ..change });
            add_new(&mut all, found);
        }
        let mut comparison = Self {
            runs,
            changes,
            flatteries: all,
            objections: Vec::new(),
            kept: Vec::new(),
            notes,
        };
        comparison.judge(tolerances)?;
        let lacks = |lack| {
            let is_open = |change: &&Change| change.verdict() == Verdict::Unknown;
            comparison.changes.iter().filter(is_open).any(|change| change.interval == Err(lack))
        };
        let notes = [
            (Lack::NoSamples, FindingNote::NoSamples),
            (Lack::FewSamples, FindingNote::FewSamples),
        ]
        .map(|(lack, note)| lacks(lack).then(|| note.into()));
        comparison.notes.extend(notes.into_iter().flatten());
        Ok(comparison)
    }

    fn judge(&mut self, tolerances: &[Tolerance]) -> Result<(), CompareError> {
        let empty = self.runs.iter().position(|run| !run.has_success());
        if let Some(side) = empty.filter(|_| !tolerances.is_empty()) {
            self.objections.push(Objection::NoSuccess { side });
            return Ok(());
        }
        // Whoever sets a tolerance for these has said how many failures will do.
        let allows_failures = tolerances.iter().any(|tolerance| {
            let counted = self.changes.iter().find(|change| change.figure == tolerance.figure);
            counted.is_some_and(|it| it.counts_requests() && it.worsening() <= tolerance.share)
        });
        for &Tolerance { figure, share: allowed } in tolerances {
            let found = self.changes.iter().find(|change| change.figure == figure);
            let found = found.ok_or(CompareError::NoFigure(figure))?;
            let change = found.share();
            if found.exceeds(allowed) {
                self.objections.push(Objection::Regression { figure, change, allowed });
                continue;
            }
            if found.worsening() > allowed {
                self.notes.push(FindingNote::WithinNoise { figure, change, allowed }.into());
            }
            let mut voiding = flatteries(&self.runs, figure);
            voiding.retain(|it| !(allows_failures && matches!(it, UnequalWork::Failures(_))));
            self.kept.extend(voiding.is_empty().then_some(Tolerance { figure, share: allowed }));
            add_new(&mut self.objections, voiding.into_iter().map(Objection::Flattered));
        }
        Ok(())
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

/// The usual figures of either run, and then those that have a tolerance.
fn figures(runs: &[RunResult; 2], tolerances: &[Tolerance]) -> Vec<Figure> {
    let is_usual = |figure: &Figure| {
        matches!(figure, Figure::Of(metric, statistic)
            if *metric != Metric::DecodeSpeed && *statistic != Statistic::Percentile(50.0))
    };
    let reported = runs.iter().flat_map(RunResult::figures).map(|(figure, _)| figure);
    let mut figures = Vec::from(TOTALS.map(Figure::Total));
    add_new(&mut figures, reported.filter(is_usual).chain(tolerances.iter().map(|it| it.figure)));
    figures
}

fn read_run(
    path: &Path,
    tolerances: &[Tolerance],
    notes: &mut Vec<Note>,
) -> Result<RunResult, ReadError> {
    if !path.is_dir() && !holds_records(path)? {
        let (run, count) = read_result(path)?;
        notes.extend(
            (count > 1).then(|| ReadNote::SeveralResults { path: path.to_owned(), count }.into()),
        );
        return Ok(run);
    }
    let wanted =
        tolerances.iter().map(|it| it.figure).chain([Figure::Of(Metric::E2el, Statistic::Mean)]);
    let widen = |facts: &mut Facts| wanted.for_each(|figure| facts.selection.include(figure));
    let mut run = rebuild(path, false, widen, &mut ())?;
    // The audit has judged the added figures too, but the verdict is to be the run's own.
    if run.is_client_limited() {
        run.summary.audit = rebuild(path, false, |_| (), &mut ())?.summary.audit;
        let path = path.to_owned();
        notes.extend(
            (!run.is_client_limited()).then(|| FindingNote::AddedFigureInDoubt { path }.into()),
        );
    }
    notes.extend(run.flaws.iter().map(|flaw| ReadNote::FlawedShard(flaw.clone()).into()));
    notes.extend_from_slice(&run.notes);
    Ok(run)
}
