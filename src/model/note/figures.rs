//! Notes on what a run's figures show.

use super::Notable;
use crate::model::{
    AckWaits, CpuLimit, CutTail, Discord, Figure, Metric, Mismatch, Nanos, Shard, Tokens,
};

#[derive(Clone, Debug, PartialEq, strum::AsRefStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum FigureNote {
    OneRank(Shard),
    Interrupted,
    MissingRecords,
    StoppedOnceMissed,
    UnsentRequests {
        requests: u64,
    },
    UnsentTurns {
        turns: u64,
    },
    SlowRequestsCut(CutTail),
    /// The sessions that did not complete leave some statistics of the session time unknown.
    SessionsCut {
        sessions: u64,
        begun: u64,
    },
    SessionsOverflow {
        requests: u64,
        /// They are more than one in a hundred of a run by its rules.
        voids_agentx: bool,
    },
    CompressedAudio {
        replies: u64,
    },
    RepeatedRows {
        rows: u64,
        requests: u64,
    },
    NoUsage {
        replies: u64,
    },
    TokensAtOnce {
        replies: u64,
    },
    RepliesLeftOpen {
        replies: u64,
    },
    BunchedEvents {
        bunched: u64,
        events: u64,
    },
    BusyLoop {
        load: f64,
    },
    /// Late reads have left figures in doubt that the packet clock would have exactly.
    MergedReads,
    MissedPackets {
        missed: u64,
        reads: u64,
    },
    CpuThrottled(CpuLimit),
    LongRoundTrip {
        round_trip: Nanos,
        share_of_ttft: f64,
    },
    Retransmissions {
        resent: u64,
        out_of_order: u64,
    },
    Nagle(AckWaits),
    MoreEventsThanTokens(Discord),
    MoreTokensThanText(Discord),
    PackedEvents {
        replies: Discord,
        has_running_usage: bool,
    },
    UnstreamedReasoning(Discord),
    EstimatedReasoning(Discord),
    OpenedByEmptyEvent(Discord),
    InputLengthDiffers {
        lengths: Mismatch,
        cause: LengthCause,
    },
    ShortReplies {
        lengths: Mismatch,
        ignore_eos: bool,
    },
    LongReplies(Mismatch),
    CacheHits {
        cached: Tokens,
        input: Tokens,
    },
    /// Each with its percent and its number of samples.
    WeakPercentiles(Vec<(Metric, f64, u64)>),
    /// A limit holds, but would not for `whole`, which has the wait before sending inside it.
    AssertOmitsWait {
        assertion: String,
        whole: Figure,
        value: f64,
    },
    /// The same for a figure that has no such twin: it would not hold with this much added.
    AssertOmitsQueue {
        assertion: String,
        wait: Figure,
        value: f64,
    },
}

impl Notable for FigureNote {}

/// Why the server's count of the input is likely to differ from the client's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LengthCause {
    ChatTemplate,
    NoTokenizer,
    ServerCountsFewer,
    ServerCountsMore,
}
