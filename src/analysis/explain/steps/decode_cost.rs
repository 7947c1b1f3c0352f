//! Fits how long a step without prefill normally takes, from its batch size and its context.
//!
//! This is the yardstick by which a step counts as long, so it must give a time for every step, however
//! little is known. The costs that are reported come from `step_cost`, which leaves out what is unsure.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Step;
use crate::analysis::explain::Stream;
use crate::analysis::explain::serialize::millis;
use crate::analysis::stats::{median, quantile, weighted_median};
use crate::analysis::step_cost::StepCost;
use crate::record::Nanos;

/// A time is trusted if it rests on this many steps. Rarer batch sizes take theirs from the fitted line.
const MIN_STEPS: usize = 8;
/// The line is fitted to this many of the commonest batch sizes.
const MAX_FITTED_SIZES: usize = 64;
/// A step is long if its excess is over this many deviations, and over this share of its normal time.
const NOISE_DEVIATIONS: f64 = 6.0;
const NOISE_SHARE: f64 = 0.03;
/// Two standard errors of a median are this many median deviations, over the root of the count.
const MEDIAN_MARGIN: f64 = 3.7;
/// A step within this factor of a rough fit is taken to have had no prefill.
const ROUGH_FIT_TOLERANCE: f64 = 1.1;

/// The normal time of a step without prefill at one batch size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct BatchTime {
    pub streams: u32,
    /// How many steps the time rests on.
    pub steps: u64,
    #[serde(rename = "median_ms", serialize_with = "millis")]
    pub median: Nanos,
}

#[derive(Debug)]
pub struct DecodeCost {
    /// What a token of context adds to a step, in seconds. All other times here leave that out.
    per_context_token: f64,
    /// The times of the batch sizes that occurred, smallest size first.
    by_batch: Vec<BatchTime>,
    /// The slope of the fitted line.
    per_stream: Option<Nanos>,
    /// A point on the fitted line: a batch size, and its time in seconds.
    anchor: (f64, f64),
    /// The typical distance of a step's duration from the fit.
    deviation: Nanos,
}

impl DecodeCost {
    /// Fits the cost to the steps that are least likely to hold any prefill.
    pub fn of(steps: &[Step], streams: &[Stream], first_steps: &[usize]) -> Self {
        // A plain step gave no first token, but may hold an early chunk of a prompt. A clean step
        // cannot, since no request was waiting for its first token.
        let is_plain = |it: &&Step| it.is_plain();
        let plain = Vec::from_iter(steps.iter().filter(is_plain));
        let pending = steps.iter().zip(has_pending_prompt(steps, streams, first_steps));
        let clean = pending.filter(|(_, has_prompt)| !has_prompt).map(|(step, _)| step);
        let clean = Vec::from_iter(clean.filter(is_plain));
        let common_size = median(plain.iter().map(|step| step.streams)).unwrap_or(0);
        let largest_clean = clean.iter().map(|step| step.streams).max().unwrap_or(0);
        if clean.len() >= MIN_STEPS.max(steps.len() / 10) {
            Self::fit(&clean, 0.5)
        } else if clean.len() >= MIN_STEPS && largest_clean * 2 >= common_size {
            // A prompt was nearly always pending. A rough fit to the few clean steps shows which of the
            // plain steps had no prefill either.
            let rough = Self::fit(&clean, 0.5);
            let fits = |it: &&Step| it.duration() <= rough.time(it).times(ROUGH_FIT_TOLERANCE);
            let slow_but_clean = clean.into_iter().filter(|it| !fits(it));
            Self::fit(&Vec::from_iter(plain.into_iter().filter(fits).chain(slow_but_clean)), 0.5)
        } else if !plain.is_empty() {
            Self::fit(&plain, 0.25)
        } else {
            Self::fit(&Vec::from_iter(steps), 0.1)
        }
    }

    /// Takes the `share` quantile of each batch size's steps as its time. A low quantile suits steps of
    /// which many may hold prefill.
    fn fit(chosen: &[&Step], share: f64) -> Self {
        let model =
            StepCost::of_decoding(&Vec::from_iter(chosen.iter().map(|it| it.as_decoding())));
        let per_context_token = model.per_context_token.map_or(0.0, |it| it.value / 1e3);
        let of_context =
            |step: &Step| Nanos::from_secs_f64(per_context_token * step.context.as_f64());
        let by_batch = times_by_batch(
            chosen.iter().map(|it| (it.streams, it.duration() - of_context(it))),
            share,
        );
        let (slope, anchor) = fit_line(&by_batch);
        let per_stream = slope.map(Nanos::from_secs_f64);
        let cost = Self { per_context_token, by_batch, per_stream, anchor, deviation: Nanos::ZERO };
        let deviations = chosen.iter().map(|it| it.duration().distance_to(cost.time(it)));
        Self { deviation: quantile(deviations, share).unwrap_or_default(), ..cost }
    }

    /// Returns the normal time of a step with the streams and the context of this one.
    pub fn time(&self, step: &Step) -> Nanos {
        self.time_of_batch(step.streams)
            + Nanos::from_secs_f64(self.per_context_token * step.context.as_f64())
    }

