//! Looks for the pattern of each cause in one engine's streams. Each cause has a file.
//!
//! A detector works in two passes. First it adds what it sees to the [`Observations`], from which the
//! requests' time is attributed. Then its `judge` describes the cause, and says whether it is costly,
//! because every server spends some time on most causes.

mod admission;
mod buffering;
mod cache_miss;
pub mod client;
mod front_end;
mod imbalance;
mod nagle;
pub mod network;
mod pause;
mod preemption;
mod prefill;
mod prefill_in_gaps;
mod prefill_worker;
mod queue;
mod server_view;
mod waiting;

use self::buffering::Buffering;
use self::cache_miss::CacheMisses;
use self::front_end::BestTimes;
use self::nagle::HeldToken;
use self::preemption::Stalls;
use self::prefill_in_gaps::PrefillInGaps;
use self::prefill_worker::PrefillWorker;
use self::queue::Queue;
use self::server_view::Check;
pub use self::server_view::ServerView;
use super::breakdown::{Breakdown, Category, Phase};
use super::cause::Cause;
use super::finding::{Diagnosis, Finding};
use super::interval::{Interval, IntervalSet};
use super::replicas::Imbalance;
use super::steps::{
    Candidates, NoSteps, PrefillCost, PrefillSample, Steps, common_clock, event_size, writing_share,
};
use super::stream::{AbandonedRequest, Stream};
use crate::analysis::stats::median;
use crate::metrics::{Row, RunResult, Stop};
use crate::record::Nanos;

/// If this share of the events have uncertain stamps, the arrival times say nothing about the server.
const MAX_UNCERTAIN_SHARE: f64 = 0.3;

/// Returns a diagnosis if there is any sign of its cause.
type Judge = fn(&Observations<'_>) -> Option<Diagnosis>;

const JUDGES: [(Cause, Judge); 11] = [
    (Cause::Prefill, prefill::judge),
    (Cause::Queue, queue::judge),
    (Cause::Preemption, preemption::judge),
    (Cause::Imbalance, imbalance::judge),
    (Cause::Pause, pause::judge),
    (Cause::FrontEnd, front_end::judge),
    (Cause::Nagle, nagle::judge),
    (Cause::Buffering, buffering::judge),
    (Cause::Network, network::judge),
    (Cause::CacheMiss, cache_miss::judge),
    (Cause::Client, client::judge),
];

/// What is known of an engine besides its streams.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub run: &'a RunResult,
    pub abandoned: &'a [AbandonedRequest],
    pub server: ServerView,
    /// Whether the streams were picked for their common clock, so that it needs no further proof.
    pub has_clock: bool,
    pub has_start_times: bool,
}

/// Everything that one engine's streams show.
pub struct Observations<'a> {
    run: &'a RunResult,
    server: ServerView,
    /// The streams in the order of their starts.
    pub streams: &'a [Stream],
    /// The median time from one event of a stream to its next.
    pub median_gap: Nanos,
    pub round_trip: Nanos,
    /// The share of the events whose stamps are uncertain.
    uncertain_share: f64,
    has_nagle: bool,
    pub steps: Result<Steps, NoSteps>,
    pub best_times: BestTimes,
    pub prefill_cost: PrefillCost,
    pub prefill_worker: Option<PrefillWorker>,
    pub prefill_in_gaps: Option<PrefillInGaps>,
    pub buffering: Option<Buffering>,
    /// The intervals in which every stream stood still, as a list and as a set.
    pub pauses: Vec<Interval>,
    pub paused: IntervalSet,
    pub stalls: Stalls,
    queue: Option<Queue>,
    /// For each stream, how long it waited for room in the KV cache. It is empty if none did.
    waits_for_room: Vec<Nanos>,
    pub cache_misses: Option<CacheMisses>,
    /// The causes that the server's metrics ruled out.
    pub overruled: Vec<Cause>,
    /// These two are filled in once all engines have been observed.
    pub imbalance: Option<Imbalance>,
    pub breakdown: Breakdown,
}

