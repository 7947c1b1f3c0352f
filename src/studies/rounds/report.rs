//! The findings of `tokenwire rounds`.

use serde::Serialize;

use super::Rounds;
use crate::analysis::rows::{RunRow, column_title};
use crate::analysis::{Findings, Invocation, StudyNotes};
use crate::metrics::{Figure, Total, verdict_of_runs};
use crate::render::{
    Axis, Chart, Columns, Document, MISSING, Series, Statement, Tone, counted, rounded,
};

#[derive(Serialize)]
pub struct Scores {
    mean_output_throughput: Option<f64>,
    max_output_throughput: Option<f64>,
}

#[derive(Serialize)]
pub struct RoundRow {
    round: u64,
    #[serde(flatten)]
    run: RunRow,
}

pub fn findings(rounds: &Rounds) -> Findings<Scores, RoundRow> {
    let numbered = || rounds.0.iter().zip(1..);
    let rows =
        Vec::from_iter(numbered().map(|(run, round)| RoundRow { round, run: RunRow::of(run) }));
    let mut notes = StudyNotes::default();
    for (run, round) in numbered() {
        notes.add_failures(&format!("Round {round}"), &run.result);
        notes.add_new_notes(&format!("Round {round}"), &run.result);
    }
    let results = numbered().map(|(run, round)| (format!("in round {round}"), &run.result));
    Findings {
        kind: "rounds",
        summary: Scores {
            mean_output_throughput: rounds.mean(),
            max_output_throughput: rounds.best(),
        },
        document: document(rounds, &rows),
        rows_key: "rounds",
        rows,
        verdict: verdict_of_runs(results),
        notes: notes.notes,
        invocation: Invocation::default(),
    }
}

fn document(rounds: &Rounds, rows: &[RoundRow]) -> Document {
    let mut columns = Columns::of(rows);
    columns.add("Round", |row| row.round);
    let totals = [Total::Completed, Total::Failed, Total::Duration, Total::OutputThroughput];
    for figure in totals.map(Figure::Total) {
        columns.add(column_title(figure), |row| row.run.figures.get(figure));
    }
    columns.add("Client-limited", |row| row.run.client_limited);

    let headline = |name: &str, score: Option<f64>| {
        (name.to_owned(), score.map_or(MISSING.to_owned(), |score| format!("{score:.2} tokens/s")))
    };
    let scores = Series::line("", (1..).map(f64::from).zip(rounds.scores()));
    let y = Axis::new("Output tokens/s");
    let chart = Chart::new("Throughput of each round", Axis::count("Round"), y, vec![scores]);
    let has_failures = |row: &RoundRow| rounds.0[row.round as usize - 1].result.counts().failed > 0;
    let counts = || rounds.0.iter().map(|run| run.result.counts());
    let (failed, sent): (u64, u64) =
        (counts().map(|it| it.failed).sum(), counts().map(|it| it.requests()).sum());
    let answer = match rounds.mean().zip(rounds.best()) {
        Some((mean, best)) => {
            let (count, mean, best) =
                (counted(rows.len() as u64, "round"), rounded(mean), rounded(best));
            let speed = format!(
                "over {count}, the server made a mean of {mean} output tokens/s, and at best {best}"
            );
            match failed {
                0 => Statement::of_own_words(Tone::Plain, &speed),
                _ if failed == sent => {
                    Statement::of_clause(Tone::Bad, &format!("All {sent} requests failed"))
                }
                _ => Statement::of_clause(
                    Tone::Bad,
                    &format!("{failed} of {sent} requests failed; {speed}"),
                ),
            }
        }
        None => Statement::new(Tone::Bad, "No round was finished."),
    };
    Document {
        answer,
        headlines: vec![headline("Mean", rounds.mean()), headline("Maximum", rounds.best())],
        lead_charts: vec![chart],
        tables: vec![
            columns.into_grid(|row| if has_failures(row) { Tone::Bad } else { Tone::Plain }),
        ],
        ..Document::default()
    }
}
