//! The words that reports use for metrics, costs and limits.

use super::figure::{Descriptor, Figure, Quantity, Statistic, Total};
use super::limits::GoodputLimits;
use super::metric::{Metric, Unit};
use super::result::RunResult;
use crate::render::amount;

/// The figures of speed and cost that reports show, each with its column title on the console.
pub const COSTS: [(Total, &str); 4] = [
    (Total::OutputThroughputPerUser, "Tok/s/user"),
    (Total::OutputThroughputPerGpu, "Tok/s/GPU"),
    (Total::CostPerMillionOutputTokens, "Cost/Mtok"),
    (Total::JoulesPerOutputToken, "J/tok"),
];

/// The title of a metric's block on the console, and its short name for a row.
pub fn names(metric: Metric) -> (&'static str, &'static str) {
    match metric {
        Metric::Ttft => ("Time to First Token", "TTFT"),
        Metric::FirstAnswer => ("Time to First Answer Token", "First Answer"),
        Metric::Tpot => ("Time per Output Token (excl. 1st token)", "TPOT"),
        Metric::Itl => ("Inter-token Latency", "ITL"),
        Metric::E2el => ("End-to-end Latency", "E2EL"),
        Metric::TtftFromSchedule => ("Time to First Token from Schedule", "TTFT from Schedule"),
        Metric::E2elFromSchedule => ("End-to-end Latency from Schedule", "E2EL from Schedule"),
        Metric::ClientQueueTime => ("Client-side Queueing", "Client Queue Time"),
        Metric::E2elIncludingClientQueue => {
            ("Queue-inclusive End-to-end Latency", "E2EL incl. Client Queue")
        }
        Metric::DecodeSpeed => ("Decode Speed per Request", "Decode Speed"),
        Metric::FirstToolCall => ("Time to First Tool Call", "First Tool Call"),
        Metric::LastToolArgument => ("Time to That Call's Last Argument", "Last Tool Argument"),
        Metric::ServerQueueTime => ("Queueing, as the Server Reports It", "Server Queue Time"),
        Metric::ServerTtft => ("First Token, as the Server Reports It", "Server TTFT"),
        Metric::ServerE2el => ("End-to-end, as the Server Reports It", "Server E2EL"),
        Metric::AudioTtfp => ("Time to First Audio Packet", "AUDIO_TTFP"),
        Metric::AudioRtf => ("Real Time Factor", "AUDIO_RTF"),
        Metric::AudioDuration => ("Audio Duration", "AUDIO_DURATION"),
        Metric::AudioUnderrun => ("Audio Underrun", "AUDIO_UNDERRUN"),
    }
}

/// The suffix of a row's label in this unit.
pub fn label_ending(unit: Unit) -> &'static str {
    match unit {
        Unit::Millis => " (ms)",
        Unit::Seconds => " (s)",
        Unit::TokensPerSecond => " (tok/s)",
        Unit::Ratio => "",
    }
}

/// The name and the formatted value of each of [`COSTS`] that a run has.
pub fn costs(result: &RunResult) -> impl Iterator<Item = (&'static str, String)> {
    COSTS
        .into_iter()
        .filter_map(|(total, _)| Some((total_label(total), amount(result.total(total)?))))
}

/// What a goodput limit on `metric` bounds in each request.
pub fn limit_name(metric: Metric) -> &'static str {
    if metric == Metric::Itl { "longest gap" } else { names(metric).1 }
}

/// Lists goodput limits, as in "TTFT 200 ms, TPOT 30 ms".
pub fn limits(limits: GoodputLimits) -> String {
    let given = limits
        .all()
        .filter_map(|(metric, limit)| Some(format!("{} {}", limit_name(metric), limit?)));
    Vec::from_iter(given).join(", ")
}

