//! The words that reports use for metrics, costs and limits.

use super::figure::Total;
use super::limits::GoodputLimits;
use super::metric::{Metric, Unit};
use super::result::RunResult;
use crate::render::amount;

/// The figures of speed and cost that reports show, each with its full name and its column title.
pub const COSTS: [(Total, &str, &str); 4] = [
    (Total::OutputThroughputPerUser, "Output tokens/s per user", "Tok/s/user"),
    (Total::OutputThroughputPerGpu, "Output tokens/s per GPU", "Tok/s/GPU"),
    (Total::CostPerMillionOutputTokens, "Cost per million output tokens", "Cost/Mtok"),
    (Total::JoulesPerOutputToken, "Joules per output token", "J/tok"),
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
    COSTS.into_iter().filter_map(|(total, name, _)| Some((name, amount(result.total(total)?))))
}

/// Lists goodput limits, as in "TTFT 200 ms, TPOT 30 ms".
pub fn limits(limits: GoodputLimits) -> String {
    let name = |metric| if metric == Metric::Itl { "longest gap" } else { names(metric).1 };
    let given =
        limits.all().filter_map(|(metric, limit)| Some(format!("{} {}", name(metric), limit?)));
    Vec::from_iter(given).join(", ")
}
