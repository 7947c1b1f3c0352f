//! The highest request rate at which the simulated server keeps the limits.

use super::PredictError;
use super::predictor::Predictor;
use super::reach::Beyond;
use super::simulation::Traffic;
use crate::metrics::{Estimate, Figure, GoodputLimits, Statistic, Total};
use crate::record::Nanos;
use crate::run::Turn;

/// The share of the requests that must keep the limits, as in `capacity`.
const ATTAINMENT: f64 = 0.99;
/// The search covers rates down to the highest that the server can keep up, divided by this.
const RANGE: f64 = 1000.0;
/// These bisections narrow that range to under 1%.
const BISECTIONS: usize = 10;

pub struct Capacity {
    /// Samples per second. It is zero if no rate keeps the limits.
    pub rate: Estimate,
    pub beyond: Option<Beyond>,
}

/// A workload whose rate is still open.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub samples: &'a [Vec<Turn>],
    pub concurrency: Option<usize>,
    /// When each sample of a trial would be due at a rate of one a second.
    pub due_times: &'a [Nanos],
    pub limits: GoodputLimits,
}

impl Search<'_> {
    /// The ends of the interval assume that every latency, and the throughput, err as far as they may.
    pub fn run(self, predictor: &Predictor) -> Result<Capacity, PredictError> {
        let highest = predictor.highest_rate(self.samples, self.concurrency).min(1e6);
        let errors = &predictor.fit.errors;
        // `sign` is 1 to assume the worst, and -1 to assume the best.
        let search = |sign: i32| {
            let factor = |metric| errors.factor(Figure::Of(metric, Statistic::Median)).powi(sign);
            let (mut kept, mut missed, mut found) = (highest / RANGE, highest, (0.0, None));
            for _ in 0..BISECTIONS {
                let rate = (kept * missed).sqrt();
                let due_times =
                    Vec::from_iter(self.due_times.iter().map(|due| due.times(rate.recip())));
                let (count, concurrency) = (Some(due_times.len() as u64), self.concurrency);
                let traffic = Traffic {
                    samples: self.samples,
                    count,
                    due_times: &due_times,
                    concurrency,
                    ..Traffic::default()
                };
                let trial = predictor.predict(traffic, || highest)?;
                let good =
                    trial.run.requests.iter().filter(|it| it.keeps(self.limits, factor)).count();
                if good as f64 >= ATTAINMENT * trial.run.requests.len() as f64 {
                    (kept, found) = (rate, (rate, trial.beyond));
                } else {
                    missed = rate;
                }
            }
            let speed = errors.factor(Figure::Total(Total::OutputThroughput)).powi(-sign);
            Ok::<_, PredictError>((found.0 * speed, found.1))
        };
        let ((value, beyond), (low, _), (high, _)) = (search(0)?, search(1)?, search(-1)?);
        Ok(Capacity {
            rate: Estimate { value, low: low.min(value), high: high.max(value) },
            beyond,
        })
    }
}
