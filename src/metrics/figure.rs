//! Single figures by name, as in `ttft.p99`, and limits on them.

use std::fmt;

use super::metric::{Metric, Unit};

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Statistic {
    Mean,
    Median,
    #[strum(to_string = "p{0}")]
    Percentile(f64),
}

/// One number about a distribution.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Aspect {
    #[strum(transparent)]
    Of(Statistic),
    #[strum(to_string = "std")]
    Deviation,
}

/// A figure that is no statistic of a distribution.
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

/// Anything that has a distribution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Series {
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    Of(Metric, Statistic),
    Total(Total),
    /// A metric's deviation, or any aspect of another series. It has no samples.
    Spread(Series, Aspect),
}

impl Series {
    fn named(name: &str) -> Option<Self> {
        Metric::named(name).map(Self::Metric).or_else(|| name.parse().ok())
    }

    fn name(self) -> &'static str {
        if let Self::Metric(metric) = self { metric.key() } else { self.into() }
    }

    fn unit(self) -> Unit {
        if let Self::Metric(metric) = self { metric.unit() } else { Unit::Millis }
    }
}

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

impl Figure {
    pub fn new(series: Series, aspect: Aspect) -> Self {
        match (series, aspect) {
            (Series::Metric(metric), Aspect::Of(statistic)) => Self::Of(metric, statistic),
            _ => Self::Spread(series, aspect),
        }
    }

    /// Takes `ttft.p99`, or a key of the result such as `p99_ttft_ms` or `output_throughput`.
    /// A key may leave out its unit, but not name another.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase();
        let of = |series, aspect| {
            let aspect = match aspect {
                "std" => Aspect::Deviation,
                statistic => Aspect::Of(Statistic::named(statistic)?),
            };
            Some(Self::new(series, aspect))
        };
        let dotted =
            || name.split_once('.').and_then(|(it, aspect)| of(Series::named(it)?, aspect));
        let keyed = || {
            let (aspect, rest) = name.split_once('_')?;
            let with_unit = || {
                let (name, ending) = rest.split_at(rest.rfind('_')?);
                Series::named(name).filter(|series| series.unit().key_ending() == ending)
            };
            of(Series::named(rest).or_else(with_unit)?, aspect)
        };
        name.parse().ok().map(Self::Total).or_else(dotted).or_else(keyed)
    }

    /// The distribution that it describes, and in what way.
    pub fn parts(self) -> Option<(Series, Aspect)> {
        match self {
            Self::Of(metric, statistic) => Some((Series::Metric(metric), Aspect::Of(statistic))),
            Self::Spread(series, aspect) => Some((series, aspect)),
            Self::Total(_) => None,
        }
    }

    pub fn metric(self) -> Option<Metric> {
        if let (Series::Metric(metric), _) = self.parts()? { Some(metric) } else { None }
    }

    /// Its key in a result.
    pub fn key(self) -> String {
        match self.parts() {
            Some((series, aspect)) => {
                format!("{aspect}_{}{}", series.name(), series.unit().key_ending())
            }
            None => self.to_string(),
        }
    }

    /// Its unit, if it is a time.
    pub fn time_unit(self) -> Option<Unit> {
        let unit = match self {
            Self::Total(Total::Duration | Total::AudioDuration) => Unit::Seconds,
            _ => self.parts()?.0.unit(),
        };
        Some(unit).filter(|unit| matches!(unit, Unit::Millis | Unit::Seconds))
    }

    /// Whether its values are whole numbers.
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

    /// Whether it sets tokens against users, GPUs, money or energy.
    pub fn is_of_cost(self) -> bool {
        let costs = Total::OutputThroughputPerUser..=Total::JoulesPerTotalToken;
        matches!(self, Self::Total(total) if costs.contains(&total))
    }

    /// The same figure with the wait before sending inside it.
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
            Self::Spread(series, aspect) => write!(f, "{}.{aspect}", series.name()),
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
