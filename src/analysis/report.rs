//! The findings of each study.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};
use strum::VariantNames;

use super::note::FindingNote;
use super::{Measured, Setting};
use crate::metrics::names::{COSTS, names};
use crate::metrics::{Figure, FigureNote, RunResult, Statistic, Total, figure_value};
use crate::record::Note;
use crate::render::{Remark, Row};

pub fn flags(settings: &[Setting]) -> String {
    settings.iter().map(|(flag, value)| format!("--{flag} {value}")).collect::<Vec<_>>().join(" ")
}

/// One line on a point that has just been measured.
pub fn progress(result: &RunResult) -> String {
    let rate = result.figure(Figure::Total(Total::RequestThroughput)).unwrap_or_default();
    format!(
        "{} succeeded and {} failed, at {rate:.2} requests/s",
        result.counts().completed,
        result.counts().failed
    )
}

/// What all runs of a study were of, so that a chart can tell whether two studies are alike.
pub fn subject<'a>(mut results: impl Iterator<Item = &'a RunResult>) -> Row {
    let facts = results.next().map(|first| &first.facts);
    row(json!(facts.map(
        |it| json!({ "model_id": it.model_id, "backend": it.backend, "dataset": it.dataset })
    )))
}

pub fn row(object: Value) -> Row {
    if let Value::Object(row) = object { row } else { Row::new() }
}

pub fn titled(columns: &[(&str, &str)]) -> Vec<(String, String)> {
    columns.iter().map(|(key, title)| ((*key).to_owned(), (*title).to_owned())).collect()
}

pub fn column(figure: Figure) -> (String, String) {
    let title = match figure {
        Figure::Of(metric, Statistic::Percentile(percent)) => {
            format!("P{percent} {}", names(metric).1)
        }
        Figure::Of(metric, Statistic::Median) => format!("P50 {}", names(metric).1),
        Figure::Of(metric, Statistic::Mean) => format!("Mean {}", names(metric).1),
        Figure::Total(Total::Completed) => "OK".to_owned(),
        Figure::Total(Total::Failed) => "Failed".to_owned(),
        Figure::Total(Total::Duration) => "Seconds".to_owned(),
        Figure::Total(Total::RequestThroughput) => "Req/s".to_owned(),
        Figure::Total(Total::RequestGoodput) => "Good req/s".to_owned(),
        Figure::Total(Total::OutputThroughput) => "Tok/s".to_owned(),
        Figure::Total(Total::TokenThroughput) => "Total tok/s".to_owned(),
        _ => COSTS
            .iter()
            .find(|it| Figure::Total(it.0) == figure)
            .map_or(figure.to_string(), |it| it.2.to_owned()),
    };
    (figure.key(), title.replace(" from Schedule", "*"))
}

pub fn columns(names: &[&str]) -> impl Iterator<Item = (String, String)> {
    names.iter().filter_map(|name| Figure::named(name)).map(column)
}

/// A run's figures, with its verdict and its file.
pub fn figures_of(measured: &Measured) -> Row {
    let entry = |(figure, value): (Figure, _)| (figure.key(), figure_value(figure, value));
    let mut all: Row = measured.result.figures().map(entry).collect();
    let file = measured.file.as_ref().map(|path| path.to_string_lossy());
    all.extend(row(
        json!({ "client_limited": measured.result.is_client_limited(), "result_file": file }),
    ));
    all
}

/// What lets `chart` judge the repeats of a point by any limits.
pub fn evidence_of(repeats: &[Measured]) -> Row {
    let evidence = Option::<Vec<_>>::from_iter(repeats.iter().map(|run| run.evidence.as_ref()));
    let first = repeats.first().map(|run| &run.result);
    row(json!({
        "samples": first.map(|result| result.counts().samples),
        "unsent": first.map(RunResult::unsent),
        "evidence": evidence,
    }))
}

pub fn failures_in(result: &RunResult) -> impl Iterator<Item = FindingNote> {
    result.counts().failures.iter().map(|(class, group)| FindingNote::FailedRequests {
        class: *class,
        requests: group.count,
        messages: group.messages.clone(),
    })
}

/// Each failure of each labelled run, and the first note on each topic. `leads` go before the label
/// of a failure and of a note.
pub fn remarks<'a>(
    leads: [&str; 2],
    runs: impl Iterator<Item = (String, &'a RunResult)>,
) -> Vec<Remark> {
    let (mut topics, mut causes, mut remarks) = (HashSet::new(), BTreeSet::new(), Vec::new());
    for (label, result) in runs {
        let remark = |lead: &str, note| Remark { run: Some(format!("{lead} {label}")), note };
        for ((class, group), note) in result.counts().failures.iter().zip(failures_in(result)) {
            // The repeats of a point share its label.
            let is_new = causes.insert((label.clone(), class, &group.messages));
            remarks.extend(is_new.then(|| remark(leads[0], note.into())));
        }
        let notes = result.all_notes().into_iter().filter(|note| topics.insert(topic(note)));
        remarks.extend(notes.map(|note| remark(leads[1], note)));
    }
    remarks
}

/// Notes with one topic say the same of different runs: they are of one kind and, where a kind
/// can be about several things, such as flags, about the same one.
fn topic(Note { kind, text }: &Note) -> (String, String) {
    if FigureNote::VARIANTS.contains(&kind.as_str()) && !kind.starts_with("assert") {
        return (kind.clone(), String::new());
    }
    // A note that was read back has only its words to name its subject.
    let is_amount = |word: &&str| {
        let word = word.trim_matches(|c: char| c.is_ascii_punctuation());
        word.parse::<f64>().is_ok() || matches!(word, "µs" | "ms" | "s")
    };
    (kind.clone(), text.split(' ').filter(|word| !is_amount(word)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::FailureGroup;
    use crate::record::Failure;

    #[test]
    fn notes_merge_by_kind_and_subject_and_no_cause_of_failure_is_lost() {
        let run = |replies, flag: &str, message: &str| {
            let text = format!("{flag} is ignored for {replies} requests.");
            let ignored = Note { kind: "ignored_flag".to_owned(), text };
            let notes = vec![FigureNote::NoUsage { replies }.into(), ignored];
            let mut result = RunResult { notes, ..RunResult::default() };
            let Failure { class, message } = Failure::status(500, message.to_owned());
            result
                .summary
                .counts
                .failures
                .insert(class, FailureGroup { count: 1, messages: vec![message] });
            result
        };
        let runs = [
            ("a", run(1, "--top-k", "x")),
            ("a", run(2, "--top-k", "x")),
            ("b", run(3, "--top-p", "y")),
        ];
        let found =
            remarks(["At", "First at"], runs.iter().map(|(label, run)| (label.to_string(), run)));
        let found: Vec<_> =
            found.iter().map(|it| (it.run.as_deref().unwrap(), it.note.kind.as_str())).collect();
        let expected = [
            ("At a", "failed_requests"),
            ("First at a", "no_usage"),
            ("First at a", "ignored_flag"),
            ("At b", "failed_requests"),
            ("First at b", "ignored_flag"),
        ];
        assert_eq!(found, expected);
    }
}
