//! The start-up score of a fleet's worker: rounds of simultaneous requests, after one warm-up.

mod report;
mod settings;

pub use self::report::findings;
pub use self::settings::RoundsSettings;
use super::{Point, Runner};
use crate::analysis::Measured;
use crate::metrics::{Figure, Total};
use crate::run::config::Config;

#[derive(Default)]
pub struct Rounds(pub Vec<Measured>);

impl Rounds {
    pub fn points<'a>(
        settings: &RoundsSettings,
        base: &'a Config,
    ) -> impl Iterator<Item = Point> + use<'a> {
        let concurrent = settings.concurrent;
        (1..=settings.rounds).map(move |round| {
            let mut spec = base.clone();
            spec.load.num_prompts = Some(concurrent.cast_signed());
            spec.load.max_concurrency = Some(concurrent as usize);
            spec.load.num_warmups =
                Some(if round == 1 { base.load.num_warmups.unwrap_or(1) } else { 0 });
            Point { name: Some(format!("round-{round}")), spec }
        })
    }

    pub fn run<R: Runner>(
        &mut self,
        settings: &RoundsSettings,
        base: &Config,
        runner: &mut R,
    ) -> Result<(), R::Error> {
        for point in Self::points(settings, base) {
            self.0.push(runner.measure(&point, &mut ())?);
        }
        Ok(())
    }

    /// Each round's output tokens per second. Only successful requests add any.
    pub fn scores(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|round| {
            round.result.figure(Figure::Total(Total::OutputThroughput)).unwrap_or_default()
        })
    }

    pub fn mean(&self) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.scores().sum::<f64>() / self.0.len() as f64)
    }

    pub fn best(&self) -> Option<f64> {
        self.scores().reduce(f64::max)
    }
}
