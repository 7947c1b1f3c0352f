//! Cuts the bursts of all streams into candidate steps, each with at most one burst of any stream.
//!
//! The bursts of any server can be cut this way. [`common_clock`](super::common_clock) decides whether
//! the candidates really are the steps of a batching engine.

use super::Step;
use crate::analysis::explain::{CompactBurst, Stream};
use crate::analysis::stats::quantile;
use crate::record::Nanos;

/// A silence may separate two steps if it is longer than a short gap (the 25th percentile) divided by this.
const SILENCE_DIVISOR: u64 = 3;

/// Points to one burst of one stream. It sorts by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BurstRef {
    pub at: Nanos,
    /// The stream's index in the server's list of streams.
    pub stream: u32,
    /// The burst's index in its stream.
    pub nth: u32,
}

impl BurstRef {
    pub fn get(&self, streams: &[Stream]) -> CompactBurst {
        streams[self.stream as usize].bursts[self.nth as usize]
    }
}

/// One server's bursts, cut into what may be its steps.
pub struct Candidates<'a> {
    pub streams: &'a [Stream],
    /// The bursts of all streams, in order of time.
    pub bursts: Vec<BurstRef>,
    pub steps: Vec<Step>,
    /// For each step, the index in `bursts` after its last burst.
    ends: Vec<u32>,
    /// For each stream, the index of the step that made its first token.
    pub first_steps: Vec<usize>,
}

impl<'a> Candidates<'a> {
    /// `is_held` tells whether a stream's first burst was held back, and so arrived later than its step.
    /// Such a burst is left out.
    pub fn of(streams: &'a [Stream], median_gap: Nanos, is_held: impl Fn(&Stream) -> bool) -> Self {
        let is_held = Vec::from_iter(streams.iter().map(is_held));
        let mut bursts = Vec::with_capacity(streams.iter().map(|it| it.bursts.len()).sum());
        for ((own, stream), is_held) in streams.iter().zip(0..).zip(&is_held) {
            let all =
                own.bursts.iter().zip(0..).map(|(it, nth)| BurstRef { at: it.at, stream, nth });
            bursts.extend(all.skip(usize::from(*is_held)));
        }
        bursts.sort_unstable();
        let ends = cut(&bursts, streams);
        let steps = Vec::with_capacity(ends.len());
        let mut candidates = Self { streams, bursts, steps, ends, first_steps: Vec::new() };
        candidates.build_steps();
        candidates.place_streams(median_gap, &is_held);
        candidates
    }

    pub fn bursts_of(&self, step: usize) -> &[BurstRef] {
        let start = self.ends[..step].last().map_or(0, |end| *end as usize);
        &self.bursts[start..self.ends[step] as usize]
    }

    fn build_steps(&mut self) {
        let streams = self.streams;
        for nth in 0..self.ends.len() {
            let (bursts, previous_end) =
                (self.bursts_of(nth), self.steps.last().map(|it| it.ended));
            let earliest_start = bursts.iter().map(|it| streams[it.stream as usize].start).min();
            let events = bursts.iter().filter(|it| it.nth > 0).map(|it| it.get(streams).events);
            let step = Step {
                began: previous_end.max(earliest_start).unwrap_or_default(),
                ended: bursts[0].at,
                written: bursts[bursts.len() - 1].at,
                streams: bursts.len() as u32,
                first_tokens: bursts.iter().filter(|it| it.nth == 0).count() as u32,
                context: bursts
                    .iter()
                    .map(|it| streams[it.stream as usize].context_at(it.nth))
                    .sum(),
                count: events.min().unwrap_or(1),
                ..Step::default()
            };
            self.steps.push(step);
        }
    }

