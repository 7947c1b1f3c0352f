//! Gathers the notes and failures of several runs, without saying one thing many times.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use crate::metrics::RunResult;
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
    /// The notes listed so far: kind, subject, and the place among the like notes of their run.
    topics: HashSet<(String, String, usize)>,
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
                let note =
                    Note { kind: "failed_requests".to_owned(), text, subject: String::new() };
                self.notes.push(StudyNote { run: Some(run.to_owned()), note });
            }
        }
    }

    /// Lists the run's notes, except where an earlier run had one of the same kind and subject.
    pub fn add_new_notes(&mut self, run: &str, result: &RunResult) {
        let mut counts = HashMap::<_, usize>::new();
        for note in result.all_notes() {
            // A note from a file has no subject, so several of one kind in one run must all be kept.
            let count = counts.entry((note.kind.clone(), note.subject.clone())).or_default();
            *count += 1;
            if self.topics.insert((note.kind.clone(), note.subject.clone(), *count)) {
                self.notes.push(StudyNote { run: Some(run.to_owned()), note });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::{FailureGroup, FigureNote};
    use crate::record::Failure;

    fn note(subject: &str, requests: u64) -> Note {
        let text = format!("{subject} is ignored for {requests} requests.");
        Note { kind: "ignored_flag".to_owned(), subject: subject.to_owned(), text }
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
    fn notes_merge_by_kind_and_subject_and_no_cause_of_failure_is_lost() {
        let run = |replies, flag: &str, message: &str| {
            let notes = vec![FigureNote::NoUsage { replies }.into(), note(flag, replies)];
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

    #[test]
    fn the_like_notes_of_one_run_are_all_kept() {
        let run = || RunResult { notes: vec![note("", 1), note("", 2)], ..RunResult::default() };
        assert_eq!(listed(&[("a", run()), ("b", run())]), ["a ignored_flag"; 2]);
    }
}
