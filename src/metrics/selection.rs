//! Which figures a run reports, and the limits that it is held to.

use super::cost::Hardware;
use super::figure::{Descriptor, Figure, Statistic};
use super::limits::{Assertion, GoodputLimits};
use super::metric::Metric;

/// Which figures the user asked for.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Selection {
    pub metrics: Vec<Metric>,
    /// Other tools' names that the user gave for some metrics. The result repeats those metrics
    /// under these names.
    pub aliases: Vec<(String, Metric)>,
    pub percentiles: Vec<f64>,
    pub goodput: Option<GoodputLimits>,
    pub hardware: Hardware,
    /// The limits of `--assert`. They belong to one command, so record files do not keep them.
    #[serde(skip)]
    pub assertions: Vec<Assertion>,
}

impl Selection {
    /// Makes sure that the result will hold `figure`.
    pub fn include(&mut self, figure: Figure) {
        let Some((_, descriptor)) = figure.parts() else { return };
        self.metrics.extend(figure.metric().filter(|metric| !self.metrics.contains(metric)));
        if let Descriptor::Of(Statistic::Percentile(percent)) = descriptor
            && !self.percentiles.contains(&percent)
        {
            self.percentiles.push(percent);
        }
    }
}
