//! The rows of a prediction's tables and of its JSON.

use serde::Serialize;
use serde_json::Value;

use crate::analysis::Setting;
use crate::analysis::predict::capacity::Capacity;
use crate::analysis::predict::reach::Beyond;
use crate::analysis::predict::{Prediction, Predictor};
use crate::analysis::rows::{FigureValue, FigureValues};
use crate::metrics::{
    Estimate, Figure, Hardware, Metric, RunResult, Statistic, Total, cost_figures,
};
use crate::record::Given;
use crate::run::plan::Plan;

pub const THROUGHPUT: Figure = Figure::Total(Total::OutputThroughput);
/// The figures of the tables.
pub const MAIN_FIGURES: [Figure; 5] = [
    THROUGHPUT,
    Figure::Of(Metric::Ttft, Statistic::Median),
    Figure::Of(Metric::Ttft, Statistic::Percentile(99.0)),
    Figure::Of(Metric::Tpot, Statistic::Median),
    Figure::Of(Metric::E2el, Statistic::Mean),
];

/// One predicted run.
#[derive(Serialize)]
pub struct PointRow {
    pub max_concurrency: Option<usize>,
    pub request_rate: Option<f64>,
    /// The settings besides the load that were given as lists, under keys such as `input_len`.
    #[serde(flatten)]
    keys: Given,
    #[serde(skip)]
    pub workload: Vec<Setting>,
    /// It is always true, so that no row can be taken for a measurement.
    predicted: bool,
    pub extrapolated: bool,
    pub extrapolated_to: Option<Beyond>,
    pub falls_behind: bool,
    /// The share of the requests that keep the `--goodput` limits.
    pub good_share: Option<f64>,
    #[serde(flatten)]
    figures: FigureValues,
}

impl PointRow {
    pub fn new(
        predictor: &Predictor,
        prediction: &Prediction,
        plan: &Plan,
        workload: Vec<Setting>,
    ) -> Self {
        use Total::{Duration, OutputThroughput, RequestThroughput, TokenThroughput};
        let (requests, selection) = (&prediction.run.requests, &plan.selection);
        let mut metrics = vec![Metric::Ttft, Metric::Tpot, Metric::Itl, Metric::E2el];
        if plan.load.pace.is_scheduled() {
            metrics.extend([Metric::TtftFromSchedule, Metric::E2elFromSchedule]);
        }
        let percents =
            selection.percentiles.iter().copied().chain([99.0]).map(Statistic::Percentile);
        let statistics =
            Vec::from_iter([Statistic::Mean, Statistic::Median].into_iter().chain(percents));
        let latencies =
            metrics.iter().flat_map(|metric| statistics.iter().map(|it| Figure::Of(*metric, *it)));
        let totals =
            [Duration, RequestThroughput, OutputThroughput, TokenThroughput].map(Figure::Total);
        let mut figures = FigureValues::default();
        figures
            .set(Figure::Total(Total::Completed), Some(FigureValue::Count(requests.len() as u64)));
        for figure in totals.into_iter().chain(latencies) {
            figures.set(
                figure,
                predictor.estimate(prediction, figure).map(|it| FigureValue::Mean(it.value, it)),
            );
        }
        let [output, all] =
            [OutputThroughput, TokenThroughput].map(|it| prediction.run.figure(Figure::Total(it)));
        let input = all.zip(output).map(|(all, output)| all - output);
        for (figure, value) in cost_figures(selection.hardware, [output, input, all]) {
            figures.set(figure, value.map(FigureValue::Amount));
        }
        let good = selection
            .goodput
            .map(|limits| requests.iter().filter(|it| it.keeps(limits, |_| 1.0)).count());
        Self {
            max_concurrency: plan.load.max_concurrency,
            request_rate: plan.load.pace.rate().map(|rate| rate.0),
            keys: as_keys(&workload),
            workload,
            predicted: true,
            extrapolated: prediction.beyond.is_some(),
            extrapolated_to: prediction.beyond,
            falls_behind: prediction.falls_behind,
            good_share: good.map(|good| good as f64 / requests.len().max(1) as f64),
            figures,
        }
    }

    pub fn estimate(&self, figure: Figure) -> Option<Estimate> {
        if let FigureValue::Mean(_, estimate) = self.figures.get(figure)? {
            Some(estimate)
        } else {
            None
        }
    }

    /// The throughput for its latency. The knee of a sweep has the most.
    pub fn power(&self) -> Option<f64> {
        let e2el = Figure::Of(Metric::E2el, Statistic::Mean);
        let latency =
            e2el.counted_from_schedule().and_then(|it| self.estimate(it)).or(self.estimate(e2el))?;
        Some(self.estimate(THROUGHPUT)?.value / latency.value)
    }
}

fn as_keys(settings: &[Setting]) -> Given {
    let value = |text: &String| serde_json::from_str(text).unwrap_or(Value::from(&**text));
    settings.iter().map(|(flag, text)| (flag.replace('-', "_"), value(text))).collect()
}

/// The capacity of one replica for one workload, and the fleet for a target rate.
#[derive(Serialize)]
pub struct CapacityRow {
    #[serde(flatten)]
    keys: Given,
    #[serde(skip)]
    pub workload: Vec<Setting>,
    pub capacity: f64,
    pub capacity_low: f64,
    pub capacity_high: f64,
    pub extrapolated: bool,
    /// The replicas that the capacity needs, and those that its low end needs.
    pub replicas: Option<u64>,
    pub replicas_high: Option<u64>,
    pub cost_per_hour: Option<f64>,
}

impl CapacityRow {
    pub fn new(
        found: &Capacity,
        workload: Vec<Setting>,
        target_rate: Option<f64>,
        hardware: Hardware,
    ) -> Self {
        let replicas = |rate: f64| {
            target_rate.filter(|_| rate > 0.0).map(|target| (target / rate).ceil() as u64)
        };
        let price =
            hardware.gpus.zip(hardware.hour_price).map(|(gpus, price)| f64::from(gpus) * price);
        Self {
            keys: as_keys(&workload),
            workload,
            capacity: found.rate.value,
            capacity_low: found.rate.low,
            capacity_high: found.rate.high,
            extrapolated: found.beyond.is_some(),
            replicas: replicas(found.rate.value),
            replicas_high: replicas(found.rate.low),
            cost_per_hour: replicas(found.rate.value)
                .zip(price)
                .map(|(count, price)| count as f64 * price),
        }
    }
}

/// A predicted run beside the same run as it was then measured.
#[derive(Serialize)]
pub struct Verification {
    pub flags: String,
    pub figures: Vec<VerifiedFigure>,
    #[serde(skip)]
    pub run: RunResult,
}

#[derive(Serialize)]
pub struct VerifiedFigure {
    figure: String,
    #[serde(skip)]
    pub of: Figure,
    pub predicted: f64,
    pub predicted_low: f64,
    pub predicted_high: f64,
    pub measured: f64,
}

impl Verification {
    pub fn new(flags: String, predicted: &PointRow, run: RunResult) -> Self {
        let row = |of: Figure| {
            let Estimate { value: predicted, low: predicted_low, high: predicted_high } =
                predicted.estimate(of)?;
            Some(VerifiedFigure {
                figure: of.key(),
                of,
                predicted,
                predicted_low,
                predicted_high,
                measured: run.figure(of)?,
            })
        };
        Self { flags, figures: MAIN_FIGURES.into_iter().filter_map(row).collect(), run }
    }
}

impl VerifiedFigure {
    pub fn is_within_interval(&self) -> bool {
        (self.predicted_low..=self.predicted_high).contains(&self.measured)
    }
}
