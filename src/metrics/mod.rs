//! The aggregator, and every formula. Only successful requests enter a figure.

mod aggregator;
mod audio;
mod audit;
mod confidence;
mod counts;
mod course;
mod cross_check;
mod distribution;
mod doubt;
mod extras;
mod figures;
mod gaps;
mod groups;
mod metric;
mod named;
mod output;
#[cfg(test)]
mod reply_tests;
mod rows;
mod samples;
mod server;
mod steady;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;

pub use aggregator::{Aggregator, Both, Observer, Setting};
pub use audio::{AudioFigures, PcmFormat, Sound};
pub use audit::{Audit, Cause, Clock};
pub use confidence::{Estimate, NORMAL_99};
pub use counts::Counts;
pub use course::{Moment, RequestSpan};
pub use cross_check::{CrossCheck, Discord};
pub use distribution::Distribution;
pub use doubt::Scope;
pub use figures::Figures;
pub use gaps::gaps;
pub use groups::{Group, GroupKey};
pub use metric::{Metric, Unit};
pub use named::{Aspect, Assertion, Figure, Relation, Statistic, Total};
pub use output::CountSource;
pub use samples::{Samples, Tail, percent_of_nines};
pub use server::{Gauge, ServerFigures, ServerWatch, Speculation};
pub use steady::Steady;
pub use summary::Summary;

use crate::units::Nanos;

/// What a reply must hold to succeed, beyond what its dialect demands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modalities {
    pub text: bool,
    pub audio: bool,
}

/// The limits that a request must meet to count towards goodput.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct GoodputLimits {
    #[serde(rename = "ttft_ns")]
    pub ttft: Option<Nanos>,
    #[serde(rename = "tpot_ns")]
    pub tpot: Option<Nanos>,
    #[serde(rename = "e2el_ns")]
    pub e2el: Option<Nanos>,
}

impl GoodputLimits {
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
    /// They belong to a command, and so are not kept with the records.
    #[serde(skip)]
    pub assertions: Vec<Assertion>,
}

impl Selection {
    /// Makes sure that the result will hold `figure`.
    pub fn include(&mut self, figure: Figure) {
        let (metric, aspect) = match figure {
            Figure::Of(metric, statistic) => (Some(metric), Aspect::Of(statistic)),
            Figure::Spread(name, aspect) => (Metric::named(name), aspect),
            Figure::Total(_) | Figure::Plain(_) => return,
        };
        self.metrics.extend(metric.filter(|metric| !self.metrics.contains(metric)));
        if let Aspect::Of(Statistic::Percentile(percent)) = aspect
            && !self.percentiles.contains(&percent)
        {
            self.percentiles.push(percent);
        }
    }
}
