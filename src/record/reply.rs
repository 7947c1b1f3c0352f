//! What a server sent back for one request, and when.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::escaped_text::EscapedText;
use super::units::{Instant, Nanos, Tokens};

/// What a dialect's replies hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyKind {
    #[default]
    Text,
    /// Whichever of the two the body's `modalities` ask for.
    TextAndAudio,
    Audio,
    /// Embeddings or scores: no tokens, and the latency ends with the body.
    Numbers,
}

/// When some bytes arrived: no later than `at`, and no more than `slack` before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub at: Instant,
    pub slack: Nanos,
}

/// The token events that one read completed, or with the packet clock one segment. They share its stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Burst {
    pub stamp: Stamp,
    pub events: u32,
    /// The running usage after these events, or zero if the server sends none.
    pub tokens_so_far: Tokens,
    /// Whether the last of them closed kernel-stamped bytes, so that the stamp is its own.
    pub last_is_exact: bool,
    /// It is the first of a further sequence of its reply.
    pub opens_sequence: bool,
}

impl Burst {
    pub fn of_one(stamp: Stamp) -> Self {
        let (last_is_exact, opens_sequence) = (false, false);
        Self { stamp, events: 1, tokens_so_far: Tokens::ZERO, last_is_exact, opens_sequence }
    }

    /// Whether the socket was not seen empty since `before` was read, so that both were one backlog.
    pub fn waited_with(&self, before: &Self) -> bool {
        self.stamp.slack >= before.stamp.slack + (self.stamp.at - before.stamp.at)
    }

    /// The events whose stamp is that of later bytes.
    pub fn inner_events(&self) -> u32 {
        self.events - u32::from(self.last_is_exact)
    }

    pub fn uncertain_events(&self) -> u32 {
        if self.stamp.slack == Nanos::ZERO { 0 } else { self.inner_events() }
    }

    pub fn first_slack(&self) -> Nanos {
        if self.uncertain_events() == 0 { Nanos::ZERO } else { self.stamp.slack }
    }

    pub fn last_slack(&self) -> Nanos {
        if self.last_is_exact { Nanos::ZERO } else { self.stamp.slack }
    }
}

/// The bursts of each sequence of a reply.
pub fn sequences(bursts: &[Burst]) -> impl Iterator<Item = &[Burst]> {
    bursts.chunk_by(|_, next| !next.opens_sequence)
}

/// How many token events `bursts` hold.
#[inline]
pub fn event_count(bursts: &[Burst]) -> u64 {
    bursts.iter().map(|burst| u64::from(burst.events)).sum()
}

/// An event without new text: a hidden token, half a character, a keep-alive or a repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blank {
    /// Its place among the events of the reply's bursts.
    pub position: u64,
    /// Nothing shows that it was no token.
    pub may_count: bool,
}

/// When a reply's first tool call came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FirstCall {
    pub begun: Instant,
    pub last_argument: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCall {
    pub id: EscapedText,
    pub name: EscapedText,
    pub arguments: EscapedText,
    /// The arguments came as a JSON value, and so are not escaped.
    pub is_object: bool,
}

impl ToolCall {
    /// As JSON text.
    pub fn arguments(&self) -> String {
        match self.is_object {
            true => String::from_utf8_lossy(self.arguments.as_bytes()).into_owned(),
            false => self.arguments.unescape(),
        }
    }
}

/// What one of several sequences has of its own, besides its bursts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChoiceTimes {
    pub first_answer: Option<Instant>,
    pub finish: Option<Instant>,
}

/// The server's own counts. Zero counts are placeholders, and read as absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub input: Option<Tokens>,
    pub output: Option<Tokens>,
    /// Zero is a real value here.
    pub cached: Option<Tokens>,
    /// The part of the output that was reasoning.
    pub reasoning: Option<Tokens>,
}

/// The server's own account of a request's time, from when it took the request in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServerTimings {
    pub queue: Option<Nanos>,
    pub ttft: Option<Nanos>,
    pub e2el: Option<Nanos>,
}

