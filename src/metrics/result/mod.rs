//! A finished run: what it was, what it found, and how it ended. `metrics` has the formulas.

pub mod note;
mod note_rules;
mod study_verdict;
mod telemetry;
#[cfg(test)]
mod tests;
mod verdict;

use std::path::PathBuf;

pub use self::study_verdict::verdict_of_runs;
use super::audit::{Audit, Shortfall};
use super::counts::Counts;
use super::facts::Facts;
use super::figure::{Figure, Statistic, Total};
use super::latency::Backlog;
use super::limits::Assertion;
use super::records::{ReadNote, ShardFlaw};
use super::server::{Monitored, ServerFigures, Speculation, Telemetry};
use super::summary::Summary;
use crate::record::{Concern, Failure, Nanos, Note, Verdict, WallTime};

#[derive(Clone, Debug, Default)]
pub struct RunResult {
    pub source: Source,
    pub facts: Facts,
    pub summary: Summary,
    pub started: WallTime,
    pub stop: Option<Stop>,
    pub server: Option<ServerFigures>,
    /// When a ramp reached each whole number of requests per second.
    pub rate_changes: Vec<(u64, WallTime)>,
    /// What went wrong around the measured requests. [`Self::all_notes`] has the others too.
    pub notes: Vec<Note>,
    /// The processes whose records were merged, if there were several.
    pub ranks: Vec<Rank>,
    /// Shards that are missing, duplicated or foreign.
    pub flaws: Vec<ShardFlaw>,
    /// Files that were written during the run, and could not take all of it.
    pub cut_files: Vec<PathBuf>,
    /// Looked for only under a steady rate.
    pub backlog: Option<Backlog>,
}

/// Where a result's figures come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// Records, live or from their file.
    #[default]
    Records,
    OwnResult,
    /// Another tool's result, which has no self-audit.
    ForeignResult,
}

impl RunResult {
    pub fn new(
        facts: Facts,
        summary: Summary,
        started: WallTime,
        stop: Option<Stop>,
        notes: Vec<Note>,
    ) -> Self {
        let backlog = facts.pace.rate().and_then(|_| Backlog::of(&summary.rows));
        Self { facts, summary, started, stop, notes, backlog, ..Self::default() }
    }

    /// Each figure that is reported, in the order of the report.
    pub fn figures(&self) -> impl Iterator<Item = (Figure, Option<f64>)> {
        let all = &self.summary.figures;
        let totals = all.iter().take_while(|(figure, _)| matches!(figure, Figure::Total(_)));
        let (totals, rest) = all.split_at(totals.count());
        let speculation = self.speculation().into_iter().flat_map(Speculation::totals);
        let speculation = speculation.map(|(total, value)| (Figure::Total(total), Some(value)));
        totals.iter().copied().chain(speculation).chain(rest.iter().copied())
    }

    /// In its unit. `None` if it is not reported, or has no samples.
    pub fn figure(&self, figure: Figure) -> Option<f64> {
        let value = self.figures().find(|(own, _)| *own == figure).and_then(|(_, value)| value);
        value.or_else(|| match figure {
            Figure::Of(metric, Statistic::Percentile(50.0)) => {
                self.figure(Figure::Of(metric, Statistic::Median))
            }
            _ => None,
        })
    }

    pub fn total(&self, total: Total) -> Option<f64> {
        self.figure(Figure::Total(total))
    }

    pub fn counts(&self) -> &Counts {
        &self.summary.counts
    }

    pub fn has_success(&self) -> bool {
        self.summary.counts.completed > 0
    }

    pub fn is_partial(&self) -> bool {
        self.stop.is_some()
    }

    pub fn audit(&self) -> Option<&Audit> {
        (self.source != Source::ForeignResult).then_some(&self.summary.audit)
    }

    pub fn is_client_limited(&self) -> bool {
        self.audit().is_some_and(Audit::is_client_limited)
    }

    /// A run that stopped early is not judged by its load, since it could not send all of it.
    pub fn shortfall(&self) -> Option<Shortfall> {
        self.summary.audit.shortfall.filter(|_| self.has_success() && !self.is_partial())
    }

    pub fn speculation(&self) -> Option<&Speculation> {
        self.server.as_ref()?.speculation.as_ref()
    }

    /// The flag's value, or else how many requests or replayed sessions there were.
    pub fn num_prompts(&self) -> i64 {
        let counts = self.counts();
        let sent = if self.facts.replays_sessions { counts.samples } else { counts.requests() };
        self.facts.num_prompts.unwrap_or(sent.cast_signed())
    }

    /// Requests that fell due within the duration, but found no slot.
    pub fn unsent(&self) -> u64 {
        let due = self.facts.requests.filter(|_| self.facts.is_scheduled() && self.stop.is_none());
        due.unwrap_or_default().saturating_sub(self.summary.counts.samples)
    }

    pub fn verdict(&self) -> Verdict {
        verdict::of_run(self)
    }

    /// The concern to raise if this run does not keep `assertion`.
    pub fn broken_limit(&self, assertion: &Assertion) -> Option<Concern> {
        verdict::broken_limit(self, assertion)
    }

    /// The notes from planning the run, followed by [`Self::later_notes`].
    pub fn all_notes(&self) -> Vec<Note> {
        [self.facts.notes.clone(), self.later_notes()].concat()
    }

    /// The notes that arose during the run or follow from its figures.
    pub fn later_notes(&self) -> Vec<Note> {
        let mut notes = self.notes.clone();
        // A result file holds all of its notes already.
        if self.source == Source::Records {
            notes.extend(self.flaws.iter().cloned().map(ReadNote::FlawedShard).map(Note::from));
            notes.extend(note_rules::figure_notes(self).map(Note::from));
        }
        notes
    }

    /// Adds the servers' own figures and the GPUs' energy. `processes` has, for each process of the
    /// run, the pages that it was to read and its samples in the order of time.
    pub fn add_telemetry(&mut self, processes: &[(Monitored, Telemetry)]) {
        telemetry::add_telemetry(self, processes);
    }

    /// Frees all that grows with the number of requests. Figures, counts and notes stay.
    #[must_use]
    pub fn without_requests(mut self) -> Self {
        let Summary { rows, details, gaps, course, .. } = &mut self.summary;
        (*rows, *details, *gaps, *course) = Default::default();
        self
    }
}

/// Why a run did not send all that it should have.
#[derive(Clone, Debug)]
pub enum Stop {
    Interrupted,
    /// Not one connection could be made to this server.
    Unreachable {
        origin: String,
        failure: Failure,
    },
    /// The first requests all failed in this way.
    Hopeless(Failure),
    /// A system call of the loop failed.
    Broken(String),
    /// Its observer had seen enough.
    Decided,
    /// Its record file lacks some of its requests.
    Incomplete,
}

/// One process's part in a merged run.
#[derive(Clone, Debug)]
pub struct Rank {
    pub rank: usize,
    pub file: PathBuf,
    pub facts: Facts,
    pub counts: Counts,
    pub audit: Audit,
    /// How long after its due time its first request started, by its own clock.
    pub start_skew: Option<Nanos>,
    pub is_partial: bool,
}

impl Rank {
    pub fn verdict(&self) -> Verdict {
        verdict::of_rank(self)
    }
}
