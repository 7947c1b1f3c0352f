//! Single figures by name, as in `ttft.p99`, and limits on them.

use std::fmt;

use super::{Metric, Unit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Mean,
    Median,
    Percentile(f64),
}

/// One number about a distribution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aspect {
    Of(Statistic),
    Deviation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Total {
    Completed,
    Failed,
    Duration,
    RequestThroughput,
    RequestGoodput,
    OutputThroughput,
    TokenThroughput,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    Of(Metric, Statistic),
    Total(Total),
    /// A metric's deviation, or any aspect of one of the [`OTHER_LATENCIES`]. It has no samples.
    Spread(&'static str, Aspect),
    /// One of the [`PLAIN`] figures, which have none either.
    Plain(&'static str),
}

const OTHER_LATENCIES: [&str; 5] =
    ["send_lag", "connect", "tls_handshake", "ttft_first_prefix", "ttft_repeated_prefix"];

/// The rest of a result's top level. More is better in each.
const PLAIN: [&str; 22] = [
    "total_input_tokens",
    "total_output_tokens",
    "request_goodput_from_schedule",
    "max_output_tokens_per_s",
    "max_concurrent_requests",
    "rtfx",
    "total_input_sequences",
    "input_sequence_throughput",
    "total_audio_duration_s",
    "total_audio_frames",
    "audio_throughput",
    "achieved_request_rate",
    "total_cached_tokens",
    "cached_share",
    "prefix_share",
    "repeated_prefix_share",
    "mean_tokens_per_event",
    "spec_decode_acceptance_rate",
    "spec_decode_acceptance_length",
    "spec_decode_num_drafts",
    "spec_decode_draft_tokens",
    "spec_decode_accepted_tokens",
];

const TOTALS: [(Total, &str); 7] = [
    (Total::Completed, "completed"),
    (Total::Failed, "failed"),
    (Total::Duration, "duration"),
    (Total::RequestThroughput, "request_throughput"),
    (Total::RequestGoodput, "request_goodput"),
    (Total::OutputThroughput, "output_throughput"),
    (Total::TokenThroughput, "total_token_throughput"),
];

impl Statistic {
    pub fn percent(self) -> Option<f64> {
        match self {
            Self::Mean => None,
            Self::Median => Some(50.0),
            Self::Percentile(percent) => Some(percent),
        }
    }

    fn named(name: &str) -> Option<Self> {
        match name {
            "mean" => Some(Self::Mean),
            "median" => Some(Self::Median),
            _ => {
                let percent = name.strip_prefix('p')?.parse().ok();
                percent.filter(|percent| (0.0..=100.0).contains(percent)).map(Self::Percentile)
            }
        }
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mean => f.write_str("mean"),
            Self::Median => f.write_str("median"),
            Self::Percentile(percent) => write!(f, "p{percent}"),
        }
    }
}

impl fmt::Display for Aspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(statistic) => statistic.fmt(f),
            Self::Deviation => f.write_str("std"),
        }
    }
}

