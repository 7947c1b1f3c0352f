//! Which figures a run reports, and the limits that it is held to.

use super::figure::{Aspect, Figure, Statistic};
use super::limits::Assertion;
use super::metric::Metric;
use super::server::Hardware;
use crate::record::Nanos;

/// The limits that a request must meet to count towards goodput.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct GoodputLimits {
    #[serde(rename = "ttft_ns")]
    pub ttft: Option<Nanos>,
    #[serde(rename = "tpot_ns")]
    pub tpot: Option<Nanos>,
    #[serde(rename = "e2el_ns")]
    pub e2el: Option<Nanos>,
    /// On its longest gap.
    #[serde(rename = "itl_ns")]
    pub itl: Option<Nanos>,
}

impl GoodputLimits {
    pub const METRICS: [Metric; 4] = [Metric::Ttft, Metric::Tpot, Metric::E2el, Metric::Itl];

    /// The last of a metric's limits holds. Absent if there are none.
    pub fn of(given: &[(Metric, Nanos)]) -> Option<Self> {
        let limit = |wanted| given.iter().rfind(|(metric, _)| *metric == wanted).map(|it| it.1);
        let [ttft, tpot, e2el, itl] = Self::METRICS.map(limit);
        (!given.is_empty()).then_some(Self { ttft, tpot, e2el, itl })
    }

    pub fn all(self) -> impl Iterator<Item = (Metric, Option<Nanos>)> {
        Self::METRICS.into_iter().zip([self.ttft, self.tpot, self.e2el, self.itl])
    }

    /// What every request that meets either meets.
    pub fn loosest(self, other: Self) -> Self {
        let looser = |own: Option<Nanos>, other: Option<Nanos>| Some(own?.max(other?));
        let (ttft, tpot) = (looser(self.ttft, other.ttft), looser(self.tpot, other.tpot));
        Self { ttft, tpot, e2el: looser(self.e2el, other.e2el), itl: looser(self.itl, other.itl) }
    }

    /// The least of the limits that a queue counts against.
    pub fn tightest_wait(&self) -> Option<Nanos> {
        self.ttft.into_iter().chain(self.e2el).min()
    }
}

/// Which figures the user asked for.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Selection {
    pub metrics: Vec<Metric>,
    /// Other tools' names that were used for some of them, under which the result repeats them.
    pub aliases: Vec<(String, Metric)>,
    pub percentiles: Vec<f64>,
    pub goodput: Option<GoodputLimits>,
    pub hardware: Hardware,
    /// They belong to a command, and so are not kept with the records.
    #[serde(skip)]
    pub assertions: Vec<Assertion>,
}

impl Selection {
    /// Makes sure that the result will hold `figure`.
    pub fn include(&mut self, figure: Figure) {
        let Some((_, aspect)) = figure.parts() else { return };
        self.metrics.extend(figure.metric().filter(|metric| !self.metrics.contains(metric)));
        if let Aspect::Of(Statistic::Percentile(percent)) = aspect
            && !self.percentiles.contains(&percent)
        {
            self.percentiles.push(percent);
        }
    }
}
