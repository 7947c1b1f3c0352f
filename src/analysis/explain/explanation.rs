//! The result of `explain`: each server's steps and breakdown, and the ranked findings of all servers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::attribution;
use super::breakdown::Breakdown;
use super::detectors::Observations;
use super::finding::{Evidence, Finding};
use super::interval::Interval;
use super::steps::{NoSteps, Steps};
use super::stream::{AbandonedRequest, Stream};
use crate::metrics::RunResult;
use crate::record::{Nanos, WallTime};

#[derive(Debug, Default)]
pub struct Explanation {
    /// The start of the run's schedule, from which all other times count.
    pub started: WallTime,
    pub servers: Vec<ServerExplanation>,
    /// The findings of all servers, with the one that costs the most time first.
    pub findings: Vec<Finding>,
}

/// What the server at one address did.
#[derive(Debug)]
pub struct ServerExplanation {
    /// The server's position in `--base-url`.
    pub target: u8,
    /// The streams in the order of their starts. A request that got no token has no stream.
    pub streams: Vec<Stream>,
    pub steps: Result<Steps, NoSteps>,
    /// The intervals in which every stream stood still.
    pub pauses: Vec<Interval>,
    pub breakdown: Breakdown,
}

impl Explanation {
    /// Explains one server's part of `run`, and ranks its findings among those of the other servers.
    pub(super) fn add_server(
        &mut self,
        target: u8,
        mut streams: Vec<Stream>,
        abandoned: &[AbandonedRequest],
        run: &RunResult,
    ) {
        streams.sort_unstable_by_key(|stream| (stream.start, stream.index, stream.sequence));
        assign_slots(&mut streams);
        let mut seen = Observations::of(&streams, abandoned, run);
        seen.breakdown = attribution::breakdown(&seen);
        self.findings.extend(seen.findings(target));
        // Late sends cost no request any time, but they change the load, so they count for the rank.
        self.findings.sort_by_key(|finding| match finding.diagnosis.evidence {
            Evidence::Client { send_lag, .. } => Reverse(finding.time_lost + send_lag),
            _ => Reverse(finding.time_lost),
        });
        let Observations { steps, pauses, breakdown, .. } = seen;
        self.servers.push(ServerExplanation { target, streams, steps, pauses, breakdown });
    }

    /// Returns the sum of all servers' breakdowns.
    pub fn breakdown(&self) -> Breakdown {
        let mut sum = Breakdown::default();
        for (category, time) in self.servers.iter().flat_map(|server| &server.breakdown.0) {
            sum.add(*category, *time);
        }
        sum
    }
}

impl ServerExplanation {
    /// Returns how many rows a chart of the streams needs.
    pub fn slots(&self) -> u32 {
        self.streams.iter().map(|stream| stream.slot + 1).max().unwrap_or(0)
    }
}

/// Gives each stream the lowest slot number that is free at its start.
fn assign_slots(streams: &mut [Stream]) {
    let (mut taken, mut free) = (BinaryHeap::<Reverse<(Nanos, u32)>>::new(), BinaryHeap::new());
    for stream in streams {
        while let Some(&Reverse((end, slot))) = taken.peek()
            && end <= stream.start
        {
            taken.pop();
            free.push(Reverse(slot));
        }
        stream.slot = free.pop().map_or(taken.len() as u32, |Reverse(slot)| slot);
        taken.push(Reverse((stream.last(), stream.slot)));
    }
}
