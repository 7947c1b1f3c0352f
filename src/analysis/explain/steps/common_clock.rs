//! Decides whether candidate steps are the steps of one batching engine.
//!
//! An engine's events arrive in tight clusters with a silence between them. Independent streams also
//! cluster if they started together, though, so the streams must show that one clock drives them all.

use std::f64::consts::TAU;

use super::NoSteps;
use super::candidates::{BurstRef, Candidates};
use crate::analysis::explain::Stream;
use crate::analysis::stats::{median, median_deviation, quantile};
use crate::record::Nanos;

/// At least this many candidates must hold more than one stream.
const MIN_SHARED_STEPS: usize = 8;
/// The share of the candidates that must be tight clusters. A busy machine tears some apart.
const MIN_CLUSTERED_SHARE: f64 = 0.7;
/// At least this many requests must have joined a running batch for their first tokens to be evidence.
const MIN_JOINERS: usize = 5;
/// How widely the joiners' starts must be spread over the phases of a step. This is their circular
/// variance: 0 if all have one phase, and 1 if they are spread evenly.
const MIN_PHASE_VARIANCE: f64 = 0.35;
/// Drift is estimated from about this many pairs of bursts at most.
const MAX_SAMPLES: usize = 50_000;
/// The fewest and the most consecutive gaps over which drift is measured.
const MIN_WINDOW: usize = 3;
const MAX_WINDOW: usize = 32;
/// With fewer shared steps than this, a common clock may exist and still not show.
const FEW_STEPS: usize = 64;
/// With fewer steps than this, the estimate of drift is noisy, so it must be larger to count.
const MANY_STEPS: usize = 200;
/// Less variation than this is a timer's jitter, and not drift.
const MIN_DRIFT: Nanos = Nanos::from_micros(30);
/// At most this share of the gaps may be this many times as long as their steps. One engine on an
/// overloaded machine has up to 5% of such gaps, and two equal engines have 11% or more.
const MAX_LONGER_SHARE: f64 = 0.08;
const LONGER_GAP: f64 = 1.2;
/// A writer's pace is averaged over this many bursts, which evens out its sleeping and waking.
const WRITER_WINDOW: usize = 8;

/// Succeeds if the candidates are an engine's steps, and otherwise says what they seem to be.
pub fn check(candidates: &Candidates<'_>) -> Result<(), NoSteps> {
    let steps = &candidates.steps;
    let shared = Vec::from_iter((1..steps.len()).filter(|nth| steps[*nth].streams > 1));
    if shared.len() < MIN_SHARED_STEPS {
        return Err(NoSteps::TooFewTogether);
    }
    let weight = |nth: &usize| f64::from(steps[*nth].streams - 1);
    let clustered: f64 =
        shared.iter().filter(|nth| is_cluster(candidates, **nth)).map(weight).sum();
    let is_clustered = clustered >= MIN_CLUSTERED_SHARE * shared.iter().map(weight).sum::<f64>()
        && !splits_in_one_place(candidates, &shared);
    let drifts = drift_together(candidates);
    if is_clustered {
        if drifts || joiners_align(candidates) || stalls_for_joiners(candidates) {
            return if has_streams_out_of_step(candidates) {
                Err(NoSteps::SeveralEngines(2))
            } else {
                Ok(())
            };
        }
        let is_short = shared.len() < FEW_STEPS || drift_window(candidates.streams) < MIN_WINDOW;
        return Err(if is_short { NoSteps::TooFewTogether } else { NoSteps::OwnTime });
    }
    if let Some(per_event) = saturated_writer_pace(candidates)
        && (drifts || serializes_simultaneous_starts(candidates, per_event))
    {
        return Err(NoSteps::WriterBehind { per_event, merges_tokens: false });
    }
    Err(match clusters_per_step(candidates, &shared) {
        engines @ 2.. if drifts => NoSteps::SeveralEngines(engines),
        _ => NoSteps::OwnTime,
    })
}

/// Whether many gaps are longer than the steps in which they end. The streams of one engine all have its
/// steps as their gaps, whereas those of a second engine skip some.
pub fn has_streams_out_of_step(candidates: &Candidates<'_>) -> bool {
    let (mut all, mut longer, mut previous_end) = (0, 0, Nanos::ZERO);
    // A step with only prompts in it lengthens the next gap of every stream, so it counts with the next.
    let decoding =
        candidates.steps.iter().enumerate().filter(|(_, it)| it.streams > it.first_tokens);
    for (nth, step) in decoding {
        let duration = step.ended - std::mem::replace(&mut previous_end, step.ended);
        for burst in candidates.bursts_of(nth).iter().filter(|it| it.nth > 0 && step.count == 1) {
            let own = &candidates.streams[burst.stream as usize].bursts;
            let gap = burst.at - own[burst.nth as usize - 1].at;
            all += 1;
            longer += usize::from(gap > duration.times(LONGER_GAP));
        }
    }
    longer as f64 > MAX_LONGER_SHARE * all as f64
}

