//! Cuts the deliveries of all streams into rounds, in each of which a stream comes once at most.
//!
//! On a batching engine the rounds are its steps. Any server has rounds, though, so
//! [`pacing`](super::pacing) must say what they are.

use std::ops::Range;

use super::explanation::Step;
use super::quantile::quantile;
use super::stream::Stream;
use crate::record::Nanos;

/// A silence of this part of a short gap may lie between two rounds.
const SILENCE_PARTS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub at: Nanos,
    pub stream: u32,
    /// Among its stream's deliveries.
    pub nth: u32,
}

pub struct Rounds {
    /// In order of time.
    pub events: Vec<Event>,
    pub steps: Vec<Step>,
    /// By step, where its events end.
    ends: Vec<u32>,
    /// By stream, the step of its first token.
    pub first_steps: Vec<usize>,
}

impl Rounds {
    /// `pace` is the usual gap. `is_held` says of a stream that its first delivery came later than its step.
    pub fn of(streams: &[Stream], pace: Nanos, is_held: impl Fn(&Stream) -> bool) -> Self {
        let is_held = Vec::from_iter(streams.iter().map(is_held));
        let mut events = Vec::with_capacity(streams.iter().map(|it| it.deliveries.len()).sum());
        for ((own, stream), is_held) in streams.iter().zip(0..).zip(&is_held) {
            let all =
                own.deliveries.iter().zip(0..).map(|(it, nth)| Event { at: it.at, stream, nth });
            events.extend(all.skip(usize::from(*is_held)));
        }
        events.sort_unstable();
        let ends = cut(&events, streams);
        let mut rounds =
            Self { events, steps: Vec::with_capacity(ends.len()), ends, first_steps: Vec::new() };
        rounds.describe(streams);
        rounds.place_streams(streams, pace, &is_held);
        rounds
    }

    pub fn events_of(&self, step: usize) -> &[Event] {
        &self.events[self.range(step)]
    }

    fn range(&self, step: usize) -> Range<usize> {
        self.ends[..step].last().map_or(0, |end| *end as usize)..self.ends[step] as usize
    }

    fn describe(&mut self, streams: &[Stream]) {
        let stream = |event: &Event| &streams[event.stream as usize];
        for nth in 0..self.ends.len() {
            let (events, before) = (self.events_of(nth), self.steps.last().map(|step| step.ended));
            let opened = events.iter().map(|event| stream(event).start).min();
            let later = events.iter().filter(|event| event.nth > 0);
            let counts = later.map(|event| stream(event).deliveries[event.nth as usize].events);
            let step = Step {
                began: before.max(opened).unwrap_or_default(),
                ended: events[0].at,
                written: events[events.len() - 1].at,
                streams: events.len() as u32,
                firsts: events.iter().filter(|event| event.nth == 0).count() as u32,
                count: counts.min().unwrap_or(1),
                ..Step::default()
            };
            self.steps.push(step);
        }
    }

    fn place_streams(&mut self, streams: &[Stream], pace: Nanos, is_held: &[bool]) {
        let mut spans = vec![None::<(usize, usize)>; streams.len()];
        for step in 0..self.ends.len() {
            for event in &self.events[self.range(step)] {
                spans[event.stream as usize].get_or_insert((step, step)).1 = step;
            }
        }
        let (mut changes, mut hidden) =
            (vec![0_i64; self.steps.len() + 1], vec![0; self.steps.len()]);
        for ((stream, span), is_held) in streams.iter().zip(spans).zip(is_held) {
            let by = |at| self.steps.partition_point(|step| step.ended <= at);
            let (seen, last) = span.unwrap_or_else(|| (by(stream.first()), 0));
            // The steps that made held tokens show only if other streams were in them.
            let made = if *is_held { stream.deliveries[0].events as usize } else { 0 };
            let shown = made.min(seen.saturating_sub(by(stream.start)));
            hidden.iter_mut().skip(seen).take(1).for_each(|it| *it = made.max(*it));
            self.first_steps.push(seen - shown);
            if seen < last {
                changes[seen + 1] += 1;
                changes[last + 1] -= 1;
            }
        }
        let mut waiting = 0;
        for ((step, change), hidden) in self.steps.iter_mut().zip(changes).zip(hidden) {
            waiting += change;
            step.waiting = waiting as u32;
            if waiting == 0 && hidden > 0 {
                let by_time = step.duration().share_of(pace).round() as u32;
                step.count = by_time.clamp(1, step.count.saturating_add(hidden as u32).max(1));
            }
        }
    }
}

/// Where each round ends.
fn cut(events: &[Event], streams: &[Stream]) -> Vec<u32> {
    let gaps = streams.iter().flat_map(|stream| stream.waits().skip(1)).map(|(gap, _)| gap);
    let silence = quantile(gaps, 0.25).unwrap_or_default() / SILENCE_PARTS;
    let (mut ends, mut latest_round) = (Vec::new(), vec![usize::MAX; streams.len()]);
    let (mut place, mut has_later_token) = (0, false);
    for cluster in events.chunk_by(|a, b| b.at - a.at <= silence) {
        let round_of = |event: &Event| latest_round[event.stream as usize];
        let is_in_round = |event: &Event| round_of(event) == ends.len();
        let was_running = round_of(&cluster[0]) != usize::MAX;
        let mut opens = place > 0
            && !(has_later_token && is_late_part(cluster, was_running, is_in_round, streams));
        for event in cluster {
            if std::mem::take(&mut opens) || latest_round[event.stream as usize] == ends.len() {
                ends.push(place);
                has_later_token = false;
            }
            latest_round[event.stream as usize] = ends.len();
            (place, has_later_token) = (place + 1, has_later_token || event.nth > 0);
        }
    }
    ends.extend((place > 0).then_some(place));
    ends
}

/// Whether events after a silence open with the rest of the round before it, as when a writer was held up.
fn is_late_part(
    cluster: &[Event],
    was_running: bool,
    is_in_round: impl Fn(&Event) -> bool,
    streams: &[Stream],
) -> bool {
    let (first, last) = (cluster[0], cluster[cluster.len() - 1]);
    let next = streams[first.stream as usize].deliveries.get(first.nth as usize + 1);
    let comes_again = next.is_some_and(|next| next.at <= last.at);
    let is_only_the_rest = || !cluster.iter().any(&is_in_round) && was_running;
    !is_in_round(&first) && (comes_again || is_only_the_rest())
}
