//! A run over time, for charts, at a size that does not grow with the run's length.

use std::ops::Range;

use crate::metrics::rows::{Row, SparseVec};
use crate::record::{Instant, Nanos};

const STEPS: u64 = 200;

/// The figures of one step of the time series.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimeSeriesPoint {
    /// The middle of the step, counted from the start of the schedule.
    pub at: Nanos,
    /// The mean number of requests in flight during the step.
    pub in_flight: f64,
    /// The requests that had failed by the end of the step.
    pub failures_so_far: u64,
}

/// What happened within one step.
#[derive(Clone, Default)]
struct Step {
    /// The time in flight that the step's starts added to it, less what its ends took away.
    request_seconds: f64,
    /// Starts less ends.
    net_starts: f64,
    failures: u64,
}

/// Cuts `run` into equal steps.
pub fn time_series(rows: &SparseVec<Row>, run: Range<Instant>) -> Vec<TimeSeriesPoint> {
    let (origin, duration) = (run.start, run.end - run.start);
    let width = duration.0.div_ceil(STEPS).max(1);
    let mut steps = vec![Step::default(); duration.0.div_ceil(width) as usize];
    let Some(last) = steps.len().checked_sub(1) else { return Vec::new() };
    let step_of = |at: Instant| (((at - origin).0 / width) as usize).min(last);
    let bounds = |nth| Nanos(nth as u64 * width)..Nanos((nth as u64 + 1).saturating_mul(width));
    let end_of = |nth: usize| bounds(nth).end.min(duration);
    for row in rows.iter() {
        steps[step_of(row.end)].failures += u64::from(row.failed());
        let Some(start) = row.start() else { continue };
        // A start adds one request to the rest of its step and to all later steps. An end undoes that.
        for (at, sign) in [(start, 1.0), (row.end, -1.0)] {
            let nth = step_of(at);
            steps[nth].request_seconds += sign * (end_of(nth) - (at - origin)).as_secs_f64();
            steps[nth].net_starts += sign;
        }
    }
    let (mut carried_over, mut failures_so_far) = (0.0, 0);
    let point = |(nth, step): (usize, Step)| {
        let width = end_of(nth) - bounds(nth).start;
        let in_flight = carried_over + step.request_seconds / width.as_secs_f64();
        carried_over += step.net_starts;
        failures_so_far += step.failures;
        TimeSeriesPoint { at: bounds(nth).start + width / 2, in_flight, failures_so_far }
    };
    steps.into_iter().enumerate().map(point).collect()
}
