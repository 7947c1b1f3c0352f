//! The results of `tokenwire conform`, for the console, as a page, as JSON and as JUnit XML.

use std::fmt::Write as _;
use std::io::{self, Write};

use serde_json::json;

use super::judge::Outcome;
use super::results::{CaseRow, FoundRow, Remark, Results, Shown};
use crate::record::capitalised;
use crate::render::{
    self, Card, Document, Grid, GridRow, SCHEMA, Statement, TestCase, TestResult, Tone, counted,
    printable,
};

const OUTCOMES: [Outcome; 4] = [Outcome::Pass, Outcome::Warn, Outcome::Fail, Outcome::Skip];
/// Stands between two writes.
const WRITE_MARK: &str = " ¦ ";

/// Says what failed, if anything did.
pub fn failure(results: &Results) -> Option<String> {
    let (failed, all) = (results.count(Outcome::Fail), results.cases.len());
    let of_cases =
        (failed > 0).then(|| format!("{failed} of {} failed", counted(all as u64, "case")));
    let found = results.found.len() as u64;
    let of_fuzzing = results.fuzzed_streams.filter(|_| found > 0);
    let of_fuzzing = of_fuzzing.map(|_| format!("fuzzing found {}", counted(found, "failure")));
    let clauses = Vec::from_iter(of_cases.into_iter().chain(of_fuzzing));
    let early_end = results.early_end.as_ref().map(ToString::to_string);
    early_end.or((!clauses.is_empty()).then(|| clauses.join(", and ")))
}

fn answer(results: &Results) -> Statement {
    let (role, warned) = (results.role, results.count(Outcome::Warn) as u64);
    match failure(results) {
        Some(failure) => Statement::of_own_words(Tone::Bad, &failure),
        None if warned > 0 => {
            let clause =
                format!("the {role} failed no case, but has {}", counted(warned, "warning"));
            Statement::of_own_words(Tone::Doubt, &clause)
        }
        None => Statement::of_own_words(Tone::Good, &format!("the {role} failed no case")),
    }
}

fn tally(results: &Results) -> String {
    let counts = OUTCOMES.map(|outcome| format!("{} {outcome}", results.count(outcome))).join(", ");
    let fuzzed = results.fuzzed_streams.map(|streams| {
        format!(
            " Fuzzing played {}, and found {}.",
            counted(streams, "stream"),
            counted(results.found.len() as u64, "failure")
        )
    });
    format!("{counts}.{}", fuzzed.unwrap_or_default())
}

fn notes(results: &Results) -> Vec<String> {
    let mended = results.cases.iter().filter(|case| case.known && case.outcome == Outcome::Pass);
    let mended = Vec::from_iter(mended.map(|case| case.id.as_str())).join(", ");
    Vec::from_iter(
        (!mended.is_empty()).then(|| format!("These known failures now pass: {mended}.")),
    )
}

/// The lines that show a failure, each with its label.
fn evidence(remark: &Remark) -> Vec<(&'static str, String)> {
    let Some(evidence) = &remark.evidence else { return Vec::new() };
    let as_json = |shown: &Shown| {
        json!(Shown { end: None, content: shown.content.clone(), error: shown.error.clone() })
            .to_string()
    };
    let must = evidence.expected.end.map(|end| end.to_string()).unwrap_or_default();
    let sent = if evidence.sent.is_empty() {
        "nothing".to_owned()
    } else {
        evidence.sent.join(WRITE_MARK)
    };
    vec![
        ("Sent", sent),
        ("Expected", format!("{must}. The stream said {}", as_json(&evidence.expected))),
        ("Got", evidence.got.as_ref().map_or("no answer".to_owned(), as_json)),
    ]
}

fn message(remark: Option<&Remark>) -> &str {
    remark.map_or("", |remark| &remark.message)
}

fn case_card(case: &CaseRow) -> Card {
    let known = if case.known { " (known)" } else { "" };
    let title = format!("{}{known}: {}", case.id, message(case.remark.as_ref()));
    let rule = ("Rule", case.rule.to_owned());
    let lines = [rule].into_iter().chain(case.remark.iter().flat_map(evidence)).collect();
    Card { title: Statement::new(tone(case.outcome), title), lines, table: None }
}

fn found_card(found: &FoundRow) -> Card {
    let title =
        format!("a stream of {} bytes: {}", found.body_bytes, message(found.remark.as_ref()));
    let features = Vec::from_iter(found.features.iter().map(String::as_str)).join(", ");
    let replay = found
        .file
        .as_ref()
        .map(|file| format!("--replay {}", shlex::try_quote(file).unwrap_or_default()));
    let lines = [("Features", features), ("Again", replay.unwrap_or_default())];
    let lines = lines.into_iter().chain(found.remark.iter().flat_map(evidence));
    Card {
        title: Statement::new(Tone::Bad, title),
        lines: lines.filter(|it| !it.1.is_empty()).collect(),
        table: None,
    }
}

