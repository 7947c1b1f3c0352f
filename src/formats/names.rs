//! The names of metrics and changes.

use crate::model::{Figure, Metric, Unit};

/// A metric's block title, and its name in a row.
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

/// How a unit ends a row's label.
pub fn label_ending(unit: Unit) -> &'static str {
    match unit {
        Unit::Millis => " (ms)",
        Unit::Seconds => " (s)",
        Unit::TokensPerSecond => " (tok/s)",
        Unit::Ratio => "",
    }
}

pub fn signed(share: f64) -> String {
    format!("{:+.1}%", share * 100.0)
}

pub fn regression(figure: Figure, change: f64, allowed: f64) -> String {
    let allowed = (allowed * 1e6).round() / 1e4;
    format!("{figure} changed by {}, past the {allowed}% allowed", signed(change))
}
