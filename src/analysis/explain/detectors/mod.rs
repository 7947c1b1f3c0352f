//! Looks for the pattern of each cause in one server's streams. Each cause has a file.
//!
//! A detector works in two passes. First it adds what it sees to the [`Observations`], from which the
//! requests' time is attributed. Then its `judge` decides whether the cause is worth a finding, because
//! every server spends some time on most causes.

mod buffering;
mod cache_miss;
pub mod client;
mod front_end;
mod nagle;
pub mod network;
mod pause;
mod prefill;
mod queue;

use self::buffering::Buffering;
use self::cache_miss::CacheMisses;
use self::nagle::HeldToken;
use self::queue::Queue;
use super::breakdown::{Breakdown, Category, Phase};
use super::cause::Cause;
use super::finding::{Diagnosis, Finding};
use super::interval::Interval;
use super::stats::median;
use super::steps::{
    Candidates, NoSteps, PrefillCost, PrefillSample, Steps, common_clock, writing_share,
};
use super::stream::{AbandonedRequest, Stream};
use crate::metrics::{Row, RunResult, Stop};
use crate::record::Nanos;

/// If this share of the events have uncertain stamps, the arrival times say nothing about the server.
const MAX_UNCERTAIN_SHARE: f64 = 0.3;

/// Returns a diagnosis if its cause is worth a finding.
type Judge = fn(&Observations<'_>) -> Option<Diagnosis>;

const JUDGES: [(Cause, Judge); 9] = [
    (Cause::Prefill, prefill::judge),
    (Cause::Queue, queue::judge),
    (Cause::Pause, pause::judge),
    (Cause::FrontEnd, front_end::judge),
    (Cause::Nagle, nagle::judge),
    (Cause::Buffering, buffering::judge),
    (Cause::Network, network::judge),
    (Cause::CacheMiss, cache_miss::judge),
    (Cause::Client, client::judge),
];

/// Everything that one server's streams show.
pub struct Observations<'a> {
    run: &'a RunResult,
    /// The streams in the order of their starts.
    pub streams: &'a [Stream],
    /// The median time from one event of a stream to its next.
    pub median_gap: Nanos,
    pub round_trip: Nanos,
    /// The share of the events whose stamps are uncertain.
    uncertain_share: f64,
    has_nagle: bool,
    pub steps: Result<Steps, NoSteps>,
    pub prefill_cost: PrefillCost,
    pub buffering: Option<Buffering>,
    /// The intervals in which every stream stood still.
    pub pauses: Vec<Interval>,
    queue: Option<Queue>,
    pub cache_misses: Option<CacheMisses>,
    /// Where the requests' time went. It is empty until `attribution` has worked it out from the rest.
    pub breakdown: Breakdown,
}

impl<'a> Observations<'a> {
    /// `streams` must be in the order of their starts.
    pub fn of(streams: &'a [Stream], abandoned: &[AbandonedRequest], run: &'a RunResult) -> Self {
        let gaps = streams.iter().flat_map(|it| it.waits().skip(1));
        let mut seen = Self {
            run,
            streams,
            median_gap: median(gaps.map(|(gap, it)| gap / it.events.into())).unwrap_or_default(),
            round_trip: network::round_trip(streams),
            uncertain_share: client::uncertain_share(streams),
            has_nagle: nagle::is_enabled(streams),
            steps: Err(NoSteps::UncertainStamps),
            prefill_cost: PrefillCost::default(),
            buffering: None,
            pauses: Vec::new(),
            queue: None,
            cache_misses: None,
            breakdown: Breakdown::default(),
        };
        if seen.uncertain_share >= MAX_UNCERTAIN_SHARE {
            return seen;
        }
        // Events that arrive in groups hide the engine's timing, so nothing else can be seen.
        match buffering::detect(streams).filter(|_| !seen.has_nagle) {
            Some(found) if found.is_held_back => {
                (seen.steps, seen.buffering) = (Err(NoSteps::Buffered), Some(found));
            }
            Some(_) => seen.steps = Err(NoSteps::WholeReplies),
            None => seen.observe_engine(abandoned),
        }
        seen
    }