/// Returns the times between consecutive bursts, whichever streams they belong to.
fn spacings(bursts: &[BurstRef]) -> impl Iterator<Item = Nanos> + Clone {
    bursts.windows(2).map(|pair| pair[1].at - pair[0].at)
}

/// Whether every spacing within a step is less than half of the silence before the step.
fn is_cluster(candidates: &Candidates<'_>, nth: usize) -> bool {
    let silence = candidates.steps[nth].ended - candidates.steps[nth - 1].written;
    spacings(candidates.bursts_of(nth)).all(|spacing| spacing < silence / 2)
}

/// Whether the steps have a break before the same stream time after time. Two engines show that even
/// while their steps end close together, whereas a busy machine breaks steps anywhere.
fn splits_in_one_place(candidates: &Candidates<'_>, shared: &[usize]) -> bool {
    let typical = median(spacings(&candidates.bursts)).unwrap_or_default();
    let stream_after_break = |nth: &usize| {
        let pairs =
            candidates.bursts_of(*nth).array_windows().map(|[a, b]| (b.at - a.at, b.stream));
        let min_break = typical.times(8.0).max(candidates.steps[*nth].duration() / 10);
        pairs.max().filter(|(spacing, _)| *spacing > min_break).map(|(_, stream)| stream)
    };
    let breaks = Vec::from_iter(shared.iter().map(stream_after_break));
    breaks.array_windows().filter(|[a, b]| a.is_some() && a == b).count() * 3 >= breaks.len()
}

/// A request that started while other streams were decoding.
struct Joiner {
    /// Where in the running step it started, as an angle.
    phase: f64,
    ttft: Nanos,
    /// The duration of the step during which it started.
    step: Nanos,
    /// Whether its first token arrived together with the other streams' tokens.
    is_aligned: bool,
}

/// Whether requests get their first token together with the other streams' next token, at whatever
/// phase of a step they start.
fn joiners_align(candidates: &Candidates<'_>) -> bool {
    let Candidates { steps, streams, first_steps, .. } = candidates;
    let joiner = |(stream, first): (&Stream, &usize)| {
        let joined = steps.get(*first).filter(|step| step.decoding > 0 && step.count == 1)?;
        let during = steps.get(steps.partition_point(|step| step.ended <= stream.start))?;
        // The cluster must be very tight, since a few independent streams often form a loose one.
        let is_aligned = joined.streams > joined.first_tokens
            && spacings(candidates.bursts_of(*first)).all(|it| it < joined.duration() / 10);
        let step = during.duration();
        let phase = TAU * (during.ended - stream.start).share_of(step);
        (during.decoding > 0).then_some(Joiner { phase, ttft: stream.ttft(), step, is_aligned })
    };
    let joiners = Vec::from_iter(streams.iter().zip(first_steps).filter_map(joiner));
    let aligned = joiners.iter().filter(|it| it.is_aligned).count();
    let [x, y] = [f64::cos, f64::sin].map(|of| joiners.iter().map(|it| of(it.phase)).sum::<f64>());
    // Waiting for the end of a step makes the TTFTs differ. If they are all equal, the first tokens met
    // the other streams' tokens by chance.
    let ttft = |share| quantile(joiners.iter().map(|it| it.ttft), share).unwrap_or_default();
    aligned >= MIN_JOINERS.max((MIN_CLUSTERED_SHARE * joiners.len() as f64) as usize)
        && 1.0 - x.hypot(y) / joiners.len() as f64 >= MIN_PHASE_VARIANCE
        && median(joiners.iter().map(|it| it.step)).is_some_and(|it| ttft(0.9) - ttft(0.1) > it / 3)
}

/// Whether a first token often ends a long wait of all other streams, which do not catch up afterwards.
fn stalls_for_joiners(Candidates { steps, .. }: &Candidates<'_>) -> bool {
    let witnessed =
        || steps.array_windows().filter(|[step, _]| step.decoding > 0 && step.count == 1);
    let normal = quantile(witnessed().map(|[step, _]| step.duration()), 0.25).unwrap_or_default();
    let stalls = witnessed().filter(|[step, next]| {
        let has_every_stream = step.streams - step.first_tokens == step.decoding;
        step.first_tokens > 0
            && has_every_stream
            && step.duration() > normal + normal
            && next.count == 1
            && next.duration() > normal.times(0.9)
    });
    let joins = witnessed().filter(|[step, _]| step.first_tokens > 0).count();
    stalls.count() >= MIN_JOINERS.max(joins / 3)
}

