//! The findings of `tokenwire rounds`.

use serde::Serialize;

use super::Rounds;
use crate::analysis::rows::{RunRow, column_title};
use crate::analysis::{Findings, Invocation, StudyNotes};
use crate::metrics::{Figure, Total, verdict_of_runs};
use crate::render::{Chart, Columns, Document, MISSING, Series};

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
    let chart = Chart::new("Output tokens per second", "round", vec![scores]);
    Document {
        headlines: vec![headline("Mean", rounds.mean()), headline("Maximum", rounds.best())],
        table: columns.into_table(),
        sections: vec![("Charts", vec![chart])],
        ..Document::default()
    }
}
