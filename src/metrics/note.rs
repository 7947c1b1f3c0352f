//! Notes on what a run's figures show.

use std::fmt;

use super::audit::AckWaits;
use super::counts::{Discord, Mismatch};
use super::figure::Figure;
use super::metric::Metric;
use super::names::names;
use super::summary::CutTail;
use crate::record::{CpuLimit, Nanos, Notable, Shard, Tokens};
use crate::render::counted;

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

impl fmt::Display for FigureNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OneRank(Shard { rank, ranks }) => write!(
                f,
                "These figures are only rank {rank}'s, of {ranks}. `tokenwire report FOLDER` merges all."
            ),
            Self::Interrupted => write!(f, "The run was interrupted, {PARTIAL}"),
            Self::MissingRecords => {
                write!(f, "Some of the run's requests have no record, {PARTIAL}")
            }
            Self::StoppedOnceMissed => {
                write!(f, "The run was stopped once it had missed its limits, {PARTIAL}")
            }
            Self::UnsentRequests { requests } => write!(
                f,
                "{requests} scheduled requests were still waiting for a slot when --duration ended, \
                 and were not sent."
            ),
            Self::UnsentTurns { turns } => write!(
                f,
                "{turns} later turns were not sent, because one that they follow failed or was cancelled, or the run ended."
            ),
            Self::SlowRequestsCut(CutTail { metric, reported, at_least }) => write!(
                f,
                "The slowest requests were cancelled or interrupted, and only successes enter the \
                 latencies. P99 {} is {reported} without them, and at least {at_least} with them.",
                names(*metric).1
            ),
            Self::SessionsCut { sessions, begun } => write!(
                f,
                "{sessions} of {begun} sessions did not complete and may have been the longest, so \
                 the statistics of session time that depend on them are left out. A run by \
                 --num-prompts, without --duration or --cancel-share, lets every session end."
            ),
            Self::SessionsOverflow { requests, voids_agentx } => write!(
                f,
                "{requests} requests were too long for the model{}. --max-context-length leaves such \
                 sessions out; give it the model's limit less some room for the chat template.",
                if *voids_agentx { ", which is over the 1% that AgentX accepts" } else { "" }
            ),
            Self::CompressedAudio { replies } => write!(
                f,
                "{replies} replies held compressed audio, whose duration is not read. Ask for wav or \
                 pcm with --extra-body."
            ),
            Self::RepeatedRows { rows, requests } => write!(
                f,
                "{rows} rows were drawn for {requests} requests or sessions, so rows repeat and may hit the \
                 server's cache. --no-oversample sends each once."
            ),
            Self::NoUsage { replies } => write!(
                f,
                "{replies} replies had no usage, so their token events were counted as tokens. \
                 --tokenizer counts their text."
            ),
            Self::TokensAtOnce { replies } => write!(
                f,
                "The tokens of {replies} replies came all at once, so these have no TPOT, and their \
                 TTFT is the whole reply's."
            ),
            Self::RepliesLeftOpen { replies } => write!(
                f,
                "The server left {replies} finished replies open. Each held its slot until the client \
                 closed it, seconds later, which lowers the throughput under --max-concurrency."
            ),
            Self::BunchedEvents { bunched, events } => write!(
                f,
                "The server or a proxy bunches events: {bunched} of {events} came together with the \
                 one before, while the client was watching. ITL shows delivery; TPOT shows the pace."
            ),
            Self::BusyLoop { load } => write!(
                f,
                "The loop was busy {:.0}% of the time, so the client may bound the throughput. Try \
                 more --threads.",
                load * 100.0
            ),
            Self::MergedReads => f.write_str(
                "Events that waited in a socket were read together, and only the last kept its time. \
                 The packet clock keeps the time of each, however late the client reads.",
            ),
            Self::MissedPackets { missed, reads } => write!(
                f,
                "The packet clock did not see the packets of {missed} of {reads} reads, which have socket \
                 stamps instead. A long stall overflows its ring: give the client more CPU. If it saw \
                 none, this machine may rewrite the server's address: use the real one. Nor does it see \
                 fragments, or IPv6 with extension headers."
            ),
            Self::CpuThrottled(CpuLimit { cores, throttled }) => write!(
                f,
                "The container's CPU limit of {cores:.2} cores kept it from running for {throttled}, \
                 summed over CPUs. Raise --cpus in Docker, or resources.limits.cpu in Kubernetes."
            ),
            Self::LongRoundTrip { round_trip, share_of_ttft } => write!(
                f,
                "The network's round trip of {round_trip} is {:.0}% of the median TTFT, and a long \
                 prompt may take several. Run nearer to the server to leave it out.",
                share_of_ttft * 100.0
            ),
            Self::Retransmissions { resent, out_of_order } => write!(
                f,
                "Segments were lost or late: {resent} were retransmitted to the server, and \
                 {out_of_order} of the server's had to wait for an earlier one. Those waits are inside \
                 the figures."
            ),
            Self::Nagle(AckWaits { replies, mean }) => write!(
                f,
                "{replies} replies paused for {mean} after their first bytes, as when a server with \
                 Nagle's algorithm on waits for a delayed ACK. Its users wait too, so that is inside \
                 TTFT or the first gap. If --quick-ack removes it, set TCP_NODELAY in the server or proxy."
            ),
            Self::MoreEventsThanTokens(Discord { requests, token_events, tokens }) => write!(
                f,
                "{requests} replies had {token_events} token events, but their usage counts only \
                 {tokens} tokens; both cannot be right. If the usage is wrong, output tokens, their \
                 throughput and decode speed are too low, and TPOT too high. If events split tokens, \
                 ITL is too low."
            ),
            Self::MoreTokensThanText(Discord { requests, token_events, tokens }) => write!(
                f,
                "{requests} replies have a usage of {tokens} tokens, far more than the text of their \
                 {token_events} events has. The rest was withheld, as reasoning often is, or the \
                 usage is wrong. Output tokens and their throughput include it; TTFT and ITL do not. \
                 Replies in which it may have come before the text have no TPOT, and so meet no \
                 limit on it."
            ),
            Self::PackedEvents { replies, has_running_usage } => {
                let remedy = " Without running usage, decode speed takes the first event for one \
                    token, and peak throughput spreads tokens evenly. Ask for \
                    continuous_usage_stats in --extra-body, if the server has it.";
                write!(
                    f,
                    "{} replies have several tokens an event, {:.1} on average, so ITL is the gap \
                     between events and not between tokens.{}",
                    replies.requests,
                    replies.tokens_per_event(),
                    if *has_running_usage { "" } else { remedy }
                )
            }
            Self::UnstreamedReasoning(Discord { requests, tokens, .. }) => write!(
                f,
                "{requests} replies count {tokens} tokens of reasoning that was never streamed, or \
                 only summarised. Output tokens and their throughput include them; TPOT and decode \
                 speed are those of the answer."
            ),
            Self::EstimatedReasoning(Discord { requests, .. }) => write!(
                f,
                "{requests} replies do not say how many of their tokens were reasoning, so all that \
                 their answer's text does not account for was taken for it. Their TPOT and decode \
                 speed are estimates, as good as --tokenizer fits the model."
            ),
            Self::OpenedByEmptyEvent(Discord { requests, .. }) => write!(
                f,
                "{requests} replies have their TTFT at an empty event, which the output count needs \
                 for a hidden token. If it was a keep-alive, TTFT is too low and TPOT too high."
            ),
            Self::InputLengthDiffers { lengths, cause } => {
                let (prompts, (asked, got)) = (lengths.requests, lengths.means());
                write!(
                    f,
                    "For {prompts} prompts of {asked:.0} tokens on average, the server counted \
                     {got:.0}; its count is reported. {}.",
                    remedy(*cause)
                )
            }
            Self::ShortReplies { lengths, ignore_eos } => {
                let (replies, (asked, got)) = (lengths.requests, lengths.means());
                let remedy = match ignore_eos {
                    true => "The server does not honour --ignore-eos, or its context is full",
                    false => "--ignore-eos asks for the full length",
                };
                write!(
                    f,
                    "{replies} replies stopped early: {asked:.0} tokens asked for and {got:.0} \
                     received, on average. {remedy}."
                )
            }
            Self::LongReplies(lengths) => {
                let (replies, (asked, got)) = (lengths.requests, lengths.means());
                write!(
                    f,
                    "{replies} replies ran past their limit: {asked:.0} tokens asked for and {got:.0} \
                     received, on average. Try the other --max-tokens-field."
                )
            }
            Self::CacheHits { cached, input } => write!(
                f,
                "The server took {cached} of {input} input tokens from its prefix cache, more than \
                 this run's prompts repeat. If an earlier run left them there, TTFT is too low: leave \
                 out --seed for fresh random text, or add --fresh-text for text from a file. A \
                 disaggregated server may just count what its prefill node sent as cached."
            ),
            Self::WeakPercentiles(weak) => {
                let weak = weak.iter().map(|(metric, percent, samples)| {
                    format!("P{percent} {} ({})", names(*metric).1, counted(*samples, "sample"))
                });
                let weak = weak.collect::<Vec<_>>().join(", ");
                write!(f, "Too few samples make these weak: {weak}. Raise --num-prompts or --duration.")
            }
            Self::AssertOmitsWait { assertion, whole, value } => write!(
                f,
                "--assert {assertion} holds only because the wait before sending is left out: {} is \
                 {value:.2}. Assert {whole} to count it.",
                whole.key()
            ),
            Self::AssertOmitsQueue { assertion, wait, value } => write!(
                f,
                "--assert {assertion} holds only because the wait before sending is left out: {} is \
                 {value:.2}. Assert {wait} too, to bound it.",
                wait.key()
            ),
        }
    }
}

/// Why the server's count of the input is likely to differ from the client's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LengthCause {
    ChatTemplate,
    NoTokenizer,
    ServerCountsFewer,
    ServerCountsMore,
}

const PARTIAL: &str = "so these figures are partial.";

fn remedy(cause: LengthCause) -> &'static str {
    match cause {
        LengthCause::ChatTemplate => "The chat template adds tokens",
        LengthCause::NoTokenizer => "--tokenizer makes lengths exact",
        LengthCause::ServerCountsFewer => {
            "Check --tokenizer, and that the server does not cut long prompts"
        }
        LengthCause::ServerCountsMore => {
            "Check --tokenizer, and whether the server adds a template"
        }
    }
}