/// The failures that fuzzing found. That of a replay is among the cases.
fn fuzzed(results: &Results) -> impl Iterator<Item = &FoundRow> {
    results.found.iter().filter(|_| results.fuzzed_streams.is_some())
}

fn cards(results: &Results, outcome: Outcome) -> impl Iterator<Item = Card> {
    let cases = results.cases.iter().filter(move |case| case.outcome == outcome).map(case_card);
    cases.chain(fuzzed(results).filter(move |_| outcome == Outcome::Fail).map(found_card))
}

fn tone(outcome: Outcome) -> Tone {
    match outcome {
        Outcome::Pass => Tone::Good,
        Outcome::Skip => Tone::Plain,
        Outcome::Warn => Tone::Doubt,
        Outcome::Fail => Tone::Bad,
    }
}

/// Each failure in full, a line for each warning, and then the sum.
pub fn console(results: &Results) -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    for card in cards(results, Outcome::Fail) {
        let _ = writeln!(text, "FAIL {}", printable(&card.title.text));
        for (label, line) in &card.lines {
            let _ = writeln!(text, "  {label:<9}{}", printable(line));
        }
        text.push('\n');
    }
    for card in cards(results, Outcome::Warn) {
        let _ = writeln!(text, "WARN {}", printable(&card.title.text));
    }
    for note in notes(results) {
        let _ = writeln!(text, "Note: {note}");
    }
    let Results { subject, backend, .. } = results;
    text + &format!("{}, {backend}: {}\n", printable(subject), tally(results))
}

pub fn page(results: &Results) -> Document {
    let row = |case: &CaseRow| {
        let cells = [&case.id, &case.outcome.to_string(), message(case.remark.as_ref()), case.rule];
        GridRow { tone: tone(case.outcome), ..Vec::from(cells.map(str::to_owned)).into() }
    };
    let table = Grid::new(["Case", "Outcome", "Why", "Rule"], results.cases.iter().map(row));
    let legend =
        format!("In a failure's bytes, \"{}\" stands between two writes.", WRITE_MARK.trim());
    Document {
        title: "tokenwire conform".to_owned(),
        answer: answer(results),
        verdict: Statement::new(Tone::Plain, tally(results)),
        cards: cards(results, Outcome::Fail).chain(cards(results, Outcome::Warn)).collect(),
        headlines: vec![
            (capitalised(&results.role.to_string()), results.subject.clone()),
            ("API".to_owned(), results.backend.to_string()),
        ],
        tables: vec![table.titled("All cases", legend)],
        notes: notes(results),
        ..Document::default()
    }
}

pub fn write_json(results: &Results, out: &mut dyn Write) -> io::Result<()> {
    let mut file = json!(results);
    file["tokenwire"] = json!({
        "schema": SCHEMA, "version": env!("CARGO_PKG_VERSION"), "study": "conform",
        "partial": results.early_end.is_some(), "verdict": answer(results).text,
    });
    Ok(serde_json::to_writer(out, &file)?)
}

pub fn write_junit(results: &Results, out: &mut dyn Write) -> io::Result<()> {
    let test = |name: String, result, seconds, message: &str, card: Card| {
        let details = card.lines.iter().map(|(label, line)| format!("{label}: {line}")).collect();
        TestCase { name, seconds, result, message: message.to_owned(), details }
    };
    let cases = results.cases.iter().map(|case| {
        let result = match case.outcome {
            Outcome::Pass | Outcome::Warn => TestResult::Success,
            Outcome::Fail => TestResult::Failure,
            Outcome::Skip => TestResult::Skipped,
        };
        test(
            case.id.clone(),
            result,
            case.duration_ms.round() / 1e3,
            message(case.remark.as_ref()),
            case_card(case),
        )
    });
    let found = fuzzed(results).zip(1..).map(|(found, nth)| {
        test(
            format!("fuzz/{nth}"),
            TestResult::Failure,
            0.0,
            message(found.remark.as_ref()),
            found_card(found),
        )
    });
    // A pass that ended early has failed, even if none of its cases has.
    let early_end = results.early_end.iter().map(|end| {
        test("whole-pass".to_owned(), TestResult::Failure, 0.0, &end.to_string(), Card::default())
    });
    let tests = Vec::from_iter(cases.chain(found).chain(early_end));
    render::write_junit(&format!("tokenwire conform {}", results.backend), &tests, out)
}
