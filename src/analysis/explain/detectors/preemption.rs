//! The KV cache is full, so the server sets running streams aside, and lets new requests wait for room.
//!
//! A preempted stream stands still while the others go on. Such a stall is a preemption if it comes when
//! the streams hold about the most tokens that they ever do, and if it strikes the stream that was admitted
//! last, which is the one that vLLM and SGLang give up.

use std::collections::{BTreeSet, VecDeque};

use super::Observations;
use crate::analysis::explain::steps::{BurstRef, Resumption};
use crate::analysis::explain::{
    Cause, Confidence, Diagnosis, Evidence, FullCache, Interval, Phase, Stream,
};
use crate::analysis::stats::{median, quantile};
use crate::record::{Nanos, Tokens};

/// A full cache is reported if it takes this share of all time.
const MIN_TIME_SHARE: f64 = 0.02;
/// A stream must sit out this many rounds. It can seem to miss one if the order of the writes changes.
const MIN_MISSED_ROUNDS: u32 = 2;
/// The cache counts as full from this share of the most tokens that the streams ever held.
const NEARLY_FULL: f64 = 0.75;
/// The share of the stalls that must look like preemptions.
const MIN_FITTING_SHARE: f64 = 0.7;
/// Fewer stalls than this may fit by chance, so they count only with steps, and if one is this long.
const FEW_STALLS: usize = 3;
const LONG_STALL_ROUNDS: u32 = 8;

/// A gap of one stream during which the others went on.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    /// The burst that ended the stall.
    pub resumed: BurstRef,
    /// The part of the gap beyond a normal one.
    pub interval: Interval,
    missed_rounds: u32,
}

/// The stalls of single streams on one engine.
#[derive(Default)]
pub struct Stalls {
    /// The stalls in the order of their streams, and within a stream in the order of time.
    pub all: Vec<Stall>,
    pub are_preemptions: bool,
    /// The most tokens that the running streams ever held.
    pub peak: Tokens,
}

impl Stalls {
    /// `bursts` are those of all `streams`, in the order of time.
    pub fn of(streams: &[Stream], bursts: &[BurstRef], median_gap: Nanos, has_steps: bool) -> Self {
        let mut all = Vec::new();
        let mut previous = vec![None; streams.len()];
        for (burst, round) in with_rounds(bursts, streams.len()) {
            let before = previous[burst.stream as usize].replace(round);
            let Some(before) = before.filter(|before| round - before > MIN_MISSED_ROUNDS) else {
                continue;
            };
            let stream = &streams[burst.stream as usize];
            let from = stream.bursts[burst.nth as usize - 1].at;
            let interval = stream.interval(from, burst.at - from - median_gap);
            all.push(Stall { resumed: burst, interval, missed_rounds: round - before - 1 });
        }
        all.sort_by_key(|stall| stall.resumed.stream);
        let tokens_per_event = median(streams.iter().map(Stream::tokens_per_event));
        let tokens_per_event = tokens_per_event.filter(|it| *it >= 1.5).unwrap_or(1.0);
        let of_each = all.chunk_by(|a, b| a.resumed.stream == b.resumed.stream).flat_map(|own| {
            real_stalls(&streams[own[0].resumed.stream as usize], own, median_gap, tokens_per_event)
        });
        let all = Vec::from_iter(of_each);
        if all.is_empty() {
            return Self::default();
        }
        let (fitting, peak) = count_fitting(streams, bursts, &all, median_gap);
        let is_enough = all.len() >= FEW_STALLS
            || (has_steps && all.iter().any(|stall| stall.missed_rounds >= LONG_STALL_ROUNDS));
        let are_preemptions = is_enough && fitting as f64 >= MIN_FITTING_SHARE * all.len() as f64;
        Self { all, are_preemptions, peak }
    }

    /// The stalls of the stream with this index.
    pub fn of_stream(&self, nth: usize) -> &[Stall] {
        let before = |nth: usize| self.all.partition_point(|it| (it.resumed.stream as usize) < nth);
        &self.all[before(nth)..before(nth + 1)]
    }

    pub fn preemptions(&self) -> &[Stall] {
        if self.are_preemptions { &self.all } else { &[] }
    }

    /// What the engine had to compute again.
    pub fn resumptions(&self, streams: &[Stream]) -> Vec<Resumption> {
        let resumption = |Stall { resumed, interval, .. }: &Stall| Resumption {
            preempted: interval.start,
            resumed: resumed.at,
            context: streams[resumed.stream as usize].context_at(resumed.nth - 1),
        };
        self.preemptions().iter().map(resumption).collect()
    }
}

/// Gives each burst the number of its round. A new round begins whenever a stream sends a second time, so a
/// round is a step or, with a stream interval, several steps.
fn with_rounds(bursts: &[BurstRef], streams: usize) -> impl Iterator<Item = (BurstRef, u32)> {
    let (mut round, mut latest) = (1, vec![0; streams]);
    bursts.iter().map(move |burst| {
        round += u32::from(latest[burst.stream as usize] == round);
        latest[burst.stream as usize] = round;
        (*burst, round)
    })
}

