//! Writes an explanation for people and for their tools. Each medium has a file, and this one holds the
//! sentences and tables that several of them share.

mod console;
mod json;
mod page;
mod tails;
mod tokens;
mod trace;

use std::fmt::{self, Display};
use std::io::{self, Write};

use super::breakdown::{Category, Phase};
use super::cause::Advice;
use super::engine::EngineId;
use super::explanation::{EngineExplanation, Explanation};
use super::finding::{Diagnosis, Finding};
use super::steps::Steps;
use crate::metrics::RunResult;
use crate::record::{Nanos, WallTime};
use crate::render::{Card, Document, Grid, Title, percent, printable, utc_time};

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
        "events have several tokens each, and no fixed number. That is taken to be speculative \
         decoding, with one event in each step"
    )]
    SeveralTokensPerEvent,
    #[error(
        "these times are another client's own. Whatever that client may have caused counts as its \
         own or as unexplained, so slow writing, buffering and the network cannot be found. \
         `tokenwire run --records` can tell those"
    )]
    OtherClient,
    #[error("the arrival times suggest the cause {0}, but the server's own metrics rule it out")]
    Overruled(&'static str),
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

    fn engines(&self) -> &[EngineExplanation] {
        &self.explanation.engines
    }

    fn address(&self, target: u8) -> &str {
        self.run.facts.targets.get(usize::from(target)).map_or("", String::as_str)
    }

    /// Names the engine with this index by all that tells it from the others: its number, its header and
    /// its address.
    fn engine_name(&self, nth: usize) -> String {
        let EngineId { target, header, number } = &self.engines()[nth].id;
        let is_alone = header.is_none() && number.is_none();
        let parts = [
            number.map(|number| format!("engine {number}")),
            header.as_deref().map(str::to_owned),
            (is_alone || self.run.facts.targets.len() > 1)
                .then(|| self.address(*target).to_owned()),
        ];
        printable(&Vec::from_iter(parts.into_iter().flatten()).join(" at "))
    }

    /// Returns " of NAME" if the run had several engines, and otherwise an empty string.
    fn of_engine(&self, nth: usize) -> String {
        if self.engines().len() > 1 {
            format!(" of {}", self.engine_name(nth))
        } else {
            String::new()
        }
    }

    /// A moment as the time of day or, where the run's own start is unknown, as seconds into the run.
    fn time_of_day(&self, at: Nanos) -> String {
        match self.explanation.started {
            WallTime(Nanos::ZERO) => format!("{:.3}", at.as_secs_f64()),
            WallTime(start) => utc_time(WallTime(start + at)),
        }
    }

    /// The title of a column of [`Self::time_of_day`].
    fn time_title(&self, name: &str) -> String {
        let is_known = self.explanation.started != WallTime::default();
        format!("{name} ({})", if is_known { "UTC" } else { "s into the run" })
    }

    /// Returns a line such as "queue (likely): requests wait for a slot; 42.1% of the requests' time".
    fn headline(&self, finding: &Finding) -> String {
        self.headline_as(finding.cause.into(), finding)
    }

    fn headline_as(&self, name: &str, finding: &Finding) -> String {
        let (of_engine, confidence) =
            (self.of_engine(finding.engine), finding.diagnosis.confidence);
        format!("{name}{of_engine} ({confidence}): {}; {}", finding.meaning(), finding.cost())
    }

    fn steps_summary(&self, nth: usize) -> String {
        let label = format!("Steps{}:", self.of_engine(nth));
        let Steps { count, median, largest_batch, cost, .. } = match &self.engines()[nth].steps {
            Ok(steps) => steps,
            Err(reason) => return format!("{label} none can be read. {reason}"),
        };
        let cost = Some(cost.to_string()).filter(|terms| !terms.is_empty());
        let cost = cost.map(|terms| format!(" They cost {terms}.")).unwrap_or_default();
        format!(
            "{label} {count}, with a median of {median} and up to {largest_batch} streams.{cost}"
        )
    }

    /// Returns what to say if there is no finding.
    fn without_findings(&self) -> &'static str {
        match self.engines() {
            [] => "No request got a token, so there is nothing to explain.",
            all if all.iter().all(|it| it.steps.is_ok()) => {
                "No finding: no known cause takes much of the time, or makes a long tail."
            }
            _ => "No finding. Without steps, though, stalls by prefill cannot be seen.",
        }
    }

    /// Returns the table of where the time went. `name` gives the first cell of each row.
    fn breakdown_table(&self, name: fn(&Category) -> String) -> Grid {
        let breakdown = self.explanation.breakdown();
        let titles = [
            if self.engines().len() > 1 {
                "The time of all engines"
            } else {
                "Where the time went"
            }
            .into(),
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
        let verdict =
            (!verdict.concerns().is_empty()).then(|| format!("the run's verdict: {verdict}"));
        verdict.into_iter().chain(self.caveats()).collect()
    }

    /// Returns the limits of the explanation, and the records' flaws.
    fn caveats(&self) -> Vec<String> {
        let (run, failed) = (self.run, self.run.counts().failed);
        let has_steps = self.engines().iter().any(|engine| engine.steps.is_ok());
        let may_skip_steps = has_steps && run.summary.has_several_tokens_per_event();
        let caveats = [
            run.facts.shard.map(|_| Caveat::OneRank),
            run.is_partial().then_some(Caveat::Partial),
            (failed > 0).then_some(Caveat::Failed(failed)),
            may_skip_steps.then_some(Caveat::SeveralTokensPerEvent),
            (!run.has_own_stamps()).then_some(Caveat::OtherClient),
        ];
        let mut notes = Vec::from_iter(caveats.iter().flatten().map(ToString::to_string));
        let overruled = self.explanation.overruled.iter();
        notes.extend(overruled.map(|cause| Caveat::Overruled(cause.into()).to_string()));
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
    let Advice { any, vllm, sglang, llama_cpp } = finding.advice();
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
