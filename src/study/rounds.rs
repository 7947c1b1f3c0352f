//! The start-up score of a fleet's worker: rounds of simultaneous requests, after one warm-up.

use super::{Measured, Point, Runner};
use crate::model::{Figure, Total};

#[derive(Default)]
pub struct Rounds(pub Vec<Measured>);

impl Rounds {
    pub fn run<R: Runner>(
        &mut self,
        rounds: u64,
        concurrent: u64,
        warmups: u64,
        runner: &mut R,
    ) -> Result<(), R::Error> {
        for round in 1..=rounds {
            let warmups = if round == 1 { warmups } else { 0 };
            let settings = [
                ("num-prompts", concurrent),
                ("max-concurrency", concurrent),
                ("num-warmups", warmups),
            ];
            let point = Point::new(
                Some(format!("round-{round}")),
                &settings.map(|(flag, count)| (flag, count.to_string())),
            );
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
