//! Two runs side by side, and whether the second is worse than is allowed.

mod change;
mod differences;
mod note;
mod report;
mod settings;
#[cfg(test)]
mod tests;
mod unequal_work;

use std::path::Path;

use self::change::{Change, ChangeVerdict, NoInterval, Regression};
use self::note::CompareNote;
pub use self::report::findings;
pub use self::settings::CompareSettings;
use self::unequal_work::{UnequalWork, unequal_work};
use crate::metrics::{
    Facts, Figure, Metric, ReadError, ReadNote, RunResult, Statistic, Total, holds_records,
    read_result,
};
use crate::record::Note;
use crate::run::cluster::rebuild;

const RUN_NAMES: [&str; 2] = ["A", "B"];
/// The totals that are always compared, where both runs have them.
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

#[derive(Debug, thiserror::Error)]
pub enum CompareError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(
        "{0} is not in both runs, so --max-regression cannot check it. Compare files from --records, or name it in --percentile-metrics and --metric-percentiles"
    )]
    NoFigure(Figure),
}

/// Why run B does not pass `--max-regression`.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum GateFailure {
    #[error(transparent)]
    Regression(Regression),
    #[error(transparent)]
    UnequalWork(UnequalWork),
    /// `side` is 0 for run A, and 1 for run B.
    #[error("no request of run {} succeeded", RUN_NAMES[*side])]
    NoSuccess { side: usize },
}

/// Two runs, A and B, and the change in each figure.
pub struct Comparison {
    pub runs: [RunResult; 2],
    pub changes: Vec<Change>,
    pub unequal_work: Vec<UnequalWork>,
    pub gate_failures: Vec<GateFailure>,
    /// The tolerances that run B passed.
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
            let found = unequal_work(&runs, change.figure);
            changes.push(Change { has_unequal_work: !found.is_empty(), ..change });
            add_new(&mut all, found);
        }
        let mut comparison = Self {
            runs,
            changes,
            unequal_work: all,
            gate_failures: Vec::new(),
            kept: Vec::new(),
            notes,
        };
        comparison.apply_gate(tolerances)?;
        for (lack, note) in [
            (NoInterval::NoSamples, CompareNote::NoSamples),
            (NoInterval::FewSamples, CompareNote::FewSamples),
        ] {
            let mut open =
                comparison.changes.iter().filter(|it| it.verdict() == ChangeVerdict::Unknown);
            comparison.notes.extend(open.any(|it| it.interval == Err(lack)).then(|| note.into()));
        }
        Ok(comparison)
    }

    fn apply_gate(&mut self, tolerances: &[Tolerance]) -> Result<(), CompareError> {
        let empty = self.runs.iter().position(|run| !run.has_success());
        if let Some(side) = empty.filter(|_| !tolerances.is_empty()) {
            self.gate_failures.push(GateFailure::NoSuccess { side });
            return Ok(());
        }
        // A tolerance for `failed` or `completed` says how many failures the user accepts.
        let allows_failures = tolerances.iter().any(|tolerance| {
            let counted = self.changes.iter().find(|change| change.figure == tolerance.figure);
            counted.is_some_and(|it| it.counts_requests() && it.worsening() <= tolerance.share)
        });
        for &Tolerance { figure, share: allowed } in tolerances {
            let found = self.changes.iter().find(|change| change.figure == figure);
            let found = found.ok_or(CompareError::NoFigure(figure))?;
            let regression = Regression { figure, change: found.share(), allowed };
            if found.exceeds(allowed) {
                self.gate_failures.push(GateFailure::Regression(regression));
                continue;
            }
            if found.worsening() > allowed {
                self.notes.push(CompareNote::WithinNoise(regression).into());
            }
            let mut unequal = unequal_work(&self.runs, figure);
            unequal.retain(|it| !(allows_failures && matches!(it, UnequalWork::Failures { .. })));
            self.kept.extend(unequal.is_empty().then_some(Tolerance { figure, share: allowed }));
            add_new(&mut self.gate_failures, unequal.into_iter().map(GateFailure::UnequalWork));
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
    // The self-audit has also judged the figures that were added here, but the verdict must be the
    // one that the run itself had.
    if run.is_client_limited() {
        run.summary.audit = rebuild(path, false, |_| (), &mut ())?.summary.audit;
        let path = path.to_owned();
        notes.extend(
            (!run.is_client_limited()).then(|| CompareNote::AddedFigureInDoubt { path }.into()),
        );
    }
    notes.extend(run.flaws.iter().map(|flaw| ReadNote::FlawedShard(flaw.clone()).into()));
    notes.extend_from_slice(&run.notes);
    Ok(run)
}
