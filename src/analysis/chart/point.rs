//! One configuration at one load, and whether it keeps the limits.

use serde::Deserialize;

use crate::analysis::Setting;
use crate::analysis::judge::{Evidence, Ruling, Thresholds, assess_figures};
use crate::analysis::study_file::StoredPoint;
use crate::metrics::{
    Figure, GoodputLimits, Hardware, Metric, RunResult, Statistic, Total, cost_figures,
    speed_per_user,
};

pub struct Point {
    pub result: RunResult,
    pub hardware: Hardware,
    /// The 95% interval of the output throughput.
    pub interval: Option<[f64; 2]>,
    /// Absent if the chart has no limits.
    pub ruling: Option<Ruling>,
    /// The point's file has no evidence on each request, so the ruling rests on its figures.
    pub is_judged_by_figures: bool,
    pub is_of_partial_study: bool,
    /// The settings that tell the point's deployment from the others in its file.
    pub(super) deployment: Vec<Setting>,
    lengths: Vec<Setting>,
}

/// Whether a point keeps the limits. It is all of a [`Ruling`] that the choice needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "snake_case")]
pub enum WithinLimits {
    Met,
    Unknown,
    Missed,
}

impl Point {
    /// The hardware that the user has `given` wins over the hardware that the file names.
    pub fn new(stored: StoredPoint, given: Hardware, limits: Option<GoodputLimits>) -> Self {
        let evidence = Vec::<Evidence>::deserialize(&stored.evidence).unwrap_or_default();
        let ruling = limits.map(|limits| ruling(&stored, &evidence, limits));
        let interval = stored.interval(Figure::Total(Total::OutputThroughput));
        let (mut result, lengths) = (stored.result.without_requests(), stored.lengths);
        let gpus = result.total(Total::Gpus).map(|count| count as u32).filter(|count| *count > 0);
        let hardware = given.or(Hardware { gpus, hour_price: result.total(Total::GpuHourPrice) });
        let [output, all] =
            [Total::OutputThroughput, Total::TokenThroughput].map(|it| result.total(it));
        let speed =
            result.figure(Figure::Of(Metric::Tpot, Statistic::Median)).and_then(speed_per_user);
        let input = all.zip(output).map(|(all, output)| all - output);
        let mut derived = cost_figures(hardware, [output, input, all]);
        derived.push((Figure::Total(Total::OutputThroughputPerUser), speed));
        result.summary.figures.retain(|(own, _)| derived.iter().all(|(new, _)| new != own));
        result.summary.figures.extend(derived);
        Self {
            result,
            hardware,
            interval,
            ruling,
            is_judged_by_figures: evidence.is_empty(),
            is_of_partial_study: stored.is_of_partial_study,
            deployment: Vec::new(),
            lengths,
        }
    }

    pub fn concurrency(&self) -> Option<f64> {
        self.result.facts.max_concurrency.map(|limit| limit as f64)
    }

    pub fn rate(&self) -> Option<f64> {
        self.result.facts.pace.rate().map(|rate| rate.0)
    }

    /// A key that sorts points by load. A missing concurrency or rate is unlimited, and so comes last.
    pub(super) fn load_order(&self) -> [f64; 2] {
        [self.concurrency(), self.rate()].map(|load| load.unwrap_or(f64::INFINITY))
    }

    /// The factor by which this point's load exceeds that of `lower`.
    pub(super) fn load_over(&self, lower: &Self) -> f64 {
        let pairs = self.load_order().into_iter().zip(lower.load_order());
        pairs.filter(|(own, lower)| own > lower).map(|(own, lower)| own / lower).product()
    }

    /// The settings other than the load that can put two points on different lines.
    pub(super) fn settings(&self) -> Vec<Setting> {
        let gpus = self.hardware.gpus.map(|gpus| ("gpus".to_owned(), gpus.to_string()));
        self.deployment.iter().chain(&self.lengths).cloned().chain(gpus).collect()
    }

    pub fn throughput(&self) -> f64 {
        self.result.total(Total::OutputThroughput).unwrap_or_default()
    }

    /// The point's position on the main chart: its speed per user, and its throughput over `divisor`.
    pub fn position(&self, divisor: f64) -> Option<(f64, f64)> {
        Some((self.result.total(Total::OutputThroughputPerUser)?, self.throughput() / divisor))
    }

    pub fn is_failing(&self) -> bool {
        self.result.counts().failed > 0 || !self.result.has_success() || self.result.is_partial()
    }

    /// A latency in milliseconds. It counts from the schedule if the run had one.
    pub fn latency(&self, metric: Metric, statistic: Statistic) -> Option<f64> {
        let figure = Figure::Of(metric, statistic);
        let whole = figure.counted_from_schedule().and_then(|it| self.result.figure(it));
        whole.or(self.result.figure(figure))
    }

    pub fn within_limits(&self) -> WithinLimits {
        match self.ruling {
            Some(Ruling::Met) if self.throughput() > 0.0 => WithinLimits::Met,
            Some(ruling) if ruling.is_overload() => WithinLimits::Missed,
            _ => WithinLimits::Unknown,
        }
    }
}

/// The chart's limits hold for every class, whatever limits the run had.
fn ruling(stored: &StoredPoint, evidence: &[Evidence], limits: GoodputLimits) -> Ruling {
    let earlier = stored.outcome.as_deref().and_then(|outcome| outcome.parse().ok());
    // A capacity search stops a trial at its own limits, and knows when its dataset ran out.
    let is_partial = stored.result.is_partial() || earlier == Some(Ruling::TooFewRows);
    if !evidence.is_empty() {
        let assessments = evidence.iter().map(|repeat| repeat.assess(|_| limits, is_partial));
        return Ruling::of_repeats(
            assessments.map(|assessment| assessment.ruling(Thresholds::USUAL)),
        );
    }
    let known_growth = match earlier {
        Some(ruling) if had_the_same_goal(&stored.result, limits) => return ruling,
        Some(Ruling::TooFewRows) => return Ruling::TooFewRows,
        Some(Ruling::FallsBehind) => Some(f64::INFINITY),
        Some(Ruling::Met) => Some(0.0),
        _ => None,
    };
    assess_figures(stored, limits, known_growth).ruling(Thresholds::USUAL)
}

/// Whether a capacity search judged its trial as the chart would.
fn had_the_same_goal(trial: &RunResult, limits: GoodputLimits) -> bool {
    let spec = trial.facts.spec.as_ref();
    let is_plain =
        spec.is_some_and(|it| !it.contains_key("class") && !it.contains_key("attainment"));
    is_plain && trial.facts.selection.goodput == Some(limits)
}