impl ServerTimings {
    /// The time to the first token without the queue, which is how vLLM's result has it.
    pub fn prefill(self) -> Option<Nanos> {
        Some(self.ttft? - self.queue.unwrap_or_default())
    }
}

/// Audio as it came. It is decoded off the loop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AudioData {
    /// The inside of a JSON string that holds base64.
    Base64(Vec<u8>),
    /// This many bytes of 16-bit PCM.
    Pcm(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AudioPacket {
    pub stamp: Stamp,
    pub data: AudioData,
    pub stated: Option<StatedSound>,
}

/// What the server says that a packet holds, whatever its encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatedSound {
    pub frames: u64,
    pub frames_per_second: u32,
}

/// What came back, whole or not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub first_byte: Option<Instant>,
    pub first_event: Option<Instant>,
    /// The first event that was a token for sure. Only set where blanks came too.
    pub first_sure_event: Option<Instant>,
    /// The first text or tool call that was neither reasoning nor white space.
    pub first_answer: Option<Instant>,
    pub first_call: Option<FirstCall>,
    /// Those of its first sequence.
    pub calls: Vec<ToolCall>,
    /// One sequence after the other, each in the order of time.
    pub bursts: Vec<Burst>,
    /// Those of their events that the aggregator has yet to keep or drop.
    pub blanks: Vec<Blank>,
    /// One for each sequence, if there are several.
    pub choice_times: Vec<ChoiceTimes>,
    pub finish: Option<Stamp>,
    pub finish_reason: Option<Cow<'static, str>>,
    pub usage: Usage,
    pub answer: EscapedText,
    /// Reasoning, tool calls and further sequences.
    pub other_text: EscapedText,
    /// Some of that was reasoning, or a summary of it.
    pub reasoned: bool,
    /// How much of it. Zero where the server only announced that the model reasons.
    pub reasoning_bytes: Option<u64>,
    /// Reasoning that the usage counts, but that came only as a summary or not at all.
    pub unstreamed_reasoning: Tokens,
    /// Even without that, the usage counts far more tokens than the text has.
    pub has_tokens_beyond_text: bool,
    pub audio: Vec<AudioPacket>,
    pub server_timings: ServerTimings,
}

impl Reply {
    /// Whether its finish reason says that it reached its output limit.
    pub fn met_its_limit(&self) -> bool {
        let reason = self.finish_reason.as_deref().unwrap_or_default();
        matches!(reason, "length" | "limit" | "max_tokens" | "max_output_tokens")
    }

    /// About how many tokens the answer has, without reasoning and tool calls.
    pub fn answer_tokens(&self) -> Tokens {
        let streamed = self.usage.output.unwrap_or(self.sure_events()) - self.unstreamed_reasoning;
        let [answer, other] =
            [&self.answer, &self.other_text].map(|text| text.as_bytes().len() as u64);
        if other == 0 {
            streamed
        } else {
            Tokens(streamed.0.saturating_mul(answer) / (answer + other))
        }
    }

    /// How many sequences it has; one at least.
    pub fn choices(&self) -> u64 {
        1 + self.bursts.iter().filter(|burst| burst.opens_sequence).count() as u64
    }

    pub fn first_burst(&self) -> Option<&Burst> {
        sequences(&self.bursts).filter_map(<[_]>::first).min_by_key(|first| first.stamp.at)
    }

    /// The last burst of each sequence.
    pub fn last_bursts(&self) -> impl Iterator<Item = &Burst> {
        sequences(&self.bursts).filter_map(<[_]>::last)
    }

    /// By how much an event that is stamped `at` this instant may have come earlier.
    pub fn slack_at(&self, at: Instant) -> Nanos {
        let read = self.bursts.iter().filter(|burst| burst.stamp.at == at);
        read.map(Burst::first_slack).max().unwrap_or_default()
    }

    /// The events that are token events whatever the output count.
    pub fn sure_events(&self) -> Tokens {
        Tokens(self.token_events()) - Tokens::of(self.blanks.len())
    }

    pub fn token_events(&self) -> u64 {
        event_count(&self.bursts)
    }
}
