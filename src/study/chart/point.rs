//! One configuration at one load, and whether it keeps the limits.

use crate::formats::StoredPoint;
use crate::metrics::{cost_figures, speed_per_user};
use crate::model::{Figure, GoodputLimits, Hardware, Metric, Nanos, RunResult, Statistic, Total};
use crate::study::Setting;

pub(super) const RATE: &str = "request-rate";
/// The percentage of requests that must succeed, and keep each limit.
const ATTAINMENT: f64 = 99.0;

pub struct Point {
    pub result: RunResult,
    pub hardware: Hardware,
    /// The 95% interval of the output throughput.
    pub interval: Option<[f64; 2]>,
    lengths: Vec<Setting>,
}

/// Of several limits the last in this order holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Fit {
    Met,
    Unknown,
    Missed,
}

impl Point {
    /// `given` goes before what the file says.
    pub fn new(
        StoredPoint { mut result, lengths, interval }: StoredPoint,
        given: Hardware,
    ) -> Self {
        let gpus = result.total(Total::Gpus).map(|count| count as u32).filter(|count| *count > 0);
        let hardware = given.or(Hardware { gpus, hour_price: result.total(Total::GpuHourPrice) });
        let [output, all] =
            [Total::OutputThroughput, Total::TokenThroughput].map(|it| result.total(it));
        let speed =
            result.figure(Figure::Of(Metric::Tpot, Statistic::Median)).and_then(speed_per_user);
        let mut derived = cost_figures(
            hardware,
            [output, all.zip(output).map(|(all, output)| all - output), all],
        );
        derived.push((Figure::Total(Total::OutputThroughputPerUser), speed));
        result.summary.figures.retain(|(own, _)| derived.iter().all(|(new, _)| new != own));
        result.summary.figures.extend(derived);
        Self { result, hardware, interval, lengths }
    }

    pub fn concurrency(&self) -> Option<f64> {
        self.result.facts.max_concurrency.map(|limit| limit as f64)
    }

    pub fn rate(&self) -> Option<f64> {
        self.result.facts.pace.rate().map(|rate| rate.0)
    }

    /// No limit is the highest load.
    pub(super) fn load_order(&self) -> [f64; 2] {
        [self.concurrency(), self.rate()].map(|load| load.unwrap_or(f64::INFINITY))
    }

    /// How many times the load of `lower` it has.
    pub(super) fn load_over(&self, lower: &Self) -> f64 {
        let pairs = self.load_order().into_iter().zip(lower.load_order());
        pairs.filter(|(own, lower)| own > lower).map(|(own, lower)| own / lower).product()
    }

    /// All but the concurrency.
    pub(super) fn settings(&self) -> Vec<Setting> {
        let rate = self.rate().map(|rate| (RATE.to_owned(), rate.to_string()));
        let gpus = self.hardware.gpus.map(|gpus| ("gpus".to_owned(), gpus.to_string()));
        self.lengths.iter().cloned().chain(rate).chain(gpus).collect()
    }

    pub fn throughput(&self) -> f64 {
        self.result.total(Total::OutputThroughput).unwrap_or_default()
    }

    /// Its speed per user, and its throughput over `divisor`.
    pub fn place(&self, divisor: f64) -> Option<(f64, f64)> {
        Some((self.result.total(Total::OutputThroughputPerUser)?, self.throughput() / divisor))
    }

    pub fn is_failing(&self) -> bool {
        self.result.counts().failed > 0 || !self.result.has_success() || self.result.is_partial()
    }

    /// Counted from the schedule, if there is one.
    pub fn latency(&self, metric: Metric, statistic: Statistic) -> Option<f64> {
        let figure = Figure::Of(metric, statistic);
        figure
            .counted_from_schedule()
            .and_then(|it| self.result.figure(it))
            .or(self.result.figure(figure))
    }

    pub fn fit(&self, limits: GoodputLimits) -> Fit {
        let by_percentiles =
            limits.all().filter_map(|(metric, limit)| Some(self.fit_of(metric, limit?, limits)));
        let (result, served) = (&self.result, self.percent_served());
        match by_percentiles.chain((served < ATTAINMENT).then_some(Fit::Missed)).max() {
            Some(Fit::Missed) if result.is_client_limited() => Fit::Unknown,
            Some(Fit::Met) if result.is_partial() || self.throughput() <= 0.0 => Fit::Unknown,
            fit => fit.unwrap_or(Fit::Met),
        }
    }

    fn percent_served(&self) -> f64 {
        let [completed, failed] =
            [self.result.counts().completed, self.result.counts().failed].map(|it| it as f64);
        100.0 * completed / (completed + failed).max(1.0)
    }

    fn fit_of(&self, metric: Metric, limit: Nanos, all: GoodputLimits) -> Fit {
        let percents = self.result.figures().filter_map(|(figure, _)| match figure {
            Figure::Of(own, statistic) if own == metric => {
                Some((statistic.percent()?, self.latency(metric, statistic)?))
            }
            _ => None,
        });
        // A percentile of all gaps cannot show that no request had a long one.
        let shown = percents.filter_map(|(percent, value)| match value <= limit.as_millis_f64() {
            true => (percent >= ATTAINMENT && metric != Metric::Itl).then_some(Fit::Met),
            false => (percent <= ATTAINMENT).then_some(Fit::Missed),
        });
        shown.max().or_else(|| self.fit_by_goodput(metric, limit, all)).unwrap_or(Fit::Unknown)
    }

    /// By the limits that the run itself was given.
    fn fit_by_goodput(&self, metric: Metric, limit: Nanos, all: GoodputLimits) -> Option<Fit> {
        let (result, own) = (&self.result, self.result.facts.selection.goodput?);
        let good =
            result.total(Total::RequestGoodputFromSchedule).filter(|_| self.rate().is_some());
        let share = good.or(result.total(Total::RequestGoodput))?
            / result.total(Total::RequestThroughput)?;
        match share * self.percent_served() >= ATTAINMENT - 1e-6 {
            true => own
                .all()
                .any(|(it, own)| it == metric && own.is_some_and(|own| own <= limit))
                .then_some(Fit::Met),
            false => (own.loosest(all) == own).then_some(Fit::Missed),
        }
    }
}