    /// Finds the steps, the cost of prefill, pauses, a queue and cache misses.
    fn observe_engine(&mut self, abandoned: &[AbandonedRequest]) {
        let (streams, complete_until) = (self.streams, records_complete_until(self.run));
        let is_held = |it: &Stream| it.bursts[0].events > 1 || self.nagle_delay(it).is_some();
        let candidates = Candidates::of(streams, self.median_gap, is_held);
        match self.check_steps(&candidates) {
            Ok(()) => {
                let (steps, cost) = Steps::measure(candidates, abandoned, complete_until);
                self.pauses = steps.pauses();
                self.queue = queue::detect(streams, |stream| cost.of_prompt(stream))
                    .filter(|queue| !queue.is_caused_by_prefill(streams, &steps));
                (self.steps, self.prefill_cost) = (Ok(steps), cost);
            }
            Err(reason) => {
                self.steps = Err(reason);
                self.pauses = pause::detect_without_steps(&candidates, self.median_gap);
                self.pauses.retain(|pause| pause.end() <= complete_until);
                if !matches!(reason, NoSteps::WriterBehind { .. }) {
                    self.observe_ttfts();
                }
            }
        }
        self.cache_misses = cache_miss::detect(streams, &self.prefill_cost, self.steps.is_ok());
    }

    fn check_steps(&self, candidates: &Candidates<'_>) -> Result<(), NoSteps> {
        let checked = common_clock::check(candidates);
        // With a stream interval, each stream sends only at every nth step, so the streams take turns.
        // That looks just like several engines, or like a slow writer.
        let takes_turns = || match checked {
            Ok(()) => writing_share(&candidates.steps) >= front_end::MIN_WRITING_SHARE,
            Err(it) => matches!(it, NoSteps::SeveralEngines(_) | NoSteps::WriterBehind { .. }),
        };
        if self.run.summary.has_several_tokens_per_event() && takes_turns() {
            return Err(NoSteps::SeveralTokensPerEvent);
        }
        checked
    }

    /// Finds the cost of prefill and a queue from the TTFTs, which are all that shows them without steps.
    fn observe_ttfts(&mut self) {
        // A long prompt would look like a wait in the queue, so a first estimate of its cost is taken
        // out. The cost is then fitted again without the waits.
        let cost = self.prefill_cost_from_ttfts();
        let own = |it: &Stream| if cost.is_upper_bound { Nanos::ZERO } else { cost.of_prompt(it) };
        self.queue = queue::detect(self.streams, own);
        self.prefill_cost = self.prefill_cost_from_ttfts();
    }

    fn prefill_cost_from_ttfts(&self) -> PrefillCost {
        let sample = |(nth, stream): (usize, &Stream)| {
            PrefillSample::of(stream, stream.ttft() - self.queue_wait(nth) - self.round_trip)
        };
        PrefillCost::from_ttfts(&Vec::from_iter(self.streams.iter().enumerate().map(sample)))
    }

    /// Returns the token of `stream` that Nagle's algorithm held back. If the server does not seem to use
    /// that algorithm, a delay of the same length is chance.
    pub fn nagle_delay(&self, stream: &Stream) -> Option<HeldToken> {
        self.has_nagle.then(|| nagle::held_until_ack(stream))?
    }

    /// Returns how long the stream at this index waited for a slot.
    pub fn queue_wait(&self, nth: usize) -> Nanos {
        self.queue.as_ref().map_or(Nanos::ZERO, |queue| queue.waits[nth])
    }

    fn share_lost_to(&self, cause: Cause, phase: Phase) -> f64 {
        self.breakdown.share(Category::Lost(cause), phase)
    }

    /// Returns a finding for each cause that is worth one. `target` identifies the server.
    pub fn findings(&self, target: u8) -> Vec<Finding> {
        let finding = |(cause, judge): (Cause, Judge)| {
            let diagnosis = judge(self)?;
            let time_lost = self.breakdown.get(Category::Lost(cause)).total();
            let share = self.share_lost_to(cause, diagnosis.phase);
            Some(Finding { target, cause, time_lost, share, diagnosis })
        };
        JUDGES.into_iter().filter_map(finding).collect()
    }
}

/// Returns the earliest time at which the server may have been working on a request that has no record.
/// Such a request is another rank's, or was in flight when the run was killed.
fn records_complete_until(run: &RunResult) -> Nanos {
    match (run.facts.shard, &run.stop) {
        (Some(_), _) => Nanos::ZERO,
        (None, Some(Stop::Incomplete)) => {
            // Samples start in the order of the schedule, so a missing one started after those before it.
            let rows = &run.summary.rows;
            let unbroken = (0..).map_while(|place| rows.get(place));
            let starts = unbroken.filter(|row| row.membership.opens_sample).filter_map(Row::start);
            starts.max().map_or(Nanos::ZERO, |start| start - run.summary.origin)
        }
        (None, _) => Nanos::MAX,
    }
}
