//! What is simply counted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{FailureClass, Nanos, Tokens};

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
    pub without_pace: u64,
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

/// Where a count of tokens came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CountSource {
    #[default]
    Usage,
    Tokenizer,
    Events,
}

/// The replies in which events and tokens differ in one way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Discord {
    pub requests: u64,
    pub token_events: u64,
    pub tokens: Tokens,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CrossCheck {
    /// Each event holds a token at least, so one of the two is wrong.
    pub more_events_than_tokens: Discord,
    /// The text has far fewer tokens, so some were withheld or never made.
    pub more_tokens_than_text: Discord,
    /// Events hold several tokens each.
    pub packed: Discord,
    /// Those of them without a running usage to say which tokens came when.
    pub packed_without_running_usage: Discord,
    pub unstreamed_reasoning: Discord,
    /// Those of them whose usage does not say how much that was, so that their text had to.
    pub estimated_reasoning: Discord,
    /// Their TTFT is that of an empty event, which the output count needed.
    pub opened_by_empty_event: Discord,
}
