//! Finds a wait at the server that builds up steeply from the first request of a run to the last.
//!
//! The search for a steady state (`steady` and `drift`) finds a slow climb. It can miss a steep
//! one, because it leaves out one median E2EL at the start, and under a heavy overload that is most
//! of the schedule. So this test looks at all requests.

use super::samples::Samples;
use crate::metrics::metric::Metric;
use crate::metrics::rows::{Row, SparseVec};
use crate::record::Nanos;

/// With fewer requests, the medians of the four quarters rise by chance too often.
const LEAST_REQUESTS: usize = 20;
/// A climb is steep if the wait grows by more than this span and more than this share of the
/// schedule's length.
const STEEP: (Nanos, f64) = (Nanos::from_millis(100), 0.25);

/// Evidence that the server fell behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// The median of `metric` in the first quarter of the requests, and in the last.
    Steep { metric: Metric, from: Nanos, to: Nanos },
    /// A result file says that the server fell behind.
    Recorded,
}

impl Backlog {
    /// Looks for a steep climb of TTFT, or of E2EL if no reply has a TTFT.
    pub fn of(rows: &SparseVec<Row>) -> Option<Self> {
        // Replies without tokens have no TTFT.
        [Metric::Ttft, Metric::E2el].into_iter().find_map(|metric| {
            let wait = |row: &Row| Some((row.due.0, row.sample(metric)?));
            let waits = Vec::from_iter(rows.iter().filter_map(wait));
            (!waits.is_empty()).then(|| Self::of_waits(metric, waits))
        })?
    }

    /// `waits` holds each request's due time and its wait.
    fn of_waits(metric: Metric, mut waits: Vec<(Nanos, Nanos)>) -> Option<Self> {
        if waits.len() < LEAST_REQUESTS {
            return None;
        }
        waits.sort_by_key(|(due, _)| *due);
        let medians = [0, 1, 2, 3].map(|nth| {
            let quarter = &waits[nth * waits.len() / 4..(nth + 1) * waits.len() / 4];
            Samples::listed(quarter.iter().map(|(_, wait)| *wait)).percentile(50.0)
        });
        let (from, to, span) = (medians[0]?, medians[3]?, waits.last()?.0 - waits[0].0);
        let is_steep = medians.is_sorted() && to - from > STEEP.0.max(span.times(STEEP.1));
        is_steep.then_some(Self::Steep { metric, from, to })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `wait` gives each request's wait in ms by its place. One is due every 10 ms.
    fn is_found(requests: u64, wait: fn(u64) -> u64) -> bool {
        let timed = |nth| (Nanos::from_millis(10 * nth), Nanos::from_millis(wait(nth)));
        Backlog::of_waits(Metric::Ttft, (0..requests).map(timed).collect()).is_some()
    }

    #[test]
    fn only_a_wait_that_climbs_steeply_throughout_is_a_backlog() {
        assert!(is_found(100, |nth| 100 + 90 * nth) && is_found(100, |nth| 100 + 5 * nth));
        assert!(!is_found(19, |nth| 100 + 90 * nth));
        assert!(!is_found(100, |nth| 100 + nth) && !is_found(100, |_| 5000));
        assert!(!is_found(100, |nth| [100, 9000, 100, 900][nth as usize / 25]));
    }
}