impl Figure {
    /// Takes `ttft.p99`, or a key of the result such as `p99_ttft_ms` or `output_throughput`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase();
        let of = |name, aspect| {
            let aspect = match aspect {
                "std" => Aspect::Deviation,
                statistic => Aspect::Of(Statistic::named(statistic)?),
            };
            Some(match (Metric::named(name), aspect) {
                (Some(metric), Aspect::Of(statistic)) => Self::Of(metric, statistic),
                (Some(metric), _) => Self::Spread(metric.key(), aspect),
                _ => Self::Spread(OTHER_LATENCIES.into_iter().find(|own| *own == name)?, aspect),
            })
        };
        let plain = || PLAIN.into_iter().find(|key| *key == name).map(Self::Plain);
        let total =
            TOTALS.into_iter().find(|(_, key)| *key == name).map(|(total, _)| Self::Total(total));
        let dotted = || name.split_once('.').and_then(|(metric, statistic)| of(metric, statistic));
        let keyed = || {
            let (statistic, rest) = name.split_once('_')?;
            of(rest.trim_end_matches("_ms").trim_end_matches("_s"), statistic)
        };
        total.or_else(plain).or_else(dotted).or_else(keyed)
    }

    /// Its key in a result.
    pub fn key(self) -> String {
        match self {
            Self::Of(metric, statistic) => {
                format!("{statistic}_{}{}", metric.key(), metric.unit().key_ending())
            }
            Self::Spread(name, aspect) => format!("{aspect}_{name}{}", unit_of(name).key_ending()),
            Self::Total(_) | Self::Plain(_) => self.to_string(),
        }
    }

    /// Its unit, if it is a time.
    pub fn time_unit(self) -> Option<Unit> {
        let unit = match self {
            Self::Of(metric, _) => metric.unit(),
            Self::Spread(name, _) => unit_of(name),
            Self::Total(Total::Duration) | Self::Plain("total_audio_duration_s") => Unit::Seconds,
            Self::Total(_) | Self::Plain(_) => return None,
        };
        Some(unit).filter(|unit| matches!(unit, Unit::Millis | Unit::Seconds))
    }

    /// The same figure with the wait before sending inside it.
    pub fn counted_from_schedule(self) -> Option<Self> {
        match self {
            Self::Of(Metric::Ttft, statistic) => {
                Some(Self::Of(Metric::TtftFromSchedule, statistic))
            }
            Self::Of(Metric::E2el, statistic) => {
                Some(Self::Of(Metric::E2elFromSchedule, statistic))
            }
            Self::Total(Total::RequestGoodput) => Self::named("request_goodput_from_schedule"),
            _ => None,
        }
    }

    pub fn is_better_when_higher(self) -> bool {
        match self {
            Self::Of(metric, _) => metric == Metric::DecodeSpeed,
            Self::Total(total) => !matches!(total, Total::Failed | Total::Duration),
            Self::Spread(..) => false,
            Self::Plain(_) => true,
        }
    }
}

fn unit_of(distribution: &str) -> Unit {
    Metric::named(distribution).map_or(Unit::Millis, Metric::unit)
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(metric, statistic) => write!(f, "{}.{statistic}", metric.key()),
            Self::Spread(name, aspect) => write!(f, "{name}.{aspect}"),
            Self::Plain(key) => f.write_str(key),
            Self::Total(own) => f.write_str(
                TOTALS.into_iter().find(|(total, _)| total == own).map_or("", |(_, key)| key),
            ),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Below,
    AtMost,
    Equal,
    AtLeast,
    Above,
}

/// A limit that a run's figure must keep.
#[derive(Clone, Debug, PartialEq)]
pub struct Assertion {
    /// As the user wrote it.
    pub text: String,
    pub figure: Figure,
    pub relation: Relation,
    /// In the figure's own unit.
    pub limit: f64,
}

impl Assertion {
    /// A figure that does not exist keeps no limit.
    pub fn holds_for(&self, value: Option<f64>) -> bool {
        value.is_some_and(|value| match self.relation {
            Relation::Below => value < self.limit,
            Relation::AtMost => value <= self.limit,
            Relation::Equal => value == self.limit,
            Relation::AtLeast => value >= self.limit,
            Relation::Above => value > self.limit,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_has_one_key_under_either_name() {
        for (name, key) in [
            ("TTFT.p99.9", "p99.9_ttft_ms"),
            ("e2el_from_schedule.median", "median_e2el_from_schedule_ms"),
            ("audio_underrun.mean", "mean_audio_underrun_s"),
            ("decode_speed.p1", "p1_decode_speed"),
            ("output_throughput", "output_throughput"),
            ("itl.std", "std_itl_ms"),
            ("send_lag.p99", "p99_send_lag_ms"),
            ("max_output_tokens_per_s", "max_output_tokens_per_s"),
        ] {
            assert_eq!(Figure::named(name).map(Figure::key).as_deref(), Some(key));
            assert_eq!(Figure::named(name), Figure::named(key));
        }
        assert_eq!(["ttft", "ttft.p101", "ttft.pnan", ""].map(Figure::named), [None; 4]);
    }
}
