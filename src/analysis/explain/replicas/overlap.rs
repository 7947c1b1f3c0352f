//! How groups of streams lie against each other in time.
//!
//! Noise can break one engine's chain of streams in two, and the pieces then pass for two engines. Such
//! pieces either get their tokens together, or hardly ever run at the same time.

use super::thinned;
use crate::analysis::explain::Stream;
use crate::analysis::stats::{median, sorted};
use crate::record::Nanos;

const SAMPLED_EVENTS: usize = 4096;
/// Two groups are one engine if half of one group's events nearly coincide with events of the other. On
/// separate clocks, only one event in twelve would.
const TWINS: Closeness = Closeness { share_of_events: 0.5, share_of_gap: 0.04 };
/// All groups must run at once for this share of the time in which the least busy one runs.
const MIN_SHARE_TOGETHER: f64 = 0.15;

/// How many of a group's events must be how close to another group's.
#[derive(Clone, Copy)]
pub struct Closeness {
    pub share_of_events: f64,
    pub share_of_gap: f64,
}

/// The times of all events of some streams.
pub struct Arrivals {
    times: Vec<Nanos>,
    usual_gap: Nanos,
}

impl Arrivals {
    pub fn of<'a>(streams: impl Iterator<Item = &'a Stream> + Clone) -> Self {
        let gaps = streams.clone().flat_map(|stream| stream.waits().skip(1)).map(|(gap, _)| gap);
        let times = sorted(streams.flat_map(|stream| &stream.bursts).map(|burst| burst.at));
        Self { times, usual_gap: median(gaps).unwrap_or_default() }
    }

    /// Whether these events arrive with those of `other`, whenever both groups are running.
    pub fn move_with(&self, other: &Self, closeness: Closeness) -> bool {
        let idle_time = self.usual_gap.max(other.usual_gap).times(2.0);
        let distance = |at: &Nanos| {
            let next = other.times.partition_point(|other| other < at);
            let &[before, after] = other.times[next.checked_sub(1)?..].first_chunk()?;
            (after - before < idle_time).then(|| (*at - before).min(after - *at))
        };
        let distances = Vec::from_iter(thinned(&self.times, SAMPLED_EVENTS).filter_map(distance));
        let limit = self.usual_gap.min(other.usual_gap).times(closeness.share_of_gap);
        let close = distances.iter().filter(|distance| **distance < limit).count();
        close > 0 && close as f64 >= closeness.share_of_events * distances.len() as f64
    }
}

/// Whether each group, given by the indexes of its streams, needs an engine of its own.
pub fn are_distinct(streams: &[Stream], groups: &[Vec<usize>]) -> bool {
    let arrivals = |group: &Vec<usize>| Arrivals::of(group.iter().map(|nth| &streams[*nth]));
    let arrivals = Vec::from_iter(groups.iter().map(arrivals));
    let has_twin = |(nth, one): (usize, &Arrivals)| {
        arrivals
            .iter()
            .enumerate()
            .any(|(rival, other)| rival != nth && one.move_with(other, TWINS))
    };
    run_together(streams, groups) && !arrivals.iter().enumerate().any(has_twin)
}

fn run_together(streams: &[Stream], groups: &[Vec<usize>]) -> bool {
    let mut edges = Vec::new();
    for (owner, group) in groups.iter().enumerate() {
        for stream in group.iter().map(|nth| &streams[*nth]) {
            edges.extend([(stream.first(), owner, 1), (stream.last(), owner, -1)]);
        }
    }
    edges.sort_unstable();
    let (mut running, mut busy_times) = (vec![0; groups.len()], vec![Nanos::ZERO; groups.len()]);
    let mut together = Nanos::ZERO;
    for &[(at, owner, change), (next, ..)] in edges.array_windows() {
        running[owner] += change;
        for (time, _) in busy_times.iter_mut().zip(&running).filter(|(_, count)| **count > 0) {
            *time += next - at;
        }
        if running.iter().all(|count| *count > 0) {
            together += next - at;
        }
    }
    busy_times.into_iter().min().is_some_and(|least| together > least.times(MIN_SHARE_TOGETHER))
}
