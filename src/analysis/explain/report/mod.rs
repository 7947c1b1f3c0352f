//! An explanation, for people and for their tools.

mod advice;
mod json;
mod page;
mod text;
mod tokens;
mod trace;
mod words;

use super::explanation::{Explanation, ServerWork};
use crate::metrics::RunResult;

/// A smaller one would be shown as 0.0%.
const LEAST_SHARE: f64 = 0.0005;

/// An explanation with the run that it is of.
pub struct Explained<'a> {
    pub explanation: &'a Explanation,
    pub run: &'a RunResult,
}

impl Explained<'_> {
    fn address(&self, target: u8) -> &str {
        self.run.facts.targets.get(usize::from(target)).map_or("", String::as_str)
    }

    /// The address, where it tells one server from another.
    fn of_server(&self, target: u8) -> String {
        match self.servers() {
            [_, _, ..] => format!(" of {}", crate::render::printable(self.address(target))),
            _ => String::new(),
        }
    }

    fn servers(&self) -> &[ServerWork] {
        &self.explanation.servers
    }

    /// What limits the explanation, and what was wrong with the records.
    fn notes(&self) -> Vec<String> {
        let (run, counts) = (self.run, self.run.counts());
        let of_one_rank = run.facts.shard.map(|_| {
            "these are the records of one rank, so pauses cannot be told from the others' prompts. \
             Give the folder of all ranks"
                .to_owned()
        });
        let partial = run.is_partial().then(|| "the records are of a part of the run. A stall that a missing request may explain is not called a pause".to_owned());
        let failed = (counts.failed > 0).then(|| {
            let count = counts.failed;
            format!(
                "of the {count} failed requests, the time of those that got no token is left out"
            )
        });
        let has_steps = self.servers().iter().any(|server| server.steps.is_ok());
        let skipping = (has_steps && run.summary.has_several_tokens_per_event()).then(|| {
            "events have several tokens each. If that comes from a stream interval and not from \
             speculation, each step here is several of the server's"
                .to_owned()
        });
        let reading = run.notes.iter().map(ToString::to_string);
        let flaws = run.flaws.iter().map(ToString::to_string);
        let verdict = Some(run.verdict()).filter(|verdict| !verdict.is_good());
        let verdict = verdict.map(|verdict| format!("the run's verdict: {verdict}"));
        [verdict, of_one_rank, partial, failed, skipping]
            .into_iter()
            .flatten()
            .chain(reading)
            .chain(flaws)
            .collect()
    }
}