/// A figure in words with its unit, such as "P99 TTFT (ms)".
pub fn label(figure: Figure) -> String {
    let Some((quantity, descriptor)) = figure.parts() else {
        return if let Figure::Total(total) = figure { total_label(total) } else { "" }.to_owned();
    };
    let statistic = match descriptor {
        Descriptor::Of(Statistic::Mean) => "Mean".to_owned(),
        Descriptor::Of(Statistic::Median) => "Median".to_owned(),
        Descriptor::Of(Statistic::Percentile(percent)) => format!("P{percent}"),
        Descriptor::Deviation => "Standard deviation of".to_owned(),
    };
    let name = match quantity {
        Quantity::Metric(metric) => names(metric).1,
        Quantity::SendLag => "send lag",
        Quantity::Connect => "connect time",
        Quantity::TlsHandshake => "TLS handshake",
        Quantity::TtftFirstPrefix => "TTFT with a new prefix",
        Quantity::TtftRepeatedPrefix => "TTFT with a repeated prefix",
        Quantity::SessionTime => "session time",
        Quantity::SessionActiveTime => "session time without pauses",
    };
    format!("{statistic} {name}{}", label_ending(quantity.unit()))
}

fn total_label(total: Total) -> &'static str {
    match total {
        Total::Completed => "Successful requests",
        Total::Failed => "Failed requests",
        Total::Duration => "Duration (s)",
        Total::RequestThroughput => "Requests/s",
        Total::RequestGoodput => "Good requests/s",
        Total::RequestGoodputFromSchedule => "Good requests/s, from the schedule",
        Total::OutputThroughput => "Output tokens/s",
        Total::TokenThroughput => "Input and output tokens/s",
        Total::InputTokens => "Input tokens",
        Total::OutputTokens => "Output tokens",
        Total::PeakOutput => "Peak output tokens/s",
        Total::PeakConcurrency => "Peak concurrent requests",
        Total::Rtfx => "Input audio (s/s)",
        Total::InputSequences => "Inputs",
        Total::InputSequenceThroughput => "Inputs/s",
        Total::AudioDuration => "Output audio (s)",
        Total::AudioFrames => "Output audio frames",
        Total::AudioThroughput => "Output audio (s/s)",
        Total::AchievedRequestRate => "Requests/s sent",
        Total::CachedTokens => "Cached input tokens",
        Total::CachedShare => "Cached share of the input",
        Total::IdealCachedShare => "Ideal cached share of the input",
        Total::PrefixShare => "Share of the input in a prefix",
        Total::RepeatedPrefixShare => "Share of the input in a repeated prefix",
        Total::Sessions => "Sessions",
        Total::CompletedSessions => "Whole sessions",
        Total::MeanTokensPerEvent => "Tokens per event",
        Total::OutputThroughputPerUser => "Output tokens/s per user",
        Total::Gpus => "GPUs",
        Total::OutputThroughputPerGpu => "Output tokens/s per GPU",
        Total::InputThroughputPerGpu => "Input tokens/s per GPU",
        Total::TokenThroughputPerGpu => "Input and output tokens/s per GPU",
        Total::GpuHourPrice => "Price of a GPU hour",
        Total::CostPerMillionOutputTokens => "Cost per million output tokens",
        Total::CostPerMillionInputTokens => "Cost per million input tokens",
        Total::CostPerMillionTotalTokens => "Cost per million tokens",
        Total::GpuWatts => "GPU power (W)",
        Total::JoulesPerOutputToken => "Joules per output token",
        Total::JoulesPerInputToken => "Joules per input token",
        Total::JoulesPerTotalToken => "Joules per token",
        Total::SpecDecodeAcceptanceRate => "Draft acceptance rate (%)",
        Total::SpecDecodeAcceptanceLength => "Acceptance length (tokens)",
        Total::SpecDecodeNumDrafts => "Drafts",
        Total::SpecDecodeDraftTokens => "Draft tokens",
        Total::SpecDecodeAcceptedTokens => "Accepted draft tokens",
    }
}
