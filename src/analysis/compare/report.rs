//! The findings of `tokenwire compare`.

use serde::Serialize;

use super::change::{Change, ChangeVerdict};
use super::differences::differences;
use super::unequal_work::UnequalWork;
use super::{Comparison, RUN_NAMES, Tolerance};
use crate::analysis::{Findings, Invocation};
use crate::metrics::{names, verdict_of_runs};
use crate::record::{Concern, ConcernKind, Verdict};
use crate::render::{Columns, Document, Statement, Tone, percent_as_given, signed};

/// The two files, and what makes them hard to compare.
#[derive(Serialize)]
pub struct Sides {
    a: String,
    b: String,
    warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct ChangeRow {
    /// The figure's key in a result, such as `p99_ttft_ms`.
    figure: String,
    a: f64,
    b: f64,
    /// The change and its interval in words. The next three fields have them as numbers.
    change: String,
    interval: Option<String>,
    change_share: f64,
    change_share_low: Option<f64>,
    change_share_high: Option<f64>,
    verdict: ChangeVerdict,
    #[serde(skip)]
    label: String,
}

impl ChangeRow {
    fn of(change: &Change) -> Self {
        let interval = change.interval.ok();
        Self {
            figure: change.figure.key(),
            a: change.values[0],
            b: change.values[1],
            change: signed(change.share()),
            interval: interval.map(|it| format!("{} to {}", signed(it.low), signed(it.high))),
            change_share: change.share(),
            change_share_low: interval.map(|it| it.low),
            change_share_high: interval.map(|it| it.high),
            verdict: change.verdict(),
            label: names::label(change.figure),
        }
    }
}

/// `a` and `b` are the names of the two files.
pub fn findings(comparison: &Comparison, [a, b]: [String; 2]) -> Findings<Sides, ChangeRow> {
    let sides = Sides { a, b, warnings: warnings(comparison) };
    let rows = Vec::from_iter(comparison.changes.iter().map(ChangeRow::of));
    Findings {
        kind: "compare",
        document: document(&sides, &rows, failures(comparison)),
        summary: sides,
        rows_key: "changes",
        rows,
        verdict: verdict(comparison),
        notes: comparison.notes.iter().cloned().map(Into::into).collect(),
        invocation: Invocation::default(),
    }
}

fn document(sides: &Sides, rows: &[ChangeRow], failures: Option<Statement>) -> Document {
    use ChangeVerdict::{Better, NoClearChange, Unknown, Worse};
    let mut columns = Columns::of(rows);
    columns.add("Figure", |row| row.label.as_str());
    columns.add("A", |row| row.a);
    columns.add("B", |row| row.b);
    columns.add("Change", |row| row.change.as_str());
    columns.add("99% interval", |row| row.interval.as_deref());
    columns.add("B is", |row| <&str>::from(row.verdict));

    let counts = [Better, Worse, NoClearChange, Unknown].map(|verdict| {
        let count = rows.iter().filter(|row| row.verdict == verdict).count();
        format!("{count} {}", <&str>::from(verdict))
    });
    let headlines =
        [("A", sides.a.clone()), ("B", sides.b.clone()), ("Figures", counts.join(", "))];
    Document {
        headlines: headlines.map(|(name, value)| (name.to_owned(), value)).into(),
        answer: failures.unwrap_or_else(|| answer(rows)),
        tables: vec![columns.into_grid(|row| match row.verdict {
            Better => Tone::Good,
            Worse => Tone::Bad,
            NoClearChange => Tone::Plain,
            Unknown => Tone::Doubt,
        })],
        warnings: sides.warnings.clone(),
        ..Document::default()
    }
}

/// The answer if a run had no success, or if B failed more often. Speed then matters little.
fn failures(Comparison { runs, unequal_work, .. }: &Comparison) -> Option<Statement> {
    let fails_more = unequal_work.iter().any(|it| matches!(it, UnequalWork::Failures { .. }));
    let [a, b] = runs.each_ref().map(|run| (run.counts().failed, run.counts().requests()));
    let words = format!("{} of B's {} requests failed, against {} of A's {}", b.0, b.1, a.0, a.1);
    (fails_more || runs.iter().any(|run| !run.has_success()))
        .then(|| Statement::of_clause(Tone::Bad, &words))
}

/// Names the largest change in each direction.
fn answer(rows: &[ChangeRow]) -> Statement {
    let with = |verdict| rows.iter().filter(move |row| row.verdict == verdict);
    let clause = |verdict: ChangeVerdict| {
        let largest =
            with(verdict).max_by(|a, b| a.change_share.abs().total_cmp(&b.change_share.abs()))?;
        let (word, ChangeRow { label, change, .. }) = (<&str>::from(verdict), largest);
        Some(match with(verdict).count() {
            1 => format!("{word} in {label}, at {change}"),
            count => format!("{word} in {count} figures, most of all {label} at {change}"),
        })
    };
    let (tone, words) = match [ChangeVerdict::Worse, ChangeVerdict::Better].map(clause) {
        [Some(worse), Some(better)] => (Tone::Bad, format!("B is {worse}, and {better}")),
        [Some(worse), None] => (Tone::Bad, format!("B is {worse}")),
        [None, Some(better)] => (Tone::Good, format!("B is {better}")),
        _ if with(ChangeVerdict::Unknown).any(|row| row.change_share != 0.0) => (
            Tone::Doubt,
            "No change is clear, but the runs cannot tell for every figure".to_owned(),
        ),
        _ => (Tone::Plain, "B shows no clear change from A".to_owned()),
    };
    Statement::of_clause(tone, &words)
}

fn warnings(Comparison { runs, unequal_work, .. }: &Comparison) -> Vec<String> {
    let mut warnings = differences(runs);
    for (_, name) in runs.iter().zip(RUN_NAMES).filter(|(run, _)| run.is_partial()) {
        warnings.push(format!("run {name} ended early, so its figures are partial."));
    }
    // The warnings above already cover the other kinds of unequal work.
    let failures = unequal_work.iter().filter(|it| matches!(it, UnequalWork::Failures { .. }));
    warnings.extend(failures.map(|found| format!("{found}.")));
    warnings
}

fn verdict(Comparison { runs, gate_failures, kept, .. }: &Comparison) -> Verdict {
    let sides = runs.iter().zip(RUN_NAMES).map(|(run, name)| (format!("in run {name}"), run));
    let mut verdict = verdict_of_runs(sides);
    // Goodput is one of the figures that are compared.
    verdict.remove(ConcernKind::MissedGoodput);
    verdict.extend(gate_failures.iter().map(|failure| {
        Concern::new(ConcernKind::BrokenLimit, format!("--max-regression was not kept: {failure}."))
    }));
    let flag =
        |it: &Tolerance| format!("--max-regression {}:{}", it.figure, percent_as_given(it.share));
    verdict.kept_limits.extend(kept.iter().map(flag));
    verdict
}
