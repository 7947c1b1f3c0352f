//! The counts and sums over a run's requests.

use std::collections::BTreeMap;

use super::request::{CountSource, CrossCheck, RequestFigures};
use crate::record::{ClipLength, Failure, FailureClass, Nanos, Outcome, Record, Tokens};

/// Error messages often hold a request's own numbers and so all differ. Only this many are kept for
/// each class of failure.
const MAX_MESSAGES: usize = 3;
/// Finish reasons beyond this many different ones are counted together as "other".
const MAX_REASONS: usize = 32;

/// The counts and sums over a run's requests. Sums of tokens and audio cover only the successes.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub completed: u64,
    pub failed: u64,
    pub interrupted: u64,
    /// The requests that `--cancel-share` closed.
    pub cancelled: u64,
    pub failures: BTreeMap<FailureClass, FailureGroup>,
    /// The failed requests that were too long for the model.
    pub overflows: u64,
    pub replays: u64,
    pub retries: u64,
    /// The attempts that got status 429 or 503, retried or not.
    pub throttled: u64,
    pub input_tokens: Tokens,
    pub output_tokens: Tokens,
    /// The input tokens that came from the prefix cache, if the server reports them.
    pub cached_tokens: Option<Tokens>,
    /// The input tokens that lay in a prefix which prompts share on purpose.
    pub prefix_tokens: Tokens,
    /// The part of `prefix_tokens` that an earlier request had sent.
    pub repeated_prefix_tokens: Tokens,
    /// The client's own count of the input. The two counts of prefix tokens are parts of this.
    pub asked_input_tokens: Tokens,
    /// The texts that were embedded or ranked.
    pub sequences: u64,
    /// The length of the audio that was transcribed.
    pub input_audio: Nanos,
    /// The length of the audio that was generated.
    pub audio_duration: Nanos,
    pub audio_frames: u64,
    /// The replies whose audio was compressed, so that its duration is unknown.
    pub compressed_audio: u64,
    /// The requests that were never sent because their session ended early.
    pub unsent_turns: u64,
    pub token_events: u64,
    /// For each way of counting output tokens, the number of requests that were counted that way.
    pub output_sources: BTreeMap<CountSource, u64>,
    /// The requests whose input the server counted.
    pub inputs_from_usage: u64,
    /// The requests whose input the server counted differently from the client.
    pub input_mismatch: Mismatch,
    /// The replies that were shorter than asked for.
    pub output_short: Mismatch,
    /// The replies that ran past their output limit.
    pub output_long: Mismatch,
    /// The replies whose tokens all came at once, so that they have no TPOT.
    pub without_tpot: u64,
    pub cross_check: CrossCheck,
    /// The number of requests with each finish reason. Failures count only if they had one.
    pub finish_reasons: BTreeMap<String, u64>,
    /// The prompts or sessions that were begun.
    pub samples: u64,
    /// The requests whose body the server left open after it had finished.
    pub lingered: u64,
}

impl Counts {
    /// The key in `finish_reasons` for successes without a finish reason.
    pub const NO_REASON: &str = "none";

    /// All requests that ended, in whatever way.
    pub fn requests(&self) -> u64 {
        self.completed + self.failed + self.interrupted + self.cancelled
    }

    pub(super) fn add(&mut self, record: &Record, figures: &RequestFigures) {
        self.replays += u64::from(record.sending.replays);
        self.retries += u64::from(record.sending.retries);
        self.throttled += u64::from(record.sending.throttled);
        self.samples += u64::from(record.tags.opens_sample());
        self.unsent_turns += record.unsent_turns;
        match record.reply.finish_reason.as_deref() {
            None if !record.outcome.is_success() => {}
            reason => self.add_reason(reason.unwrap_or(Self::NO_REASON)),
        }
        match &record.outcome {
            Outcome::Success => self.add_success(record, figures),
            Outcome::Interrupted | Outcome::Cut => self.interrupted += 1,
            Outcome::Cancelled => self.cancelled += 1,
            Outcome::Failure(failure) => self.add_failure(failure),
        }
    }

