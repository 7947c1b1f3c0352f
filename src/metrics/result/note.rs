//! Notes on what a run's figures show. `note_rules` decides which of them a run gets.

use crate::metrics::audit::AckWaits;
use crate::metrics::counts::Mismatch;
use crate::metrics::figure::Figure;
use crate::metrics::header_values::MOST_VALUES;
use crate::metrics::metric::Metric;
use crate::metrics::names::names;
use crate::metrics::request::Discrepancy;
use crate::metrics::rows::CutTail;
use crate::record::{CpuLimit, Nanos, Notable, Shard, Tokens};
use crate::render::counted;

/// A note on a run's figures. The variant's name, in snake case, is the note's kind in files.
#[derive(Clone, Debug, PartialEq, strum::AsRefStr, strum::VariantNames, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum FigureNote {
    #[error("These figures are only rank {}'s, of {}. `tokenwire report FOLDER` merges all.",
        .0.rank, .0.ranks)]
    OneRank(Shard),
    #[error("The run was interrupted, so these figures are partial.")]
    Interrupted,
    #[error("Some of the run's requests have no record, so these figures are partial.")]
    MissingRecords,
    #[error("The run was stopped once it had missed its limits, so these figures are partial.")]
    StoppedOnceMissed,
    #[error(
        "{requests} scheduled requests were still waiting for a slot when --duration ended, \
         and were not sent."
    )]
    UnsentRequests { requests: u64 },
    #[error(
        "{turns} later turns were not sent, because one that they follow failed or was \
         cancelled, or the run ended."
    )]
    UnsentTurns { turns: u64 },
    #[error("The slowest requests were cancelled or interrupted, and only successes enter the \
         latencies. P99 {} is {} without them, and at least {} with them.",
        names(.0.metric).1, .0.reported, .0.at_least)]
    SlowRequestsCut(CutTail),
    #[error(
        "{sessions} of {begun} sessions did not complete and may have been the longest, so \
         the statistics of session time that depend on them are left out. A run by \
         --num-prompts, without --duration or --cancel-share, lets every session end."
    )]
    SessionsCut { sessions: u64, begun: u64 },
    /// `voids_agentx` is set if the run follows AgentX's rules and over 1% of its requests overflowed.
    #[error("{requests} requests were too long for the model{}. --max-context-length leaves such \
         sessions out; give it the model's limit less some room for the chat template.",
        if *.voids_agentx { ", which is over the 1% that AgentX accepts" } else { "" })]
    SessionsOverflow { requests: u64, voids_agentx: bool },
    #[error(
        "{replies} replies held compressed audio, whose duration is not read. Ask for wav or \
         pcm with --extra-body."
    )]
    CompressedAudio { replies: u64 },
    #[error(
        "{rows} rows were drawn for {requests} requests or sessions, so rows repeat and may \
         hit the server's cache. --no-oversample sends each once."
    )]
    RepeatedRows { rows: u64, requests: u64 },
    #[error(
        "{replies} replies had no usage, so their token events were counted as tokens. \
         --tokenizer counts their text."
    )]
    NoUsage { replies: u64 },
    #[error(
        "The tokens of {replies} replies came all at once, so these have no TPOT, and their \
         TTFT is the whole reply's."
    )]
    TokensAtOnce { replies: u64 },
    #[error(
        "The server left {replies} finished replies open. Each held its slot until the client \
         closed it, seconds later, which lowers the throughput under --max-concurrency."
    )]
    RepliesLeftOpen { replies: u64 },
    #[error(
        "The server or a proxy bunches events: {bunched} of {events} came together with the \
         one before, while the client was watching. ITL shows delivery; TPOT shows the pace."
    )]
    BunchedEvents { bunched: u64, events: u64 },
    #[error("The loop was busy {:.0}% of the time, so the client may bound the throughput. Try \
         more --threads.", .load * 100.0)]
    BusyLoop { load: f64 },
    /// Late reads have made figures uncertain that the packet clock would have measured exactly.
    #[error(
        "Events that waited in a socket were read together, and only the last kept its time. \
         The packet clock keeps the time of each, however late the client reads."
    )]
    MergedReads,
    #[error(
        "The packet clock did not see the packets of {missed} of {reads} reads, which have socket \
         stamps instead. A long stall overflows its ring: give the client more CPU. If it saw \
         none, this machine may rewrite the server's address: use the real one. Nor does it see \
         fragments, or IPv6 with extension headers."
    )]
    MissedPackets { missed: u64, reads: u64 },
    #[error("The container's CPU limit of {:.2} cores kept it from running for {}, summed over \
         CPUs. Raise --cpus in Docker, or resources.limits.cpu in Kubernetes.",
        .0.cores, .0.throttled)]
    CpuThrottled(CpuLimit),
    #[error("The network's round trip of {round_trip} is {:.0}% of the median TTFT, and a long \
         prompt may take several. Run nearer to the server to leave it out.",
        .share_of_ttft * 100.0)]
    LongRoundTrip { round_trip: Nanos, share_of_ttft: f64 },
    #[error(
        "Segments were lost or late: {resent} were retransmitted to the server, and \
         {out_of_order} of the server's had to wait for an earlier one. Those waits are inside \
         the figures."
    )]
    Retransmissions { resent: u64, out_of_order: u64 },
    #[error("{} replies paused for {} after their first bytes, as when a server with Nagle's \
         algorithm on waits for a delayed ACK. Its users wait too, so that is inside TTFT or the \
         first gap. If --quick-ack removes it, set TCP_NODELAY in the server or proxy.",
        .0.replies, .0.mean)]
    Nagle(AckWaits),
    #[error("{} replies had {} token events, but their usage counts only {} tokens; both cannot be \
         right. If the usage is wrong, output tokens, their throughput and decode speed are too \
         low, and TPOT too high. If events split tokens, ITL is too low.",
        .0.requests, .0.token_events, .0.tokens)]
    MoreEventsThanTokens(Discrepancy),
    #[error("{} replies have a usage of {} tokens, far more than the text of their {} events has. \
         The rest was withheld, as reasoning often is, or the usage is wrong. Output tokens and \
         their throughput include it; TTFT and ITL do not. Replies in which it may have come \
         before the text have no TPOT, and so meet no limit on it.",
        .0.requests, .0.tokens, .0.token_events)]
    MoreTokensThanText(Discrepancy),
    #[error("{} replies have several tokens an event, {:.1} on average, so ITL is the gap between \
         events and not between tokens.{}", .replies.requests, .replies.tokens_per_event(),
        if *.has_running_usage { "" } else { WITHOUT_RUNNING_USAGE })]
    PackedEvents { replies: Discrepancy, has_running_usage: bool },
    #[error("{} replies count {} tokens of reasoning that was never streamed, or only summarised. \
         Output tokens and their throughput include them; TPOT and decode speed are those of the \
         answer.", .0.requests, .0.tokens)]
    UnstreamedReasoning(Discrepancy),
    #[error("{} replies do not say how many of their tokens were reasoning, so all that their \
         answer's text does not account for was taken for it. Their TPOT and decode speed are \
         estimates, as good as --tokenizer fits the model.", .0.requests)]
    EstimatedReasoning(Discrepancy),
    #[error("{} replies have their TTFT at an empty event, which the output count needs for a \
         hidden token. If it was a keep-alive, TTFT is too low and TPOT too high.", .0.requests)]
    OpenedByEmptyEvent(Discrepancy),
    #[error("For {} prompts of {:.0} tokens on average, the server counted {:.0}; its count is \
         reported. {cause}.", .lengths.requests, .lengths.mean_asked(), .lengths.mean_got())]
    InputLengthDiffers { lengths: Mismatch, cause: LengthCause },
    #[error("{} replies stopped early: {:.0} tokens asked for and {:.0} received, on average. {}.",
        .lengths.requests, .lengths.mean_asked(), .lengths.mean_got(), on_ignore_eos(*.ignore_eos))]
    ShortReplies { lengths: Mismatch, ignore_eos: bool },
    #[error("{} replies ran past their limit: {:.0} tokens asked for and {:.0} received, on \
         average. Try the other --max-tokens-field.", .0.requests, .0.mean_asked(), .0.mean_got())]
    LongReplies(Mismatch),
    #[error(
        "The server took {cached} of {input} input tokens from its prefix cache, more than \
         this run's prompts repeat. If an earlier run left them there, TTFT is too low: leave \
         out --seed for fresh random text, or add --fresh-text for text from a file. A \
         disaggregated server may just count what its prefill node sent as cached."
    )]
    CacheHits { cached: Tokens, input: Tokens },
    #[error(
        "No reply had the header {0}, so there is no breakdown by it. Check --group-by-header, \
         and that the server or its proxy adds that header."
    )]
    NoGroupHeader(String),
    #[error(
        "The header {0} had more than {MOST_VALUES} values, so all but the first {MOST_VALUES} \
         share one group. Give --group-by-header a header that many replies have in common."
    )]
    TooManyHeaderValues(String),
    #[error(
        "The acceptance of draft tokens says nothing about real traffic, since this run has \
         prompts of random text. Measure it with --dataset-name spec_bench, or your own prompts."
    )]
    AcceptanceOfRandomText,
    /// Each entry is a metric, the percentile that is weak, and the metric's number of samples.
    #[error("Too few samples make these weak: {}. Raise --num-prompts or --duration.", listed(.0))]
    WeakPercentiles(Vec<(Metric, f64, u64)>),
    /// An assertion holds, but would not for `whole`: the same figure counted from the schedule.
    #[error("--assert {assertion} holds only because the wait before sending is left out: {} is \
         {value:.2}. Assert {whole} to count it.", .whole.key())]
    AssertOmitsWait { assertion: String, whole: Figure, value: f64 },
    /// An assertion holds, but would not with the client's queue time added. This is for figures that
    /// have no counterpart from the schedule.
    #[error("--assert {assertion} holds only because the wait before sending is left out: {} is \
         {value:.2}. Assert {wait} too, to bound it.", .wait.key())]
    AssertOmitsQueue { assertion: String, wait: Figure, value: f64 },
}

impl Notable for FigureNote {}

/// Why the server's count of the input is likely to differ from the client's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum LengthCause {
    #[strum(to_string = "The chat template adds tokens")]
    ChatTemplate,
    #[strum(to_string = "--tokenizer makes lengths exact")]
    NoTokenizer,
    #[strum(to_string = "Check --tokenizer, and that the server does not cut long prompts")]
    ServerCountsFewer,
    #[strum(to_string = "Check --tokenizer, and whether the server adds a template")]
    ServerCountsMore,
}

const WITHOUT_RUNNING_USAGE: &str = " Without running usage, decode speed takes the first event \
    for one token, and peak throughput spreads tokens evenly. Ask for continuous_usage_stats in \
    --extra-body, if the server has it.";

fn on_ignore_eos(was_given: bool) -> &'static str {
    match was_given {
        true => "The server does not honour --ignore-eos, or its context is full",
        false => "--ignore-eos asks for the full length",
    }
}

fn listed(percentiles: &[(Metric, f64, u64)]) -> String {
    let each = percentiles.iter().map(|(metric, percent, samples)| {
        format!("P{percent} {} ({})", names(*metric).1, counted(*samples, "sample"))
    });
    Vec::from_iter(each).join(", ")
}
