//! The names of metrics and their statistics.

use serde_json::Value;

use crate::metrics::Distribution;
use crate::model::{Metric, Unit};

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

/// Each statistic under the word that begins its JSON key.
pub fn named_statistics(distribution: &Distribution<f64>) -> Vec<(String, Option<f64>)> {
    let Distribution { mean, median, deviation, .. } = *distribution;
    let named = [("mean", mean), ("median", median), ("std", deviation)]
        .map(|(name, value)| (name.to_owned(), value));
    let percentiles =
        distribution.percentiles.iter().map(|(percent, value)| (format!("p{percent}"), *value));
    named.into_iter().chain(percentiles).collect()
}

/// Adds each latency's statistics to `object`, under the keys that a result has for them.
pub fn add_latencies(object: &mut Value, latencies: &[(Metric, Distribution)]) {
    for (metric, latency) in latencies {
        for (statistic, value) in named_statistics(&latency.in_millis()) {
            object[format!("{statistic}_{}_ms", metric.key())] = value.into();
        }
    }
}
