//! A fitted model, and its predictions of single runs.

use std::path::PathBuf;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::cached_prompts::were_prompts_cached;
use super::error::PredictError;
use super::fit::Fit;
use super::observed::{Load, Observed};
use super::reach::{Beyond, Reach};
use super::simulation::{Simulated, Traffic, simulate};
use crate::metrics::{Estimate, Figure, RunResult, Total};
use crate::record::Nanos;
use crate::run::Turn;

/// The time in which a client refills a slot, if no closed loop has shown it.
const USUAL_REFILL: Nanos = Nanos::from_micros(200);
/// The highest rate is found in a closed loop of this many waves, and of at most this concurrency.
const SATURATION: (usize, usize) = (5, 1024);
/// A workload depends on the prefix cache if it repeats this share of its input.
const NOTABLY_REPEATED: f64 = 0.1;

pub struct Predictor {
    pub(super) fit: Fit,
    pub(super) reach: Reach,
    refill: Nanos,
    /// The measured requests in a random but fixed order, for predictions without lengths of their own.
    pub own_samples: Vec<Vec<Turn>>,
    /// Whether the measured prompts seem to have been cached, so that the cost of new ones is unknown.
    pub had_cached_prompts: bool,
    /// The run of each file.
    pub runs: Vec<RunResult>,
}

/// What one run is expected to give.
pub struct Prediction {
    pub(super) run: Simulated,
    /// The run simulated again with all costs raised, and then lowered, by the throughput's margin of
    /// error. It is empty for a closed loop.
    variants: Vec<Simulated>,
    pub beyond: Option<Beyond>,
    /// Whether requests come faster than the server can ever serve them.
    pub falls_behind: bool,
}

impl Predictor {
    /// Each path is a record file or a detailed result of the same server.
    pub fn read(paths: &[PathBuf]) -> Result<Self, PredictError> {
        Self::of(Observed::read(paths)?)
    }

    pub(super) fn of(observed: Observed) -> Result<Self, PredictError> {
        let (fit, reach) = (Fit::of(&observed.loads)?, Reach::of(&observed));
        let refill = observed.loads.iter().filter_map(Load::refill).min().unwrap_or(USUAL_REFILL);
        let mut own_samples = Vec::from_iter(observed.requests().map(|it| vec![it.turn()]));
        own_samples.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(0));
        let had_cached_prompts = were_prompts_cached(&observed, &fit.model.costs);
        let refill = refill.max(Nanos(1));
        Ok(Self { fit, reach, refill, own_samples, had_cached_prompts, runs: observed.runs })
    }

    pub fn largest_batch(&self) -> usize {
        self.reach.largest_batch
    }

    /// `highest_rate` is that of [`Self::highest_rate`] for the same samples and concurrency.
    pub fn predict(
        &self,
        traffic: Traffic<'_>,
        highest_rate: impl FnOnce() -> f64,
    ) -> Result<Prediction, PredictError> {
        let run = self.simulate(traffic).ok_or(PredictError::TooLong)?;
        let turns = || traffic.samples.iter().flatten();
        let repeated: f64 = turns().map(|it| it.repeated.as_f64()).sum();
        let needs_cache =
            repeated > NOTABLY_REPEATED * turns().map(|it| it.lengths.input.as_f64()).sum::<f64>();
        let is_cache_unknown = needs_cache && self.fit.model.policy.has_prefix_cache.is_none();
        let beyond =
            self.reach.exceeded_by(&run).or(is_cache_unknown.then_some(Beyond::RepeatedPrefixes));
        let offered =
            traffic.due_times.last().and_then(|last| last.rate_of(traffic.due_times.len() as f64));
        Ok(Prediction {
            run,
            variants: Vec::new(),
            beyond,
            falls_behind: offered.is_some_and(|rate| rate > highest_rate()),
        })
    }

    /// Widens the intervals of a run with a schedule. Near the capacity, a server that is a little slower
    /// has far longer waits.
    #[must_use]
    pub fn with_variants(&self, prediction: Prediction, traffic: Traffic<'_>) -> Prediction {
        let factor = self.fit.errors.factor(Figure::Total(Total::OutputThroughput));
        let factors =
            [factor, factor.recip()].into_iter().filter(|_| !traffic.due_times.is_empty());
        let traffic = Traffic { refill: self.refill, ..traffic };
        let variants =
            factors.filter_map(|factor| simulate(&self.fit.model.slowed(factor), traffic));
        Prediction { variants: variants.collect(), ..prediction }
    }

    fn simulate(&self, traffic: Traffic<'_>) -> Option<Simulated> {
        simulate(&self.fit.model, Traffic { refill: self.refill, ..traffic })
    }

    /// The most samples a second that the server can keep up, with at most `concurrency` at once.
    pub fn highest_rate(&self, samples: &[Vec<Turn>], concurrency: Option<usize>) -> f64 {
        let turns =
            samples.iter().map(Vec::len).sum::<usize>() as f64 / samples.len().max(1) as f64;
        let (waves, most) = SATURATION;
        let slots = concurrency.unwrap_or(most).min(most);
        let count = Some((slots * waves).max(samples.len().min(most)) as u64);
        let Some(run) = self.simulate(Traffic {
            samples,
            count,
            concurrency: Some(slots),
            ..Traffic::default()
        }) else {
            return f64::INFINITY;
        };
        // By Little's law, on the requests that ran while the loop was full.
        let settled =
            &run.requests[run.requests.len() / waves..run.requests.len() * (waves - 1) / waves];
        let span =
            settled.first().zip(settled.last()).map(|(first, last)| last.start - first.start);
        let by_starts = span.and_then(|span| span.rate_of(settled.len() as f64 / turns));
        let time: Nanos = settled.iter().map(|it| it.last - it.start + self.refill).sum();
        let by_times = time.rate_of((slots * settled.len()) as f64);
        if turns > 1.0 { by_starts } else { by_times }.unwrap_or(f64::INFINITY)
    }

    /// The figure with its interval. An extrapolation gets twice the margin.
    pub fn estimate(&self, prediction: &Prediction, figure: Figure) -> Option<Estimate> {
        let value = prediction.run.figure(figure)?;
        let factor =
            self.fit.errors.factor(figure).powi(1 + i32::from(prediction.beyond.is_some()));
        let variants = || prediction.variants.iter().filter_map(|run| run.figure(figure));
        Some(Estimate {
            value,
            low: variants().fold(value / factor, f64::min),
            high: variants().fold(value * factor, f64::max),
        })
    }
}
