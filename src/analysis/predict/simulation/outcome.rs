//! The requests of a simulated or a measured run, and the figures that follow from them.

use crate::metrics::{Figure, GoodputLimits, Metric, Samples, Statistic, Total};
use crate::record::{Lengths, Nanos};

/// One request with its times, which count from the start of its run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Served {
    pub due: Nanos,
    pub start: Nanos,
    /// When the first and the last token came.
    pub first: Nanos,
    pub last: Nanos,
    pub longest_gap: Nanos,
    pub lengths: Lengths,
}

impl Served {
    /// For ITL, this is the request's longest gap.
    pub fn latency(&self, metric: Metric) -> Option<Nanos> {
        let gaps = self.lengths.output.0.checked_sub(1).filter(|gaps| *gaps > 0);
        match metric {
            Metric::Ttft => Some(self.first - self.start),
            Metric::Tpot => Some((self.last - self.first) / gaps?),
            Metric::Itl => gaps.map(|_| self.longest_gap),
            Metric::E2el => Some(self.last - self.start),
            Metric::TtftFromSchedule => Some(self.first - self.due),
            Metric::E2elFromSchedule => Some(self.last - self.due),
            _ => None,
        }
    }

    /// Whether the request keeps the limits if each latency is `factor` times as long. The wait for a
    /// slot in the client counts, as it does in `capacity`.
    pub fn keeps(&self, limits: GoodputLimits, factor: impl Fn(Metric) -> f64) -> bool {
        let from_due = Self { start: self.due, ..*self };
        limits.all().all(|(metric, limit)| {
            limit
                .zip(from_due.latency(metric))
                .is_none_or(|(limit, it)| it.times(factor(metric)) <= limit)
        })
    }
}

/// The figure of these requests, in its usual unit. ITL stands for the requests' longest gaps.
pub fn figure_of(requests: &[Served], figure: Figure) -> Option<f64> {
    let duration =
        || Some(requests.iter().map(|it| it.last).max()? - requests.iter().map(|it| it.due).min()?);
    let sum = |of: fn(Lengths) -> f64| requests.iter().map(|it| of(it.lengths)).sum::<f64>();
    match figure {
        Figure::Of(metric, statistic) => {
            let samples = Samples::listed(requests.iter().filter_map(|it| it.latency(metric)));
            Some(samples.statistic(statistic)?.as_millis_f64())
        }
        Figure::Total(Total::Duration) => Some(duration()?.as_secs_f64()),
        Figure::Total(Total::RequestThroughput) => duration()?.rate_of(requests.len() as f64),
        Figure::Total(Total::OutputThroughput) => duration()?.rate_of(sum(|it| it.output.as_f64())),
        Figure::Total(Total::TokenThroughput) => {
            duration()?.rate_of(sum(|it| (it.input + it.output).as_f64()))
        }
        _ => None,
    }
}

/// The gaps between token events. Many streams have the same gap in a step, so each has a count.
#[derive(Default)]
pub struct Gaps(Vec<(Nanos, u64)>);

impl Gaps {
    pub fn add(&mut self, gap: Nanos) {
        match self.0.last_mut() {
            Some((last, count)) if *last == gap => *count += 1,
            _ => self.0.push((gap, 1)),
        }
    }

    /// The statistic in milliseconds.
    pub fn statistic(&self, statistic: Statistic) -> Option<f64> {
        let total = Some(self.0.iter().map(|(_, count)| *count as f64).sum())
            .filter(|it: &f64| *it > 0.0)?;
        let Some(percent) = statistic.percent() else {
            return Some(
                self.0.iter().map(|(gap, count)| gap.as_millis_f64() * *count as f64).sum::<f64>()
                    / total,
            );
        };
        let (mut sorted, mut left) = (self.0.clone(), total * percent / 100.0);
        sorted.sort_unstable();
        let reaches = |(_, count): &&(Nanos, u64)| {
            left -= *count as f64;
            left <= 0.0
        };
        sorted.iter().find(reaches).map(|(gap, _)| gap.as_millis_f64())
    }
}
