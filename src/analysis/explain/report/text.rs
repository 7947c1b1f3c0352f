//! An explanation on the console.

use std::fmt::{self, Display};

use super::advice::advice;
use super::{Explained, LEAST_SHARE, words};
use crate::analysis::explain::explanation::{BatchTime, ServerWork, Steps, Use};
use crate::analysis::explain::finding::{Finding, Phase};
use crate::render::{Grid, percent, printable};

/// The table of step times has the commonest sizes.
const SHOWN_SIZES: usize = 6;

impl Explained<'_> {
    /// The first finding, for the end of a run.
    pub fn first_finding(&self) -> Option<String> {
        self.explanation.findings.first().map(|first| self.claim(first))
    }

    pub(super) fn claim(&self, finding: &Finding) -> String {
        words::claim(finding, &self.of_server(finding.target))
    }

    pub(super) fn steps_of(&self, server: &ServerWork) -> String {
        format!("Steps{}: {}", self.of_server(server.target), words::steps(&server.steps))
    }

    pub(super) fn without_findings(&self) -> &'static str {
        match self.servers() {
            [] => "No request got a token, so there is nothing to explain.",
            all if all.iter().all(|it| it.steps.is_ok()) => {
                "No finding: no known cause takes much of the time."
            }
            _ => "No finding. Without steps, though, stalls by prefill cannot be seen.",
        }
    }

    /// What follows a finding's claim, each part under its name.
    pub(super) fn details(finding: &Finding) -> Vec<(&'static str, String)> {
        let evidence =
            [&words::evidence(&finding.evidence), words::basis(finding.sureness)].join(" ");
        let moments = Some(words::moments(&finding.signs)).filter(|it| !it.is_empty());
        let advice = advice(finding.evidence.cause()).map(|it| (it.name, it.text.to_owned()));
        let head = [("Evidence", evidence)].into_iter().chain(moments.map(|it| ("Look at", it)));
        head.chain(advice).collect()
    }

    pub(super) fn account_table(&self) -> Vec<Vec<String>> {
        let account = self.explanation.account();
        let titles = ["Where the time went", "TTFT", "Gaps", "Both"].map(str::to_owned).into();
        let shows = |on: &&Use| {
            [Phase::Ttft, Phase::Gaps].iter().any(|it| account.share(**on, *it) >= LEAST_SHARE)
        };
        let rows = account.0.keys().filter(shows).map(|on| {
            let shares =
                [Phase::Ttft, Phase::Gaps, Phase::Whole].map(|it| percent(account.share(*on, it)));
            [words::use_key(*on).to_owned()].into_iter().chain(shares).collect()
        });
        [titles].into_iter().chain(rows).collect()
    }
}

fn batch_table(steps: &Steps) -> Vec<Vec<String>> {
    let mut sizes = steps.by_batch.clone();
    sizes.sort_by_key(|size| std::cmp::Reverse(size.steps));
    sizes.truncate(SHOWN_SIZES);
    sizes.sort_by_key(|size| size.streams);
    let row = |BatchTime { streams, steps, median }| {
        vec![streams.to_string(), steps.to_string(), format!("{:.2}", median.as_millis_f64())]
    };
    let titles = ["Streams", "Steps without prefill", "Median (ms)"].map(str::to_owned).into();
    [titles].into_iter().chain(sizes.into_iter().map(row)).collect()
}

impl Display for Explained<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for server in self.servers() {
            writeln!(f, "{}", self.steps_of(server))?;
            server.steps.iter().try_for_each(|steps| Grid(&batch_table(steps)).fmt(f))?;
            writeln!(f)?;
        }
        for (finding, rank) in self.explanation.findings.iter().zip(1..) {
            writeln!(f, "{rank}. {}.", self.claim(finding))?;
            for (name, text) in Self::details(finding) {
                writeln!(f, "   {:<11}{text}", format!("{name}:"))?;
            }
            writeln!(f)?;
        }
        if self.explanation.findings.is_empty() {
            writeln!(f, "{}\n", self.without_findings())?;
        }
        if !self.servers().is_empty() {
            Grid(&self.account_table()).fmt(f)?;
        }
        self.notes().iter().try_for_each(|note| writeln!(f, "Note: {}", printable(note)))
    }
}
