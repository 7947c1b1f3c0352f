//! What `tokenwire report` does: rebuilds a run from its records, and saves it as a run would.

use std::fs;
use std::path::{Path, PathBuf};

use super::merge::rebuild;
use crate::metrics::{Facts, Observer, ObserverPair, Stop, holds_records, limits, mask_facts};
use crate::net::Secrets;
use crate::record::ConcernKind;
use crate::render::files::Paths;
use crate::run::error::RunError;
use crate::run::output::OutputFiles;
use crate::run::plan::Output;
use crate::run::sequence::{Listener, save};
use crate::run::verdict::check_verdict;

/// Rebuilds a run, and saves and shows its result. `adjust` may change which figures are reported.
/// Flawed rank files and a bad verdict are errors, but only after everything is saved and shown.
pub fn report(
    records: &Path,
    output: &Output,
    adjust: impl FnOnce(&mut Facts),
    listener: &dyn Listener,
    observer: &mut dyn Observer,
) -> Result<(), RunError> {
    let mut files = OutputFiles::claim(output, Paths::default().reading(record_files(records)))?;
    let adjust = |facts: &mut Facts| {
        facts.label = output.report.label.clone().or(facts.label.take());
        facts.metadata.extend_from_slice(&output.report.metadata);
        adjust(facts);
        if output.report.assert.is_empty() {
            restore_assertions(facts);
        }
        mask_facts(facts, &Secrets::default());
    };
    let both = &mut ObserverPair([&mut files.live, observer]);
    let result = rebuild(records, output.keeps_details(), adjust, both)?;
    result.facts.notes.iter().for_each(|note| listener.handle_note(note));
    let finished = save(files, result, listener, observer)?;
    if !finished.result.flaws.is_empty() {
        return Err(RunError::Shards(finished.result.flaws));
    }
    // Such a run has no summary, so only the error tells what happened.
    if matches!(finished.result.stop, Some(Stop::Unreachable { .. })) {
        finished.check_stop()?;
    }
    let mut verdict = finished.result.verdict();
    // The run itself has already failed for its own limits. A report fails only for those that it
    // is given.
    if output.report.assert.is_empty() {
        verdict.remove(ConcernKind::BrokenLimit);
    }
    check_verdict(&verdict, output)
}

/// Restores the run's own `--assert` limits, so that the report's verdict is the run's.
fn restore_assertions(Facts { spec, selection, .. }: &mut Facts) {
    let given = spec.as_ref().and_then(|spec| spec.get("assert")?.as_array());
    for assertion in given.into_iter().flatten().flat_map(|it| limits::assertion(it.as_str()?).ok())
    {
        selection.include(assertion.figure);
        selection.assertions.push(assertion);
    }
}

/// Returns the files that [`rebuild`] reads for `path`. A folder's other files may be overwritten.
pub fn record_files(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.to_owned()] };
    let paths = entries.flatten().map(|entry| entry.path());
    paths.filter(|path| path.is_file() && holds_records(path).unwrap_or(false)).collect()
}
