//! The quantities whose distribution can be reported, in the order of the report.

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
    strum::EnumIter,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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

impl Metric {
    pub fn all() -> impl Iterator<Item = Self> {
        <Self as strum::IntoEnumIterator>::iter()
    }

    /// Its name in flags and JSON keys.
    pub fn key(self) -> &'static str {
        self.into()
    }

    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_has_the_same_name_in_flags_and_in_files() {
        for metric in Metric::all() {
            assert_eq!(serde_json::json!(metric), metric.key());
            assert_eq!(Metric::named(metric.key()), Some(metric));
        }
    }
}
