//! What the server's own metrics say about a run. They confirm an inferred cause, or overrule it.

use crate::metrics::RunResult;
use crate::record::Nanos;

/// A cache whose mean use is above the first share is full, and one that never reached the second is not.
const FULL_CACHE: f64 = 0.9;
const CACHE_WITH_ROOM: f64 = 0.7;
/// The server confirms an inferred amount if it counts this share of it, and overrules it below the second.
const CONFIRMS: f64 = 0.5;
const OVERRULES: f64 = 0.1;

/// The figures are those of all servers together, so only a run with one engine gets any.
#[derive(Clone, Copy, Default)]
pub struct ServerView {
    pub preemptions: Option<u64>,
    pub is_cache_full: bool,
    pub has_cache_room: bool,
    /// The time that all requests together spent in the server's queue.
    pub queued: Option<Nanos>,
    /// The share of the repeated input that the server did not find in its prefix cache.
    pub missed_share: Option<f64>,
}

/// What the server's metrics make of an inferred cause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Check {
    Confirmed,
    Overruled,
    Open,
}

impl ServerView {
    pub fn of(run: &RunResult) -> Self {
        let Some(server) = run.server.as_ref().filter(|server| server.covers_run) else {
            return Self::default();
        };
        let by_requests =
            server.mean_queue_time.map(|mean| mean.times(run.counts().completed as f64));
        // A few samples of the queue's length can show that there was one, but not that there was none.
        let by_length = server.waiting.map(|waiting| run.summary.duration.times(waiting.mean));
        let ideal = run.summary.ideal_cached_share(&run.facts).filter(|share| *share > 0.0);
        Self {
            preemptions: server.preemptions,
            is_cache_full: server.cache_usage.is_some_and(|usage| usage.mean >= FULL_CACHE),
            has_cache_room: server.cache_usage.is_some_and(|usage| usage.max < CACHE_WITH_ROOM),
            queued: by_requests.or(by_length.filter(|time| *time > run.summary.duration / 4)),
            missed_share: server
                .prefix_hit_share
                .zip(ideal)
                .map(|(hits, ideal)| 1.0 - hits / ideal),
        }
    }
}

impl Check {
    /// Sets what the server `counted`, if anything, against what was `inferred`.
    pub fn of(counted: Option<f64>, inferred: f64) -> Self {
        match counted {
            Some(counted) if counted >= CONFIRMS * inferred => Self::Confirmed,
            Some(counted) if counted < OVERRULES * inferred => Self::Overruled,
            _ => Self::Open,
        }
    }
}
