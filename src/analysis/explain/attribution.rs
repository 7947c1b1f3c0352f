//! Assigns every part of each request's time to exactly one category.
//!
//! The categories take their time in a fixed order, and each gets at most what the earlier ones have
//! left. Delays outside the engine come first, then the waits and pauses, and then the engine's steps.

use super::breakdown::Category::{self, Lost, OwnPrompt, Unexplained, UsualPace};
use super::breakdown::{Breakdown, Latency, Phase};
use super::cause::Cause;
use super::detectors::{Observations, client, network};
use super::interval::IntervalSet;
use super::steps::{NoSteps, Steps};
use super::stream::Stream;
use crate::record::Nanos;

/// A request that finds room waits for the rest of one step, and then takes one. The time of further steps
/// without a prompt is not the usual pace.
const USUAL_STEPS_IN_TTFT: f64 = 2.5;
/// The categories that a slower or busier replica inflates.
const WITHIN_THE_ENGINE: [Category; 6] = [
    UsualPace,
    OwnPrompt,
    Lost(Cause::Prefill),
    Lost(Cause::Queue),
    Lost(Cause::Preemption),
    Unexplained,
];

/// The time in one phase of one request that no category has taken yet.
struct Unassigned<'a> {
    breakdown: &'a mut Breakdown,
    phase: Phase,
    left: Nanos,
}

impl Unassigned<'_> {
    /// Gives `category` the time that it asks for, as far as any is left.
    fn assign(&mut self, category: Category, asked: Nanos) {
        let taken = asked.min(self.left);
        self.left = self.left - taken;
        if taken > Nanos::ZERO {
            self.breakdown.add(category, Latency::in_phase(self.phase, taken));
        }
    }

    fn assign_rest(&mut self, category: Category) {
        self.assign(category, self.left);
    }
}

/// The time of all requests of one engine.
pub fn of_all(seen: &Observations<'_>) -> Breakdown {
    of_parts(seen, seen.streams.iter().enumerate())
}

/// The time of `part`, which is the `nth` stream or a piece of it.
pub fn of_part(seen: &Observations<'_>, nth: usize, part: &Stream) -> Breakdown {
    of_parts(seen, [(nth, part)])
}

fn of_parts<'a>(
    seen: &Observations<'_>,
    parts: impl IntoIterator<Item = (usize, &'a Stream)>,
) -> Breakdown {
    let mut breakdown = Breakdown::default();
    for (nth, part) in parts {
        let (breakdown, gaps) = (&mut breakdown, part.last() - part.first());
        assign_ttft(
            Unassigned { breakdown, phase: Phase::Ttft, left: part.ttft() },
            seen,
            nth,
            part,
        );
        assign_gaps(Unassigned { breakdown, phase: Phase::Gaps, left: gaps }, seen, nth, part);
    }
    if let Some(misses) = &seen.cache_misses {
        for from in [OwnPrompt, Lost(Cause::Prefill)] {
            breakdown.transfer(from, Lost(Cause::CacheMiss), [misses.share_of_prefill; 2]);
        }
    }
    if let Some(imbalance) = &seen.imbalance {
        for from in WITHIN_THE_ENGINE {
            let shares = [imbalance.excess_of_ttft, imbalance.excess_of_gaps];
            breakdown.transfer(from, Lost(Cause::Imbalance), shares);
        }
    }
    breakdown
}

