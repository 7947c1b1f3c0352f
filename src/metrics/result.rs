//! A finished run: what it was, what it found, and how it ended.

use std::path::PathBuf;

use super::{Audit, Counts, ServerFigures, Summary};
use crate::model::{Facts, Failure, Nanos, Note, WallTime};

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

pub struct RunResult {
    pub facts: Facts,
    pub summary: Summary,
    pub started: WallTime,
    pub stop: Option<Stop>,
    pub server: Option<ServerFigures>,
    /// When a ramp reached each whole number of requests per second.
    pub rate_changes: Vec<(u64, WallTime)>,
    /// What went wrong around the measured requests.
    pub notes: Vec<Note>,
    /// The processes whose records were merged, if there were several.
    pub ranks: Vec<Rank>,
    /// Shards that are missing, duplicated or foreign.
    pub flaws: Vec<String>,
}

impl RunResult {
    /// Requests that fell due within the duration, but found no slot.
    pub fn unsent(&self) -> u64 {
        let due = self.facts.requests.filter(|_| self.facts.is_scheduled() && self.stop.is_none());
        due.unwrap_or_default().saturating_sub(self.summary.counts.samples)
    }

    pub fn new(
        facts: Facts,
        summary: Summary,
        started: WallTime,
        stop: Option<Stop>,
        notes: Vec<Note>,
    ) -> Self {
        let (rate_changes, ranks, flaws) = Default::default();
        Self { facts, summary, started, stop, server: None, rate_changes, notes, ranks, flaws }
    }
}

/// One process's part in a merged run.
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