    fn add_reason(&mut self, reason: &str) {
        let name = if self.finish_reasons.len() < MAX_REASONS { reason } else { "other" };
        // Looking the reason up first spares an allocation for each request.
        match self.finish_reasons.get_mut(reason) {
            Some(count) => *count += 1,
            None => *self.finish_reasons.entry(name.to_owned()).or_default() += 1,
        }
    }

    fn add_success(&mut self, record: &Record, figures: &RequestFigures) {
        let (asked, usage) = (record.asked, record.reply.usage);
        self.completed += 1;
        self.input_tokens += figures.input;
        self.output_tokens += figures.output;
        if let Some(cached) = usage.cached {
            *self.cached_tokens.get_or_insert_default() += cached;
        }
        self.token_events += figures.token_events;
        if figures.output > Tokens::ZERO {
            *self.output_sources.entry(figures.output_source).or_default() += 1;
        }
        self.asked_input_tokens += asked.input;
        self.sequences += u64::from(record.tags.sequences);
        self.input_audio += record.tags.clip.map_or(Nanos::ZERO, ClipLength::span);
        if let Some(prefix) = record.tags.prefix {
            self.prefix_tokens += prefix.tokens;
            self.repeated_prefix_tokens += prefix.repeated;
        }
        if let Some(audio) = figures.audio {
            let sound = audio.sound.unwrap_or_default();
            self.audio_duration += sound.duration;
            self.audio_frames += sound.frames;
            self.compressed_audio += u64::from(audio.sound.is_none());
        }
        self.inputs_from_usage += u64::from(usage.input.is_some());
        self.lingered += u64::from(record.lingered);
        let came_at_once = figures.lacks_tpot() && !figures.follows_withheld_tokens(&record.reply);
        self.without_tpot += u64::from(came_at_once && figures.token_events > 0);
        self.cross_check.add(&record.reply, figures);
        // The audio decides both lengths of a transcription, and the server applies the output
        // limit to each piece of audio separately. So its lengths are not checked.
        if record.tags.clip.is_some() {
            return;
        }
        if figures.input != asked.input {
            self.input_mismatch.add(asked.input, figures.input);
        }
        if asked.output == Tokens::ZERO {
            return;
        }
        let limit = Tokens(asked.output.0.saturating_mul(record.reply.choices()));
        // Some servers' limit leaves out the reasoning that they do not stream.
        if figures.output < limit && !record.tags.may_stop_early {
            self.output_short.add(limit, figures.output);
        } else if figures.output - record.reply.unstreamed_reasoning > limit {
            self.output_long.add(limit, figures.output);
        }
    }

    fn add_failure(&mut self, failure: &Failure) {
        self.failed += 1;
        self.overflows += u64::from(failure.is_overflow());
        let group = self.failures.entry(failure.class).or_default();
        group.count += 1;
        if group.messages.len() < MAX_MESSAGES && !group.messages.contains(&failure.message) {
            group.messages.push(failure.message.clone());
        }
    }
}

/// The failures of one class, with the first few different messages.
#[derive(Clone, Debug, Default)]
pub struct FailureGroup {
    pub count: u64,
    pub messages: Vec<String>,
}

/// The requests whose length differed from the one asked for, with the sums of both lengths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mismatch {
    pub requests: u64,
    pub asked: Tokens,
    pub got: Tokens,
}

impl Mismatch {
    pub fn mean_asked(&self) -> f64 {
        self.asked.as_f64() / self.requests as f64
    }

    pub fn mean_got(&self) -> f64 {
        self.got.as_f64() / self.requests as f64
    }

    fn add(&mut self, asked: Tokens, got: Tokens) {
        *self =
            Self { requests: self.requests + 1, asked: self.asked + asked, got: self.got + got };
    }
}