    /// Fills in `first_steps` and each step's `decoding`, and counts the steps that held bursts hide.
    fn place_streams(&mut self, median_gap: Nanos, is_held: &[bool]) {
        // For each stream, the first and the last step in which it has a burst.
        let mut spans = vec![None::<(usize, usize)>; self.streams.len()];
        for step in 0..self.ends.len() {
            for burst in self.bursts_of(step) {
                spans[burst.stream as usize].get_or_insert((step, step)).1 = step;
            }
        }
        // For each step, the change in the number of decoding streams, and the most events that were
        // held back just before it.
        let mut changes = vec![0_i64; self.steps.len() + 1];
        let mut hidden = vec![0; self.steps.len()];
        for ((stream, span), is_held) in self.streams.iter().zip(spans).zip(is_held) {
            let steps_by = |at| self.steps.partition_point(|step| step.ended <= at);
            let (first, last) = span.unwrap_or_else(|| (steps_by(stream.first()), 0));
            // The steps that made the held events are visible only if other streams were in them.
            let held = if *is_held { stream.bursts[0].events as usize } else { 0 };
            let visible = held.min(first.saturating_sub(steps_by(stream.start)));
            if let Some(hidden) = hidden.get_mut(first) {
                *hidden = held.max(*hidden);
            }
            self.first_steps.push(first - visible);
            if first < last {
                changes[first + 1] += 1;
                changes[last + 1] -= 1;
            }
        }
        let mut decoding = 0;
        for ((step, change), hidden) in self.steps.iter_mut().zip(changes).zip(hidden) {
            decoding += change;
            step.decoding = decoding as u32;
            if decoding == 0 && hidden > 0 {
                let by_time = step.duration().share_of(median_gap).round() as u32;
                step.count = by_time.clamp(1, step.count.saturating_add(hidden as u32).max(1));
            }
        }
    }
}

/// Returns the index after each step's last burst. A new step begins after a silence, or when a stream
/// that is already in the current step sends again.
fn cut(bursts: &[BurstRef], streams: &[Stream]) -> Vec<u32> {
    let gaps = streams.iter().flat_map(|stream| stream.waits().skip(1)).map(|(gap, _)| gap);
    let silence = quantile(gaps, 0.25).unwrap_or_default() / SILENCE_DIVISOR;
    let (mut ends, mut latest_step) = (Vec::new(), vec![usize::MAX; streams.len()]);
    // `has_later_token` says whether the current step holds any token that is not its stream's first.
    let (mut index, mut has_later_token) = (0, false);
    for cluster in bursts.chunk_by(|a, b| b.at - a.at <= silence) {
        let step_of = |burst: &BurstRef| latest_step[burst.stream as usize];
        let is_in_step = |burst: &BurstRef| step_of(burst) == ends.len();
        let was_running = step_of(&cluster[0]) != usize::MAX;
        let mut begins_step = index > 0
            && !(has_later_token && continues_step(cluster, was_running, is_in_step, streams));
        for burst in cluster {
            if std::mem::take(&mut begins_step) || latest_step[burst.stream as usize] == ends.len()
            {
                ends.push(index);
                has_later_token = false;
            }
            latest_step[burst.stream as usize] = ends.len();
            (index, has_later_token) = (index + 1, has_later_token || burst.nth > 0);
        }
    }
    ends.extend((index > 0).then_some(index));
    ends
}

/// Whether a cluster of bursts after a silence begins with the rest of the current step. That happens
/// when the server's writer is interrupted in the middle of a step.
fn continues_step(
    cluster: &[BurstRef],
    was_running: bool,
    is_in_step: impl Fn(&BurstRef) -> bool,
    streams: &[Stream],
) -> bool {
    let (first, last) = (cluster[0], cluster[cluster.len() - 1]);
    let next = streams[first.stream as usize].bursts.get(first.nth as usize + 1);
    let sends_twice = next.is_some_and(|next| next.at <= last.at);
    let is_only_the_rest = || !cluster.iter().any(&is_in_step) && was_running;
    !is_in_step(&first) && (sends_twice || is_only_the_rest())
}
