//! Reconstructs the steps of a batching engine. In each step, every running stream gets one token event.
//!
//! `candidates` cuts the arrivals into candidate steps, and `common_clock` checks that they are an
//! engine's. `decode_cost` and `prefill_cost` fit how long a step takes, and `stalls` attributes each
//! step's excess over its normal time to prompts or to a pause.

mod candidates;
pub mod common_clock;
mod decode_cost;
mod prefill_cost;
mod stalls;

use serde::Serialize;

pub use self::candidates::{BurstRef, Candidates};
pub use self::decode_cost::BatchTime;
use self::decode_cost::DecodeCost;
pub use self::prefill_cost::{PrefillCost, PrefillSample};
use self::stalls::FirstTokens;
pub use self::stalls::is_pause;
use super::interval::{Interval, IntervalSet};
use super::serialize::{millis, optional_millis};
use super::stats::{median, weighted_median};
use super::stream::AbandonedRequest;
use crate::record::Nanos;

/// Why no steps were found. It converts to the JSON's `reason`, and displays as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum NoSteps {
    #[error("Too few streams ran together, or too briefly, to show a common clock.")]
    TooFewTogether,
    #[error("The streams keep their own time.")]
    OwnTime,
    /// The streams form about this many groups, and each group moves together.
    #[error("This address seems to hide about {0} engines; try each one's own.")]
    SeveralEngines(u32),
    /// Groups of streams take turns, but each stream may just be sending only every few steps.
    #[error(
        "Each event has several tokens, so a stream may skip steps. A run with a stream interval \
         of 1 would show the steps, and whether their writer keeps up."
    )]
    SeveralTokensPerEvent,
    /// The server's writer never catches up with the engine, and sends one event every `per_event`.
    #[error("The pace of the tokens is their writer's.")]
    WriterBehind { per_event: Nanos },
    #[error("The events come in piles.")]
    Buffered,
    #[error(
        "Each reply came all at once: the server is that fast, or a proxy holds whole replies. \
         Replies of different lengths (--random-range-ratio 0.5) tell the two apart."
    )]
    WholeReplies,
    #[error("The stamps are too uncertain.")]
    UncertainStamps,
}

/// One iteration of a batching engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// The end of the previous step, or the start of this step's earliest request if that is later.
    pub began: Nanos,
    /// When the step's first event arrived.
    pub ended: Nanos,
    /// When the step's last event arrived.
    pub written: Nanos,
    /// The batch size: how many streams got an event.
    pub streams: u32,
    /// How many of those streams got their first event.
    pub first_tokens: u32,
    /// How many streams were between two of their events, and so could show a stall in this step.
    pub decoding: u32,
    /// How many engine steps this stands for. It is over 1 if the events of several steps were read at
    /// once, or if earlier chunks of a prompt sent no events.
    pub count: u32,
    /// The part of the step's time that went to prompts.
    pub prefill: Nanos,
    /// The part of the step's time in which nothing seems to have run.
    pub pause: Nanos,
}

impl Step {
    pub fn duration(&self) -> Nanos {
        self.ended - self.began
    }

    pub fn interval(&self) -> Interval {
        Interval::new(self.began, self.duration())
    }

    /// Returns the part of the step that went to prompts. A pause is taken to come before it.
    pub fn prefill_interval(&self) -> Interval {
        Interval::new(self.began + self.pause, self.prefill)
    }
}

/// All steps of one server, with their summary. It serializes as the JSON's `steps`.
#[derive(Debug, Serialize)]
pub struct Steps {
    /// The number of engine steps, including those whose tokens arrived with a later step's.
    pub count: u64,
    #[serde(rename = "median_ms", serialize_with = "millis")]
    pub median: Nanos,
    pub largest_batch: u32,
    /// What one more stream adds to a step. `None` unless several batch sizes occurred.
    #[serde(rename = "ms_per_stream", serialize_with = "optional_millis")]
    pub per_stream: Option<Nanos>,
    /// What one prompt token adds to a step. `None` if no first token came in a step of known length,
    /// or if the steps vary by more than a prompt adds.
    #[serde(rename = "ms_per_prefilled_token", serialize_with = "optional_millis")]
    pub per_prefilled_token: Option<Nanos>,
    /// The share of a typical step that the server spent writing its events.
    pub writing_share: f64,
    /// The time of a step without prefill, for each batch size that had one.
    pub by_batch: Vec<BatchTime>,
    #[serde(skip)]
    pub all: Vec<Step>,
    /// When the engine worked on prompts.
    #[serde(skip)]
    pub prefilling: IntervalSet,
    /// When the engine decoded: the end of each step, up to the normal time for its batch size.
    #[serde(skip)]
    pub decoding: IntervalSet,
}