fn assign_ttft(mut time: Unassigned<'_>, seen: &Observations<'_>, nth: usize, stream: &Stream) {
    time.assign(Lost(Cause::Client), client::stamp_errors(stream).next().unwrap_or_default());
    time.assign(Lost(Cause::Network), stream.round_trip.unwrap_or(seen.round_trip));
    if let Some(buffering) = &seen.buffering {
        time.assign(Lost(Cause::Buffering), buffering.first_token_delays[nth]);
    }
    let held = seen.nagle_delay(stream);
    time.assign(
        Lost(Cause::Nagle),
        held.as_ref().filter(|it| it.burst == 0).map_or(Nanos::ZERO, |it| it.delay),
    );
    if let Some(worker) = &seen.prefill_worker {
        let (wait, own) = worker.turns[nth];
        time.assign(Lost(Cause::Prefill), wait);
        time.assign(OwnPrompt, own);
    }
    let (for_room, for_slot) = (seen.wait_for_room(nth), seen.queue_wait(nth));
    time.assign(Lost(Cause::Preemption), for_room);
    time.assign(Lost(Cause::Queue), for_slot - for_room);
    let admitted = stream.start + for_room.max(for_slot);
    time.assign(Lost(Cause::Pause), seen.paused.within(admitted, stream.first()));
    match &seen.steps {
        Ok(steps) => {
            let first = step_end(steps, stream.first()).max(admitted);
            if held.is_none() {
                time.assign(seen.writing(), stream.first() - first);
            }
            let prefill = steps.prefilling.within(admitted, first);
            let own = prefill.min(seen.prefill_cost.of_prompt(stream));
            time.assign(OwnPrompt, own);
            time.assign(Lost(Cause::Prefill), prefill - own);
            time.assign(Lost(Cause::Preemption), steps.recomputing.within(admitted, first));
            let usual = steps.with_prompts.within(admitted, first) - prefill
                + steps.decoding_step_at(first).times(USUAL_STEPS_IN_TTFT);
            time.assign(UsualPace, steps.decoding.within(admitted, first).min(usual));
        }
        Err(NoSteps::WriterBehind { .. }) => {
            time.assign(UsualPace, seen.best_times.ttft);
            time.assign_rest(seen.writing());
        }
        Err(_) if !seen.prefill_cost.is_upper_bound || seen.cache_misses.is_some() => {
            time.assign(OwnPrompt, seen.prefill_cost.of_prompt(stream));
        }
        Err(_) => {}
    }
    time.assign_rest(Unexplained);
}

fn assign_gaps(mut time: Unassigned<'_>, seen: &Observations<'_>, nth: usize, stream: &Stream) {
    let (first, last) = (stream.first(), stream.last());
    time.assign(Lost(Cause::Client), client::stamp_errors(stream).skip(1).sum());
    let retransmissions = network::retransmission_delays(stream, seen.median_gap);
    time.assign(Lost(Cause::Network), retransmissions.iter().map(|it| it.duration).sum());
    let held = seen.nagle_delay(stream).filter(|held| held.burst > 0);
    time.assign(Lost(Cause::Nagle), held.map_or(Nanos::ZERO, |held| held.delay));
    let stalls = seen.stalls.of_stream(nth).iter().map(|stall| stall.interval);
    let stalls = Vec::from_iter(stalls.filter(|stall| (first..last).contains(&stall.start)));
    let stalled = if seen.stalls.are_preemptions { Lost(Cause::Preemption) } else { Unexplained };
    time.assign(stalled, stalls.iter().map(|stall| stall.duration).sum());
    // What the engine did while this stream was set aside cost the stream nothing more.
    let while_running = |set: &IntervalSet, from: Nanos, until: Nanos| {
        set.within(from, until) - stalls.iter().map(|it| set.within(it.start, it.end())).sum()
    };
    time.assign(Lost(Cause::Pause), while_running(&seen.paused, first, last));
    let gap_count = stream.events().saturating_sub(1) as f64;
    match &seen.steps {
        Ok(steps) => {
            let (from, until) = (step_end(steps, first), step_end(steps, last));
            time.assign(seen.writing(), (last - until) - (first - from));
            time.assign(Lost(Cause::Preemption), while_running(&steps.recomputing, from, until));
            time.assign(Lost(Cause::Prefill), while_running(&steps.prefilling, from, until));
            time.assign(UsualPace, while_running(&steps.decoding, from, until));
        }
        // A writer that merges tokens makes fewer events, and no slower replies.
        Err(NoSteps::WriterBehind { merges_tokens: true, .. }) => time.assign_rest(UsualPace),
        Err(NoSteps::WriterBehind { .. }) => {
            time.assign(UsualPace, seen.best_times.gap.times(gap_count));
            time.assign_rest(seen.writing());
        }
        Err(_) => {
            let prefill = seen.prefill_in_gaps.as_ref().map(|it| it.within(first, last));
            time.assign(Lost(Cause::Prefill), prefill.unwrap_or_default());
            time.assign(UsualPace, seen.median_gap.times(gap_count));
        }
    }
    time.assign_rest(Unexplained);
}

/// A step ends with its earliest event. The event at `at` came later by the time spent on writing.
fn step_end(steps: &Steps, at: Nanos) -> Nanos {
    steps.ended_by(at).map_or(at, |nth| steps.all[nth].ended)
}
