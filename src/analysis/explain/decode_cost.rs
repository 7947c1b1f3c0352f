//! How long a step without prefill takes, by the number of its streams.

use std::collections::BTreeMap;

use super::explanation::{BatchTime, Step};
use super::quantile::{median, quantile, weighted_median};
use super::stream::Stream;
use crate::record::Nanos;

/// So many steps give a time of their own.
const ENOUGH_STEPS: usize = 8;
/// The line through the sizes rests on this many of the commonest.
const MOST_SIZES: usize = 64;
/// Scatter is this many median deviations, or this share of a step.
const SCATTER: (f64, f64) = (6.0, 0.03);

const ROUGHLY: f64 = 1.1;

pub struct Usual {
    /// By size.
    pub by_batch: Vec<BatchTime>,
    pub per_stream: Option<Nanos>,
    /// A point on the line that stands in for the rarer sizes.
    anchor: (f64, f64),
    deviation: Nanos,
}

impl Usual {
    pub fn of(steps: &[Step], streams: &[Stream], first_steps: &[usize]) -> Self {
        let is_awaited = awaited(steps, streams, first_steps);
        let is_plain = |step: &&Step| step.firsts == 0 && step.count == 1 && step.waiting > 0;
        let plain = || steps.iter().filter(is_plain);
        let free = steps.iter().zip(is_awaited).filter(|(_, it)| !it).map(|(step, _)| step);
        let free = Vec::from_iter(free.filter(is_plain));
        let sizes = median(plain().map(|step| step.streams))
            .zip(free.iter().map(|step| step.streams).max());
        match sizes {
            _ if free.len() >= ENOUGH_STEPS.max(steps.len() / 10) => Self::fitted(&free, 0.5),
            // Some prompt nearly always waited, so the few steps without one say which others had none of it.
            Some((common, largest)) if free.len() >= ENOUGH_STEPS && largest * 2 >= common => {
                let rough = Self::fitted(&free, 0.5);
                let is_alike =
                    |step: &&Step| step.duration() <= rough.time(step.streams).times(ROUGHLY);
                Self::fitted(
                    &Vec::from_iter(
                        plain()
                            .filter(is_alike)
                            .chain(free.iter().copied().filter(|it| !is_alike(it))),
                    ),
                    0.5,
                )
            }
            _ if plain().next().is_some() => Self::fitted(&Vec::from_iter(plain()), 0.25),
            _ => Self::fitted(&Vec::from_iter(steps), 0.1),
        }
    }

    /// The time of each size is that with `share` of its steps below it.
    fn fitted(chosen: &[&Step], share: f64) -> Self {
        let mut by_size = BTreeMap::<u32, Vec<Nanos>>::new();
        chosen
            .iter()
            .for_each(|step| by_size.entry(step.streams).or_default().push(step.duration()));
        let time = |(streams, times): (u32, Vec<Nanos>)| {
            Some(BatchTime { streams, steps: times.len() as u64, median: quantile(times, share)? })
        };
        let by_batch = Vec::from_iter(by_size.into_iter().filter_map(time));
        let (slope, anchor) = line(&by_batch);
        let per_stream = slope.map(Nanos::from_secs_f64);
        let mut usual = Self { by_batch, per_stream, anchor, deviation: Nanos::ZERO };
        let deviations =
            chosen.iter().map(|step| step.duration().distance_to(usual.time(step.streams)));
        usual.deviation = quantile(deviations, share).unwrap_or_default();
        usual
    }

    pub fn time(&self, streams: u32) -> Nanos {
        let own = self
            .by_batch
            .binary_search_by_key(&streams, |it| it.streams)
            .map(|at| self.by_batch[at]);
        let slope = self.per_stream.unwrap_or_default().as_secs_f64();
        let on_line = self.anchor.1 + slope * (f64::from(streams) - self.anchor.0);
        let own = own.ok().filter(|own| own.steps >= ENOUGH_STEPS as u64);
        own.map_or(Nanos::from_secs_f64(on_line.max(self.anchor.1 / 10.0)), |own| own.median)
    }

    /// By how much a step was longer than usual. One that gave the waiting streams nothing was all excess.
    pub fn excess(&self, step: &Step) -> Nanos {
        match step.streams == step.firsts && step.waiting > 0 {
            true => step.duration(),
            false => step.duration() - self.time(step.streams).times(step.count.into()),
        }
    }

    pub fn is_long(&self, step: &Step) -> bool {
        self.excess(step)
            > self.deviation.times(SCATTER.0).max(self.time(step.streams).times(SCATTER.1))
    }
}

/// By step, whether a request was waiting for its first token.
fn awaited(steps: &[Step], streams: &[Stream], first_steps: &[usize]) -> Vec<bool> {
    let (mut requests, mut until) = (streams.iter().zip(first_steps).peekable(), None);
    let is_awaited = |(nth, step): (usize, &Step)| {
        while let Some((_, first)) = requests.next_if(|(stream, _)| stream.start < step.began) {
            until = until.max(Some(*first));
        }
        until >= Some(nth)
    };
    steps.iter().enumerate().map(is_awaited).collect()
}

/// The median slope between two sizes, in seconds for each stream, and a point of the line.
fn line(by_batch: &[BatchTime]) -> (Option<f64>, (f64, f64)) {
    let mut sizes = by_batch.to_vec();
    sizes.sort_unstable_by_key(|size| std::cmp::Reverse(size.steps));
    sizes.truncate(MOST_SIZES);
    let point = |size: &BatchTime| (f64::from(size.streams), size.median.as_secs_f64());
    let slope = |(a, b): (&BatchTime, &BatchTime)| {
        let ((x, y), (other_x, other_y)) = (point(a), point(b));
        (x < other_x).then(|| {
            ((other_y - y) / (other_x - x), (other_x - x) * (a.steps.min(b.steps) as f64).sqrt())
        })
    };
    let pairs = sizes.iter().flat_map(|a| sizes.iter().map(move |b| (a, b)));
    let slope = weighted_median(pairs.filter_map(slope)).map(|slope| slope.max(0.0));
    let x = median(sizes.iter().map(|size| point(size).0)).unwrap_or_default();
    let at_x = |size: &BatchTime| {
        (point(size).1 + slope.unwrap_or(0.0) * (x - point(size).0), size.steps as f64)
    };
    (slope, (x, weighted_median(sizes.iter().map(at_x)).unwrap_or_default()))
}
