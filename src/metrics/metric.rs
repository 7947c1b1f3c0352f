//! The quantities whose distribution can be reported, and their units.

/// A quantity that has a distribution, in the order of the report. `docs/figures.md` defines each.
///
/// The order matters: [`Self::is_latency`] holds for all that come before `DecodeSpeed`.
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

    /// The metric's name in flags and JSON keys.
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

    /// Whether the metric is one of the main latencies, which are kept in nanoseconds and get
    /// confidence intervals.
    pub fn is_latency(self) -> bool {
        self < Self::DecodeSpeed
    }
}

/// The unit in which a metric is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis,
    Seconds,
    TokensPerSecond,
    Ratio,
}

impl Unit {
    /// The suffix of a JSON key in this unit.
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
