//! What the engine gives out: one [`Record`] for each request.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use serde::Deserializer as _;

use super::network::Network;
use super::outcome::Outcome;
use super::units::{Instant, Nanos, Tokens};

/// The lengths that a request asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lengths {
    pub input: Tokens,
    /// Zero sets no limit.
    pub output: Tokens,
}

/// A prompt's opening tokens, which other prompts of the run share on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrefixUse {
    pub tokens: Tokens,
    /// Those of them that an earlier prompt has sent, so that the server may have them cached.
    pub repeated: Tokens,
}

impl PrefixUse {
    pub fn is_repeat(self) -> bool {
        self.repeated > Tokens::ZERO
    }
}

/// What came before a request in the schedule, but is for other processes to send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skipped {
    pub samples: u64,
    pub requests: u64,
}

/// How long the audio in a request is, in whole milliseconds, which keeps [`Tags`] small.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClipLength(NonZeroU32);

impl ClipLength {
    pub fn nearest(span: Nanos) -> Self {
        Self(NonZeroU32::new(span.as_millis_f64().round() as u32).unwrap_or(NonZeroU32::MIN))
    }

    pub fn span(self) -> Nanos {
        Nanos::from_millis(self.0.get().into())
    }
}

/// A request's place in its session. The session's requests have consecutive indexes, step by step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InSession {
    /// From zero.
    pub step: u32,
    pub steps: u32,
    /// Zero for the session's own agent.
    pub agent: u32,
    /// The step that started its sub-agent.
    pub parent: Option<u32>,
}

/// What sets a request apart in the figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tags {
    /// The number of its sample. The requests of a session share one.
    pub sample: u64,
    pub skipped: Skipped,
    /// Among its agent's requests, from zero.
    pub turn: u32,
    pub session: Option<InSession>,
    pub target: u8,
    /// Its place among a mix's classes.
    pub class: u8,
    pub prefix: Option<PrefixUse>,
    /// How many texts it embeds or ranks.
    pub sequences: u32,
    /// The audio that it has transcribed.
    pub clip: Option<ClipLength>,
    /// Its dataset lets the model end the reply, so its output limit is only a ceiling.
    pub may_stop_early: bool,
}

impl Tags {
    /// Whether it is its sample's first request.
    pub fn opens_sample(&self) -> bool {
        self.session.map_or(self.turn, |place| place.step) == 0
    }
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

/// The bursts of each sequence of a reply.
pub fn sequences(bursts: &[Burst]) -> impl Iterator<Item = &[Burst]> {
    bursts.chunk_by(|_, next| !next.opens_sequence)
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

/// Text kept in JSON's escaped form, so that the loop only copies it. A surrogate pair that was
/// split between two events joins again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EscapedText(Vec<u8>);

impl From<Vec<u8>> for EscapedText {
    fn from(escaped: Vec<u8>) -> Self {
        Self(escaped)
    }
}

impl EscapedText {
    #[inline]
    pub fn push(&mut self, escaped: &[u8]) {
        self.0.extend_from_slice(escaped);
    }

    pub fn append(&mut self, mut escaped: Vec<u8>) {
        if self.0.is_empty() { self.0 = escaped } else { self.0.append(&mut escaped) }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn unescape(&self) -> String {
        let quoted = [b"\"", self.0.as_slice(), b"\""].concat();
        let text = serde_json::Deserializer::from_slice(&quoted).deserialize_bytes(LossyText);
        text.unwrap_or_else(|_| String::from_utf8_lossy(&self.0).into_owned())
    }
}

/// Reads a JSON string through `deserialize_bytes`, so that a lone surrogate becomes U+FFFD.
pub struct LossyText;

impl serde::de::Visitor<'_> for LossyText {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E: serde::de::Error>(self, bytes: &[u8]) -> Result<String, E> {
        let (mut text, mut rest) = (String::with_capacity(bytes.len()), bytes);
        while let Some(chunk) = rest.utf8_chunks().next() {
            text += chunk.valid();
            rest = match &rest[chunk.valid().len()..] {
                [] => break,
                [0xED, 0xA0..=0xBF, 0x80..=0xBF, rest @ ..] => rest,
                _ => return Err(E::custom("the text is not UTF-8 (save the file as UTF-8)")),
            };
            text.push(char::REPLACEMENT_CHARACTER);
        }
        Ok(text)
    }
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
        self.bursts.iter().map(|burst| u64::from(burst.events)).sum()
    }
}

/// How long a new connection took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Setup {
    pub connect: Nanos,
    pub tls: Option<Nanos>,
}

/// How a request got onto the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sending {
    pub due: Instant,
    /// From `due` until the concurrency limit, or else the size of the pool, let it go.
    pub slot_wait: Nanos,
    /// Waiting for its socket to connect.
    pub socket_wait: Nanos,
    /// The client's own lateness, with a slot and a socket at hand.
    pub send_lag: Nanos,
    /// Just before the first byte of the last attempt was written.
    pub start: Option<Instant>,
    pub upload: Option<Nanos>,
    /// At most this much of the upload was the connection waiting for the client.
    pub upload_lag: Nanos,
    /// Present when this request was the first on its connection.
    pub setup: Option<Setup>,
    pub replays: u32,
    pub retries: u32,
    /// How many of its attempts got status 429 or 503.
    pub throttled: u32,
    pub holdups: Holdups,
}

/// For what a request's loop had held requests back by the time that it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Holdups {
    pub aggregator: bool,
    pub slow_server: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub index: u64,
    pub asked: Lengths,
    pub tags: Tags,
    /// What its session is known by, if it is in one or has sent the session header.
    pub session_id: Option<Arc<str>>,
    /// The requests of its session that were given up with it.
    pub unsent_turns: u64,
    pub sending: Sending,
    pub network: Network,
    pub reply: Reply,
    /// When the reply's last byte arrived, or the request was given up.
    pub end: Instant,
    /// It succeeded, but the server left its body open until the client gave up on the connection.
    pub lingered: bool,
    pub outcome: Outcome,
}

impl Record {
    /// The index of its sample's first request.
    pub fn first_of_sample(&self) -> u64 {
        let step = self.tags.session.map_or(self.tags.turn, |place| place.step);
        self.index.saturating_sub(step.into())
    }

    /// Its place among the requests of this process.
    pub fn place(&self) -> u64 {
        self.index - self.tags.skipped.requests
    }
}
