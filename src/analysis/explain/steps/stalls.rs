//! Attributes the time by which steps are longer than normal: to prompts as far as they can explain it,
//! and otherwise to pauses.
//!
//! A long prompt is prefilled in chunks over several steps, and only the last step gives a first token.
//! So each first token may explain the long steps just before it, back to the start of its request.

use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::Step;
use super::decode_cost::DecodeCost;
use super::prefill_cost::{PrefillCost, PrefillSample};
use crate::analysis::explain::{AbandonedRequest, Stream};
use crate::analysis::stats::{is_similar, median, median_deviation, quantile};
use crate::record::{Nanos, Tokens};

/// If prefill never stops, a sample of its cost ends after this many steps that give first tokens.
const MAX_STEPS_PER_SAMPLE: usize = 8;
/// At least this many chunks must be visible to give the length of a chunk.
const MIN_CHUNKS: usize = 3;
/// An abandoned request may explain at most this many steps from its start.
const MAX_ABANDONED_STEPS: usize = 64;
/// A prompt's budget is this many times the cost that its length predicts.
const BUDGET_FACTOR: f64 = 2.0;
/// Prefill cost is not linear, so an excess has another cause only if it overruns the prompts' budgets
/// by this many times their sum.
const OVERRUN_FACTOR: f64 = 4.0;
/// A shorter stall may be just a delay by the operating system's scheduler.
const MIN_PAUSE: Nanos = Nanos::from_millis(15);

/// Whether an unexplained `excess` over the `normal` time is long enough to be called a pause.
pub fn is_pause(excess: Nanos, normal: Nanos) -> bool {
    excess >= MIN_PAUSE.max(normal)
}

/// A preempted stream that went on, after the engine had computed its `context` again.
pub struct Resumption {
    pub preempted: Nanos,
    pub resumed: Nanos,
    pub context: Tokens,
}

/// Marks the steps in which preempted streams went on. Returns each such step's index with a stand-in for
/// the stream: to the engine, it is a new request whose prompt is the stream's context.
pub fn mark_resumptions(steps: &mut [Step], resumptions: &[Resumption]) -> Vec<(usize, Stream)> {
    let mut marked = Vec::from_iter(resumptions.iter().filter_map(|it| {
        let nth = steps.partition_point(|step| step.ended <= it.resumed).checked_sub(1)?;
        steps[nth].has_resumption = true;
        Some((nth, Stream { start: it.preempted, input: it.context, ..Stream::default() }))
    }));
    marked.sort_by_key(|(nth, _)| *nth);
    marked
}

/// Moves the prefill that resumed streams caused to `recompute`: their share of their own step, and the
/// same share of the chunks before it.
pub fn split_off_recomputing(
    steps: &mut [Step],
    firsts: &FirstTokens<'_>,
    resumed: &[(usize, Stream)],
    cost: &PrefillCost,
) {
    for together in resumed.chunk_by(|a, b| a.0 == b.0) {
        let (nth, again) = (together[0].0, together.iter().map(|(_, it)| it.input).sum::<Tokens>());
        let new: Tokens = firsts.at(nth).map(|stream| cost.computed_tokens(stream)).sum();
        let share = again.as_f64() / (again + new).as_f64().max(1.0);
        let is_chunk =
            |it: &&Step| it.first_tokens == 0 && !it.has_resumption && it.prefill > Nanos::ZERO;
        let chunks = steps[..nth].iter().rev().take_while(is_chunk).count();
        // The cost of new prompts says little about a long context, so no excess of this step is a pause.
        steps[nth].prefill += std::mem::take(&mut steps[nth].pause);
        for step in &mut steps[nth - chunks..=nth] {
            step.recompute = step.prefill.times(share).min(step.prefill);
            step.prefill = step.prefill - step.recompute;
        }
    }
}

