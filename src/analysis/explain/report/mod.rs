//! Writes an explanation for people and for their tools. Each medium has a file, and this one holds the
//! sentences and tables that several of them share.

mod console;
mod json;
mod page;
mod tokens;
mod trace;

use std::fmt::{self, Display};
use std::io::{self, Write};

use super::breakdown::{Category, Phase};
use super::cause::Advice;
use super::explanation::{Explanation, ServerExplanation};
use super::finding::{Diagnosis, Finding};
use super::steps::Steps;
use crate::metrics::RunResult;
use crate::render::{Card, Document, Grid, Title, percent, printable};

/// A category with a smaller share is left out, since it would be shown as 0.0%.
const MIN_SHOWN_SHARE: f64 = 0.0005;

/// An explanation together with the run that it explains. It displays as the console's report.
pub struct Explained<'a> {
    pub explanation: &'a Explanation,
    pub run: &'a RunResult,
}

/// A limit of the explanation that the user should know of.
#[derive(Debug, thiserror::Error)]
enum Caveat {
    #[error(
        "these are the records of one rank, so pauses cannot be told from the others' prompts. \
         Give the folder of all ranks"
    )]
    OneRank,
    #[error(
        "the records are of a part of the run. A stall that a missing request may explain is not called a pause"
    )]
    Partial,
    #[error("of the {0} failed requests, the time of those that got no token is left out")]
    Failed(u64),
    #[error(
        "events have several tokens each. If that comes from a stream interval and not from \
         speculation, each step here is several of the server's"
    )]
    SeveralTokensPerEvent,
}

impl Explained<'_> {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        json::write(self, out)
    }

    pub fn write_trace(&self, out: &mut dyn Write) -> io::Result<()> {
        trace::write(self, out)
    }

    pub fn write_tokens(&self, out: &mut dyn Write) -> io::Result<()> {
        tokens::write(self.explanation, out)
    }

    pub fn page(&self) -> Document {
        page::build(self)
    }

    /// Returns the headline of the costliest finding, which `run` prints at its end.
    pub fn first_finding(&self) -> Option<String> {
        self.explanation.findings.first().map(|first| self.headline(first))
    }

    /// Returns the costliest finding as the run's own page shows it.
    pub fn first_card(&self) -> Option<Card> {
        let mut card = page::card(self, self.explanation.findings.first()?, "Finding:");
        card.lines.push(("More", "`tokenwire explain` on the --records file".to_owned()));
        Some(card)
    }

    fn servers(&self) -> &[ServerExplanation] {
        &self.explanation.servers
    }

    fn address(&self, target: u8) -> &str {
        self.run.facts.targets.get(usize::from(target)).map_or("", String::as_str)
    }

    /// Returns " of ADDRESS" if the run had several servers, and otherwise an empty string.
    fn of_server(&self, target: u8) -> String {
        match self.servers() {
            [_, _, ..] => format!(" of {}", printable(self.address(target))),
            _ => String::new(),
        }
    }

    /// Returns a line such as "queue (likely): requests wait for a slot; 42.1% of the requests' time".
    fn headline(&self, finding: &Finding) -> String {
        let Finding { cause, diagnosis: Diagnosis { confidence, phase, .. }, .. } = finding;
        let (name, of_server) = (<&str>::from(cause), self.of_server(finding.target));
        format!("{name}{of_server} ({confidence}): {cause}; {} of {phase}", percent(finding.share))
    }

    fn steps_summary(&self, server: &ServerExplanation) -> String {
        let label = format!("Steps{}:", self.of_server(server.target));
        let steps = match &server.steps {
            Ok(steps) => steps,
            Err(reason) => return format!("{label} none can be read. {reason}"),
        };
        let Steps { count, median, largest_batch, .. } = steps;
        let cost =
            |of, cost: Option<_>| cost.map(|it| format!(" {of} adds {it}.")).unwrap_or_default();
        let costs = cost("A stream", steps.per_stream)
            + &cost("A prefilled token", steps.per_prefilled_token);
        format!(
            "{label} {count}, with a median of {median} and up to {largest_batch} streams.{costs}"
        )
    }

    /// Returns what to say if there is no finding.
    fn without_findings(&self) -> &'static str {
        match self.servers() {
            [] => "No request got a token, so there is nothing to explain.",
            all if all.iter().all(|it| it.steps.is_ok()) => {
                "No finding: no known cause takes much of the time."
            }
            _ => "No finding. Without steps, though, stalls by prefill cannot be seen.",
        }
    }

    /// Returns the table of where the time went. `name` gives the first cell of each row.
    fn breakdown_table(&self, name: fn(&Category) -> String) -> Grid {
        let breakdown = self.explanation.breakdown();
        let titles = [
            "Where the time went".into(),
            Title::new("TTFT", "Share of TTFT"),
            Title::new("Gaps", "Share of the gaps"),
            Title::new("Both", "Share of both"),
        ];
        let row = |category: &Category| {
            let [ttft, gaps, both] =
                [Phase::Ttft, Phase::Gaps, Phase::Whole].map(|it| breakdown.share(*category, it));
            let is_shown = ttft.max(gaps) >= MIN_SHOWN_SHARE;
            is_shown.then(|| vec![name(category), percent(ttft), percent(gaps), percent(both)])
        };
        Grid::new(titles, breakdown.0.keys().filter_map(row))
    }

    /// Returns the run's verdict if it is bad, and then the [`Self::caveats`].
    fn notes(&self) -> Vec<String> {
        let verdict = self.run.verdict();
        let verdict = (!verdict.is_good()).then(|| format!("the run's verdict: {verdict}"));
        verdict.into_iter().chain(self.caveats()).collect()
    }

    /// Returns the limits of the explanation, and the records' flaws.
    fn caveats(&self) -> Vec<String> {
        let (run, failed) = (self.run, self.run.counts().failed);
        let has_steps = self.servers().iter().any(|server| server.steps.is_ok());
        let may_skip_steps = has_steps && run.summary.has_several_tokens_per_event();
        let caveats = [
            run.facts.shard.map(|_| Caveat::OneRank),
            run.is_partial().then_some(Caveat::Partial),
            (failed > 0).then_some(Caveat::Failed(failed)),
            may_skip_steps.then_some(Caveat::SeveralTokensPerEvent),
        ];
        let mut notes = Vec::from_iter(caveats.iter().flatten().map(ToString::to_string));
        notes.extend(run.notes.iter().map(ToString::to_string));
        notes.extend(run.flaws.iter().map(ToString::to_string));
        notes
    }
}

impl Display for Explained<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        console::write(self, f)
    }
}

/// Returns the labelled lines that follow a finding's headline: its evidence, any `moments`, and its
/// advice.
fn details(finding: &Finding, moments: Option<String>) -> Vec<(&'static str, String)> {
    let Diagnosis { evidence, confidence, .. } = &finding.diagnosis;
    let Advice { any, vllm, sglang, llama_cpp } = finding.cause.advice();
    let lines = [
        ("Evidence", format!("{evidence} {}", confidence.sentence())),
        ("Look at", moments.unwrap_or_default()),
        ("Try", any.to_owned()),
        ("vLLM", vllm.to_owned()),
        ("SGLang", sglang.to_owned()),
        ("llama.cpp", llama_cpp.to_owned()),
    ];
    lines.into_iter().filter(|(_, text)| !text.is_empty()).collect()
}
