//! Reads all runs of one side from a file or a folder.

use std::path::{Path, PathBuf};

use super::Tolerance;
use super::note::CompareNote;
use crate::analysis::study_file::{StoredPoint, read_points};
use crate::metrics::{
    Facts, Figure, Metric, ReadError, ReadNote, RecordReader, RunResult, Statistic, holds_records,
};
use crate::record::Note;
use crate::run::cluster::{rebuild, record_files};

/// The files that [`read_runs`] reads. Of a folder, those are its record files if it has any, since
/// the results beside them are usually of the same runs.
pub fn files_of(path: &Path) -> Vec<PathBuf> {
    let mut files = record_files(path);
    if files.is_empty() {
        let all = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let is_json = |file: &PathBuf| {
            file.is_file() && file.extension().is_some_and(|it| it == "json" || it == "jsonl")
        };
        files.extend(all.filter(is_json));
    }
    files.sort();
    files
}

/// Returns at least one run. The records of a run are made to give each figure that has a tolerance.
pub fn read_runs(
    path: &Path,
    tolerances: &[Tolerance],
    notes: &mut Vec<Note>,
) -> Result<Vec<StoredPoint>, ReadError> {
    let files = files_of(path);
    let is_rank = |file: &PathBuf| {
        RecordReader::open(file).is_ok_and(|it| it.facts.shard.is_some_and(|it| it.ranks > 1))
    };
    if path.is_dir() && (files.is_empty() || files.iter().any(is_rank)) {
        return read_records(path, tolerances, notes);
    }
    let (mut runs, mut errors) = (Vec::new(), Vec::new());
    for file in &files {
        let read = holds_records(file).and_then(|has_records| match has_records {
            true => read_records(file, tolerances, notes),
            false => read_points(file),
        });
        match read {
            Ok(points) if points.iter().any(|point| point.is_predicted) => {
                let cause =
                    "it holds predictions, which pass no gate. `tokenwire chart` draws them";
                errors.push(ReadError::bad_result(file, cause));
            }
            Ok(points) => runs.extend(points),
            Err(error) => errors.push(error),
        }
    }
    if runs.is_empty() {
        return Err(errors.pop().unwrap_or(ReadError::NoRecords { path: path.to_owned() }));
    }
    notes.extend(errors.iter().map(|it| CompareNote::LeftOut { cause: it.to_string() }.into()));
    Ok(without_copies(runs, notes))
}

/// A copy of a run would count as a repeat that agrees exactly, and so make every interval too narrow.
fn without_copies(runs: Vec<StoredPoint>, notes: &mut Vec<Note>) -> Vec<StoredPoint> {
    let (count, mut distinct) = (runs.len(), Vec::<StoredPoint>::new());
    for run in runs {
        let is_copy = |other: &StoredPoint| {
            let [own, other] = [&run, other].map(|point| &point.result);
            own.summary.figures == other.summary.figures
                && own.facts.max_concurrency == other.facts.max_concurrency
                && own.facts.pace == other.facts.pace
        };
        if !distinct.iter().any(is_copy) {
            distinct.push(run);
        }
    }
    notes.extend((distinct.len() < count).then(|| CompareNote::Copies.into()));
    distinct
}

/// Reads one run from a record file, or from the folder of its ranks.
fn read_records(
    path: &Path,
    tolerances: &[Tolerance],
    notes: &mut Vec<Note>,
) -> Result<Vec<StoredPoint>, ReadError> {
    let widen = |facts: &mut Facts| {
        needed_figures(tolerances).for_each(|figure| facts.selection.include(figure));
    };
    let mut result: RunResult = rebuild(path, false, widen, &mut ())?;
    // The self-audit has also judged the figures that were added here, but the verdict must be the
    // one that the run itself had.
    if result.is_client_limited() {
        result.summary.audit = rebuild(path, false, |_| (), &mut ())?.summary.audit;
        let path = path.to_owned();
        notes.extend(
            (!result.is_client_limited()).then(|| CompareNote::AddedFigureInDoubt { path }.into()),
        );
    }
    notes.extend(result.flaws.iter().map(|flaw| ReadNote::FlawedShard(flaw.clone()).into()));
    notes.extend_from_slice(&result.notes);
    Ok(vec![StoredPoint { result, ..StoredPoint::default() }])
}

/// The figures that a comparison needs besides those that a run reports anyway.
pub fn needed_figures(tolerances: &[Tolerance]) -> impl Iterator<Item = Figure> {
    tolerances.iter().map(|it| it.figure).chain([Figure::Of(Metric::E2el, Statistic::Mean)])
}
