//! Divides a run's streams among the engines that served them: by address, by a recorded reply header,
//! and by their clocks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

use super::replicas::{self, Arrivals, Closeness};
use super::stream::Stream;
use crate::record::Nanos;

/// A header with more values than this names something other than replicas.
const MAX_HEADER_VALUES: usize = 64;
/// Two groups of streams are on one engine if their events are this close. By chance, a fifth would be.
const SHARED_STEPS: Closeness = Closeness { share_of_events: 0.85, share_of_gap: 0.1 };

/// Names one engine.
#[derive(Clone, Debug, Default)]
pub struct EngineId {
    /// The position of its address in `--base-url`.
    pub target: u8,
    /// The value of `--group-by-header` in its replies, if that tells engines apart.
    pub header: Option<Arc<str>>,
    /// Its number from 1, if only their clocks tell the engines at its address apart.
    pub number: Option<usize>,
}

/// The streams of each engine at one address, in the order of their starts.
pub fn engines_at(
    target: u8,
    mut streams: Vec<Stream>,
    has_start_times: bool,
) -> Vec<(EngineId, Vec<Stream>)> {
    streams.sort_unstable_by_key(|stream| (stream.start, stream.index, stream.sequence));
    let mut engines = Vec::new();
    for (header, mut streams) in by_header(streams) {
        let id = |number| EngineId { target, header: header.clone(), number };
        let Some(groups) = has_start_times.then(|| replicas::split(&streams)).flatten() else {
            engines.push((id(None), streams));
            continue;
        };
        for (group, number) in groups.into_iter().zip(1..) {
            let own = group.into_iter().map(|nth| std::mem::take(&mut streams[nth]));
            engines.push((id(Some(number)), own.collect()));
        }
    }
    engines.iter_mut().for_each(|(_, streams)| assign_slots(streams));
    engines
}

fn by_header(streams: Vec<Stream>) -> BTreeMap<Option<Arc<str>>, Vec<Stream>> {
    let values = BTreeSet::from_iter(streams.iter().map(|it| &it.header)).len();
    if !(2..=MAX_HEADER_VALUES).contains(&values) {
        return BTreeMap::from([(None, streams)]);
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    streams.into_iter().for_each(|it| groups.entry(it.header.clone()).or_default().push(it));
    let mut largest = Vec::from_iter(groups.values());
    largest.sort_by_key(|group| Reverse(group.len()));
    // A header may also split the replies of one engine. Each part would then take the prompts of the
    // others for pauses.
    let [one, other] = [0, 1].map(|nth| Arrivals::of(largest[nth].iter()));
    if one.move_with(&other, SHARED_STEPS) && other.move_with(&one, SHARED_STEPS) {
        let mut all = groups.into_values().flatten().collect::<Vec<_>>();
        all.sort_unstable_by_key(|stream| (stream.start, stream.index, stream.sequence));
        return BTreeMap::from([(None, all)]);
    }
    groups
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
