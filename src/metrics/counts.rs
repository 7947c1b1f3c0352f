//! Counts each request.

use std::collections::BTreeMap;

use super::request::Figures;
pub use super::request::{CountSource, CrossCheck};
use crate::record::{ClipLength, Failure, FailureClass, Nanos, Outcome, Record, Tokens};

/// Messages often hold a request's own numbers, so only this many are kept for a class.
const MAX_MESSAGES: usize = 3;
/// Further finish reasons are counted together.
const MAX_REASONS: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub completed: u64,
    pub failed: u64,
    pub interrupted: u64,
    /// Closed on purpose.
    pub cancelled: u64,
    pub failures: BTreeMap<FailureClass, FailureGroup>,
    /// Those of the failed that were too long for the model.
    pub overflows: u64,
    pub replays: u64,
    pub retries: u64,
    /// Attempts that got status 429 or 503, retried or not.
    pub throttled: u64,
    pub input_tokens: Tokens,
    pub output_tokens: Tokens,
    /// Absent unless the server reports them.
    pub cached_tokens: Option<Tokens>,
    /// Input tokens in a prefix that was shared on purpose, and those of them that were sent before.
    pub prefix_tokens: Tokens,
    pub repeated_prefix_tokens: Tokens,
    /// The client's own count of the input, which the two above are part of.
    pub asked_input_tokens: Tokens,
    /// Texts embedded or ranked.
    pub sequences: u64,
    /// Of the requests that had audio transcribed.
    pub input_audio: Nanos,
    pub audio_duration: Nanos,
    pub audio_frames: u64,
    /// Replies whose audio was compressed, so that its duration is unknown.
    pub compressed_audio: u64,
    /// Requests of sessions that ended early.
    pub unsent_turns: u64,
    pub token_events: u64,
    /// How many requests' output was counted in each way.
    pub output_sources: BTreeMap<CountSource, u64>,
    /// Requests whose input the server counted.
    pub inputs_from_usage: u64,
    pub input_mismatch: Mismatch,
    pub output_short: Mismatch,
    pub output_long: Mismatch,
    /// Requests whose tokens all came at once.
    pub without_tpot: u64,
    pub cross_check: CrossCheck,
    /// Of every success, and of the failures that had one.
    pub finish_reasons: BTreeMap<String, u64>,
    /// Prompts or conversations that were begun.
    pub samples: u64,
    /// Requests whose body the server left open after it had finished.
    pub lingered: u64,
}

impl Counts {
    pub const NO_REASON: &str = "none";

    pub fn requests(&self) -> u64 {
        self.completed + self.failed + self.interrupted + self.cancelled
    }

    pub(super) fn add(&mut self, record: &Record, figures: &Figures) {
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

    fn add_success(&mut self, record: &Record, figures: &Figures) {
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
        // The audio decides both lengths of a transcription, and each piece of it has the whole limit.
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

#[derive(Clone, Debug, Default)]
pub struct FailureGroup {
    pub count: u64,
    pub messages: Vec<String>,
}

/// Requests whose length differed from the one asked for.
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
