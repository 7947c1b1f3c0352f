//! The `run_end` object on a record file's last line.

use serde::{Deserialize, Serialize};

use crate::metrics::result::{RunResult, Stop};
use crate::record::{Failure, LoopStats, Note, WallTime, with_kinds};

/// What is known only once the run is over.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    /// How many lines the run wrote, so that a reader knows whether it has them all.
    pub records: u64,
    stopped: Option<Stopped>,
    /// The notes that were raised after the run had begun.
    notes: Vec<Note>,
    note_kinds: Vec<String>,
    /// When a ramp reached each whole number of requests per second.
    pub rate_changes: Vec<(u64, WallTime)>,
    /// The event loops' own statistics.
    pub audit: Option<LoopStats>,
}

#[derive(Serialize, Deserialize)]
struct Stopped(#[serde(with = "StoredStop")] Stop);

/// How a [`Stop`] is stored. Each `kind` has the name that a result gives under `stopped`.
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
    /// Call this before the server and GPU samples are added to `result`. A reader derives their notes
    /// from the samples again, and would otherwise show each of those notes twice.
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
