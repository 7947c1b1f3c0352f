//! The findings of `tokenwire compare`.

use serde_json::json;

use super::{audit, row, titled};
use crate::formats::Findings;
use crate::formats::findings::Row;
use crate::study::compare::{Change, Difference, Side, Tolerance, Verdict, differences};

pub fn compare(
    sides: &[Side; 2],
    names: [String; 2],
    changes: &[Change],
    mut notes: Vec<String>,
) -> Findings {
    let mut warnings: Vec<_> = differences(sides).iter().map(warning).collect();
    for (side, letter) in sides.iter().zip(["A", "B"]) {
        warnings.extend(
            (side.result.own("partial") == true)
                .then(|| format!("run {letter} ended early, so its figures are partial.")),
        );
    }
    if changes.iter().any(|change| change.verdict() == Verdict::Unknown) {
        notes.push("A figure without samples has no interval. Records and --save-detailed hold those of TTFT, TPOT, ITL and E2EL.".to_owned());
    }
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
        audit: audit(sides.iter().map(|side| &side.result)),
        warnings,
        notes,
        ..Findings::default()
    }
}

pub fn regression(change: &Change, tolerance: Tolerance) -> String {
    format!(
        "{} changed by {}, past the {}% allowed",
        change.figure,
        signed(change.share()),
        (tolerance.share * 1e6).round() / 1e4
    )
}

fn signed(share: f64) -> String {
    format!("{:+.1}%", share * 100.0)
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
        "interval": change.interval.map(|found| format!("{} to {}", signed(found.low), signed(found.high))),
        "change_share": change.share(),
        "change_share_low": change.interval.map(|found| found.low),
        "change_share_high": change.interval.map(|found| found.high),
        "verdict": verdict,
    }))
}

fn warning(difference: &Difference) -> String {
    match difference {
        Difference::Workload { what, values: [a, b] } => {
            format!("the workloads differ in {what}: {a} against {b}.")
        }
        Difference::Tool { what, values: [a, b] } => {
            format!(
                "the measuring tools differ in {what}: {a} against {b}. Part of a change may be theirs."
            )
        }
    }
}
