//! What the engine gives out: one [`Record`] for each request.

use std::num::NonZeroU32;
use std::sync::Arc;

use super::network::Network;
use super::outcome::Outcome;
use super::reply::Reply;
use super::units::{Instant, Nanos, Tokens};

/// The input and output lengths that a request asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lengths {
    pub input: Tokens,
    /// The limit on output tokens. Zero sets no limit.
    pub output: Tokens,
}

/// A prompt's opening tokens, which other prompts of the run share on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrefixUse {
    pub tokens: Tokens,
    /// How many of these tokens an earlier prompt has sent, so that the server may have them
    /// cached.
    pub repeated: Tokens,
}

impl PrefixUse {
    pub fn is_repeat(self) -> bool {
        self.repeated > Tokens::ZERO
    }
}

/// How many samples and requests came before a request in the schedule, but are for other processes
/// to send.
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
    /// The request's index within the session, from zero.
    pub step: u32,
    /// The number of requests in the session.
    pub steps: u32,
    /// Zero for the session's main agent, or else the number of a sub-agent.
    pub agent: u32,
    /// The step that started the request's sub-agent.
    pub parent: Option<u32>,
}

/// The labels that the workload puts on a request, by which its figures are grouped and counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tags {
    /// The number of the prompt or session that the dataset gave. All requests of a session share
    /// it.
    pub sample: u64,
    pub skipped: Skipped,
    /// The request's index among the requests of its own agent, from zero.
    pub turn: u32,
    pub session: Option<InSession>,
    /// The index of the server that the request goes to.
    pub target: u8,
    /// The index of the request's class in a mix.
    pub class: u8,
    pub prefix: Option<PrefixUse>,
    /// How many texts the request embeds or ranks.
    pub sequences: u32,
    /// The length of the audio that the request asks to have transcribed.
    pub clip: Option<ClipLength>,
    /// Whether the dataset lets the model end the reply, so that the output limit is only a
    /// ceiling.
    pub may_stop_early: bool,
}

impl Tags {
    /// Whether this is the first request of its prompt or session.
    pub fn opens_sample(&self) -> bool {
        self.session.map_or(self.turn, |place| place.step) == 0
    }
}

/// How long it took to open a new connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Setup {
    pub connect: Nanos,
    pub tls: Option<Nanos>,
}

/// How a request got onto the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sending {
    /// When the schedule, or a free slot, called for the request.
    pub due: Instant,
    /// The time from `due` until the concurrency limit, or else the size of the pool, let the
    /// request go.
    pub slot_wait: Nanos,
    /// The time that the request waited for its socket to connect.
    pub socket_wait: Nanos,
    /// How late the client sent the request once it had both a slot and a socket.
    pub send_lag: Nanos,
    /// The moment just before the first byte of the last attempt was written.
    pub start: Option<Instant>,
    pub upload: Option<Nanos>,
    /// An upper bound on the part of the upload in which the connection waited for the client.
    pub upload_lag: Nanos,
    /// The connection's opening times, if this request was the first on it.
    pub setup: Option<Setup>,
    /// How often the request was sent again because a reused connection had gone stale.
    pub replays: u32,
    /// How often the request was sent again after a failure, by `--retries`.
    pub retries: u32,
    /// How many of the request's attempts got status 429 or 503.
    pub throttled: u32,
    pub held_back: HeldBack,
}

/// The reasons for which the event loop had held back any requests by the time that this one ended.
/// Each record repeats them, so that a file without its last line still has them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct HeldBack {
    /// The aggregator had fallen behind.
    pub aggregator: bool,
    /// The memory for prompts was full of requests for a slower server.
    pub slow_server: bool,
}

/// All that is known of one request once it has ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The request's position in the whole schedule, across all processes.
    pub index: u64,
    pub asked: Lengths,
    pub tags: Tags,
    /// The ID of the request's session, if it is in one or has sent the session header.
    pub session_id: Option<Arc<str>>,
    /// The value of the reply header that `--group-by-header` names, if the last attempt's reply
    /// had it.
    pub group: Option<Arc<str>>,
    /// How many later requests of the session were given up together with this one.
    pub unsent_turns: u64,
    pub sending: Sending,
    pub network: Network,
    pub reply: Reply,
    /// When the reply's last byte arrived, or the request was given up.
    pub end: Instant,
    /// The request succeeded, but the server left the body open until the client closed the
    /// connection.
    pub lingered: bool,
    pub outcome: Outcome,
}

impl Record {
    /// The index of the first request of the same prompt or session.
    pub fn first_of_sample(&self) -> u64 {
        let step = self.tags.session.map_or(self.tags.turn, |place| place.step);
        self.index.saturating_sub(step.into())
    }

    /// The request's position among the requests of this process alone.
    pub fn place(&self) -> u64 {
        self.index - self.tags.skipped.requests
    }
}
