//! The `run_end` object on a record file's last line.

use serde::{Deserialize, Serialize};

use crate::metrics::result::{RunResult, Stop};
use crate::record::{LoopStats, Note, WallTime, stored_notes};

/// What is known only once the run is over.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunEnd {
    /// How many lines the run wrote, so that a reader knows whether it has them all.
    pub records: u64,
    stopped: Option<Stop>,
    /// The notes that were raised after the run had begun.
    #[serde(flatten, with = "stored_notes")]
    pub(super) notes: Vec<Note>,
    /// When a ramp reached each whole number of requests per second.
    pub rate_changes: Vec<(u64, WallTime)>,
    /// The event loops' own statistics.
    pub audit: Option<LoopStats>,
}

impl RunEnd {
    /// Call this before the server and GPU samples are added to `result`. A reader derives their notes
    /// from the samples again, and would otherwise show each of those notes twice.
    pub fn new(result: &RunResult, audit: LoopStats) -> Self {
        Self {
            records: 0,
            stopped: result.stop.clone(),
            notes: result.notes.clone(),
            rate_changes: result.rate_changes.clone(),
            audit: Some(audit),
        }
    }

    pub fn stop(&self) -> Option<Stop> {
        self.stopped.clone()
    }
}
