//! Reads off an engine's steps why it let requests wait: for want of a slot, or of room in the KV cache.
//!
//! A step *passes over* a request if it began well after the request did, and yet worked on no prompt. If
//! such steps all have the largest batch size, the limit is one of slots. If their batch size varies, but
//! the next prompt never fits beside the tokens that they hold, the limit is the cache.

use super::preemption::Stalls;
use crate::analysis::explain::steps::{Step, Steps};
use crate::analysis::explain::{IntervalSet, Stream};
use crate::analysis::stats::{median, quantile};
use crate::record::{Nanos, Tokens};

const MIN_WAITING_REQUESTS: usize = 3;
/// The share of the passing steps that a limit must explain.
const MIN_EXPLAINED: f64 = 0.85;
/// A cache hands out blocks and keeps a reserve, so a prompt may not fit from this share of its size on.
const NEARLY_FULL: f64 = 0.93;
/// The search for a request's last full step goes back this many steps from its first token.
const MAX_STEPS_BACK: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Slots(u32),
    Cache,
}

pub struct Admission {
    pub limit: Limit,
    /// For each stream, how long it waited because of the limit.
    pub waits: Vec<Nanos>,
}

struct Engine<'a> {
    streams: &'a [Stream],
    steps: &'a Steps,
    /// The time that a request takes to reach the scheduler, with a margin of half a step.
    way_in: Nanos,
    /// The most tokens that the streams of any step held.
    capacity: Tokens,
}

/// `own` gives the prefill time of a request's prompt.
pub fn detect(
    streams: &[Stream],
    steps: &Steps,
    stalls: &Stalls,
    own: impl Fn(&Stream) -> Nanos,
) -> Option<Admission> {
    let capacity = steps.all.iter().map(|step| step.context).max()?;
    let mut engine = Engine { streams, steps, way_in: Nanos::ZERO, capacity };
    // The luckiest requests came just in time for a step.
    let lead = |it: &Stream| Some(steps.all[steps.ended_by(it.first())?].began - it.start);
    let with_room = streams.iter().filter(|it| {
        steps.ended_by(it.start).is_none_or(|nth| steps.all[nth].streams < steps.largest_batch)
    });
    let leads = with_room.filter_map(lead).map(|lead| lead.min(steps.median.times(4.0)));
    engine.way_in = quantile(leads, 0.1).unwrap_or_default() + steps.median / 2;

    let passing = engine.passing_steps();
    let explains = |is_full: &dyn Fn(&Step, &Stream) -> bool| {
        let explained = passing.iter().filter(|(step, next)| is_full(step, next)).count();
        !passing.is_empty() && explained as f64 >= MIN_EXPLAINED * passing.len() as f64
    };
    let has_no_slot = |step: &Step, _: &Stream| step.streams == steps.largest_batch;
    let has_no_room = |step: &Step, next: &Stream| engine.has_no_room(step, next);
    let usual_batch = median(passing.iter().map(|(step, _)| step.streams));
    let limit = if explains(&has_no_slot) && !stalls.are_preemptions {
        Limit::Slots(steps.largest_batch)
    } else if stalls.are_preemptions
        || (explains(&has_no_room) && !explains(&|step, _| Some(step.streams) == usual_batch))
    {
        Limit::Cache
    } else {
        return None;
    };
    // While a preempted stream waits, nothing overtakes it.
    let preempted = IntervalSet::of_any(stalls.preemptions().iter().map(|it| it.interval));
    let is_full = |step: &Step, stream: &Stream| match limit {
        Limit::Slots(_) => has_no_slot(step, stream),
        Limit::Cache => {
            has_no_room(step, stream)
                || preempted.within(step.began, step.ended) > step.duration() / 2
        }
    };
    let waits = Vec::from_iter(streams.iter().map(|it| engine.wait(it, own(it), &is_full)));
    let waited = waits.iter().filter(|wait| **wait > Nanos::ZERO).count();
    let is_sure =
        stalls.are_preemptions || (waited >= MIN_WAITING_REQUESTS && engine.follows_ends(&waits));
    is_sure.then_some(Admission { limit, waits })
}

impl<'a> Engine<'a> {
    fn has_no_room(&self, step: &Step, next: &Stream) -> bool {
        (step.context + next.input).as_f64() > NEARLY_FULL * self.capacity.as_f64()
    }

    /// Each step that passed over some request, with the one of them that had waited longest.
    fn passing_steps(&self) -> Vec<(&'a Step, &'a Stream)> {
        let (mut unserved, mut passing) = (self.streams, Vec::new());
        for step in self.steps.all.iter().filter(|step| step.is_plain()) {
            while let [oldest, rest @ ..] = unserved
                && oldest.first() <= step.written
            {
                unserved = rest;
            }
            let oldest = unserved.first().filter(|it| it.start + self.way_in < step.began);
            passing.extend(oldest.map(|oldest| (step, oldest)));
        }
        passing
    }

    /// The time until the end of the last full step that could have taken the request, less the half step
    /// that any request waits for the next step to begin.
    fn wait(&self, stream: &Stream, own: Nanos, is_full: &dyn Fn(&Step, &Stream) -> bool) -> Nanos {
        let before = &self.steps.all[..self.steps.ended_by(stream.first()).unwrap_or(0)];
        let could_take = |step: &&Step| step.began > stream.start + self.way_in;
        let mut steps = before.iter().rev().take(MAX_STEPS_BACK).take_while(could_take);
        // The last steps with prefill may hold chunks of the request's own prompt.
        let is_own = |step: &Step| {
            !step.is_plain()
                && self.steps.prefilling.within(step.began, stream.first()) < own.times(1.5)
                && self.steps.prefilling.within(step.ended, stream.first()) < own.times(0.8)
        };
        let last_full = steps.find(|step| is_full(step, stream) && !is_own(step));
        last_full.map_or(Nanos::ZERO, |step| step.ended - stream.start - self.steps.median / 2)
    }

    /// Whether most waits ended when some stream did. A delay outside the engine would end at any time.
    fn follows_ends(&self, waits: &[Nanos]) -> bool {
        let mut ends = Vec::from_iter(self.streams.iter().map(Stream::last));
        ends.sort_unstable();
        let waited = || self.streams.iter().zip(waits).filter(|(_, wait)| **wait > Nanos::ZERO);
        let follows = |(stream, wait): &(&Stream, &Nanos)| {
            let from = stream.start + **wait - self.way_in - self.steps.median;
            ends.get(ends.partition_point(|end| *end < from))
                .is_some_and(|end| *end < stream.first())
        };
        waited().filter(follows).count() as f64 >= MIN_EXPLAINED * waited().count() as f64
    }
}
