//! The last line's `run_end`: what is known only once the run is over.

use serde::{Deserialize, Serialize};

use crate::metrics::result::{RunResult, Stop};
use crate::record::{Failure, LoopStats, Note, WallTime, with_kinds};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    /// How many lines the run wrote, so that a reader knows whether it has them all.
    pub records: u64,
    stopped: Option<Stopped>,
    notes: Vec<Note>,
    note_kinds: Vec<String>,
    /// When a ramp reached each whole number of requests per second.
    pub rate_changes: Vec<(u64, WallTime)>,
    pub audit: Option<LoopStats>,
}

#[derive(Serialize, Deserialize)]
struct Stopped(#[serde(with = "StoredStop")] Stop);

/// The kinds have the names of the result's `stopped`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Stop", tag = "kind", content = "cause", rename_all = "snake_case")]
enum StoredStop {
    Interrupted,
    Unreachable {
        origin: String,
        failure: Failure,
    },
    #[serde(rename = "all_failed")]
    Hopeless(Failure),
    #[serde(rename = "client_error")]
    Broken(String),
    Decided,
    Incomplete,
}

impl Ending {
    /// `result` must not have its telemetry yet, since a reader derives those notes from the samples.
    pub fn new(result: &RunResult, audit: LoopStats) -> Self {
        Self {
            records: 0,
            stopped: result.stop.clone().map(Stopped),
            notes: result.notes.clone(),
            note_kinds: result.notes.iter().map(|note| note.kind.clone()).collect(),
            rate_changes: result.rate_changes.clone(),
            audit: Some(audit),
        }
    }

    pub fn stop(&self) -> Option<Stop> {
        self.stopped.as_ref().map(|stopped| stopped.0.clone())
    }

    pub fn notes(&self) -> Vec<Note> {
        with_kinds(self.notes.clone(), self.note_kinds.clone())
    }
}
