//! Says why a server was slow, from the times at which its tokens arrived. `docs/explain.md` has the method.

mod account;
mod cache;
mod collector;
mod decode_cost;
mod explanation;
mod finding;
mod findings;
mod holds;
mod ledger;
mod pacing;
mod pauses;
mod prefill;
mod quantile;
mod queue;
mod report;
mod rounds;
mod server_view;
mod stream;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::Path;

pub use self::collector::Collector;
use self::explanation::{Explanation, ServerWork};
use self::finding::Evidence;
pub use self::report::Explained;
use self::server_view::Inquiry;
use self::stream::Stream;
use crate::metrics::{ReadError, Row, RunResult, Stop};
use crate::record::Nanos;
use crate::run::cluster;

/// A file with more would take over 4 GiB.
const MOST_EVENTS: usize = 100_000_000;
/// So many are explained in well under a second.
pub const EVENTS_AFTER_A_RUN: usize = 1_000_000;

/// Of a record file, or of the folder of a distributed run.
pub fn read(records: &Path) -> Result<(RunResult, Explanation), ReadError> {
    let mut collector = Collector::with_room(MOST_EVENTS);
    let run = cluster::rebuild(records, false, |_| (), &mut collector)?;
    let too_many = || ReadError::TooManyEvents { path: records.to_owned(), most: MOST_EVENTS };
    let explanation = collector.explain(&run).ok_or_else(too_many)?;
    Ok((run.without_requests(), explanation))
}

impl Collector {
    /// `run` is of the records that it has seen. Absent if it had no room for them.
    pub fn explain(self, run: &RunResult) -> Option<Explanation> {
        self.room?;
        let whole_until = records_whole_until(run);
        let mut explanation = Explanation { started: self.origin.wall, ..Explanation::default() };
        for (target, mut streams) in self.streams {
            streams.sort_unstable_by_key(|stream| (stream.start, stream.index, stream.sequence));
            give_slots(&mut streams);
            let inquiry = Inquiry::of(
                &streams,
                self.leavers.get(&target).map_or(&[], Vec::as_slice),
                &run.summary,
                whole_until,
            );
            let account = inquiry.account();
            explanation.findings.extend(findings::of(&inquiry, &account, target));
            let Inquiry { steps, pauses, .. } = inquiry;
            explanation.servers.push(ServerWork { target, streams, steps, pauses, account });
        }
        // A late send takes nobody's time, but the load was not the one that was asked for.
        explanation.findings.sort_by_key(|finding| match finding.evidence {
            Evidence::Client { send_lag, .. } => Reverse(finding.spent.total() + send_lag),
            _ => Reverse(finding.spent.total()),
        });
        Some(explanation)
    }
}

/// The earliest time at which the server may have been working on a request that has no record, such
/// as another rank's, or one that was in flight when the run was killed.
fn records_whole_until(run: &RunResult) -> Nanos {
    match (run.facts.shard, &run.stop) {
        (Some(_), _) => Nanos::ZERO,
        (None, Some(Stop::Incomplete)) => {
            // Samples start in the order of the schedule, so a missing one started after those before it.
            let rows = &run.summary.rows;
            let unbroken = (0..).map_while(|place| rows.get(place));
            let starts = unbroken.filter(|row| row.membership.opens_sample).filter_map(Row::start);
            starts.max().map_or(Nanos::ZERO, |start| start - run.summary.origin)
        }
        (None, _) => Nanos::MAX,
    }
}

/// Each takes the lowest that is free at its start.
fn give_slots(streams: &mut [Stream]) {
    let (mut taken, mut free) = (BinaryHeap::new(), BinaryHeap::new());
    for stream in streams {
        while let Some(&Reverse((_, slot))) =
            taken.peek().filter(|Reverse((end, _))| *end <= stream.start)
        {
            taken.pop();
            free.push(Reverse(slot));
        }
        stream.slot = free.pop().map_or(taken.len() as u32, |Reverse(slot)| slot);
        taken.push(Reverse((stream.last(), stream.slot)));
    }
}
