//! Tells a figure that climbs or falls through a run from one that is only noisy.
//!
//! Neighbouring requests share a queue, so single samples wander even in a level run. The samples
//! are therefore cut into batches, and only the batches' geometric means are compared.

use std::ops::Range;

use super::confidence::{Confidence, batch_ranges};
use super::samples::Samples;
use crate::record::Nanos;

/// A figure counts as level unless its value at one end of the run is at least this many times that
/// at the other.
const LEAST_RATIO: f64 = 1.2;
/// With fewer batches, some shape would fit by chance.
const LEAST_BATCHES: usize = 5;
/// A change must be this many times its own 95% margin, since several shapes and figures are tried.
const MARGINS: f64 = 3.0;
/// The rules that look at single samples need at least this many samples.
const LEAST_SAMPLES: usize = 20;
/// Two shares differ if they are this many standard errors apart.
const SHARE_ERRORS: f64 = 3.5;
/// Under a backlog, even this percentile of the later requests takes this many times as long as the
/// run's first batch.
const BACKLOG: (f64, f64) = (15.0, 4.0);

/// A figure's typical value at the start and at the end of the samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Drift {
    pub from: f64,
    pub to: f64,
}

impl Drift {
    pub fn is_rise(self) -> bool {
        self.to > self.from
    }

    fn is_large(self) -> bool {
        self.from.max(self.to) >= LEAST_RATIO * self.from.min(self.to)
    }
}

/// The drift of a latency, in seconds, if it has one. `samples` are in the order of the schedule.
pub fn of_latency(samples: &[Nanos]) -> Option<Drift> {
    let levels = levels(samples);
    fitted(&levels).or_else(|| never_recovers(samples, &levels))
}

/// The drift of a latency under a backlog that still grows in `window`, which is the later part of
/// `run`. A few requests that jump the queue would hide such a backlog from [`of_latency`].
pub fn of_backlog(run: &[Nanos], window: &[Nanos]) -> Option<Drift> {
    let (earlier, later) = window.split_at(window.len() / 2);
    let [earlier, later] = [earlier, later].map(|half| Samples::listed(half.iter().copied()));
    let is_growing = later.percentile(50.0)? > earlier.percentile(50.0)?.times(LEAST_RATIO);
    let levels = Some(run).filter(|_| is_growing && window.len() >= LEAST_SAMPLES).map(levels)?;
    let change = Drift { from: levels.first()?.exp(), to: levels.last()?.exp() };
    (later.percentile(BACKLOG.0)?.as_secs_f64() > BACKLOG.1 * change.from).then_some(change)
}

/// The mean logarithm of each batch. Unlike a mean it ignores a rare outlier, and unlike a median
/// it sees a slow minority of the requests.
fn levels(samples: &[Nanos]) -> Vec<f64> {
    let level = |batch: Range<usize>| {
        let logs = samples[batch.clone()].iter().map(|it| (*it).max(Nanos(1)).as_secs_f64().ln());
        logs.sum::<f64>() / batch.len() as f64
    };
    batch_ranges(samples.len()).map(level).collect()
}

/// The drift of a rate of events per second, if it has one. `times` are sorted.
pub fn of_rate(times: &[Nanos]) -> Option<Drift> {
    let level = |gaps: Range<usize>| {
        let span = (times[gaps.end] - times[gaps.start]).max(Nanos(1));
        (gaps.len() as f64 / span.as_secs_f64()).ln()
    };
    // A batch of a few events says little about a rate.
    let gaps = times.len().checked_sub(1).filter(|gaps| *gaps >= 2 * LEAST_SAMPLES)?;
    fitted(&Vec::from_iter(batch_ranges(gaps).map(level)))
}

/// The drift of the share of `outcomes` that are true, from their first half to their second.
pub fn of_share(outcomes: &[bool]) -> Option<Drift> {
    let share = |part: &[bool]| part.iter().filter(|it| **it).count() as f64 / part.len() as f64;
    let (earlier, later) = outcomes.split_at(outcomes.len() / 2);
    let (change, overall) = (Drift { from: share(earlier), to: share(later) }, share(outcomes));
    let error = (4.0 * overall * (1.0 - overall) / outcomes.len() as f64).sqrt();
    (change.is_large() && (change.to - change.from).abs() > SHARE_ERRORS * error).then_some(change)
}

/// Fits steps, and slopes that begin at any batch, to the batches' `levels`. The best fit counts as
/// a drift if it stands out from the scatter around it.
fn fitted(levels: &[f64]) -> Option<Drift> {
    let last = levels.len().checked_sub(1).filter(|_| levels.len() >= LEAST_BATCHES)?;
    // Each shape goes from 0 at one batch to 1 at a later one. A step at either end is an outlier.
    let steps = (1..last - 1).map(|before| (before, before + 1));
    let slopes = (0..last - 1).map(|from| (from, last));
    let fit = |(from, to): (usize, usize)| {
        let shape = |nth: usize| (nth.clamp(from, to) - from) as f64 / (to - from) as f64;
        LinearFit::through(&Vec::from_iter(
            levels.iter().enumerate().map(|(nth, y)| (shape(nth), *y)),
        ))
    };
    let best = steps.chain(slopes).map(fit).min_by(|a, b| a.residual.total_cmp(&b.residual))?;
    let change = Drift { from: best.intercept.exp(), to: (best.intercept + best.slope).exp() };
    let margin = best.slope_error * Confidence::Single.critical_value(last);
    (change.is_large() && best.slope.abs() > MARGINS * margin).then_some(change)
}

/// Finds a queue that grows under random arrivals, which follows no smooth shape. A stable queue
/// empties now and then. In a growing one, even the quickest request of the second half is slower
/// than the first batch.
fn never_recovers(samples: &[Nanos], levels: &[f64]) -> Option<Drift> {
    let quickest = samples[samples.len() / 2..].iter().min()?.as_secs_f64();
    let change = Drift { from: levels.first()?.exp(), to: levels.last()?.exp() };
    (samples.len() >= LEAST_SAMPLES && quickest > LEAST_RATIO * change.from).then_some(change)
}

/// A straight line, fitted by least squares.
struct LinearFit {
    intercept: f64,
    slope: f64,
    /// The slope's standard error.
    slope_error: f64,
    /// The sum of the squared distances of the points from the line.
    residual: f64,
}

impl LinearFit {
    fn through(points: &[(f64, f64)]) -> Self {
        let count = points.len() as f64;
        let sum = |of: &dyn Fn(f64, f64) -> f64| points.iter().map(|&(x, y)| of(x, y)).sum::<f64>();
        let (mean_x, mean_y) = (sum(&|x, _| x) / count, sum(&|_, y| y) / count);
        let spread = sum(&|x, _| (x - mean_x).powi(2));
        let slope = sum(&|x, y| (x - mean_x) * (y - mean_y)) / spread;
        let intercept = mean_y - slope * mean_x;
        let residual = sum(&|x, y| (y - intercept - slope * x).powi(2));
        Self { intercept, slope, slope_error: (residual / (count - 2.0) / spread).sqrt(), residual }
    }
}
