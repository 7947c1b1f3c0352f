//! The findings of `tokenwire rounds`.

use serde_json::json;

use super::Rounds;
use crate::analysis::report::{columns, figures_of, remarks, row, titled};
use crate::record::Verdict;
use crate::render::html::{Chart, Series};
use crate::render::{Findings, MISSING};

pub fn rounds(rounds: &Rounds) -> Findings {
    let numbered = || rounds.0.iter().zip(1_u32..);
    let shown = |score: Option<f64>| {
        score.map_or(MISSING.to_owned(), |score| format!("{score:.2} tokens/s"))
    };
    Findings {
        kind: "rounds",
        columns: (titled(&[("round", "Round")]).into_iter())
            .chain(columns(&["completed", "failed", "duration", "output_throughput"]))
            .chain(titled(&[("client_limited", "Client-limited")]))
            .collect(),
        rows: numbered()
            .map(|(round, nth)| {
                row(json!({ "round": nth })).into_iter().chain(figures_of(round)).collect()
            })
            .collect(),
        rows_key: "rounds",
        headlines: vec![
            ("Mean".to_owned(), shown(rounds.mean())),
            ("Maximum".to_owned(), shown(rounds.best())),
        ],
        top_level: row(
            json!({ "mean_output_throughput": rounds.mean(), "max_output_throughput": rounds.best() }),
        ),
        verdict: Verdict::of_runs(
            numbered().map(|(round, nth)| (format!("in round {nth}"), &round.result)),
        ),
        notes: remarks(
            ["Round"; 2],
            numbered().map(|(round, nth)| (nth.to_string(), &round.result)),
        ),
        charts: vec![Chart::new(
            "Output tokens per second",
            "round",
            vec![Series::line("", (1..).map(f64::from).zip(rounds.scores()))],
        )],
        ..Findings::default()
    }
}
