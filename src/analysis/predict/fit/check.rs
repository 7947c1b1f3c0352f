//! How wrong a model is on measurements that it was not fitted to.

use crate::analysis::predict::model::Model;
use crate::analysis::predict::observed::Load;
use crate::analysis::predict::simulation::figure_of;
use crate::metrics::{Figure, Metric, Statistic, Total};

/// The figures that are checked. Every other figure takes the error of the one most like it.
pub const CHECKED: [Figure; 5] = [
    Figure::Total(Total::OutputThroughput),
    Figure::Of(Metric::Tpot, Statistic::Median),
    Figure::Of(Metric::Tpot, Statistic::Percentile(99.0)),
    Figure::Of(Metric::Ttft, Statistic::Median),
    Figure::Of(Metric::Ttft, Statistic::Percentile(99.0)),
];
/// A few checks can be right by luck, so no interval is narrower than these shares.
const LEAST_MARGINS: [f64; 5] = [0.04, 0.04, 0.15, 0.15, 0.25];

/// An error within this many times the median one is never left out as an exception.
const NOISE_FACTOR: f64 = 3.0;

/// The errors of each checked figure, as logarithms of predicted over measured.
#[derive(Clone, Debug, Default)]
pub struct Errors([Vec<f64>; 5]);

impl Errors {
    pub fn add(&mut self, model: &Model, load: &Load) {
        let Some([real, simulated]) = load.replay(model) else { return };
        for (figure, errors) in CHECKED.into_iter().zip(&mut self.0) {
            let values = figure_of(&simulated, figure).zip(figure_of(&real, figure));
            errors.extend(
                values.map(|(guess, real)| (guess / real).ln().abs()).filter(|it| it.is_finite()),
            );
            errors.sort_by(f64::total_cmp);
        }
    }

    pub fn checks(&self) -> usize {
        self.0[0].len()
    }

    /// The median error of the `nth` checked figure, as a share.
    pub fn median(&self, nth: usize) -> Option<f64> {
        let errors = &self.0[nth];
        Some(errors.get(errors.len() / 2)?.midpoint(errors[(errors.len() - 1) / 2]).exp_m1())
    }

    pub fn largest(&self, nth: usize) -> Option<f64> {
        self.0[nth].last().map(|error| error.exp_m1())
    }

    /// The largest error, apart from one in every eight checks. The load that alone shows a limit is
    /// always missed without it, although the whole fit knows that limit.
    fn margin(&self, nth: usize) -> f64 {
        let errors = &self.0[nth];
        let large = errors.iter().rev().nth(errors.len() / 8).map_or(0.0, |error| error.exp_m1());
        // On a noisy server, though, a large error is no exception.
        let by_noise =
            self.median(nth).zip(self.largest(nth)).map(|(it, most)| most.min(NOISE_FACTOR * it));
        large.max(by_noise.unwrap_or_default()).max(LEAST_MARGINS[nth])
    }

    /// The factor by which a prediction of `figure` may be too high or too low.
    pub fn factor(&self, figure: Figure) -> f64 {
        let of = |nth: usize| 1.0 + self.margin(nth);
        let Figure::Of(metric, statistic) = figure else { return of(0) };
        let tail = usize::from(statistic.percent().is_some_and(|percent| percent > 75.0));
        match metric {
            Metric::Ttft | Metric::TtftFromSchedule => of(3 + tail),
            Metric::Tpot => of(1 + tail),
            // The longest gaps are steps with prompts, which TTFT checks.
            Metric::Itl => of(1 + tail).max(of(1 + 3 * tail)),
            // E2EL is TTFT and the time of the tokens together, and sets a closed loop's throughput.
            _ => of(1 + tail).max(of(0)).max(of(3 + tail).sqrt()),
        }
    }
}
