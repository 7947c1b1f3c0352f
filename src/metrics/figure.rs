//! The names of single figures, such as `ttft.p99` and `output_throughput`, and their keys in a
//! result.

use std::fmt;

use super::metric::{Metric, Unit};

/// A measure of where a distribution lies.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Statistic {
    Mean,
    Median,
    #[strum(to_string = "p{0}")]
    Percentile(f64),
}

/// One number about a distribution: a [`Statistic`] or the standard deviation.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Descriptor {
    #[strum(transparent)]
    Of(Statistic),
    #[strum(to_string = "std")]
    Deviation,
}

/// A figure of the whole run that is not a statistic of a distribution. Its name is its key in a
/// result.
///
/// The order matters: [`Figure::is_of_cost`] takes a range of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Total {
    Completed,
    Failed,
    Duration,
    RequestThroughput,
    RequestGoodput,
    OutputThroughput,
    #[strum(serialize = "total_token_throughput")]
    TokenThroughput,
    #[strum(serialize = "total_input_tokens")]
    InputTokens,
    #[strum(serialize = "total_output_tokens")]
    OutputTokens,
    RequestGoodputFromSchedule,
    #[strum(serialize = "max_output_tokens_per_s")]
    PeakOutput,
    #[strum(serialize = "max_concurrent_requests")]
    PeakConcurrency,
    Rtfx,
    #[strum(serialize = "total_input_sequences")]
    InputSequences,
    InputSequenceThroughput,
    #[strum(serialize = "total_audio_duration_s")]
    AudioDuration,
    #[strum(serialize = "total_audio_frames")]
    AudioFrames,
    AudioThroughput,
    AchievedRequestRate,
    #[strum(serialize = "total_cached_tokens")]
    CachedTokens,
    CachedShare,
    IdealCachedShare,
    PrefixShare,
    RepeatedPrefixShare,
    #[strum(serialize = "total_sessions")]
    Sessions,
    CompletedSessions,
    MeanTokensPerEvent,
    OutputThroughputPerUser,
    Gpus,
    OutputThroughputPerGpu,
    InputThroughputPerGpu,
    #[strum(serialize = "total_throughput_per_gpu")]
    TokenThroughputPerGpu,
    GpuHourPrice,
    CostPerMillionOutputTokens,
    CostPerMillionInputTokens,
    CostPerMillionTotalTokens,
    GpuWatts,
    JoulesPerOutputToken,
    JoulesPerInputToken,
    JoulesPerTotalToken,
    SpecDecodeAcceptanceRate,
    SpecDecodeAcceptanceLength,
    SpecDecodeNumDrafts,
    SpecDecodeDraftTokens,
    SpecDecodeAcceptedTokens,
}

/// Anything that has a distribution: a [`Metric`], or another time that the result describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Quantity {
    SendLag,
    Connect,
    TlsHandshake,
    TtftFirstPrefix,
    TtftRepeatedPrefix,
    SessionTime,
    SessionActiveTime,
    #[strum(disabled)]
    Metric(Metric),
}

/// One number that a result can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    /// A statistic of a metric, such as `ttft.p99`.
    Of(Metric, Statistic),
    /// A figure of the whole run, such as `output_throughput`.
    Total(Total),
    /// A metric's standard deviation, or any descriptor of another quantity. No samples are kept for it.
    Spread(Quantity, Descriptor),
}

impl Quantity {
    fn named(name: &str) -> Option<Self> {
        Metric::named(name).map(Self::Metric).or_else(|| name.parse().ok())
    }

    fn name(self) -> &'static str {
        if let Self::Metric(metric) = self { metric.key() } else { self.into() }
    }

    pub fn unit(self) -> Unit {
        if let Self::Metric(metric) = self { metric.unit() } else { Unit::Millis }
    }
}

impl Statistic {
    /// The percentile that this statistic is, or `None` for the mean.
    pub fn percent(self) -> Option<f64> {
        match self {
            Self::Mean => None,
            Self::Median => Some(50.0),
            Self::Percentile(percent) => Some(percent),
        }
    }

    /// Parses `mean`, `median`, or a percentile such as `p99.9`.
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

impl Figure {
    pub fn new(quantity: Quantity, descriptor: Descriptor) -> Self {
        match (quantity, descriptor) {
            (Quantity::Metric(metric), Descriptor::Of(statistic)) => Self::Of(metric, statistic),
            _ => Self::Spread(quantity, descriptor),
        }
    }

