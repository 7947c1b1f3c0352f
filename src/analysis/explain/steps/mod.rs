//! Reconstructs the steps of a batching engine. In each step, every running stream gets one token event.
//!
//! `candidates` cuts the arrivals into candidate steps, and `common_clock` checks that they are an
//! engine's. `decode_cost` and `prefill_cost` fit how long a step takes, and `stalls` attributes each
//! step's excess over its normal time to prompts or to a pause.

mod candidates;
pub mod common_clock;
mod decode_cost;
pub mod event_size;
mod prefill_cost;
mod stalls;

use serde::Serialize;

pub use self::candidates::{BurstRef, Candidates};
pub use self::decode_cost::BatchTime;
use self::decode_cost::DecodeCost;
pub use self::prefill_cost::{PrefillCost, PrefillSample};
use self::stalls::FirstTokens;
pub use self::stalls::{Resumption, is_pause};
use super::interval::{Interval, IntervalSet};
use super::serialize::millis;
use super::stream::AbandonedRequest;
use crate::analysis::stats::{median, weighted_median};
use crate::analysis::step_cost::{DecodeStep, StepCost};
use crate::record::{Nanos, Tokens};

/// Why no steps were found. It converts to the JSON's `reason`, and displays as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum NoSteps {
    #[error("Too few streams ran together, or too briefly, to show a common clock.")]
    TooFewTogether,
    #[error("No clock could be seen that the streams share.")]
    OwnTime,
    /// The streams form about this many groups, and each group moves together.
    #[error(
        "This address seems to hide about {0} engines that cannot be told apart. Try each one's own address, or --group-by-header."
    )]
    SeveralEngines(u32),
    /// Groups of streams take turns, but each stream may just be sending only every few steps.
    #[error(
        "Each event has several tokens, so a stream may skip steps. A run with a stream interval \
         of 1 would show the steps, and whether their writer keeps up."
    )]
    SeveralTokensPerEvent,
    /// Each stream sends an event only after this many tokens.
    #[error(
        "The server sends every {0} tokens. A run with a stream interval of 1 would show the \
         steps, and whether their writer keeps up."
    )]
    #[strum(serialize = "several_tokens_per_event")]
    StreamInterval(u64),
    /// The server's writers never catch up with the engine, and send one event every `per_event`.
    #[error("The pace of the tokens is their writer's.")]
    WriterBehind { per_event: Nanos, merges_tokens: bool },
    #[error("The events come in piles.")]
    Buffered,
    #[error(
        "Each reply came all at once: the server is that fast, or a proxy holds whole replies. \
         Replies of different lengths (--random-range-ratio 0.5) tell the two apart."
    )]
    WholeReplies,
    #[error("The stamps are too uncertain.")]
    UncertainStamps,
    #[error(
        "The file does not say when each request was sent, so its streams cannot be set side by \
         side. `tokenwire run --records` takes the same flags, and saves that."
    )]
    NoStartTimes,
}

impl NoSteps {
    /// Whether the times still describe one batching engine, and only too few streams showed its steps.
    pub fn leaves_the_times_sound(self) -> bool {
        self == Self::TooFewTogether
    }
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
    /// About how many tokens the step's streams held in the KV cache.
    pub context: Tokens,
    /// Whether a preempted stream went on in this step.
    pub has_resumption: bool,
    /// The part of the step's time that went to prompts.
    pub prefill: Nanos,
    /// The part of the step's time that went to computing preempted streams again.
    pub recompute: Nanos,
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

    /// The part of the step's time that is known not to have gone to decoding.
    pub fn lost(&self) -> Nanos {
        self.pause + self.prefill + self.recompute
    }

    /// Whether this is a single step that, as far as is known, only decoded.
    pub fn is_plain(&self) -> bool {
        let takes_no_prompt = self.first_tokens == 0 && !self.has_resumption;
        takes_no_prompt && self.count == 1 && self.decoding > 0 && self.lost() == Nanos::ZERO
    }

