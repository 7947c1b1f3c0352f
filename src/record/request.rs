//! What the engine gives out: one [`Record`] for each request.

use std::num::NonZeroU32;
use std::sync::Arc;

use super::network::Network;
use super::outcome::Outcome;
use super::reply::Reply;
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