/// Keeps those of a stream's stalls in which the server made no tokens for it.
fn real_stalls(
    stream: &Stream,
    stalls: &[Stall],
    median_gap: Nanos,
    tokens_per_event: f64,
) -> Vec<Stall> {
    let gaps = stream.waits().skip(1).map(|(gap, _)| gap);
    let pace = quantile(gaps, 0.25).filter(|_| stream.bursts.len() > 4).unwrap_or(median_gap);
    // Tokens that were only held up on their way arrive together, or in quick succession.
    let was_delayed = |Stall { resumed, interval, .. }: &Stall| {
        let own = &stream.bursts[resumed.nth as usize..];
        let catches_up = own.get(1).is_some_and(|next| next.at - resumed.at < pace / 4);
        own[0].events > 1 || catches_up || own[0].slack() > interval.duration / 2
    };
    let mut stalls = stalls.to_vec();
    stalls.retain(|it| it.interval.duration + median_gap > pace + pace && !was_delayed(it));
    // A server sends no event for a special token, or for part of a character or of a tool call. Such
    // tokens show in the reply's count, and they explain the shortest stalls.
    let mut unsent_rounds = stream.output.as_f64() / tokens_per_event - stream.events() as f64;
    stalls.sort_by_key(|stall| stall.missed_rounds);
    stalls.retain(|stall| {
        // A count of rounds is off by one at times.
        unsent_rounds -= f64::from(stall.missed_rounds - 1);
        unsent_rounds < 0.0
    });
    stalls.sort_by_key(|stall| stall.resumed.nth);
    stalls
}

/// Follows which streams run and what they hold. Returns how many stalls struck the newest stream of a
/// nearly full cache, and the most tokens that were held.
fn count_fitting(
    streams: &[Stream],
    bursts: &[BurstRef],
    stalls: &[Stall],
    median_gap: Nanos,
) -> (usize, Tokens) {
    let stops =
        BTreeSet::from_iter(stalls.iter().map(|it| (it.resumed.stream, it.resumed.nth - 1)));
    // For each running stream, when it was admitted and how many tokens it holds.
    let mut running = vec![None::<(Nanos, Tokens)>; streams.len()];
    let (mut by_admission, mut held, mut peak) = (BTreeSet::new(), Tokens::ZERO, Tokens::ZERO);
    // A stall is judged two rounds later, when any stream that stopped with it has stopped too.
    let mut to_judge = VecDeque::<(u32, Nanos, Tokens)>::new();
    let mut held_at_newest = Vec::new();
    for (BurstRef { at, stream: nth, nth: burst }, round) in with_rounds(bursts, streams.len()) {
        while let Some((_, admitted, held)) = to_judge.pop_front_if(|(due, ..)| *due <= round) {
            let newest = by_admission.last().map_or(Nanos::ZERO, |(newest, _)| *newest);
            held_at_newest.extend((newest <= admitted + median_gap / 2).then_some(held));
        }
        let (stream, own) = (&streams[nth as usize], &mut running[nth as usize]);
        let (admitted, before) = own.unwrap_or((at, Tokens::ZERO));
        let context = stream.context_at(burst);
        (held, *own) = (held + context - before, Some((admitted, context)));
        peak = peak.max(held);
        if before == Tokens::ZERO {
            by_admission.insert((admitted, nth));
        }
        let stalls_here = stops.contains(&(nth, burst));
        to_judge.extend(stalls_here.then_some((round + MIN_MISSED_ROUNDS, admitted, held)));
        if stalls_here || burst as usize + 1 == stream.bursts.len() {
            by_admission.remove(&(admitted, nth));
            (held, *own) = (held - context, None);
        }
    }
    let is_full = |held: &&Tokens| held.as_f64() >= NEARLY_FULL * peak.as_f64();
    (held_at_newest.iter().filter(is_full).count(), peak)
}

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    let preemptions = seen.stalls.preemptions();
    let waits = seen
        .streams
        .iter()
        .enumerate()
        .map(|(nth, it)| it.interval(it.start, seen.wait_for_room(nth)));
    let waits = Vec::from_iter(waits.filter(|wait| wait.duration > Nanos::ZERO));
    let counted = seen.server.preemptions.filter(|count| *count > 0);
    if preemptions.is_empty() && waits.is_empty() && counted.is_none() {
        return None;
    }
    let steps = seen.steps.iter().flat_map(|steps| &steps.all);
    let evidence = Evidence::Preemption(FullCache {
        preemptions: preemptions.len(),
        counted_by_server: counted,
        longest_stall: preemptions.iter().map(|stall| stall.interval.duration).max(),
        recomputing: Some(steps.clone().map(|step| step.recompute).sum())
            .filter(|it| *it > Nanos::ZERO),
        waiting_requests: waits.len(),
        cache_tokens: steps
            .map(|step| step.context)
            .chain([seen.stalls.peak])
            .max()
            .filter(|it| it.0 > 0),
    });
    let confidence = match counted.is_some() || seen.server.is_cache_full {
        true => Confidence::Measured,
        false => Confidence::inferred(seen.steps.is_ok() && preemptions.len() >= FEW_STALLS),
    };
    // If the stalls cannot be seen, the server's own count is all that tells of their cost.
    let is_unseen = seen.steps.is_err()
        && counted.is_some_and(|it| it as f64 >= MIN_TIME_SHARE * seen.streams.len() as f64);
    let is_costly = seen.share_lost_to(Cause::Preemption, Phase::Whole) >= MIN_TIME_SHARE;
    let moments = if preemptions.is_empty() {
        waits
    } else {
        preemptions.iter().map(|it| it.interval).collect()
    };
    Some(
        Diagnosis::new(Phase::Whole, confidence, evidence, moments)
            .costly_if(is_costly || is_unseen),
    )
}