    fn time_of_batch(&self, streams: u32) -> Nanos {
        if let Ok(at) = self.by_batch.binary_search_by_key(&streams, |it| it.streams)
            && self.by_batch[at].steps >= MIN_STEPS as u64
        {
            return self.by_batch[at].median;
        }
        let (slope, (size, time)) = (self.per_stream.unwrap_or_default(), self.anchor);
        let on_line = time + slope.as_secs_f64() * (f64::from(streams) - size);
        Nanos::from_secs_f64(on_line.max(time / 10.0))
    }

    /// Returns how much longer than normal a step took. If the step gave the decoding streams nothing,
    /// all of its time is excess.
    pub fn excess(&self, step: &Step) -> Nanos {
        match step.streams == step.first_tokens && step.decoding > 0 {
            true => step.duration(),
            false => step.duration() - self.time(step).times(step.count.into()),
        }
    }

    /// Whether steps vary so much that `excess`, the median of `samples` measurements, may be noise
    /// alone. If steps are steady, even an excess of zero is a true measurement.
    pub fn drowns(&self, excess: Nanos, samples: usize) -> bool {
        let margin = self.deviation.times(MEDIAN_MARGIN / (samples.max(1) as f64).sqrt());
        margin > excess && margin.as_secs_f64() > NOISE_SHARE * self.anchor.1
    }

    /// Whether a step's excess is more than noise.
    pub fn is_long(&self, step: &Step) -> bool {
        let noise = self.deviation.times(NOISE_DEVIATIONS);
        self.excess(step) > noise.max(self.time(step).times(NOISE_SHARE))
    }
}

/// The time of a step without prefill for each batch size, once prefill and pauses have been found. If the
/// commonest size had no such step, its time is what remains of its steps without them.
pub fn by_batch(steps: &[Step]) -> Vec<BatchTime> {
    let own_time = |step: &Step| (step.streams, step.duration() - step.lost());
    let all = times_by_batch(steps.iter().filter(|step| step.count == 1).map(own_time), 0.5);
    let mut plain = times_by_batch(steps.iter().filter(|step| step.is_plain()).map(own_time), 0.5);
    if let Some(commonest) = all.into_iter().max_by_key(|size| size.steps)
        && let Err(place) = plain.binary_search_by_key(&commonest.streams, |size| size.streams)
    {
        plain.insert(place, commonest);
    }
    plain
}

/// The `share` quantile of the times of each batch size, smallest size first.
fn times_by_batch(times: impl Iterator<Item = (u32, Nanos)>, share: f64) -> Vec<BatchTime> {
    let mut by_size = BTreeMap::<u32, Vec<Nanos>>::new();
    times.for_each(|(streams, time)| by_size.entry(streams).or_default().push(time));
    let time = |(streams, times): (u32, Vec<Nanos>)| {
        Some(BatchTime { streams, steps: times.len() as u64, median: quantile(times, share)? })
    };
    by_size.into_iter().filter_map(time).collect()
}

/// Tells for each step whether a request was waiting for its first token when the step began.
fn has_pending_prompt(steps: &[Step], streams: &[Stream], first_steps: &[usize]) -> Vec<bool> {
    let (mut requests, mut pending_until) = (streams.iter().zip(first_steps).peekable(), None);
    let is_pending = |(nth, step): (usize, &Step)| {
        while let Some((_, first)) = requests.next_if(|(stream, _)| stream.start < step.began) {
            pending_until = pending_until.max(Some(*first));
        }
        pending_until >= Some(nth)
    };
    steps.iter().enumerate().map(is_pending).collect()
}

/// Fits a weighted Theil–Sen line, whose slope is the median of the slopes between pairs of batch sizes.
/// Returns the slope in seconds per stream, and a point on the line.
fn fit_line(by_batch: &[BatchTime]) -> (Option<f64>, (f64, f64)) {
    let mut sizes = by_batch.to_vec();
    sizes.sort_unstable_by_key(|size| std::cmp::Reverse(size.steps));
    sizes.truncate(MAX_FITTED_SIZES);
    let point = |size: &BatchTime| (f64::from(size.streams), size.median.as_secs_f64());
    let weighted_slope = |(a, b): (&BatchTime, &BatchTime)| {
        let ((x, y), (other_x, other_y)) = (point(a), point(b));
        let weight = (other_x - x) * (a.steps.min(b.steps) as f64).sqrt();
        (x < other_x).then(|| ((other_y - y) / (other_x - x), weight))
    };
    let pairs = sizes.iter().flat_map(|a| sizes.iter().map(move |b| (a, b)));
    let slope = weighted_median(pairs.filter_map(weighted_slope)).map(|slope| slope.max(0.0));
    let x = median(sizes.iter().map(|size| point(size).0)).unwrap_or_default();
    let at_x = |size: &BatchTime| {
        (point(size).1 + slope.unwrap_or(0.0) * (x - point(size).0), size.steps as f64)
    };
    (slope, (x, weighted_median(sizes.iter().map(at_x)).unwrap_or_default()))
}