fn median_gap(streams: &[Stream]) -> Nanos {
    let gaps = streams.iter().flat_map(|it| it.waits().skip(1));
    median(gaps.map(|(gap, it)| gap / it.events.into())).unwrap_or_default()
}

impl<'a> Observations<'a> {
    /// `streams` must be in the order of their starts.
    pub fn of(streams: &'a [Stream], context: Context<'a>) -> Self {
        let has_own_stamps = context.run.has_own_stamps();
        let mut seen = Self {
            run: context.run,
            server: context.server,
            streams,
            median_gap: median_gap(streams),
            round_trip: network::round_trip(streams),
            uncertain_share: client::uncertain_share(streams),
            has_nagle: has_own_stamps && nagle::is_enabled(streams),
            steps: Err(NoSteps::UncertainStamps),
            best_times: BestTimes::of(streams),
            prefill_cost: PrefillCost::default(),
            prefill_worker: None,
            prefill_in_gaps: None,
            buffering: None,
            pauses: Vec::new(),
            paused: IntervalSet::default(),
            stalls: Stalls::default(),
            queue: None,
            waits_for_room: Vec::new(),
            cache_misses: None,
            overruled: Vec::new(),
            imbalance: None,
            breakdown: Breakdown::default(),
        };
        if !context.has_start_times {
            (seen.steps, seen.prefill_cost) =
                (Err(NoSteps::NoStartTimes), seen.prefill_cost_from_ttfts());
            return seen;
        }
        if seen.uncertain_share >= MAX_UNCERTAIN_SHARE {
            return seen;
        }
        // Events that arrive in groups hide the engine's timing, so nothing else can be seen.
        match buffering::detect(streams).filter(|_| !seen.has_nagle) {
            Some(_) if !has_own_stamps => {}
            Some(found) if found.is_held_back => {
                (seen.steps, seen.buffering) = (Err(NoSteps::Buffered), Some(found));
            }
            Some(_) => seen.steps = Err(NoSteps::WholeReplies),
            None => seen.observe_engine(context),
        }
        seen
    }

    /// Finds the steps, the cost of prefill, stalls, pauses, waits and cache misses.
    fn observe_engine(&mut self, context: Context<'_>) {
        let (streams, complete_until) = (self.streams, records_complete_until(self.run));
        let worker = prefill_worker::detect(streams, self.median_gap);
        let is_off_step = worker.as_ref().is_some_and(|worker| worker.sends_first_tokens);
        let is_held =
            |it: &Stream| is_off_step || it.bursts[0].events > 1 || self.nagle_delay(it).is_some();
        let candidates = Candidates::of(streams, self.median_gap, is_held);
        let checked = self.check_steps(&candidates, context.has_clock);
        if !matches!(checked, Err(NoSteps::WriterBehind { .. })) {
            self.observe_stalls(&candidates, checked.is_ok());
        }
        match checked {
            Ok(()) => {
                let resumptions = self.stalls.resumptions(streams);
                let (steps, cost) =
                    Steps::measure(candidates, &resumptions, context.abandoned, complete_until);
                self.pauses = steps.pauses();
                (self.steps, self.prefill_cost) = (Ok(steps), cost);
            }
            Err(reason) => {
                self.steps = Err(reason);
                let has_interval = matches!(reason, NoSteps::StreamInterval(_));
                self.prefill_in_gaps =
                    has_interval.then(|| PrefillInGaps::detect(streams)).flatten();
                self.pauses =
                    pause::detect_without_steps(&candidates, self.median_gap, has_interval);
                self.pauses.retain(|pause| pause.end() <= complete_until);
            }
        }
        self.paused = IntervalSet::of(self.pauses.iter().copied());
        if !matches!(self.steps, Err(NoSteps::WriterBehind { .. })) {
            self.observe_waits(worker);
        }
        self.observe_cache_misses();
    }

