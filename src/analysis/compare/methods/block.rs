//! The figures of one block of `ab`, without the ramps at its start and its end.
//!
//! A block is short, so its opening burst and its draining are much of it. They would favour a side
//! that is good at bursts, or at small batches. Latencies are therefore taken only from the requests
//! in between, which are the same on both sides, and throughputs are those of a full load.

use crate::analysis::compare::side::{mean, value_in};
use crate::metrics::{Figure, Metric, Row, RunResult, Samples, Statistic, Total};

/// One side's part of a pair.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub run: &'a RunResult,
    /// The places of the first request that counts, and of the first after it that does not.
    settled: [u64; 2],
}

impl<'a> Block<'a> {
    /// Each ramp has as many requests as were ever in flight at once, but at most a third of a block. The
    /// last one begins sooner if a long reply was still running when the load began to drain.
    pub fn pair(runs: [&'a RunResult; 2]) -> [Self; 2] {
        let [a, b] = runs.map(|run| &run.summary);
        let places = a.rows.places().min(b.rows.places());
        let ramp = a.peak_concurrency.max(b.peak_concurrency).min(places / 3);
        let first_in_the_drain = |run: &RunResult| {
            let rows = &run.summary.rows;
            let last_start =
                rows.iter().filter_map(Row::start).max().filter(|_| !run.facts.is_multi_turn)?;
            rows.with_places()
                .find(|(place, row)| *place >= ramp && row.end > last_start)
                .map(|(place, _)| place)
        };
        let end = runs.into_iter().filter_map(first_in_the_drain).fold(places - ramp, u64::min);
        runs.map(|run| Self { run, settled: [ramp, end] })
    }

    fn settled(self) -> impl Iterator<Item = &'a Row> {
        (self.settled[0]..self.settled[1]).filter_map(move |place| self.run.summary.rows.get(place))
    }

    /// Gaps are not kept for each request, so those of the ramps count too.
    fn samples(self, metric: Metric) -> Samples {
        match metric {
            Metric::Itl => self.run.summary.gaps.clone(),
            _ => Samples::listed(self.settled().filter_map(|row| row.sample(metric))),
        }
    }

    /// The block's requests per second under its full load, over those that it really had.
    fn full_load(self) -> Option<f64> {
        let (facts, summary) = (&self.run.facts, &self.run.summary);
        // Sessions pause between their turns, so their slots are not always busy.
        if facts.is_multi_turn {
            return Some(1.0);
        }
        let times = self.settled().filter_map(|row| Some((row.end - row.start()?).as_secs_f64()));
        let rate = match facts.pace.rate() {
            Some(rate) => rate.0,
            // This is Little's law.
            None => facts.max_concurrency? as f64 / mean(&Vec::from_iter(times))?,
        };
        Some(rate / summary.per_second(summary.rows.places() as f64)?)
    }

    fn value(self, figure: Figure) -> Option<f64> {
        let value = value_in(self.run, figure)?;
        match figure {
            Figure::Total(total) if is_throughput(total) => Some(value * self.full_load()?),
            Figure::Total(total) if is_price(total) => Some(value / self.full_load()?),
            _ => Some(value),
        }
    }
}

/// A figure of several blocks together, and whether they hold enough samples for it.
pub fn value_of<'a>(
    blocks: impl Iterator<Item = Block<'a>> + Clone,
    figure: Figure,
) -> Option<(f64, bool)> {
    if let Figure::Of(metric, statistic) = figure {
        let samples = Samples::joined(blocks.clone().map(|block| block.samples(metric)));
        if let Some(value) = samples.statistic(statistic) {
            let is_enough = statistic == Statistic::Median || samples.reach_beyond(statistic);
            return Some((value.as_millis_f64(), is_enough));
        }
    }
    // If no request lay between the ramps, the figure of the whole blocks is shown, but is no evidence.
    let is_enough = blocks.clone().any(|block| block.settled().next().is_some());
    let whole = blocks.clone().filter_map(|block| value_in(block.run, figure));
    let values = Vec::from_iter(blocks.filter_map(|block| block.value(figure)));
    Some((mean(&values).or_else(|| mean(&Vec::from_iter(whole)))?, is_enough))
}

pub fn is_throughput(total: Total) -> bool {
    use Total::*;
    matches!(
        total,
        RequestThroughput
            | RequestGoodput
            | RequestGoodputFromSchedule
            | OutputThroughput
            | TokenThroughput
            | InputSequenceThroughput
            | AudioThroughput
            | OutputThroughputPerGpu
            | InputThroughputPerGpu
            | TokenThroughputPerGpu
    )
}

pub fn is_price(total: Total) -> bool {
    use Total::*;
    matches!(
        total,
        CostPerMillionOutputTokens | CostPerMillionInputTokens | CostPerMillionTotalTokens
    )
}
