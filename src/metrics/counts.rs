//! Counts each request.

use super::Figures;
use crate::model::{
    ClipLength, Counts, Discord, Failure, Mismatch, Nanos, Outcome, Record, Tokens,
};

/// Messages often hold a request's own numbers, so only this many are kept for a class.
const MAX_MESSAGES: usize = 3;
/// Further finish reasons are counted together.
const MAX_REASONS: usize = 32;

impl Discord {
    pub fn tokens_per_event(self) -> f64 {
        self.tokens.as_f64() / self.token_events as f64
    }
}

impl Mismatch {
    /// The mean lengths asked for and got.
    pub fn means(&self) -> (f64, f64) {
        let mean = |total: Tokens| total.as_f64() / self.requests as f64;
        (mean(self.asked), mean(self.got))
    }

    fn add(&mut self, asked: Tokens, got: Tokens) {
        *self =
            Self { requests: self.requests + 1, asked: self.asked + asked, got: self.got + got };
    }
}

impl Counts {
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
        let has_room = self.finish_reasons.len() < MAX_REASONS;
        match self.finish_reasons.get_mut(reason) {
            Some(count) => *count += 1,
            None => {
                *self
                    .finish_reasons
                    .entry(if has_room { reason } else { "other" }.to_owned())
                    .or_default() += 1
            }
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
        let came_at_once =
            figures.hides_its_pace() && !figures.follows_withheld_tokens(&record.reply);
        self.without_pace += u64::from(came_at_once && figures.token_events > 0);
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
