//! Assigns every part of each request's time to exactly one category.
//!
//! The categories take their time in a fixed order, and each gets at most what the earlier ones have
//! left. Delays outside the engine come first, then the queue and pauses, and then the engine's steps.

use super::breakdown::Category::{self, Lost, OwnPrompt, Unexplained, UsualPace};
use super::breakdown::{Breakdown, Latency};
use super::cause::Cause;
use super::detectors::{Observations, client, network};
use super::interval::IntervalSet;
use super::stats::quantile;
use super::steps::{NoSteps, Steps};
use super::stream::Stream;
use crate::record::Nanos;

/// The time of one request that no category has taken yet.
struct Unassigned<'a> {
    breakdown: &'a mut Breakdown,
    left: Latency,
}

impl Unassigned<'_> {
    fn assign_ttft(&mut self, category: Category, ttft: Nanos) {
        self.assign(category, Latency { ttft, gaps: Nanos::ZERO });
    }

    fn assign_gaps(&mut self, category: Category, gaps: Nanos) {
        self.assign(category, Latency { ttft: Nanos::ZERO, gaps });
    }

    /// Gives `category` the time that it asks for, as far as any is left.
    fn assign(&mut self, category: Category, asked: Latency) {
        let left = self.left;
        let taken = Latency { ttft: asked.ttft.min(left.ttft), gaps: asked.gaps.min(left.gaps) };
        self.left = Latency { ttft: left.ttft - taken.ttft, gaps: left.gaps - taken.gaps };
        if taken.total() > Nanos::ZERO {
            self.breakdown.add(category, taken);
        }
    }
}

pub fn breakdown(seen: &Observations<'_>) -> Breakdown {
    let mut breakdown = Breakdown::default();
    let pauses = IntervalSet::of(seen.pauses.iter().copied());
    let (best_ttft, best_gap) = best_times(seen.streams);
    for (nth, stream) in seen.streams.iter().enumerate() {
        let (first, last) = (stream.first(), stream.last());
        let admitted = stream.start + seen.queue_wait(nth);
        let gap_count = stream.events().saturating_sub(1) as f64;
        let left = Latency { ttft: stream.ttft(), gaps: last - first };
        let mut time = Unassigned { breakdown: &mut breakdown, left };
        assign_transport_delays(&mut time, seen, nth);
        time.assign_ttft(Lost(Cause::Queue), seen.queue_wait(nth));
        time.assign_ttft(Lost(Cause::Pause), pauses.within(admitted, first));
        time.assign_gaps(Lost(Cause::Pause), pauses.within(first, last));
        match &seen.steps {
            Ok(steps) => assign_steps(&mut time, seen, steps, stream, admitted),
            Err(NoSteps::WriterBehind { .. }) => {
                time.assign_ttft(UsualPace, best_ttft);
                time.assign_gaps(UsualPace, best_gap.times(gap_count));
                time.assign(Lost(Cause::FrontEnd), time.left);
            }
            Err(_) => {
                if !seen.prefill_cost.is_upper_bound || seen.cache_misses.is_some() {
                    time.assign_ttft(OwnPrompt, seen.prefill_cost.of_prompt(stream));
                }
                time.assign_gaps(UsualPace, seen.median_gap.times(gap_count));
            }
        }
        time.assign(Unexplained, time.left);
    }
    if let Some(misses) = &seen.cache_misses {
        for from in [OwnPrompt, Lost(Cause::Prefill)] {
            breakdown.transfer(from, Lost(Cause::CacheMiss), misses.share_of_prefill);
        }
    }
    breakdown
}

/// Estimates the TTFT and the gap that requests would have if the server's writer kept up.
fn best_times(streams: &[Stream]) -> (Nanos, Nanos) {
    let ttft = streams.iter().map(Stream::ttft).min().unwrap_or_default();
    let replies = streams.iter().filter(|it| it.events() > 1);
    let gap = quantile(replies.map(|it| (it.last() - it.first()) / (it.events() - 1)), 0.02);
    // A first token takes at least one step, so TTFT bounds the gap even if the writer never kept up.
    (ttft, gap.unwrap_or_default().min(ttft))
}

/// Assigns the delays between the engine and the stamp: the client, the network, a proxy and Nagle.
fn assign_transport_delays(time: &mut Unassigned<'_>, seen: &Observations<'_>, nth: usize) {
    let stream = &seen.streams[nth];
    let mut stamp_errors = stream.waits().map(|(wait, burst)| {
        if client::is_uncertain(wait, burst) { burst.slack().min(wait) } else { Nanos::ZERO }
    });
    time.assign_ttft(Lost(Cause::Client), stamp_errors.next().unwrap_or_default());
    time.assign_gaps(Lost(Cause::Client), stamp_errors.sum());
    let retransmissions = network::retransmission_delays(stream, seen.median_gap);
    time.assign_ttft(Lost(Cause::Network), stream.round_trip.unwrap_or(seen.round_trip));
    time.assign_gaps(Lost(Cause::Network), retransmissions.iter().map(|it| it.duration).sum());
    if let Some(buffering) = &seen.buffering {
        time.assign_ttft(Lost(Cause::Buffering), buffering.first_token_delays[nth]);
    }
    match seen.nagle_delay(stream) {
        Some(held) if held.burst == 0 => time.assign_ttft(Lost(Cause::Nagle), held.delay),
        Some(held) => time.assign_gaps(Lost(Cause::Nagle), held.delay),
        None => {}
    }
}

/// Assigns the time of the steps from `admitted`, when the request left the queue, to its last token.
fn assign_steps(
    time: &mut Unassigned<'_>,
    seen: &Observations<'_>,
    steps: &Steps,
    stream: &Stream,
    admitted: Nanos,
) {
    // A step ends with its earliest event. This stream's event comes later by the time spent on writing.
    let step_end = |at| steps.ended_by(at).map_or(at, |nth| steps.all[nth].ended);
    let (first, last) = (step_end(stream.first()).max(admitted), step_end(stream.last()));
    let (first_writing, last_writing) = (stream.first() - first, stream.last() - last);
    if seen.nagle_delay(stream).is_none() {
        time.assign_ttft(Lost(Cause::FrontEnd), first_writing);
    }
    time.assign_gaps(Lost(Cause::FrontEnd), last_writing - first_writing);
    let prefill = steps.prefilling.within(admitted, first);
    let own = prefill.min(seen.prefill_cost.of_prompt(stream));
    time.assign_ttft(OwnPrompt, own);
    time.assign_ttft(Lost(Cause::Prefill), prefill - own);
    time.assign_ttft(UsualPace, steps.decoding.within(admitted, first));
    time.assign_gaps(Lost(Cause::Prefill), steps.prefilling.within(first, last));
    time.assign_gaps(UsualPace, steps.decoding.within(first, last));
}
