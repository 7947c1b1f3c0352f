//! The findings of `tokenwire compare`.

use serde_json::json;

use super::change::{Change, Verdict};
use super::differences::{Difference, UnequalWork, differences};
use super::{Comparison, Objection};
use crate::analysis::report::{row, titled};
use crate::metrics::names::regression;
use crate::record::{self, Concern, ConcernKind};
use crate::render::{Findings, Remark, Row, signed};

const LETTERS: [&str; 2] = ["A", "B"];

pub fn compare(comparison: &Comparison, names: [String; 2]) -> Findings {
    let Comparison { runs, changes, flatteries, notes, .. } = comparison;
    let mut warnings: Vec<_> = differences(runs).iter().map(warning).collect();
    for (_, letter) in runs.iter().zip(LETTERS).filter(|(run, _)| run.is_partial()) {
        warnings.push(format!("run {letter} ended early, so its figures are partial."));
    }
    // The others have their warnings above.
    let failures = flatteries.iter().filter(|found| matches!(found, UnequalWork::Failures(_)));
    warnings.extend(failures.map(|found| format!("{}.", flattery(found))));
    let count = |verdict| changes.iter().filter(|change| change.verdict() == verdict).count();
    let tally = format!(
        "{} better, {} worse, {} no clear change, {} unknown",
        count(Verdict::Better),
        count(Verdict::Worse),
        count(Verdict::Same),
        count(Verdict::Unknown)
    );
    let [a, b] = names;
    Findings {
        kind: "compare",
        columns: titled(&[
            ("figure", "Figure"),
            ("a", "A"),
            ("b", "B"),
            ("change", "Change"),
            ("interval", "99% interval"),
            ("verdict", "B is"),
        ]),
        rows: changes.iter().map(change_row).collect(),
        rows_key: "changes",
        top_level: row(json!({ "a": a, "b": b, "warnings": warnings })),
        headlines: vec![("A".to_owned(), a), ("B".to_owned(), b), ("Figures".to_owned(), tally)],
        verdict: verdict(comparison),
        warnings,
        notes: notes.iter().cloned().map(Remark::from).collect(),
        ..Findings::default()
    }
}

fn verdict(Comparison { runs, objections, kept, .. }: &Comparison) -> record::Verdict {
    let sides = runs.iter().zip(LETTERS).map(|(run, letter)| (format!("in run {letter}"), run));
    let mut verdict = record::Verdict::of_runs(sides);
    // Goodput is one of the figures that are compared.
    verdict.remove(ConcernKind::MissedGoodput);
    verdict.extend(objections.iter().map(|found| {
        let text = format!("--max-regression was not kept: {}.", objection(found));
        Concern::new(ConcernKind::BrokenLimit, text)
    }));
    verdict
        .kept_limits
        .extend(kept.iter().map(|tolerance| format!("--max-regression {tolerance}")));
    verdict
}

fn objection(objection: &Objection) -> String {
    match objection {
        Objection::Regression { figure, change, allowed } => regression(*figure, *change, *allowed),
        Objection::Flattered(found) => flattery(found),
        Objection::NoSuccess { side } => format!("no request of run {} succeeded", LETTERS[*side]),
    }
}

fn flattery(flattery: &UnequalWork) -> String {
    let cause = match flattery {
        UnequalWork::Failures([(failed_a, all_a), (failed_b, all_b)]) => {
            format!("{failed_b} of B's {all_b} requests failed, against {failed_a} of A's {all_a}")
        }
        UnequalWork::EndedEarly => "run B ended early".to_owned(),
        UnequalWork::ShorterOutputs([a, b]) => {
            format!("B's replies have {b:.1} tokens on average, against {a:.1}")
        }
        UnequalWork::ShorterInputs([a, b]) => {
            format!("B's prompts have {b:.1} tokens on average, against {a:.1}")
        }
    };
    format!("{cause}, so B may only look fast")
}

fn change_row(change: &Change) -> Row {
    let verdict = match change.verdict() {
        Verdict::Better => "better",
        Verdict::Worse => "worse",
        Verdict::Same => "no clear change",
        Verdict::Unknown => "unknown",
    };
    row(json!({
        "figure": change.figure.key(),
        "a": change.values[0],
        "b": change.values[1],
        "change": signed(change.share()),
        "interval": change.interval.ok().map(|found| format!("{} to {}", signed(found.low), signed(found.high))),
        "change_share": change.share(),
        "change_share_low": change.interval.ok().map(|found| found.low),
        "change_share_high": change.interval.ok().map(|found| found.high),
        "verdict": verdict,
    }))
}

fn warning(Difference { is_of_tools, what, values: [a, b] }: &Difference) -> String {
    match is_of_tools {
        true => format!(
            "the measuring tools differ in {what}: {a} against {b}. Part of a change may be theirs."
        ),
        false => format!("the workloads differ in {what}: {a} against {b}."),
    }
}
