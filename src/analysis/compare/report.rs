//! The findings of `tokenwire compare` and `tokenwire ab`.

use serde::Serialize;

use super::change::{Change, ChangeVerdict};
use super::differences::differences;
use super::methods::Basis;
use super::note::CompareNote;
use super::point::Point;
use super::unequal_work::UnequalWork;
use super::{Comparison, SIDE_NAMES, add_new};
use crate::analysis::{Findings, Invocation, StudyNotes, as_flags};
use crate::metrics::{names, verdict_of_runs};
use crate::record::{Concern, ConcernKind, Nanos, Note, Verdict};
use crate::render::{Columns, Document, Statement, Tone, counted, percent, signed};

/// Where the runs of the two sides came from.
pub struct Sources {
    /// The two files, folders or servers.
    pub names: [String; 2],
    /// The folders in which `ab` saved each side's records.
    pub records: Option<[String; 2]>,
}

/// The keys of the JSON besides its rows.
#[derive(Serialize)]
pub struct Sides {
    a: String,
    b: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    records: Option<[String; 2]>,
    /// What makes the sides hard to compare.
    warnings: Vec<String>,
    gate: Option<GateOutcome>,
}

/// What became of `--max-regression` as a whole.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum GateOutcome {
    Failed,
    Undecided,
    Kept,
}

#[derive(Serialize)]
pub struct ChangeRow {
    /// The load as flags, if the comparison has several.
    point: Option<String>,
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
    /// Without a clear change, any change beyond this share is ruled out.
    rules_out_share: Option<f64>,
    /// About how much longer `ab` would have to run to halve that share.
    seconds_to_halve: Option<f64>,
    /// The runs of each side, or the pairs of blocks.
    runs: [u64; 2],
    #[serde(skip)]
    label: String,
}

impl ChangeRow {
    fn of(change: &Change, point: &Point) -> Self {
        let (interval, verdict) =
            (change.interval.ok().filter(|_| !change.is_too_wide()), change.verdict());
        let unclear = Some(change).filter(|_| verdict == ChangeVerdict::NoClearChange);
        Self {
            point: (!point.settings.is_empty()).then(|| as_flags(&point.settings)),
            figure: change.figure.key(),
            a: change.values[0],
            b: change.values[1],
            change: signed(change.share()),
            interval: interval.map(|it| format!("{} to {}", signed(it.low), signed(it.high))),
            change_share: change.share(),
            change_share_low: interval.map(|it| it.low),
            change_share_high: interval.map(|it| it.high),
            verdict,
            rules_out_share: unclear.filter(|it| !it.is_too_wide()).and_then(Change::reach),
            seconds_to_halve: unclear
                .and_then(|it| it.outlook?.time_to_halve)
                .map(Nanos::as_secs_f64),
            runs: point.basis.runs(),
            label: names::label(change.figure),
        }
    }
}

pub fn findings(comparison: &Comparison, sources: Sources) -> Findings<Sides, ChangeRow> {
    let (points, Sources { names: [a, b], records }) = (&comparison.points, sources);
    let (mut warnings, mut rows) = (Vec::new(), Vec::new());
    for point in points {
        add_new(&mut warnings, warnings_at(point));
        rows.extend(point.changes.iter().map(|change| ChangeRow::of(change, point)));
    }
    let sides = Sides { a, b, records, warnings, gate: gate_outcome(comparison) };
    Findings {
        kind: "compare",
        document: document(&sides, &rows, points),
        summary: sides,
        rows_key: "changes",
        rows,
        verdict: verdict(comparison),
        notes: notes(comparison).notes,
        invocation: Invocation::default(),
    }
}

fn gate_outcome(Comparison { points, lacks_loads, .. }: &Comparison) -> Option<GateOutcome> {
    let gates = || points.iter().map(|point| &point.gate);
    let outcomes = [
        (GateOutcome::Failed, gates().any(|it| !it.failures.is_empty())),
        (GateOutcome::Undecided, *lacks_loads || gates().any(|it| !it.undecided.is_empty())),
        (GateOutcome::Kept, gates().any(|it| !it.kept.is_empty())),
    ];
    outcomes.into_iter().find_map(|(outcome, applies)| applies.then_some(outcome))
}

/// Words that begin a sentence about one load, if there are several.
fn at(point: &Point) -> String {
    if point.settings.is_empty() {
        String::new()
    } else {
        format!("at {}, ", as_flags(&point.settings))
    }
}