/// Returns a sample for each unbroken series of steps with prefill: its prompts, and its excess time.
pub fn prefill_samples(
    steps: &[Step],
    decode: &DecodeCost,
    firsts: &FirstTokens<'_>,
) -> Vec<PrefillSample> {
    let (mut samples, mut open, mut first_steps) = (Vec::new(), PrefillSample::default(), 0);
    let is_chunk = |nth: usize, step: &Step| {
        firsts.at(nth).next().is_none()
            && !step.has_resumption
            && decode.is_long(step)
            && firsts.is_pending(nth, step)
    };
    let chunks =
        steps.iter().enumerate().filter(|(nth, step)| step.count == 1 && is_chunk(*nth, step));
    let witnessed = steps.iter().filter(|step| step.decoding > 0 && decode.is_long(step));
    let chunk = full_chunk(
        chunks.map(|(_, it)| decode.excess(it)).collect(),
        witnessed.map(|it| decode.excess(it)),
    );
    for (nth, step) in steps.iter().enumerate() {
        if firsts.at(nth).next().is_none() {
            open.time =
                if is_chunk(nth, step) { open.time + decode.excess(step) } else { Nanos::ZERO };
            continue;
        }
        // Several steps that were read at once do not show how long any of them took, and a resumed
        // stream's work may or may not have come from the prefix cache.
        if step.count > 1 || step.has_resumption {
            (open, first_steps) = Default::default();
            continue;
        }
        // Each silent chunk also took the time of a step, which is no cost of its tokens.
        let (excess, normal) = (decode.excess(step), decode.time(step));
        let hidden =
            chunk.filter(|_| step.decoding == 0).map(|it| steps_in(excess, it, normal) - 1.0);
        open.time += excess - normal.times(hidden.unwrap_or_default().max(0.0));
        firsts.at(nth).for_each(|stream| open.add_prompt(stream));
        first_steps += 1;
        let goes_on = steps
            .get(nth + 1)
            .is_some_and(|next| next.first_tokens > 0 && firsts.is_pending(nth + 1, step));
        if !goes_on || first_steps == MAX_STEPS_PER_SAMPLE {
            samples.push(std::mem::take(&mut open));
            first_steps = 0;
        }
    }
    samples
}

/// Sets each step's `prefill` and `pause`.
///
/// The walk goes backwards in time. Each first token brings a budget of prefill time for its prompt,
/// which the long steps before it use up. A step of normal length ends all budgets.
pub fn attribute_excess(
    steps: &mut [Step],
    decode: &DecodeCost,
    firsts: &FirstTokens<'_>,
    cost: &PrefillCost,
) {
    let prompts = firsts.all.iter().map(|(_, stream)| cost.computed_tokens(stream));
    let median_prompt = median(prompts).unwrap_or(Tokens::ZERO);
    // The heap holds each request's start and its remaining budget, with the latest start on top.
    let (mut budgets, mut total) = (BinaryHeap::<(Nanos, Nanos)>::new(), Nanos::ZERO);
    for (nth, step) in steps.iter_mut().enumerate().rev() {
        if firsts.at(nth).next().is_none() && !decode.is_long(step) {
            (budgets, total) = (BinaryHeap::new(), Nanos::ZERO);
        }
        for stream in firsts.at(nth) {
            let tokens = cost.computed_tokens(stream).max(median_prompt);
            let budget = cost.of_tokens(tokens).times(BUDGET_FACTOR);
            budgets.push((stream.start, budget));
            total += budget;
        }
        // A request that started too late to be in this step cannot explain it or any earlier one.
        let normal = decode.time(step);
        while let Some(&(start, budget)) = budgets.peek()
            && start + normal / 2 > step.ended
        {
            budgets.pop();
            total = total - budget;
        }
        let excess = decode.excess(step);
        let overrun = excess - total;
        if overrun > total.times(OVERRUN_FACTOR) {
            step.prefill = excess.min(total.times(1.0 / BUDGET_FACTOR));
            if step.count == 1 && is_pause(overrun, normal) {
                step.pause = excess - step.prefill;
            }
        } else {
            step.prefill = excess;
        }
        // The engine works on the latest prompts last, so on this backward walk they pay first.
        let mut left = step.prefill;
        while let Some(mut latest) = budgets.peek_mut().filter(|_| left > Nanos::ZERO) {
            let taken = left.min(latest.1);
            (latest.1, left, total) = (latest.1 - taken, left - taken, total - taken);
            if latest.1 == Nanos::ZERO {
                PeekMut::pop(latest);
            }
        }
    }
}

/// Turns pauses into prefill where the prompt of an abandoned request can explain them.
pub fn attribute_to_abandoned(
    steps: &mut [Step],
    requests: &[AbandonedRequest],
    cost: &PrefillCost,
) {
    for AbandonedRequest { lifetime, input } in requests {
        let from = steps.partition_point(|step| step.ended <= lifetime.start);
        let until = steps.partition_point(|step| step.began < lifetime.end);
        let mut budget = cost.of_tokens(*input).times(BUDGET_FACTOR);
        for step in steps[from..until.max(from)].iter_mut().take(MAX_ABANDONED_STEPS) {
            if step.pause <= budget || cost.secs_per_token.is_none() {
                budget = budget - step.pause;
                step.prefill += std::mem::take(&mut step.pause);
            }
        }
    }
}

