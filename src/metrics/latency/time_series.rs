//! How a run went over time, at a size that does not grow with its length.

use std::ops::Range;

use super::timeline::Timeline;
use crate::metrics::metric::Metric;
use crate::metrics::rows::{Ordered, Row};
use crate::record::{Instant, Nanos};

const MOST_STEPS: u64 = 120;
const REQUESTS_PER_STEP: u64 = 4;

/// One step of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    /// Its middle, from the start of the schedule.
    pub at: Nanos,
    pub output_throughput: f64,
    /// The mean over the step.
    pub in_flight: f64,
    pub failures_per_second: f64,
}

/// One request's times, from the start of the schedule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RequestSpan {
    pub position: usize,
    pub due: Nanos,
    pub start: Nanos,
    pub first_token: Option<Nanos>,
    pub end: Nanos,
    /// Or was cut by the client, which is no failure.
    pub succeeded: bool,
}

/// The run in equal steps; the last may be shorter.
pub fn time_series(
    rows: &Ordered<Row>,
    requests: u64,
    timeline: &Timeline,
    run: Range<Instant>,
) -> Vec<Moment> {
    let (origin, duration) = (run.start, run.end - run.start);
    let steps = (requests / REQUESTS_PER_STEP).clamp(10, MOST_STEPS);
    let slice = timeline.slice().0;
    let step = duration.0.div_ceil(steps).div_ceil(slice).max(1).saturating_mul(slice);
    let count = duration.0.div_ceil(step) as usize;
    let step_of = |at: Instant| (((at - origin).0 / step) as usize).min(count.saturating_sub(1));
    // Each start adds the rest of its step and all later ones; each end takes the same away.
    let (mut partial, mut whole, mut failures) =
        (vec![0.0; count], vec![0.0; count], vec![0.0; count]);
    let bounds =
        |nth: usize| Nanos(nth as u64 * step)..Nanos((nth as u64 + 1).saturating_mul(step));
    let end_of = |nth| bounds(nth).end.min(duration);
    for row in rows.iter().filter(|_| count > 0) {
        failures[step_of(row.end)] += f64::from(u8::from(row.failed()));
        for (at, sign) in row.start().into_iter().flat_map(|start| [(start, 1.0), (row.end, -1.0)])
        {
            partial[step_of(at)] += sign * (end_of(step_of(at)) - (at - origin)).as_secs_f64();
            whole[step_of(at)] += sign;
        }
    }
    let mut standing = 0.0;
    let moment = |nth: usize| {
        let width = end_of(nth) - bounds(nth).start;
        let in_flight = standing + partial[nth] / width.as_secs_f64();
        standing += whole[nth];
        Moment {
            at: bounds(nth).start + width / 2,
            output_throughput: timeline.tokens_in(&bounds(nth)).as_f64() / width.as_secs_f64(),
            in_flight,
            failures_per_second: failures[nth] / width.as_secs_f64(),
        }
    };
    (0..count).map(moment).collect()
}

/// At most `most` requests, evenly spaced in the schedule.
pub fn request_spans(rows: &Ordered<Row>, origin: Instant, most: usize) -> Vec<RequestSpan> {
    let stride = rows.iter().count().div_ceil(most.max(1)).max(1);
    let spans = rows.iter().enumerate().step_by(stride).map(|(position, row)| {
        let start = row.start().unwrap_or(row.end) - origin;
        RequestSpan {
            position,
            due: row.due - origin,
            start,
            first_token: row.sample(Metric::Ttft).map(|ttft| start + ttft),
            end: row.end - origin,
            succeeded: !row.failed(),
        }
    });
    spans.collect()
}
