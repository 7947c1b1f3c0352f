//! The figures of the requests that ended last, for showing while a run goes on.

use std::collections::VecDeque;

use super::distribution::Distribution;
use crate::metrics::request::RequestFigures;
use crate::record::{Instant, Nanos, Record, Tokens};

/// The figures cover the requests that ended within this time, or longer if requests are slow.
const WINDOW: Nanos = Nanos::from_secs(10);
/// Only this many of the latest successes are kept.
const MOST_REQUESTS: usize = 2048;

#[derive(Clone, Copy)]
struct Success {
    at: Instant,
    output: Tokens,
    e2el: Nanos,
    ttft: Option<Nanos>,
    tpot: Option<Nanos>,
    longest_gap: Option<Nanos>,
}

/// Keeps the latest requests of a run that is going on.
#[derive(Clone)]
pub struct RecentRequests {
    began: Instant,
    ended: u64,
    failed: u64,
    /// Every success since `complete_since`.
    successes: VecDeque<Success>,
    complete_since: Instant,
}

/// The progress of a run at one moment. The counts are of the whole run; the other figures are of
/// its latest requests.
#[derive(Debug, PartialEq)]
pub struct ProgressSnapshot {
    pub elapsed: Nanos,
    pub ended: u64,
    pub failed: u64,
    pub output_throughput: f64,
    /// The median TTFT.
    pub ttft: Option<Nanos>,
    /// The median TPOT.
    pub tpot: Option<Nanos>,
    pub longest_gap: Option<Nanos>,
}

impl RecentRequests {
    pub fn since(began: Instant) -> Self {
        Self { began, ended: 0, failed: 0, successes: VecDeque::new(), complete_since: began }
    }

    pub fn add(&mut self, record: &Record, figures: &RequestFigures) {
        self.ended += 1;
        self.failed += u64::from(record.outcome.failure().is_some());
        if record.outcome.is_success() {
            let RequestFigures { output, e2el, ttft, tpot, longest_gap, .. } = *figures;
            let (at, e2el) = (record.end, e2el.unwrap_or_default());
            self.successes.push_back(Success { at, output, e2el, ttft, tpot, longest_gap });
        }
        if self.successes.len() > MOST_REQUESTS {
            self.complete_since =
                self.successes.pop_front().map_or(self.complete_since, |oldest| oldest.at);
        }
    }

    /// The progress at `now`.
    pub fn snapshot(&self, now: Instant) -> ProgressSnapshot {
        // Tokens count when their request ends, so the window must outlast a few requests.
        let window = self.successes.back().map_or(WINDOW, |last| last.e2el.times(3.0).max(WINDOW));
        let from = Instant(now.0 - window).max(self.complete_since);
        let within = || self.successes.iter().filter(|it| it.at >= from);
        let median = |of: fn(&Success) -> Option<Nanos>| {
            Distribution::exact(within().filter_map(of), &[]).median
        };
        let output: Tokens = within().map(|it| it.output).sum();
        ProgressSnapshot {
            elapsed: now - self.began,
            ended: self.ended,
            failed: self.failed,
            output_throughput: output.as_f64() / (now - from).as_secs_f64().max(1e-3),
            ttft: median(|it| it.ttft),
            tpot: median(|it| it.tpot),
            longest_gap: within().filter_map(|it| it.longest_gap).max(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::request::CountSource;
    use crate::metrics::tests::{ms, request};

    #[test]
    fn a_glance_is_of_the_last_seconds_however_many_requests_they_had() {
        for spacing in [1, 100] {
            let mut recent = RecentRequests::since(Instant::default());
            for end in (spacing..=60_000).step_by(spacing as usize) {
                let ttft = if end < 50_000 { 900 } else { 20 };
                let record = Record {
                    end: Instant(ms(end)),
                    ..request(0, [ttft, ttft + 2, ttft + 10], Some(3))
                };
                recent.add(
                    &record,
                    &RequestFigures::of(&record, (Tokens(3), CountSource::Usage), None),
                );
            }
            let snapshot = recent.snapshot(Instant(ms(60_000)));
            assert_eq!(
                [snapshot.ttft, snapshot.tpot, snapshot.longest_gap],
                [20, 5, 8].map(|it| Some(ms(it)))
            );
            assert!(
                (snapshot.output_throughput * spacing as f64 / 3000.0 - 1.0).abs() < 0.02,
                "{snapshot:?}"
            );
        }
    }
}