    fn as_decoding(&self) -> DecodeStep {
        DecodeStep { streams: self.streams, context: self.context, duration: self.duration() }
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
    #[serde(flatten)]
    pub cost: StepCost,
    /// The share of a typical step that the server spent writing its events.
    pub writing_share: f64,
    /// The time of a step without prefill, for each batch size that had one and for the commonest.
    pub by_batch: Vec<BatchTime>,
    #[serde(skip)]
    pub all: Vec<Step>,
    /// When the engine worked on prompts.
    #[serde(skip)]
    pub prefilling: IntervalSet,
    /// The whole steps in which it did, or in which it computed preempted streams again.
    #[serde(skip)]
    pub with_prompts: IntervalSet,
    #[serde(skip)]
    pub recomputing: IntervalSet,
    #[serde(skip)]
    decode: DecodeCost,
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
        resumptions: &[Resumption],
        abandoned: &[AbandonedRequest],
        complete_until: Nanos,
    ) -> (Self, PrefillCost) {
        let Candidates { mut steps, streams, first_steps, .. } = candidates;
        let resumed = stalls::mark_resumptions(&mut steps, resumptions);
        let decode = DecodeCost::of(&steps, streams, &first_steps);
        let firsts = FirstTokens::new(streams, &first_steps);
        let samples = stalls::prefill_samples(&steps, &decode, &firsts);
        let prefill = PrefillCost::from_steps(&samples);
        let is_measurable = !decode.drowns(prefill.of_median_sample(&samples), samples.len());
        stalls::attribute_excess(&mut steps, &decode, &firsts.with(&resumed), &prefill);
        stalls::split_off_recomputing(&mut steps, &firsts, &resumed, &prefill);
        stalls::attribute_to_abandoned(&mut steps, abandoned, &prefill);
        for step in steps.iter_mut().filter(|step| step.ended > complete_until) {
            step.pause = Nanos::ZERO;
        }
        stalls::drop_unwitnessed_pauses(&mut steps);
        let chunk = stalls::count_silent_chunks(&mut steps, &decode, &firsts, &prefill);
        let decoding = |step: &Step| {
            let lost = decode.excess(step).max(step.lost());
            let duration = step.duration() - lost;
            Interval::new(step.ended - duration, duration)
        };
        let plain = Vec::from_iter(steps.iter().filter(|it| it.is_plain()).map(Step::as_decoding));
        let prefills = samples.iter().map(|sample| (sample.time, prefill.tokens(sample)));
        let prefills = Vec::from_iter(prefills.filter(|_| is_measurable));
        let with_prompts = steps.iter().filter(|step| step.prefill + step.recompute > Nanos::ZERO);
        let recomputing = |it: &Step| Interval::new(it.prefill_interval().end(), it.recompute);
        let measured = Self {
            count: steps.iter().map(|step| u64::from(step.count)).sum(),
            median: median_step(&steps, &decode, chunk),
            largest_batch: steps.iter().map(|step| step.streams).max().unwrap_or(0),
            cost: StepCost::of_decoding(&plain).with_prefill(&prefills),
            writing_share: writing_share(&steps),
            prefilling: IntervalSet::of(steps.iter().map(Step::prefill_interval)),
            decoding: IntervalSet::of(steps.iter().map(decoding)),
            with_prompts: IntervalSet::of(with_prompts.map(Step::interval)),
            recomputing: IntervalSet::of(steps.iter().map(recomputing)),
            by_batch: decode_cost::by_batch(&steps),
            decode,
            all: steps,
        };
        (measured, prefill)
    }

    /// Returns the index of the latest step whose first event had arrived by `at`.
    pub fn ended_by(&self, at: Nanos) -> Option<usize> {
        self.all.partition_point(|step| step.ended <= at).checked_sub(1)
    }

    /// The normal time of the step that had ended by `at`, had it only decoded.
    pub fn decoding_step_at(&self, at: Nanos) -> Nanos {
        self.ended_by(at).map_or(self.median, |nth| self.decode.time(&self.all[nth]))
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
            Some(chunk) => chunk + decode.time(step),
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
