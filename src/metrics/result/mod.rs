//! A finished run: what it was, what it measured and how it ended, with its notes and its verdict.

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

/// A finished run, whether it was just measured, rebuilt from records or read from a result file.
#[derive(Clone, Debug, Default)]
pub struct RunResult {
    pub source: Source,
    pub facts: Facts,
    pub summary: Summary,
    pub started: WallTime,
    /// Why the run ended early, if it did.
    pub stop: Option<Stop>,
    /// The server's own metrics, if they were read.
    pub server: Option<ServerFigures>,
    /// When a ramp reached each whole number of requests per second.
    pub rate_changes: Vec<(u64, WallTime)>,
    /// What went wrong around the measured requests. [`Self::all_notes`] adds the notes from
    /// planning and on the figures.
    pub notes: Vec<Note>,
    /// The processes whose records were merged, if there were several.
    pub ranks: Vec<Rank>,
    /// The shards of a merged run that are missing, duplicated or from another run.
    pub flaws: Vec<ShardFlaw>,
    /// The files that were written during the run, but could not be written whole.
    pub cut_files: Vec<PathBuf>,
    /// A wait at the server that grew throughout the run. It is looked for only under a constant
    /// rate.
    pub backlog: Option<Backlog>,
}

/// Where a result's figures come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// The figures were computed from records, live or from their file.
    #[default]
    Records,
    /// The figures were read from a result file that tokenwire wrote.
    OwnResult,
    /// The figures were read from another tool's result, which has no self-audit.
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

    /// The value of `figure` in its unit, or `None` if it is not reported or has no samples. The
    /// median stands in for P50.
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

    /// The self-audit, which another tool's result does not have.
    pub fn audit(&self) -> Option<&Audit> {
        (self.source != Source::ForeignResult).then_some(&self.summary.audit)
    }

    /// Whether each token's time comes with tokenwire's bound on its error. A result file has only the times.
    pub fn has_own_stamps(&self) -> bool {
        self.source == Source::Records
    }

    pub fn is_client_limited(&self) -> bool {
        self.audit().is_some_and(Audit::is_client_limited)
    }

    /// How the load fell short of the one asked for. A run that stopped early is not judged by its
    /// load, since it could not send all of it.
    pub fn shortfall(&self) -> Option<Shortfall> {
        self.summary.audit.shortfall.filter(|_| self.has_success() && !self.is_partial())
    }

    pub fn speculation(&self) -> Option<&Speculation> {
        self.server.as_ref()?.speculation.as_ref()
    }

    /// The value of `--num-prompts`, or else how many requests or replayed sessions there were.
    pub fn num_prompts(&self) -> i64 {
        let counts = self.counts();
        let sent = if self.facts.replays_sessions { counts.samples } else { counts.requests() };
        self.facts.num_prompts.unwrap_or(sent.cast_signed())
    }

    /// The number of requests that fell due within `--duration`, but never got a slot.
    pub fn unsent(&self) -> u64 {
        let due = self.facts.requests.filter(|_| self.facts.is_scheduled() && self.stop.is_none());
        due.unwrap_or_default().saturating_sub(self.summary.counts.samples)
    }

    /// All that is wrong with this run, and which of its assertions it kept.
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
        let Summary { rows, details, gaps, time_series, output_by_second, highlights, .. } =
            &mut self.summary;
        (*rows, *details, *gaps, *time_series, *output_by_second, *highlights) = Default::default();
        self.server.iter_mut().for_each(|server| server.over_time = Vec::new());
        self
    }
}

/// Why a run did not send all that it should have.
///
/// A record file stores the whole value, and a result file only the variant's name.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, strum::AsRefStr)]
#[serde(tag = "kind", content = "cause", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stop {
    /// The user stopped the run.
    Interrupted,
    /// Not one connection could be made to this server.
    Unreachable { origin: String, failure: Failure },
    /// The first requests all failed in this way.
    #[serde(rename = "all_failed")]
    #[strum(serialize = "all_failed")]
    AllFailed(Failure),
    /// A system call of the event loop failed.
    #[serde(rename = "client_error")]
    #[strum(serialize = "client_error")]
    Broken(String),
    /// The run's observer had seen enough, as when a capacity trial has already missed its limits.
    Decided,
    /// The record file lacks some of the run's requests.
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
    /// How long after its due time the rank's first request started, by the rank's own clock.
    pub start_skew: Option<Nanos>,
    pub is_partial: bool,
}

impl Rank {
    /// All that is wrong with this rank alone.
    pub fn verdict(&self) -> Verdict {
        verdict::of_rank(self)
    }
}