    /// Parses a name such as `ttft.p99`, or a key of the result such as `p99_ttft_ms` or
    /// `output_throughput`. A key may leave out its unit, but not name another.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase();
        let of = |quantity, descriptor| {
            let descriptor = match descriptor {
                "std" => Descriptor::Deviation,
                statistic => Descriptor::Of(Statistic::named(statistic)?),
            };
            Some(Self::new(quantity, descriptor))
        };
        let dotted = || {
            name.split_once('.').and_then(|(it, descriptor)| of(Quantity::named(it)?, descriptor))
        };
        let keyed = || {
            let (descriptor, rest) = name.split_once('_')?;
            let with_unit = || {
                let (name, ending) = rest.split_at(rest.rfind('_')?);
                Quantity::named(name).filter(|quantity| quantity.unit().key_ending() == ending)
            };
            of(Quantity::named(rest).or_else(with_unit)?, descriptor)
        };
        name.parse().ok().map(Self::Total).or_else(dotted).or_else(keyed)
    }

    /// The distribution that the figure describes and which number of it, or `None` for a total.
    pub fn parts(self) -> Option<(Quantity, Descriptor)> {
        match self {
            Self::Of(metric, statistic) => {
                Some((Quantity::Metric(metric), Descriptor::Of(statistic)))
            }
            Self::Spread(quantity, descriptor) => Some((quantity, descriptor)),
            Self::Total(_) => None,
        }
    }

    pub fn metric(self) -> Option<Metric> {
        if let (Quantity::Metric(metric), _) = self.parts()? { Some(metric) } else { None }
    }

    /// The figure's key in a result, such as `p99_ttft_ms`.
    pub fn key(self) -> String {
        match self.parts() {
            Some((quantity, descriptor)) => {
                format!("{descriptor}_{}{}", quantity.name(), quantity.unit().key_ending())
            }
            None => self.to_string(),
        }
    }

    /// The figure's unit, if it is a time.
    pub fn time_unit(self) -> Option<Unit> {
        let unit = match self {
            Self::Total(Total::Duration | Total::AudioDuration) => Unit::Seconds,
            _ => self.parts()?.0.unit(),
        };
        Some(unit).filter(|unit| matches!(unit, Unit::Millis | Unit::Seconds))
    }

    /// Whether the figure's values are whole numbers.
    pub fn is_count(self) -> bool {
        use Total::*;
        matches!(
            self,
            Self::Total(
                Completed
                    | Failed
                    | Gpus
                    | Sessions
                    | CompletedSessions
                    | InputTokens
                    | OutputTokens
                    | CachedTokens
                    | PeakConcurrency
                    | InputSequences
                    | AudioFrames
                    | SpecDecodeNumDrafts
                    | SpecDecodeDraftTokens
                    | SpecDecodeAcceptedTokens
            )
        )
    }

    /// Whether the figure relates tokens to users, GPUs, money or energy.
    pub fn is_of_cost(self) -> bool {
        let costs = Total::OutputThroughputPerUser..=Total::JoulesPerTotalToken;
        matches!(self, Self::Total(total) if costs.contains(&total))
    }

    /// The counterpart of this figure that includes the wait before sending, if there is one.
    pub fn counted_from_schedule(self) -> Option<Self> {
        Some(match self {
            Self::Of(Metric::Ttft, statistic) => Self::Of(Metric::TtftFromSchedule, statistic),
            Self::Of(Metric::E2el, statistic) => Self::Of(Metric::E2elFromSchedule, statistic),
            Self::Total(Total::RequestGoodput) => Self::Total(Total::RequestGoodputFromSchedule),
            _ => return None,
        })
    }

    pub fn is_better_when_higher(self) -> bool {
        use Total::*;
        match self {
            Self::Of(metric, _) => metric == Metric::DecodeSpeed,
            Self::Total(total) => !matches!(
                total,
                Failed
                    | Duration
                    | Gpus
                    | GpuHourPrice
                    | CostPerMillionOutputTokens
                    | CostPerMillionInputTokens
                    | CostPerMillionTotalTokens
                    | GpuWatts
                    | JoulesPerOutputToken
                    | JoulesPerInputToken
                    | JoulesPerTotalToken
            ),
            Self::Spread(..) => false,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(metric, statistic) => write!(f, "{}.{statistic}", metric.key()),
            Self::Spread(quantity, descriptor) => write!(f, "{}.{descriptor}", quantity.name()),
            Self::Total(total) => total.fmt(f),
        }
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

    #[test]
    fn a_key_with_another_unit_names_nothing() {
        for key in [
            "mean_ttft_s",
            "p99_e2el_us",
            "std_send_lag_s",
            "mean_audio_duration_ms",
            "mean_decode_speed_ms",
            "mean_audio_rtf_s",
            "mean_ttft_s_ms",
            "mean_ttft_ms_ms",
            "duration_ms",
        ] {
            assert_eq!(Figure::named(key), None, "{key}");
        }
        assert_eq!(Figure::named("mean_ttft"), Some(Figure::Of(Metric::Ttft, Statistic::Mean)));
    }
}