impl Steps {
    /// Fits the costs of steps that have passed [`common_clock::check`], and finds their prefill and pauses.
    ///
    /// A stall after `complete_until` is no pause, since it may be the prompt of a request without a record.
    pub fn measure(
        candidates: Candidates<'_>,
        abandoned: &[AbandonedRequest],
        complete_until: Nanos,
    ) -> (Self, PrefillCost) {
        let Candidates { mut steps, streams, first_steps, .. } = candidates;
        let decode = DecodeCost::of(&steps, streams, &first_steps);
        let firsts = FirstTokens::new(streams, &first_steps);
        let samples = stalls::prefill_samples(&steps, &decode, &firsts);
        let prefill = PrefillCost::from_steps(&samples);
        let is_measurable = !decode.drowns(prefill.of_median_sample(&samples), samples.len());
        stalls::attribute_excess(&mut steps, &decode, &firsts, &prefill);
        stalls::attribute_to_abandoned(&mut steps, abandoned, &prefill);
        for step in steps.iter_mut().filter(|step| step.ended > complete_until) {
            step.pause = Nanos::ZERO;
        }
        stalls::drop_unwitnessed_pauses(&mut steps);
        let chunk = stalls::count_silent_chunks(&mut steps, &decode, &firsts, &prefill);
        let decoding = |step: &Step| {
            let lost = decode.excess(step).max(step.pause + step.prefill);
            let duration = step.duration() - lost;
            Interval::new(step.ended - duration, duration)
        };
        let measured = Self {
            count: steps.iter().map(|step| u64::from(step.count)).sum(),
            median: median_step(&steps, &decode, chunk),
            largest_batch: steps.iter().map(|step| step.streams).max().unwrap_or(0),
            per_stream: decode.per_stream,
            per_prefilled_token: prefill
                .secs_per_token
                .filter(|_| is_measurable)
                .map(Nanos::from_secs_f64),
            writing_share: writing_share(&steps),
            prefilling: IntervalSet::of(steps.iter().map(Step::prefill_interval)),
            decoding: IntervalSet::of(steps.iter().map(decoding)),
            by_batch: decode.by_batch,
            all: steps,
        };
        (measured, prefill)
    }

    /// Returns the index of the latest step whose first event had arrived by `at`.
    pub fn ended_by(&self, at: Nanos) -> Option<usize> {
        self.all.partition_point(|step| step.ended <= at).checked_sub(1)
    }

    pub fn pauses(&self) -> Vec<Interval> {
        let paused = self.all.iter().filter(|step| step.pause > Nanos::ZERO);
        paused.map(|step| Interval::new(step.began, step.pause)).collect()
    }
}

/// Returns the median time of an engine step. A [`Step`] that stands for several is split first.
/// `chunk` is the prefill time of a full chunk of a prompt, if that is known.
fn median_step(steps: &[Step], decode: &DecodeCost, chunk: Option<Nanos>) -> Nanos {
    let durations = steps.iter().flat_map(|step| {
        // All but the last of a prompt's chunks are full. Other merged steps are split evenly.
        let each = match chunk.filter(|_| step.decoding == 0 && step.first_tokens > 0) {
            Some(chunk) => chunk + decode.time(step.streams),
            None => step.duration() / step.count.into(),
        };
        let earlier = step.count.saturating_sub(1);
        let last = step.duration() - each.times(earlier.into());
        std::iter::repeat_n(each, earlier as usize).chain([last])
    });
    median(durations).unwrap_or_default()
}

/// Returns the share of a typical step that the server spent writing its events.
pub fn writing_share(steps: &[Step]) -> f64 {
    let pairs = steps.array_windows().filter(|[step, next]| step.streams > 1 && next.decoding > 0);
    let shares = pairs.map(|[step, next]| {
        // Only n - 1 of a step's n writes lie between its first and its last event.
        let (streams, writing) = (f64::from(step.streams), step.written - step.ended);
        (writing.share_of(next.duration()) * streams / (streams - 1.0), streams)
    });
    weighted_median(shares).unwrap_or(0.0).min(1.0)
}
