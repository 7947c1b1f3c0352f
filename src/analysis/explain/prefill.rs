//! Shares out the time by which steps are longer than usual: to prompts as far as they can explain it,
//! and to pauses where they cannot.
//!
//! A long prompt is prefilled over several steps, and only the last gives a first token. So each first
//! token lays claim to the long steps just before it, back to its request's start.

use std::collections::BinaryHeap;

use super::cache::{Cost, Observation};
use super::collector::Leaver;
use super::decode_cost::Usual;
use super::explanation::Step;
use super::pauses::{is_alike, is_pause};
use super::quantile::{median, quantile, scatter};
use super::stream::Stream;
use crate::record::{Nanos, Tokens};

/// Where every step has a prompt in it, the cost is judged over so many that give first tokens.
const LONGEST_EPISODE: usize = 8;
const LEAST_CHUNKS: usize = 3;
/// A request that left lays claim to so many steps from its start.
const LEAVERS_STEPS: usize = 64;
/// A prompt may cost this many times what its length says.
const LEEWAY: f64 = 2.0;
/// And cost is not linear, so only what is this many times beyond that is something else.
const BEYOND_DOUBT: f64 = 4.0;

/// What each unbroken run of prefill took.
pub fn episodes(steps: &[Step], usual: &Usual, joined: &Joined<'_>) -> Vec<Observation> {
    let (mut episodes, mut open, mut first_steps) = (Vec::new(), Observation::default(), 0);
    for (nth, step) in steps.iter().enumerate() {
        let firsts = joined.at(nth);
        if firsts.is_empty() {
            let is_chunk = usual.is_long(step) && joined.is_awaited(nth, step);
            open.took = if is_chunk { open.took + usual.excess(step) } else { Nanos::ZERO };
            continue;
        }
        // Several steps in one say too little of any.
        if step.count > 1 {
            (open, first_steps) = Default::default();
            continue;
        }
        open.took += usual.excess(step);
        firsts.iter().for_each(|(_, stream)| open.add(stream));
        first_steps += 1;
        let goes_on = steps
            .get(nth + 1)
            .is_some_and(|next| next.firsts > 0 && joined.is_awaited(nth + 1, step));
        if !goes_on || first_steps == LONGEST_EPISODE {
            episodes.push(std::mem::take(&mut open));
            first_steps = 0;
        }
    }
    episodes
}

pub fn share_out(steps: &mut [Step], usual: &Usual, joined: &Joined<'_>, cost: &Cost) {
    let common =
        median(joined.all.iter().map(|(_, stream)| cost.work(stream))).unwrap_or(Tokens::ZERO);
    // By their requests' starts: what prompts may still explain.
    let (mut claims, mut claimed) = (BinaryHeap::<(Nanos, Nanos)>::new(), Nanos::ZERO);
    for (nth, step) in steps.iter_mut().enumerate().rev() {
        let firsts = joined.at(nth);
        if firsts.is_empty() && !usual.is_long(step) {
            (claims, claimed) = (BinaryHeap::new(), Nanos::ZERO);
        }
        for (_, stream) in firsts {
            let claim = cost.of(cost.work(stream).max(common)).times(LEEWAY);
            claims.push((stream.start, claim));
            claimed += claim;
        }
        let was_too_late = |start: Nanos| start + usual.time(step.streams) / 2 > step.ended;
        while let Some(&(_, claim)) = claims.peek().filter(|(start, _)| was_too_late(*start)) {
            claims.pop();
            claimed = claimed - claim;
        }
        let excess = usual.excess(step);
        let rest = excess - claimed;
        if rest > claimed.times(BEYOND_DOUBT) {
            step.prefill = excess.min(claimed.times(1.0 / LEEWAY));
            if step.count == 1 && is_pause(rest, usual.time(step.streams)) {
                step.pause = excess - step.prefill;
            }
        } else {
            step.prefill = excess;
        }
        // The latest prompts are worked on last.
        let mut left = step.prefill;
        while let Some(mut latest) = claims.peek_mut().filter(|_| left > Nanos::ZERO) {
            let taken = left.min(latest.1);
            (latest.1, left, claimed) = (latest.1 - taken, left - taken, claimed - taken);
            if latest.1 == Nanos::ZERO {
                std::collections::binary_heap::PeekMut::pop(latest);
            }
        }
    }
}