/// Returns the number of gaps over which drift is measured: half of a typical reply, up to a limit.
fn drift_window(streams: &[Stream]) -> usize {
    let length = median(streams.iter().map(|stream| stream.bursts.len())).unwrap_or(0);
    (length.saturating_sub(1) / 2).min(MAX_WINDOW)
}

/// Whether a step that runs early or late shifts all later tokens, and shifts neighbouring streams alike.
///
/// A stream that follows its own deadlines catches up instead, and a stream that sleeps between its
/// tokens drifts apart from the others.
fn drift_together(Candidates { bursts, steps, streams, .. }: &Candidates<'_>) -> bool {
    let window = drift_window(streams);
    let time_of_next = |burst: &BurstRef, gaps: usize| {
        let own = streams[burst.stream as usize].bursts.get(burst.nth as usize..)?.get(..=gaps)?;
        own.iter().all(|it| it.events == 1).then(|| own[gaps].at - own[0].at)
    };
    // A sample holds one gap of a stream, a window of its gaps, and how much that window differs from
    // the neighbouring stream's.
    let sample = |[neighbour, own]: &[BurstRef; 2]| {
        let (long, other) = (time_of_next(own, window)?, time_of_next(neighbour, window)?);
        let sample = (time_of_next(own, 1)?, long, long.distance_to(other));
        (neighbour.stream != own.stream).then_some(sample)
    };
    let stride = (bursts.len() / MAX_SAMPLES) | 1;
    let samples = Vec::from_iter(bursts.array_windows().step_by(stride).filter_map(sample));
    let of_one_gap = median_deviation(samples.iter().map(|it| it.0)).unwrap_or_default();
    let of_window = median_deviation(samples.iter().map(|it| it.1)).unwrap_or_default();
    let between_streams = quantile(samples.iter().map(|it| it.2), 0.4).unwrap_or_default();
    // A random walk grows with the square root of its length. Jitter around deadlines does not grow.
    let growth = (window as f64).powf(0.25).max(if steps.len() < MANY_STEPS { 1.7 } else { 1.4 });
    window >= MIN_WINDOW
        && of_window > of_one_gap.times(growth).max(MIN_DRIFT)
        && between_streams < of_window / 2
}

/// Returns the time per event if events arrive evenly spaced for most of the run, as they do from a
/// writer that is never idle.
fn saturated_writer_pace(Candidates { bursts, steps, .. }: &Candidates<'_>) -> Option<Nanos> {
    let starts = bursts.chunks_exact(WRITER_WINDOW).map(|window| window[0].at);
    let windows = Vec::from_iter(starts.clone().zip(starts.skip(1)).map(|(at, next)| next - at));
    let typical = median(windows.iter().copied())?;
    let even = windows.iter().filter(|time| time.distance_to(typical) < typical / 5).count();
    let per_event = typical / WRITER_WINDOW as u64;
    // Clusters from several engines also give even windows, if each cluster is as long as a window.
    let is_unclustered = median(spacings(bursts))? > per_event / 2;
    let is_shared = steps.iter().any(|step| step.streams > 1);
    (even * 3 >= windows.len() * 2 && is_unclustered && is_shared).then_some(per_event)
}

/// Whether the first requests started almost at once, and yet most events arrive `per_event` apart.
fn serializes_simultaneous_starts(candidates: &Candidates<'_>, per_event: Nanos) -> bool {
    let Candidates { bursts, streams, .. } = candidates;
    let Some([first, .., last]) = streams.first_chunk::<WRITER_WINDOW>() else { return false };
    let on_pace = spacings(bursts).filter(|it| it.distance_to(per_event) < per_event / 3);
    last.start - first.start < per_event.times(WRITER_WINDOW as f64 / 2.0)
        && on_pace.count() * 3 >= bursts.len() * 2
}

/// Returns how many clusters a typical candidate has, which estimates the number of engines.
fn clusters_per_step(candidates: &Candidates<'_>, shared: &[usize]) -> u32 {
    let typical = median(spacings(&candidates.bursts)).unwrap_or_default();
    let clusters = |nth: &usize| {
        let min_break = typical.times(8.0).max(candidates.steps[*nth].duration() / 32);
        1 + spacings(candidates.bursts_of(*nth)).filter(|it| *it > min_break).count() as u32
    };
    median(shared.iter().map(clusters)).unwrap_or(1)
}
