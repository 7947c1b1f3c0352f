//! Intervals of time in a run. All times in `explain` count from the start of the run's schedule.

use crate::record::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub start: Nanos,
    pub duration: Nanos,
    /// The index of the request, if the interval concerns only one.
    pub request: Option<u64>,
}

impl Interval {
    pub fn new(start: Nanos, duration: Nanos) -> Self {
        Self { start, duration, request: None }
    }

    pub fn end(&self) -> Nanos {
        self.start + self.duration
    }

    pub fn seconds(&self) -> std::ops::Range<f64> {
        self.start.as_secs_f64()..self.end().as_secs_f64()
    }
}

/// Sorts intervals by time, and joins those that overlap.
pub fn merged(intervals: impl Iterator<Item = Interval>) -> Vec<Interval> {
    let mut all = Vec::from_iter(intervals);
    all.sort_unstable_by_key(|interval| interval.start);
    all.dedup_by(|next, joined| {
        let overlaps = next.start <= joined.end();
        if overlaps {
            joined.duration = joined.end().max(next.end()) - joined.start;
        }
        overlaps
    });
    all
}

/// Intervals that do not overlap, indexed to tell quickly how much of any period they cover.
#[derive(Debug, Default)]
pub struct IntervalSet {
    /// The intervals in order of time, each with the summed duration of those before it.
    all: Vec<(Interval, Nanos)>,
}

impl IntervalSet {
    /// `intervals` must be in order of time.
    pub fn of(intervals: impl Iterator<Item = Interval>) -> Self {
        let with_sum =
            |sum: &mut Nanos, it: Interval| Some((it, std::mem::replace(sum, *sum + it.duration)));
        let intervals = intervals.filter(|it| it.duration > Nanos::ZERO);
        Self { all: intervals.scan(Nanos::ZERO, with_sum).collect() }
    }

    /// `intervals` may come in any order, and may overlap.
    pub fn of_any(intervals: impl Iterator<Item = Interval>) -> Self {
        Self::of(merged(intervals).into_iter())
    }

    /// Returns how much of the time between `from` and `to` the intervals cover.
    pub fn within(&self, from: Nanos, to: Nanos) -> Nanos {
        let up_to = |at: Nanos| {
            let latest = self.all[..self.all.partition_point(|(it, _)| it.start < at)].last();
            latest.map_or(Nanos::ZERO, |(it, before)| *before + it.duration.min(at - it.start))
        };
        up_to(to) - up_to(from)
    }
}