/// With no stream decoding, a wait may be the request's own. It is a pause only if it is like those that
/// streams witnessed.
pub fn drop_unwitnessed_pauses(steps: &mut [Step]) {
    let witnessed = steps.iter().filter(|step| step.waiting > 0 && step.pause > Nanos::ZERO);
    let longest = witnessed.map(|step| step.pause).max().unwrap_or_default();
    for step in steps.iter_mut().filter(|step| step.waiting == 0 && !is_alike(step.pause, longest))
    {
        step.pause = Nanos::ZERO;
    }
}

/// With no stream decoding, a prompt's earlier chunks send nothing. If the chunks that do show are all
/// of one length, that says how many there were. Gives that length.
pub fn count_silent_chunks(
    steps: &mut [Step],
    usual: &Usual,
    joined: &Joined<'_>,
    cost: &Cost,
) -> Option<Nanos> {
    let chunks = steps
        .iter()
        .filter(|step| step.firsts == 0 && step.count == 1 && step.prefill > Nanos::ZERO);
    let chunks = Vec::from_iter(chunks.map(|step| step.prefill));
    let (chunk, scatter) = (median(chunks.iter().copied())?, scatter(chunks.iter().copied())?);
    let seen = steps.iter().filter(|step| step.waiting > 0).map(|step| step.prefill);
    let is_the_most = quantile(seen.filter(|it| *it > Nanos::ZERO), 0.9)
        .is_some_and(|most| is_alike(most, chunk));
    if chunks.len() < LEAST_CHUNKS || scatter > chunk / 10 || !is_the_most {
        return None;
    }
    for (nth, step) in
        steps.iter_mut().enumerate().filter(|(_, it)| it.waiting == 0 && it.count == 1)
    {
        let base = usual.time(step.streams);
        let count = ((step.prefill + base).share_of(chunk + base) - 0.05).ceil();
        let own: Nanos = joined.at(nth).iter().map(|(_, stream)| cost.of(cost.work(stream))).sum();
        // A first step is often slow for other reasons, so the prompts must be long enough too.
        if count > 1.0 && count <= own.share_of(chunk) + 1.5 {
            step.count = count as u32;
            step.prefill = step.prefill.min(usual.excess(step));
        }
    }
    Some(chunk)
}

/// A request that left before its first token may have been prefilled all the same.
pub fn blame_leavers(steps: &mut [Step], leavers: &[Leaver], cost: &Cost) {
    for Leaver { lifetime, input } in leavers {
        let from = steps.partition_point(|step| step.ended <= lifetime.start);
        let until = steps.partition_point(|step| step.began < lifetime.end);
        let mut claim = cost.of(*input).times(LEEWAY);
        for step in steps[from..until.max(from)].iter_mut().take(LEAVERS_STEPS) {
            if step.pause <= claim || cost.per_token.is_none() {
                claim = claim - step.pause;
                step.prefill += std::mem::take(&mut step.pause);
            }
        }
    }
}

/// The streams, by the step of their first token.
pub struct Joined<'a> {
    all: Vec<(usize, &'a Stream)>,
    /// For each of those, the earliest start of it and all later ones.
    earliest: Vec<Nanos>,
}

impl<'a> Joined<'a> {
    pub fn new(streams: &'a [Stream], first_steps: &[usize]) -> Self {
        let mut all = Vec::from_iter(first_steps.iter().copied().zip(streams));
        all.sort_by_key(|(step, _)| *step);
        let earliest = all.iter().rev().scan(Nanos::MAX, |least, (_, stream)| {
            *least = stream.start.min(*least);
            Some(*least)
        });
        let mut earliest = Vec::from_iter(earliest);
        earliest.reverse();
        Self { all, earliest }
    }

    fn before(&self, step: usize) -> usize {
        self.all.partition_point(|(first, _)| *first < step)
    }

    fn at(&self, step: usize) -> &[(usize, &'a Stream)] {
        &self.all[self.before(step)..self.before(step + 1)]
    }

    /// Whether a request whose first token comes at `from` or later had started in time to be in `step`.
    fn is_awaited(&self, from: usize, step: &Step) -> bool {
        self.earliest
            .get(self.before(from))
            .is_some_and(|start| *start < step.began + step.duration() / 2)
    }
}