/// Drops the pauses during which no stream was decoding, since such a wait may concern only its own
/// request. One stays if it is about as long as the longest pause that decoding streams showed.
pub fn drop_unwitnessed_pauses(steps: &mut [Step]) {
    let witnessed = steps.iter().filter(|step| step.decoding > 0);
    let longest = witnessed.map(|step| step.pause).max().unwrap_or_default();
    for step in steps.iter_mut().filter(|it| it.decoding == 0 && !is_similar(it.pause, longest)) {
        step.pause = Nanos::ZERO;
    }
}

/// Raises the `count` of steps that hide earlier chunks of a prompt, and returns a chunk's prefill time.
///
/// While no stream is decoding, a prompt's earlier chunks send no events. If the chunks that are visible
/// elsewhere all have one length, the elapsed time tells how many there were. Otherwise this returns `None`.
pub fn count_silent_chunks(
    steps: &mut [Step],
    decode: &DecodeCost,
    firsts: &FirstTokens<'_>,
    cost: &PrefillCost,
) -> Option<Nanos> {
    let with_prefill = || steps.iter().filter(|step| step.prefill > Nanos::ZERO);
    let chunks = with_prefill().filter(|step| step.first_tokens == 0 && step.count == 1);
    let witnessed = with_prefill().filter(|step| step.decoding > 0).map(|step| step.prefill);
    let chunk = full_chunk(chunks.map(|step| step.prefill).collect(), witnessed)?;
    let unwitnessed =
        steps.iter_mut().enumerate().filter(|(_, it)| it.decoding == 0 && it.count == 1);
    for (nth, step) in unwitnessed {
        let count = steps_in(step.prefill, chunk, decode.time(step));
        let predicted: Nanos = firsts.at(nth).map(|stream| cost.of_prompt(stream)).sum();
        // A first step is often slow for other reasons, so the prompts must be long enough too.
        if count > 1.0 && count <= predicted.share_of(chunk) + 1.5 {
            step.count = count as u32;
            step.prefill = step.prefill.min(decode.excess(step));
        }
    }
    Some(chunk)
}

/// The time of a full chunk, if the `chunks` all have one length and no `witnessed` step prefilled for longer.
fn full_chunk(chunks: Vec<Nanos>, witnessed: impl Iterator<Item = Nanos>) -> Option<Nanos> {
    let chunk = median(chunks.iter().copied())?;
    let is_full = quantile(witnessed, 0.9).is_some_and(|longest| is_similar(longest, chunk));
    (chunks.len() >= MIN_CHUNKS && median_deviation(chunks)? <= chunk / 10 && is_full)
        .then_some(chunk)
}

/// How many steps of a `normal` time and a `chunk` each make one that seems `excess` longer than normal.
fn steps_in(excess: Nanos, chunk: Nanos, normal: Nanos) -> f64 {
    ((excess + normal).share_of(chunk + normal) - 0.05).ceil()
}

/// The streams, indexed by the step that made their first token.
pub struct FirstTokens<'a> {
    /// Each stream with the index of that step, sorted by the index.
    all: Vec<(usize, &'a Stream)>,
    /// For each entry of `all`, the earliest start among it and all later entries.
    earliest_start: Vec<Nanos>,
}

impl<'a> FirstTokens<'a> {
    pub fn new(streams: &'a [Stream], first_steps: &[usize]) -> Self {
        Self::of(first_steps.iter().copied().zip(streams).collect())
    }

    /// A copy that also has these streams, each with the index of its step.
    pub fn with(&self, more: &'a [(usize, Stream)]) -> Self {
        Self::of(
            self.all.iter().copied().chain(more.iter().map(|(step, it)| (*step, it))).collect(),
        )
    }

    fn of(mut all: Vec<(usize, &'a Stream)>) -> Self {
        all.sort_by_key(|(step, _)| *step);
        let mut earliest_start = Vec::from_iter(all.iter().map(|(_, stream)| stream.start));
        for nth in (1..all.len()).rev() {
            earliest_start[nth - 1] = earliest_start[nth - 1].min(earliest_start[nth]);
        }
        Self { all, earliest_start }
    }

    fn count_before(&self, step: usize) -> usize {
        self.all.partition_point(|(first, _)| *first < step)
    }

    /// Returns the streams that got their first token in this step.
    fn at(&self, step: usize) -> impl Iterator<Item = &'a Stream> {
        let own = &self.all[self.count_before(step)..self.count_before(step + 1)];
        own.iter().map(|(_, stream)| *stream)
    }

    /// Whether a request whose first token comes in step number `from` or later had started in time to
    /// be in `step`.
    fn is_pending(&self, from: usize, step: &Step) -> bool {
        let earliest = self.earliest_start.get(self.count_before(from));
        earliest.is_some_and(|start| *start < step.began + step.duration() / 2)
    }
}