fn document(sides: &Sides, rows: &[ChangeRow], points: &[Point]) -> Document {
    use ChangeVerdict::{Better, NoClearChange, Unknown, Worse};
    let mut columns = Columns::of(rows);
    columns.add("Load", |row| row.point.as_deref());
    columns.add("Figure", |row| row.label.as_str());
    columns.add("A", |row| row.a);
    columns.add("B", |row| row.b);
    columns.add("Change", |row| row.change.as_str());
    columns.add("99% interval", |row| row.interval.as_deref());
    columns.add("B is", |row| <&str>::from(row.verdict));
    columns.add("Rules out", |row| row.rules_out_share.map(|it| format!("over {}", percent(it))));
    columns.add("To halve that", |row| {
        row.seconds_to_halve.map(|seconds| format!("{:.0} min more", (seconds / 60.0).ceil()))
    });
    columns.remove_empty();

    let counts = [Better, Worse, NoClearChange, Unknown].map(|verdict| {
        let count = rows.iter().filter(|row| row.verdict == verdict).count();
        format!("{count} {}", <&str>::from(verdict))
    });
    let mut bases = Vec::new();
    add_new(
        &mut bases,
        points.iter().map(|point| match point.basis {
            Basis::SingleRuns => "one run a side".to_owned(),
            Basis::Repeats([a, b]) => format!("{} of A and {b} of B", counted(a, "run")),
            Basis::Pairs(pairs) => format!("{} of blocks", counted(pairs as u64, "pair")),
        }),
    );
    let headlines = [
        ("A", sides.a.clone()),
        ("B", sides.b.clone()),
        ("Evidence", bases.join("; ")),
        ("Figures", counts.join(", ")),
    ];
    Document {
        headlines: headlines.map(|(name, value)| (name.to_owned(), value)).into(),
        answer: points.iter().find_map(failures).unwrap_or_else(|| answer(rows, sides.gate)),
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

/// The answer if a side had no success, or if B failed more often. Speed then matters little.
fn failures(point: &Point) -> Option<Statement> {
    let fails_more = point.unequal_work.iter().any(|it| matches!(it, UnequalWork::Failures { .. }));
    let [a, b] = point.sides.each_ref().map(|side| side.failures());
    let words = format!(
        "{}{} of B's {} requests failed, against {} of A's {}",
        at(point),
        b.failed,
        b.of,
        a.failed,
        a.of
    );
    (fails_more || point.sides.iter().any(|side| !side.has_success()))
        .then(|| Statement::of_clause(Tone::Bad, &words))
}

/// Names the largest change in each direction.
fn answer(rows: &[ChangeRow], gate: Option<GateOutcome>) -> Statement {
    let with = |verdict| rows.iter().filter(move |row| row.verdict == verdict);
    let clause = |verdict: ChangeVerdict| {
        let largest =
            with(verdict).max_by(|a, b| a.change_share.abs().total_cmp(&b.change_share.abs()))?;
        let (word, ChangeRow { label, change, point, .. }) = (<&str>::from(verdict), largest);
        let load = point.as_ref().map(|flags| format!(" with {flags}")).unwrap_or_default();
        Some(match with(verdict).count() {
            1 => format!("{word} in {label}, at {change}{load}"),
            count => format!("{word} in {count} figures, most of all {label} at {change}{load}"),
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
    let (tone, ending) = match gate {
        Some(GateOutcome::Failed) => (Tone::Bad, "; --max-regression is not kept"),
        Some(GateOutcome::Undecided) => {
            (if tone == Tone::Bad { tone } else { Tone::Doubt }, "; --max-regression is undecided")
        }
        Some(GateOutcome::Kept) | None => (tone, ""),
    };
    Statement::of_clause(tone, &(words + ending))
}

fn warnings_at(point: &Point) -> Vec<String> {
    let mut warnings = differences(&point.sides);
    for (_, name) in point.sides.iter().zip(SIDE_NAMES).filter(|(side, _)| side.is_partial()) {
        warnings.push(format!("{}run {name} ended early, so its figures are partial.", at(point)));
    }
    // The warnings above already cover the other kinds of unequal work.
    let failures =
        point.unequal_work.iter().filter(|it| matches!(it, UnequalWork::Failures { .. }));
    warnings.extend(failures.map(|found| format!("{}{found}.", at(point))));
    warnings
}

fn notes(Comparison { points, notes, .. }: &Comparison) -> StudyNotes {
    let mut distinct = Vec::new();
    add_new(&mut distinct, notes.iter().cloned());
    add_new(&mut distinct, points.iter().flat_map(|point| &point.notes).cloned().map(Note::from));
    let has_single_runs = points.iter().any(|point| point.basis == Basis::SingleRuns);
    add_new(&mut distinct, has_single_runs.then(|| Note::from(CompareNote::SingleRuns)));
    let mut all = StudyNotes::default();
    distinct.into_iter().for_each(|note| all.add(note));
    for (nth, name) in SIDE_NAMES.into_iter().enumerate() {
        let runs = points.iter().flat_map(|point| point.sides[nth].runs());
        if let Some(worst) = runs.max_by_key(|run| run.counts().failed) {
            all.add_failures(name, worst);
        }
    }
    all
}

fn verdict(Comparison { points, lacks_loads, .. }: &Comparison) -> Verdict {
    let runs = points.iter().flat_map(|point| {
        let place = move |name| match point.basis {
            Basis::SingleRuns => format!("{}in run {name}", at(point)),
            Basis::Repeats(_) => format!("{}in a run of {name}", at(point)),
            Basis::Pairs(_) => format!("in a block of {name}"),
        };
        let sides = point.sides.iter().zip(SIDE_NAMES);
        sides.flat_map(move |(side, name)| side.runs().map(move |run| (place(name), run)))
    });
    let mut verdict = verdict_of_runs(runs);
    // Goodput is one of the figures that are compared.
    verdict.remove(ConcernKind::MissedGoodput);
    for point @ Point { gate, .. } in points {
        verdict.extend(gate.failures.iter().map(|failure| {
            let text = format!("--max-regression was not kept: {}{failure}.", at(point));
            Concern::new(ConcernKind::BrokenLimit, text)
        }));
        let remedy = match point.basis {
            Basis::Pairs(_) => "A longer --duration would tell",
            _ => "`tokenwire ab` or more runs would tell",
        };
        verdict.extend(gate.undecided.iter().map(|open| {
            let text = format!("--max-regression is undecided: {}{open}. {remedy}.", at(point));
            Concern::new(ConcernKind::UndecidedLimit, text)
        }));
    }
    if *lacks_loads {
        let text = "--max-regression is undecided: B lacks some of A's loads. Run B at those too.";
        verdict.extend([Concern::new(ConcernKind::UndecidedLimit, text)]);
        return verdict;
    }
    let kept = points.iter().take(1).flat_map(|point| &point.gate.kept);
    let kept = kept.filter(|limit| points.iter().all(|point| point.gate.kept.contains(limit)));
    verdict.kept_limits.extend(kept.map(|limit| format!("--max-regression {limit}")));
    verdict
}
