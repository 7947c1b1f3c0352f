//! What a server sent back for one request, and when.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::escaped_text::EscapedText;
use super::units::{Instant, Nanos, Tokens};

/// What the replies of an endpoint hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyKind {
    #[default]
    Text,
    /// Text, audio or both, as the `modalities` in the request's body ask.
    TextAndAudio,
    Audio,
    /// Embeddings or scores. These replies have no tokens, and their latency ends with the body.
    Numbers,
}

/// When some bytes arrived: no later than `at`, and no more than `slack` before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub at: Instant,
    pub slack: Nanos,
}

/// The token events that share one stamp. They were completed by one read or, under the packet
/// clock, by one TCP segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Burst {
    pub stamp: Stamp,
    /// The number of token events, which is at least one.
    pub events: u32,
    /// The server's running count of output tokens after these events, or zero if it sends none.
    pub tokens_so_far: Tokens,
    /// Whether the last event ended exactly where the kernel-stamped bytes did, so that the stamp
    /// is that event's true arrival time.
    pub last_is_exact: bool,
    /// Whether this is the first burst of the reply's second or a later sequence.
    pub opens_sequence: bool,
}

impl Burst {
    /// A burst of a single event.
    #[inline]
    pub fn of_one(stamp: Stamp) -> Self {
        let (last_is_exact, opens_sequence) = (false, false);
        Self { stamp, events: 1, tokens_so_far: Tokens::ZERO, last_is_exact, opens_sequence }
    }

    /// Whether the socket was never seen empty between `before` and this burst, so that both were
    /// part of one backlog.
    pub fn waited_with(&self, before: &Self) -> bool {
        self.stamp.slack >= before.stamp.slack + (self.stamp.at - before.stamp.at)
    }

    /// The number of events whose stamp belongs to bytes that came after them.
    #[inline]
    pub fn inner_events(&self) -> u32 {
        self.events - u32::from(self.last_is_exact)
    }

    /// The number of events that may have arrived earlier than their stamp says.
    #[inline]
    pub fn uncertain_events(&self) -> u32 {
        if self.stamp.slack == Nanos::ZERO { 0 } else { self.inner_events() }
    }

    /// How much earlier than its stamp the first event may have arrived.
    pub fn first_slack(&self) -> Nanos {
        if self.uncertain_events() == 0 { Nanos::ZERO } else { self.stamp.slack }
    }

    /// How much earlier than its stamp the last event may have arrived.
    pub fn last_slack(&self) -> Nanos {
        if self.last_is_exact { Nanos::ZERO } else { self.stamp.slack }
    }
}

/// Splits a reply's bursts by sequence. A request with `n` above 1 gets one sequence for each
/// choice.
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
    /// The event's index among all events of the reply's bursts.
    pub position: u64,
    /// Whether the event may have been a token. It is false once something shows that it was none.
    pub may_count: bool,
}

/// When a reply's first tool call began, and when the last piece of its arguments arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FirstCall {
    pub begun: Instant,
    pub last_argument: Instant,
}

/// A tool call that the model made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCall {
    pub id: EscapedText,
    pub name: EscapedText,
    pub arguments: EscapedText,
    /// Whether the arguments came as a JSON value and not as a string, and so are not escaped.
    pub is_object: bool,
}

impl ToolCall {
    /// The arguments as JSON text.
    pub fn arguments(&self) -> String {
        match self.is_object {
            true => String::from_utf8_lossy(self.arguments.as_bytes()).into_owned(),
            false => self.arguments.unescape(),
        }
    }
}

/// When one of several sequences began its answer, and when it finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChoiceTimes {
    pub first_answer: Option<Instant>,
    pub finish: Option<Instant>,
}

/// The server's own token counts. Servers send zero as a placeholder, so a zero is stored as
/// `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub input: Option<Tokens>,
    pub output: Option<Tokens>,
    /// The input tokens that came from the prefix cache. Unlike the other counts, this can be zero.
    pub cached: Option<Tokens>,
    /// The part of the output that was reasoning.
    pub reasoning: Option<Tokens>,
}

