//! How fast the wait for a first token grows during a run. A server that is slower than the
//! schedule makes it grow without end.

use serde::{Deserialize, Serialize};

use crate::record::Nanos;

/// The standard error of a median is about this factor, times the interquartile range, over the square
/// root of the count.
const MEDIAN_ERROR_FACTOR: f64 = 0.93;
/// A rise of fewer standard errors than this is taken for noise.
const SIGNIFICANT_ERRORS: f64 = 2.0;
/// The requests that a stalled client sends together can lengthen waits by this many times its stall.
const STALL_AMPLIFICATION: f64 = 8.0;

/// How fast the wait grows. Each value is in seconds of wait per second of schedule.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct WaitGrowth {
    /// The bounds of the growth, counted from the schedule. They are equal where it was measured.
    pub least: f64,
    pub most: f64,
    /// The growth that remains when waits count from the sending.
    pub at_server: f64,
    /// The client's longest lag, over the length of the schedule.
    pub client_lag: f64,
}

/// One scheduled request's wait for its first token.
#[derive(Clone, Copy)]
pub struct Wait {
    pub due: Nanos,
    pub before_sending: Nanos,
    pub at_server: Nanos,
}

impl WaitGrowth {
    pub fn of(mut waits: Vec<Wait>, longest_lag: Nanos) -> Self {
        waits.sort_unstable_by_key(|wait| wait.due);
        let span = waits.first().zip(waits.last()).map(|(first, last)| last.due - first.due);
        let whole = slope(&waits, |it| it.before_sending + it.at_server).unwrap_or_default();
        Self {
            least: whole,
            most: whole,
            at_server: slope(&waits, |it| it.at_server).unwrap_or_default(),
            client_lag: longest_lag.share_of(span.unwrap_or_default()),
        }
    }

    /// Whether the client lagged so much that it may have caused the growth itself.
    pub fn may_be_due_to_client(self, most_growth: f64) -> bool {
        self.client_lag > (most_growth / 2.0).max(self.least / STALL_AMPLIFICATION)
    }
}

/// How fast the median rose from the second quarter of the run to the last, if that is beyond
/// noise. The first quarter is left out because the server starts empty.
fn slope(waits: &[Wait], length: fn(&Wait) -> Nanos) -> Option<f64> {
    let quarter = |nth: usize| {
        let part = &waits[nth * waits.len() / 4..(nth + 1) * waits.len() / 4];
        let due = part.get(part.len() / 2)?.due;
        let mut lengths = Vec::from_iter(part.iter().map(length));
        lengths.sort_unstable();
        let [low, median, high] = [1, 2, 3].map(|it| lengths[it * lengths.len() / 4]);
        let error = MEDIAN_ERROR_FACTOR * (high - low).as_secs_f64() / (part.len() as f64).sqrt();
        Some((due, median, error))
    };
    let ((early_due, early, early_error), (late_due, late, late_error)) =
        (quarter(1)?, quarter(3)?);
    let is_significant =
        (late - early).as_secs_f64() > SIGNIFICANT_ERRORS * early_error.hypot(late_error);
    is_significant.then(|| (late - early).share_of(late_due - early_due))
}
