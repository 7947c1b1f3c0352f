//! Requests wait for each other's prompts, and yet the decoding streams feel none of that work. That is how
//! disaggregated serving looks when its prefill worker is the bottleneck.
//!
//! A worker takes prompts one after another. So each first token follows the one before, or the request's
//! own start, by a time that grows with the length of the prompt.

use crate::analysis::explain::steps::Steps;
use crate::analysis::explain::{Confidence, Diagnosis, Evidence, Interval, Phase, Stream};
use crate::analysis::stats::{is_similar, median};
use crate::record::Nanos;

const MIN_WAITING_REQUESTS: usize = 5;
/// The share of the requests whose time at the worker must fit the length of their prompt.
const MIN_FITTING_SHARE: f64 = 0.8;
/// The worker is an engine of its own if less than this share of its time shows in the decoding steps.
const MAX_SHARE_IN_STEPS: f64 = 0.1;
/// A first token this share of a gap away from all other tokens did not come from one of their steps.
const OFF_STEP: f64 = 0.1;

pub struct PrefillWorker {
    /// For each stream, its wait for the prompts before it, and the time of its own prompt.
    pub turns: Vec<(Nanos, Nanos)>,
    secs_per_token: f64,
    /// Whether the worker sends the first tokens itself, so that they arrive between the steps.
    pub sends_first_tokens: bool,
}

pub fn detect(streams: &[Stream], median_gap: Nanos) -> Option<PrefillWorker> {
    let mut order = Vec::from_iter(0..streams.len());
    order.sort_by_key(|nth| streams[*nth].first());
    let (mut turns, mut free_at) = (vec![Default::default(); streams.len()], Nanos::ZERO);
    for nth in order {
        let (stream, begins) = (&streams[nth], free_at.max(streams[nth].start));
        (turns[nth], free_at) = ((begins - stream.start, stream.first() - begins), stream.first());
    }
    let all = || streams.iter().zip(&turns).filter(|(stream, _)| stream.input.0 > 0);
    let waited = || all().filter(|(_, (wait, _))| *wait > median_gap + median_gap);
    let per_token =
        |(stream, (_, own)): (&Stream, &(Nanos, Nanos))| own.as_secs_f64() / stream.input.as_f64();
    let secs_per_token = median(waited().map(per_token))?;
    let expected = |stream: &Stream| Nanos::from_secs_f64(secs_per_token * stream.input.as_f64());
    // A first token that waits for a step may be one step late, which matters only for long prompts.
    let fits = |(stream, (_, own)): &(&Stream, &(Nanos, Nanos))| {
        is_similar(*own, expected(stream))
            || (own.distance_to(expected(stream)) < median_gap
                && expected(stream) > median_gap.times(2.5))
    };
    let is_serial =
        |count: usize, fitting: usize| fitting as f64 >= MIN_FITTING_SHARE * count as f64;
    // With one slot, first tokens are evenly spaced too, but a request that finds it free is quicker.
    let first_is_as_slow =
        all().next().is_some_and(|(it, (_, own))| *own > expected(it).times(0.7));
    // After a pause, the first tokens of one step are evenly spaced too, but far too closely for the wait.
    let all_work: Nanos = all().map(|(stream, _)| expected(stream)).sum();
    let explains_waits = median(waited().map(|(_, (wait, _))| *wait))? <= all_work;
    (waited().count() >= MIN_WAITING_REQUESTS
        && explains_waits
        && is_serial(waited().count(), waited().filter(fits).count())
        && first_is_as_slow)
        .then(|| PrefillWorker {
            sends_first_tokens: come_between_steps(streams, median_gap),
            turns,
            secs_per_token,
        })
}

/// Whether most first tokens arrive apart from the other streams' tokens, and without delaying them.
fn come_between_steps(streams: &[Stream], median_gap: Nanos) -> bool {
    let mut later = Vec::from_iter(streams.iter().flat_map(|it| &it.bursts[1..]).map(|it| it.at));
    later.sort_unstable();
    let is_between = |stream: &&Stream| {
        let next = later.partition_point(|at| *at < stream.first());
        let Some(&[before, after]) = later[next.saturating_sub(1)..].first_chunk() else {
            return false;
        };
        let distance = (stream.first() - before).min(after - stream.first());
        distance > median_gap.times(OFF_STEP) && after - before < median_gap.times(1.3)
    };
    streams.iter().filter(is_between).count() * 3 > streams.len()
}

impl PrefillWorker {
    /// Whether the prompts' time is missing from the decoding engine's steps.
    pub fn is_apart_from(&self, streams: &[Stream], steps: &Steps) -> bool {
        let own = || streams.iter().zip(&self.turns).map(|(it, (_, own))| (it.first(), *own));
        let in_steps: Nanos =
            own().map(|(first, own)| steps.prefilling.within(first - own, first)).sum();
        self.sends_first_tokens
            || in_steps.share_of(own().map(|(_, own)| own).sum()) < MAX_SHARE_IN_STEPS
    }

    pub fn diagnosis(&self, streams: &[Stream]) -> Option<Diagnosis> {
        let waits =
            streams.iter().zip(&self.turns).map(|(it, (wait, _))| it.interval(it.start, *wait));
        let waits = Vec::from_iter(waits.filter(|wait: &Interval| wait.duration > Nanos::ZERO));
        let evidence = Evidence::PrefillWorker {
            requests: waits.len(),
            median_wait: median(waits.iter().map(|wait| wait.duration))?,
            prompt_tokens_per_s: self.secs_per_token.recip(),
        };
        Some(Diagnosis::new(
            Phase::Whole,
            Confidence::inferred(self.sends_first_tokens),
            evidence,
            waits,
        ))
    }
}
