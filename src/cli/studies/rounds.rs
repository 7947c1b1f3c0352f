//! `tokenwire rounds`.

use std::path::PathBuf;

use clap::Args;

use super::points::{Given, Points};
use crate::cli::terminal::{show, tell, tell_saved};
use crate::cli::{Error, values};
use crate::study::findings;
use crate::study::rounds::Rounds;
use crate::sys::text_file;

const LOADS: [&str; 6] = [
    "num-prompts",
    "max-concurrency",
    "multi-turn-concurrency",
    "request-rate",
    "duration",
    "ramp-up-strategy",
];

#[derive(Args)]
#[command(next_help_heading = "Rounds")]
pub struct RoundsFlags {
    /// How many rounds to measure, after one warm-up request
    #[arg(long, value_name = "N", default_value = "3", value_parser = values::count)]
    rounds: u64,
    /// How many requests each round sends at once
    #[arg(long, value_name = "K", default_value = "10", value_parser = values::count)]
    concurrent: u64,
    /// Store the best round's tokens per second; if the file holds a score, print that and measure nothing
    #[arg(long, value_name = "FILE")]
    score_file: Option<PathBuf>,
}

impl RoundsFlags {
    pub fn run(&self, given: &Given) -> Result<(), Error> {
        let mut words = given.run.clone();
        super::refuse(&words, &LOADS, "rounds", "Set the load with --rounds and --concurrent")?;
        super::refuse_own_count(&words, "rounds")?;
        if let Some(path) = self.score_file.as_ref().filter(|path| path.is_file()) {
            let text = text_file::read_text(path).unwrap_or_default();
            if text.trim().parse().is_ok_and(|score: f64| score.is_finite() && score >= 0.0) {
                tell(format_args!("{} holds a score, so nothing is measured.", path.display()));
                show(format_args!("{}\n", text.trim()));
                return Ok(());
            }
            tell(format_args!("Note: {} holds no score, and will be replaced.", path.display()));
        }
        let warmups =
            words.take("num-warmups").and_then(|count| count.to_str()?.parse().ok()).unwrap_or(1);
        // A round is too small for a tail.
        if !words.has("metric-percentiles") {
            words.set("metric-percentiles", "100");
        }
        let (mut points, mut rounds) = (Points::open(given, words, false)?, Rounds::default());
        let file = points.paths.claim_given(self.score_file.as_ref(), "--score-file")?;
        let ended = rounds.run(self.rounds, self.concurrent, warmups, &mut points);
        let finished = points.finish(findings::rounds(&rounds), ended);
        // A score that was cut short, or that broke a limit, would stand for good.
        let is_sound = matches!(finished, Ok(()) | Err(Error::Output(_)))
            && rounds.0.len() as u64 == self.rounds;
        if let Some((file, score)) =
            file.zip(rounds.best()).filter(|(_, score)| is_sound && *score > 0.0)
        {
            tell_saved("the score", &file.write(|out| write!(out, "{score}"))?);
        }
        finished
    }
}