/// The times that the server reports for a request, counted from when it received the request.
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

/// Audio as it arrived. The aggregator decodes it, so that the event loop does not have to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AudioData {
    /// The contents of a JSON string that holds base64, still escaped.
    Base64(Vec<u8>),
    /// The number of bytes of raw 16-bit PCM.
    Pcm(u64),
}

/// One piece of a streamed audio reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AudioPacket {
    pub stamp: Stamp,
    pub data: AudioData,
    pub stated: Option<StatedSound>,
}

/// The length of an audio packet as the server states it, which holds for any encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatedSound {
    pub frames: u64,
    pub frames_per_second: u32,
}

/// Everything that came back for one request, whether or not the reply is complete.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub first_byte: Option<Instant>,
    /// When the first event of any kind arrived.
    pub first_event: Option<Instant>,
    /// When the first event arrived that was certainly a token. It is set only if the reply had
    /// blank events too.
    pub first_sure_event: Option<Instant>,
    /// When the first text or tool call arrived that was neither reasoning nor white space.
    pub first_answer: Option<Instant>,
    pub first_call: Option<FirstCall>,
    /// The tool calls of the first sequence.
    pub calls: Vec<ToolCall>,
    /// The bursts of each sequence in the order of time, one sequence after the other.
    pub bursts: Vec<Burst>,
    /// The blank events within `bursts`. The aggregator decides which of them count as tokens.
    pub blanks: Vec<Blank>,
    /// One entry for each sequence if there are several, or else empty.
    pub choice_times: Vec<ChoiceTimes>,
    /// When the finish marker arrived.
    pub finish: Option<Stamp>,
    pub finish_reason: Option<Cow<'static, str>>,
    pub usage: Usage,
    /// The answer of the first sequence, without reasoning.
    pub answer: EscapedText,
    /// The length of `answer` after each token event, with the event's time. It is kept only on request.
    pub answer_times: Vec<(usize, Instant)>,
    /// The text of reasoning, tool calls and further sequences.
    pub other_text: EscapedText,
    /// Whether some of `other_text` was reasoning, or a summary of it.
    pub reasoned: bool,
    /// How many bytes of `other_text` were reasoning. It is zero if the server only announced that
    /// the model reasons.
    pub reasoning_bytes: Option<u64>,
    /// The reasoning tokens that the usage counts, but that came only as a summary or not at all.
    pub unstreamed_reasoning: Tokens,
    /// Whether the usage, even without `unstreamed_reasoning`, counts far more tokens than the text
    /// has.
    pub has_tokens_beyond_text: bool,
    pub audio: Vec<AudioPacket>,
    pub server_timings: ServerTimings,
}

impl Reply {
    /// Whether the finish reason says that the reply reached its output limit.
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

    /// The number of sequences in the reply, which is at least one.
    pub fn choices(&self) -> u64 {
        1 + self.bursts.iter().filter(|burst| burst.opens_sequence).count() as u64
    }

    /// The earliest burst of any sequence.
    pub fn first_burst(&self) -> Option<&Burst> {
        sequences(&self.bursts).filter_map(<[_]>::first).min_by_key(|first| first.stamp.at)
    }

    /// The last burst of each sequence.
    pub fn last_bursts(&self) -> impl Iterator<Item = &Burst> {
        sequences(&self.bursts).filter_map(<[_]>::last)
    }

    /// How much earlier an event with the stamp `at` may really have arrived.
    pub fn slack_at(&self, at: Instant) -> Nanos {
        let read = self.bursts.iter().filter(|burst| burst.stamp.at == at);
        read.map(Burst::first_slack).max().unwrap_or_default()
    }

    /// The number of events that are certainly token events, which leaves out the blank ones.
    pub fn sure_events(&self) -> Tokens {
        Tokens(self.token_events()) - Tokens::of(self.blanks.len())
    }

    pub fn token_events(&self) -> u64 {
        event_count(&self.bursts)
    }
}
