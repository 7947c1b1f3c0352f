//! Whether the server got as much load as was asked for.

use super::findings::Shortfall;
use crate::metrics::facts::Facts;
use crate::metrics::summary::Summary;
use crate::record::{Instant, Nanos, Shard};

/// A load counts as reached if the server got at least this share of it.
const ENOUGH: f64 = 0.95;
/// The last requests of a schedule may need this long to connect.
const GRACE: Nanos = Nanos::from_millis(100);

/// How the load fell short of the concurrency or the schedule that was asked for, if it did.
pub fn shortfall(summary: &Summary, facts: &Facts) -> Option<Shortfall> {
    if facts.is_scheduled() {
        return of_schedule(summary, facts);
    }
    // Warm-up requests that overlap the run hold slots too, but appear in no count.
    let limit = facts.max_concurrency.filter(|_| !facts.warmup_overlap)?;
    let asked = facts.shard.unwrap_or(Shard::WHOLE).share_of(limit) as u64;
    let (sent, peak) = (summary.counts.samples, summary.peak_concurrency);
    if sent < asked {
        return Some(Shortfall::TooFewSamples { asked, sent });
    }
    // A session holds its slot through its pauses, when it has no request in flight.
    (!facts.is_multi_turn && is_short(peak, asked))
        .then_some(Shortfall::Concurrency { asked, peak })
}

fn of_schedule(summary: &Summary, facts: &Facts) -> Option<Shortfall> {
    let openers = || summary.rows.openers();
    let due = facts.requests.unwrap_or_default().max(summary.counts.samples);
    // Requests that were never sent have no row, and were due up to the end of the duration.
    let cutoff = facts.duration.filter(|_| due > summary.counts.samples);
    let last_due: Instant =
        cutoff.map(|span| summary.origin + span).or_else(|| openers().map(|row| row.due).max())?;
    // A request that got no connection counts as sent. It has failed, and the verdict says that
    // separately.
    let sent = openers().filter(|row| row.start().unwrap_or(row.due) <= last_due + GRACE);
    let sent = sent.count() as u64;
    is_short(sent + 1, due).then_some(Shortfall::Schedule { due, sent })
}

fn is_short(reached: u64, asked: u64) -> bool {
    (reached as f64) < asked as f64 * ENOUGH
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::tests::{ms, request, summarise_with};
    use crate::record::{Pace, Rate};

    /// A closed loop of 100 ms requests that start at these times.
    fn of_loop(concurrency: usize, starts: &[u64]) -> Option<Shortfall> {
        let records = starts.iter().map(|start| request(*start, [100], None)).collect();
        summarise_with(records, |facts, _| facts.max_concurrency = Some(concurrency))
            .audit
            .shortfall
    }

    /// 100 requests that are due every 10 ms, of which `sent` leave one every `gap` ms.
    fn of_rate(gap: u64, sent: u64) -> Option<Shortfall> {
        let late = |nth: u64| {
            let mut record = request(nth * gap, [5], None);
            record.sending.due = Instant(ms(nth * 10));
            record
        };
        let summary = summarise_with((0..sent).map(late).collect(), |facts, _| {
            (facts.pace, facts.requests) = (Pace::Rate(Rate(100.0)), Some(100));
            facts.duration = Some(ms(1000));
        });
        summary.audit.shortfall
    }

    #[test]
    fn a_concurrency_is_reached_only_if_so_many_requests_were_in_flight() {
        assert_eq!(of_loop(3, &[0, 0, 0, 101]), None);
        assert_eq!(of_loop(32, &[0, 0, 0]), Some(Shortfall::TooFewSamples { asked: 32, sent: 3 }));
        let in_pairs = [0, 0, 101, 101];
        assert_eq!(of_loop(4, &in_pairs), Some(Shortfall::Concurrency { asked: 4, peak: 2 }));
    }

    #[test]
    fn a_rate_is_reached_only_if_its_requests_left_in_time() {
        assert_eq!(of_rate(10, 100), None);
        assert_eq!(of_rate(40, 100), Some(Shortfall::Schedule { due: 100, sent: 28 }));
        assert_eq!(of_rate(40, 25), Some(Shortfall::Schedule { due: 100, sent: 25 }));
    }
}
