//! One cause of slowness, with what speaks for it. `formats` has the words.

use super::explanation::Spent;
use crate::record::{Nanos, Tokens};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Slowness {
    Prefill,
    Queue,
    Pause,
    FrontEnd,
    Nagle,
    Buffering,
    Network,
    CacheMiss,
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Sureness {
    /// The kernel, the server or the client itself counted it.
    Measured,
    /// Inferred from arrival times, which no other known cause shapes so.
    Likely,
    /// Inferred, and another cause could look the same.
    Possible,
}

/// A part of each request's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    Ttft,
    Gaps,
    Whole,
}

/// A stretch of the run in which a cause shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sign {
    pub at: Nanos,
    pub span: Nanos,
    /// The index of the request, if it is one request's.
    pub request: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub target: u8,
    pub spent: Spent,
    /// Of its server's time in `phase`, which is the phase that it is judged by.
    pub share: f64,
    pub phase: Phase,
    pub sureness: Sureness,
    pub evidence: Evidence,
    /// The longest few.
    pub signs: Vec<Sign>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    Prefill {
        steps: u64,
        /// Those of them that gave no first token, and so were earlier chunks of a prompt.
        chunks: u64,
        longest: Nanos,
        usual: Nanos,
    },
    Queue {
        full_at: u32,
        requests: u64,
        median_wait: Nanos,
    },
    Pause {
        count: u64,
        median: Nanos,
        period: Option<Nanos>,
    },
    FrontEnd {
        per_event: Nanos,
        /// Of a step. Absent if the writer never catches up.
        writing_share: Option<f64>,
    },
    Nagle {
        replies: u64,
        median_wait: Nanos,
    },
    Buffering {
        events_at_once: f64,
        median_hold: Nanos,
    },
    Network {
        round_trip: Nanos,
        lost_segments: u64,
    },
    CacheMiss {
        repeated: Tokens,
        missed: Tokens,
    },
    Client {
        uncertain_share: f64,
        send_lag: Nanos,
    },
}

impl Evidence {
    pub fn cause(&self) -> Slowness {
        match self {
            Self::Prefill { .. } => Slowness::Prefill,
            Self::Queue { .. } => Slowness::Queue,
            Self::Pause { .. } => Slowness::Pause,
            Self::FrontEnd { .. } => Slowness::FrontEnd,
            Self::Nagle { .. } => Slowness::Nagle,
            Self::Buffering { .. } => Slowness::Buffering,
            Self::Network { .. } => Slowness::Network,
            Self::CacheMiss { .. } => Slowness::CacheMiss,
            Self::Client { .. } => Slowness::Client,
        }
    }
}
