//! The quantities whose distribution can be reported, in the order of the report.

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    Ttft,
    FirstAnswer,
    Tpot,
    Itl,
    E2el,
    TtftFromSchedule,
    E2elFromSchedule,
    ClientQueueTime,
    E2elIncludingClientQueue,
    DecodeSpeed,
    FirstToolCall,
    LastToolArgument,
    ServerQueueTime,
    ServerTtft,
    ServerE2el,
    AudioTtfp,
    AudioRtf,
    AudioDuration,
    AudioUnderrun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis,
    Seconds,
    TokensPerSecond,
    Ratio,
}

impl Unit {
    /// How it ends a JSON key.
    pub fn key_ending(self) -> &'static str {
        match self {
            Self::Millis => "_ms",
            Self::Seconds => "_s",
            Self::TokensPerSecond | Self::Ratio => "",
        }
    }
}

const KEYS: [(Metric, &str); 19] = [
    (Metric::Ttft, "ttft"),
    (Metric::FirstAnswer, "first_answer"),
    (Metric::Tpot, "tpot"),
    (Metric::Itl, "itl"),
    (Metric::E2el, "e2el"),
    (Metric::TtftFromSchedule, "ttft_from_schedule"),
    (Metric::E2elFromSchedule, "e2el_from_schedule"),
    (Metric::ClientQueueTime, "client_queue_time"),
    (Metric::E2elIncludingClientQueue, "e2el_including_client_queue"),
    (Metric::DecodeSpeed, "decode_speed"),
    (Metric::FirstToolCall, "first_tool_call"),
    (Metric::LastToolArgument, "last_tool_argument"),
    (Metric::ServerQueueTime, "server_queue_time"),
    (Metric::ServerTtft, "server_ttft"),
    (Metric::ServerE2el, "server_e2el"),
    (Metric::AudioTtfp, "audio_ttfp"),
    (Metric::AudioRtf, "audio_rtf"),
    (Metric::AudioDuration, "audio_duration"),
    (Metric::AudioUnderrun, "audio_underrun"),
];

impl Metric {
    pub fn all() -> impl Iterator<Item = Self> {
        KEYS.into_iter().map(|(metric, _)| metric)
    }

    /// Its name in flags and JSON keys.
    pub fn key(self) -> &'static str {
        KEYS.into_iter().find(|(metric, _)| *metric == self).map_or("", |(_, key)| key)
    }

    pub fn named(name: &str) -> Option<Self> {
        KEYS.into_iter().find(|(_, key)| *key == name).map(|(metric, _)| metric)
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::DecodeSpeed => Unit::TokensPerSecond,
            Self::AudioRtf => Unit::Ratio,
            Self::AudioDuration | Self::AudioUnderrun => Unit::Seconds,
            _ => Unit::Millis,
        }
    }

    /// Whether it is one of the latencies that are kept in nanoseconds, and have intervals.
    pub fn is_latency(self) -> bool {
        self < Self::DecodeSpeed
    }
}
