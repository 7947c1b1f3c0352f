//! The samples in a result file's arrays.

use crate::metrics::groups::Membership;
use crate::metrics::latency::Samples;
use crate::metrics::rows::{Packed, Row};
use crate::metrics::summary::Summary;
use crate::record::{Instant, Nanos, Tokens};

/// Each has one item for each request, or is empty. A failed request has zeros.
#[derive(Debug, Default)]
pub struct Columns {
    pub ttfts: Vec<Nanos>,
    pub e2els: Vec<Nanos>,
    pub starts: Vec<Nanos>,
    pub queue_times: Vec<Nanos>,
    pub outputs: Vec<Tokens>,
    pub has_error: Vec<bool>,
    /// How many of `gaps` are each request's.
    pub gap_counts: Vec<usize>,
    pub gaps: Vec<Nanos>,
}

impl Columns {
    pub fn requests(&self) -> usize {
        self.ttfts.len().max(self.e2els.len()).max(self.gap_counts.len())
    }

    /// Gives `summary` its samples, unless its successes cannot be told from the other requests.
    pub fn add_to(mut self, summary: &mut Summary) {
        let (requests, completed) = (self.requests(), summary.counts.completed);
        let succeeded = |nth: usize| match self.has_error.get(nth) {
            _ if requests as u64 == completed => true,
            Some(has_error) => !has_error && self.outputs.get(nth) != Some(&Tokens::ZERO),
            None => self.e2els.get(nth).or(self.ttfts.get(nth)) > Some(&Nanos::ZERO),
        };
        let succeeded: Vec<_> = (0..requests).map(succeeded).collect();
        if succeeded.iter().filter(|succeeded| **succeeded).count() as u64 != completed {
            return;
        }
        // The gaps are most of a file, so those of the successes are moved up in place.
        let (mut next, mut kept) = (0, 0);
        for (nth, succeeded) in succeeded.into_iter().enumerate() {
            let own = self.gap_counts.get(nth).map(|count| next..next + count);
            next = own.as_ref().map_or(next, |own| own.end);
            if succeeded {
                let decoding = own.clone().map(|own| self.gaps[own].iter().copied().sum());
                summary.rows.insert(nth as u64, self.row(nth, decoding));
                let own = own.unwrap_or_default();
                self.gaps.copy_within(own.clone(), kept);
                kept += own.len();
            }
        }
        self.gaps.truncate(kept);
        summary.gaps = Samples::of_list(self.gaps);
    }

    /// `decoding` is the sum of the request's gaps.
    fn row(&self, nth: usize, decoding: Option<Nanos>) -> Row {
        let [ttft, e2el, start, queue_time] =
            [&self.ttfts, &self.e2els, &self.starts, &self.queue_times]
                .map(|it| it.get(nth).copied());
        let ttft = ttft.filter(|ttft| *ttft > Nanos::ZERO);
        let e2el = e2el.or_else(|| Some(ttft? + decoding?));
        let tpot = || {
            let (span, steps) = (e2el? - ttft?, self.outputs.get(nth)?.0.saturating_sub(1));
            (span > Nanos::ZERO && steps > 0).then(|| span / steps)
        };
        Row {
            due: Instant(start.unwrap_or_default() - queue_time.unwrap_or_default()),
            end: Instant(start.zip(e2el).map_or(Nanos::ZERO, |(start, e2el)| start + e2el)),
            queue_time: Packed::new(queue_time),
            ttft: Packed::new(ttft),
            e2el: Packed::new(e2el),
            tpot: tpot().map_or(f32::NAN, |tpot| tpot.0 as f32),
            membership: Membership::default(),
            is_success: Some(true),
        }
    }
}
