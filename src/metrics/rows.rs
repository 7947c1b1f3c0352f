//! Makes rows, and reads samples from them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Figures;
use crate::model::{CutTail, Membership, Metric, Ordered, Packed, Record, Row, Samples};

/// A P99 is named if the requests that were given up show it to be too low by this ratio.
const NOTABLY_LOW: f64 = 1.1;

impl Row {
    pub(super) fn new(record: &Record, figures: &Figures) -> Self {
        Self {
            due: record.sending.due,
            end: record.end,
            queue_time: Packed::new(figures.queue_time),
            ttft: Packed::new(figures.ttft),
            e2el: Packed::new(figures.e2el),
            tpot: figures.tpot.map_or(f32::NAN, |tpot| tpot.0 as f32),
            membership: Membership::of(record),
            is_success: (!record.outcome.was_given_up()).then(|| record.outcome.is_success()),
        }
    }
}

impl Ordered<Row> {
    pub(super) fn samples(&self, metric: Metric) -> Samples {
        Samples::listed(self.iter().filter_map(|row| row.sample(metric)))
    }

    /// Only successes enter a figure, so giving up slow requests shortens its tail.
    pub(super) fn cut_tail(&self) -> Option<CutTail> {
        self.iter().find(|row| row.lower_bound(Metric::E2el).is_some())?;
        [Metric::Ttft, Metric::E2el].into_iter().find_map(|metric| {
            let reported = self.samples(metric).percentile(99.0)?;
            let all = self.iter().filter_map(|row| row.sample(metric).or(row.lower_bound(metric)));
            let at_least = Samples::listed(all).percentile(99.0)?;
            (at_least > reported.times(NOTABLY_LOW)).then_some(CutTail {
                metric,
                reported,
                at_least,
            })
        })
    }

    /// The most requests that were on the wire at one instant.
    pub(super) fn peak_concurrency(&self) -> u64 {
        let row = |at: u32| self.get(at.into());
        // Sorting positions, and not times, keeps this to half a word a request.
        let mut by_start: Vec<_> = (0..u32::try_from(self.places()).unwrap_or(u32::MAX)).collect();
        by_start.sort_unstable_by_key(|&at| row(at).and_then(Row::start));
        let mut ends = BinaryHeap::new();
        let in_flight = by_start.into_iter().filter_map(|at| {
            let (start, end) = (row(at)?.start()?, row(at)?.end);
            while ends.peek().is_some_and(|Reverse(end)| *end <= start) {
                ends.pop();
            }
            ends.push(Reverse(end));
            Some(ends.len() as u64)
        });
        in_flight.max().unwrap_or(0)
    }
}