    fn check_steps(&self, candidates: &Candidates<'_>, has_clock: bool) -> Result<(), NoSteps> {
        if let Some(interval) = event_size::stream_interval(self.streams) {
            return Err(NoSteps::StreamInterval(interval));
        }
        let checked = if has_clock { Ok(()) } else { common_clock::check(candidates) };
        // Streams that send only at some steps take turns, which looks just like several engines, or like
        // a slow writer.
        let takes_turns = match checked {
            Ok(()) => writing_share(&candidates.steps) >= front_end::MIN_WRITING_SHARE,
            Err(it) => matches!(it, NoSteps::SeveralEngines(_) | NoSteps::WriterBehind { .. }),
        };
        let may_merge = checked.is_err() || takes_turns;
        match may_merge.then(|| event_size::merging_writers_pace(candidates)).flatten() {
            Some(per_event) => Err(NoSteps::WriterBehind { per_event, merges_tokens: true }),
            None if takes_turns && self.run.summary.has_several_tokens_per_event() => {
                Err(NoSteps::SeveralTokensPerEvent)
            }
            None => checked,
        }
    }

    fn observe_stalls(&mut self, candidates: &Candidates<'_>, has_steps: bool) {
        self.stalls = Stalls::of(self.streams, &candidates.bursts, self.median_gap, has_steps);
        match self.server.preemptions {
            Some(0) if self.stalls.are_preemptions => {
                self.stalls.are_preemptions = false;
                self.overruled.push(Cause::Preemption);
            }
            // A server may pick its victims by priority, and its count then vouches for the stalls.
            Some(counted) if counted * 2 >= self.stalls.all.len() as u64 && counted > 0 => {
                self.stalls.are_preemptions = true;
            }
            _ => {}
        }
    }

    fn observe_waits(&mut self, worker: Option<PrefillWorker>) {
        let found = match &self.steps {
            Ok(steps) => {
                waiting::with_steps(self.streams, steps, &self.stalls, &self.prefill_cost, worker)
            }
            Err(_) => {
                // A long prompt would look like a wait in the queue, so a first estimate of its cost is
                // taken out. The cost is fitted again below, without the waits.
                let cost = self.prefill_cost_from_ttfts();
                waiting::without_steps(self.streams, &self.stalls, &cost, worker)
            }
        };
        let found = found.checked_by(self.server, &mut self.overruled);
        (self.queue, self.waits_for_room, self.prefill_worker) =
            (found.queue, found.for_room, found.worker);
        if self.steps.is_err() {
            self.prefill_cost = self.prefill_cost_from_ttfts();
        }
    }

    fn observe_cache_misses(&mut self) {
        let found = cache_miss::detect(self.streams, &self.prefill_cost, self.steps.is_ok());
        self.cache_misses = found.and_then(|mut found| {
            match found.check_by(self.server) {
                Check::Overruled => self.overruled.push(Cause::CacheMiss),
                _ => return Some(found),
            }
            None
        });
    }

    fn prefill_cost_from_ttfts(&self) -> PrefillCost {
        let sample = |(nth, stream): (usize, &Stream)| {
            let waited = self.queue_wait(nth).max(self.wait_for_room(nth));
            PrefillSample::of(stream, stream.ttft() - waited - self.round_trip)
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

    /// Returns how long the stream at this index waited for room in the KV cache.
    pub fn wait_for_room(&self, nth: usize) -> Nanos {
        self.waits_for_room.get(nth).copied().unwrap_or_default()
    }

    /// The category for the spread of a step's events. Another client's stamps may be spread by its own
    /// reading just as well.
    pub fn writing(&self) -> Category {
        if self.run.has_own_stamps() {
            Category::Lost(Cause::FrontEnd)
        } else {
            Category::Unexplained
        }
    }

    fn share_lost_to(&self, cause: Cause, phase: Phase) -> f64 {
        self.breakdown.share(Category::Lost(cause), phase)
    }

    /// Returns a finding for each cause of which there is any sign. `engine` is this engine's index.
    pub fn findings(&self, engine: usize) -> Vec<Finding> {
        let finding = |(cause, judge): (Cause, Judge)| {
            let diagnosis = judge(self)?;
            let time_lost = self.breakdown.get(Category::Lost(cause)).total();
            let share = self.share_lost_to(cause, diagnosis.phase);
            Some(Finding { engine, cause, time_lost, share, tail: None, diagnosis })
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
