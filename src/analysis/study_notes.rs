//! Gathers the notes and failures of several runs, without saying one thing many times.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use strum::VariantNames;

use crate::metrics::{FigureNote, RunResult};
use crate::record::{FailureClass, Note};

/// A note among the findings of several runs.
pub struct StudyNote {
    /// Words that name the run, such as "Trial 3". Absent for a note about all runs.
    pub run: Option<String>,
    pub note: Note,
}

impl<N: Into<Note>> From<N> for StudyNote {
    fn from(note: N) -> Self {
        Self { run: None, note: note.into() }
    }
}

impl fmt::Display for StudyNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.run {
            Some(run) => write!(f, "{run}: {}", self.note),
            None => self.note.fmt(f),
        }
    }
}

/// Collects the notes of a study, run by run.
#[derive(Default)]
pub struct StudyNotes {
    pub notes: Vec<StudyNote>,
    /// The failures listed so far: the run's name, the class and the messages.
    failures: BTreeSet<(String, FailureClass, Vec<String>)>,
    /// The notes listed so far. One that only counts something is held without its text.
    listed: HashSet<Note>,
}

impl StudyNotes {
    /// Adds a note about the study as a whole.
    pub fn add(&mut self, note: impl Into<Note>) {
        self.notes.push(note.into().into());
    }

    /// Lists each way in which the run's requests failed. The repeats of a point share one name,
    /// so a failure that they share is listed once.
    pub fn add_failures(&mut self, run: &str, result: &RunResult) {
        for (&class, group) in &result.counts().failures {
            if self.failures.insert((run.to_owned(), class, group.messages.clone())) {
                let status = class.status.map(|status| format!(" {status}")).unwrap_or_default();
                let (kind, messages) = (<&str>::from(class.kind), group.messages.join(" | "));
                let text =
                    format!("{} requests failed with {kind}{status}: {messages}", group.count);
                let note = Note { kind: "failed_requests".to_owned(), text };
                self.notes.push(StudyNote { run: Some(run.to_owned()), note });
            }
        }
    }

    /// Lists the run's notes, except those that say what an earlier run's note has said.
    pub fn add_new_notes(&mut self, run: &str, result: &RunResult) {
        for note in result.all_notes() {
            let text = if only_counts(&note.kind) { String::new() } else { note.text.clone() };
            if self.listed.insert(Note { kind: note.kind.clone(), text }) {
                self.notes.push(StudyNote { run: Some(run.to_owned()), note });
            }
        }
    }
}

/// Whether two notes of this kind differ only in their amounts, so that the first can stand for all.
/// Any other note may name a server, a cause or a limit, and is merged only with an equal one.
fn only_counts(kind: &str) -> bool {
    let others =
        ["dataset_too_small", "metrics_of_a_part", "metrics_of_others", "energy_of_a_part"];
    (FigureNote::VARIANTS.contains(&kind) && !kind.starts_with("assert")) || others.contains(&kind)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::FailureGroup;
    use crate::record::Failure;

    fn note(flag: &str) -> Note {
        Note { kind: "ignored_flag".to_owned(), text: format!("{flag} is ignored.") }
    }

    fn listed(runs: &[(&str, RunResult)]) -> Vec<String> {
        let mut all = StudyNotes::default();
        for (name, result) in runs {
            all.add_failures(name, result);
            all.add_new_notes(name, result);
        }
        all.notes.into_iter().map(|it| format!("{} {}", it.run.unwrap(), it.note.kind)).collect()
    }

    #[test]
    fn notes_that_only_count_merge_and_no_other_note_or_failure_is_lost() {
        let run = |replies, flag: &str, message: &str| {
            let notes = vec![FigureNote::NoUsage { replies }.into(), note(flag)];
            let mut result = RunResult { notes, ..RunResult::default() };
            let Failure { class, message } = Failure::status(500, message.to_owned());
            let group = FailureGroup { count: 1, messages: vec![message] };
            result.summary.counts.failures.insert(class, group);
            result
        };
        let runs = [
            ("a", run(1, "--top-k", "x")),
            ("a", run(2, "--top-k", "x")),
            ("b", run(3, "--top-p", "y")),
        ];
        assert_eq!(
            listed(&runs),
            [
                "a failed_requests",
                "a no_usage",
                "a ignored_flag",
                "b failed_requests",
                "b ignored_flag"
            ]
        );
    }
}
