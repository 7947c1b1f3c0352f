//! All that one server's streams show.

use super::cache::{self, Cost, Misses, Observation};
use super::collector::Leaver;
use super::decode_cost::Usual;
use super::explanation::{NoSteps, Step, Steps};
use super::finding::Sign;
use super::findings::WRITING;
use super::holds::{self, AckWait, Piles};
use super::ledger::Stretches;
use super::pacing::{self, Writer};
use super::pauses;
use super::prefill::{self, Joined};
use super::quantile::{median, weighted_median};
use super::queue::{self, Queue};
use super::rounds::Rounds;
use super::stream::Stream;
use crate::metrics::Summary;
use crate::record::Nanos;

/// With this share of the events uncertain, their times say nothing of the server.
const BLINDING: f64 = 0.3;
/// The shares of the waits that steps with prompts fill, and the prompts themselves, if it is they that hold requests up.
const PREFILL_BOUND: (f64, f64) = (0.8, 0.15);

pub struct Inquiry<'a> {
    pub streams: &'a [Stream],
    pub steps: Result<Steps, NoSteps>,
    /// The usual time from one event of a stream to its next.
    pub pace: Nanos,
    pub uncertain_share: f64,
    has_nagle: bool,
    has_several_tokens_per_event: bool,
    /// A later stall may be the prompt of a request that has no record, and so is no pause.
    whole_until: Nanos,
    pub is_load_doubted: bool,
    pub piles: Option<Piles>,
    pub writer: Option<Writer>,
    pub pauses: Vec<Sign>,
    pub queue: Option<Queue>,
    pub misses: Option<Misses>,
    pub round_trip: Nanos,
    pub cost: Cost,
    pub prefills: Stretches,
    /// The time that steps take without prefill and pauses, as far as it is usual.
    pub usual: Stretches,
}

impl<'a> Inquiry<'a> {
    /// `streams` are in the order of their starts. After `whole_until`, some of the run's may be missing.
    pub fn of(
        streams: &'a [Stream],
        leavers: &[Leaver],
        summary: &Summary,
        whole_until: Nanos,
    ) -> Self {
        let waits = || streams.iter().flat_map(Stream::waits);
        let events = waits().map(|(_, it)| f64::from(it.events)).sum::<f64>();
        let uncertain = waits().filter(|(wait, it)| holds::is_uncertain(*wait, *it));
        let gaps = streams
            .iter()
            .flat_map(|it| it.waits().skip(1))
            .map(|(wait, it)| wait / it.events.into());
        let mut inquiry = Self {
            streams,
            steps: Err(NoSteps::UncertainStamps),
            pace: median(gaps).unwrap_or_default(),
            uncertain_share: uncertain.map(|(_, it)| f64::from(it.events)).sum::<f64>()
                / events.max(1.0),
            has_nagle: holds::has_nagle(streams),
            has_several_tokens_per_event: summary.has_several_tokens_per_event(),
            whole_until,
            is_load_doubted: summary.audit.harm().to_load,
            piles: None,
            writer: None,
            pauses: Vec::new(),
            queue: None,
            misses: None,
            round_trip: holds::round_trip(streams),
            cost: Cost::of_steps(&[]),
            prefills: Stretches::default(),
            usual: Stretches::default(),
        };
        if inquiry.uncertain_share < BLINDING {
            inquiry.look_at_the_server(leavers);
        }
        inquiry
    }

    fn look_at_the_server(&mut self, leavers: &[Leaver]) {
        let streams = self.streams;
        if let Some(piles) = holds::piles(streams).filter(|_| !self.has_nagle) {
            self.steps =
                Err(if piles.were_held { NoSteps::Buffered } else { NoSteps::WholeReplies });
            self.piles = Some(piles).filter(|piles| piles.were_held);
            return;
        }
        let is_held =
            |stream: &Stream| stream.deliveries[0].events > 1 || self.ack_wait(stream).is_some();
        let rounds = Rounds::of(streams, self.pace, is_held);
        // Streams that each send at every nth step of one engine take turns. That looks like several
        // engines, or like a slow writer.
        let skips_steps = Err((NoSteps::SeveralTokensPerEvent, None));
        let pacing = match pacing::check(&rounds, streams) {
            found if !self.has_several_tokens_per_event => found,
            Err((NoSteps::SeveralEngines(_) | NoSteps::WriterBehind, _)) => skips_steps,
            Ok(()) if writing_share(&rounds.steps) >= WRITING => skips_steps,
            found => found,
        };
        match pacing {
            Ok(()) => self.read_steps(rounds, leavers),
            Err((reason, writer)) => {
                (self.steps, self.writer) = (Err(reason), writer);
                self.pauses = pauses::silences(&rounds, streams, self.pace);
                self.pauses.retain(|pause| pause.at + pause.span <= self.whole_until);
                if writer.is_none() {
                    self.read_waits();
                }
            }
        }
        self.misses = cache::misses(streams, &self.cost);
    }

    fn read_steps(&mut self, Rounds { mut steps, first_steps, .. }: Rounds, leavers: &[Leaver]) {
        let (usual, joined) = (
            Usual::of(&steps, self.streams, &first_steps),
            Joined::new(self.streams, &first_steps),
        );
        self.cost = Cost::of_steps(&prefill::episodes(&steps, &usual, &joined));
        prefill::share_out(&mut steps, &usual, &joined, &self.cost);
        prefill::blame_leavers(&mut steps, leavers, &self.cost);
        for step in steps.iter_mut().filter(|step| step.ended > self.whole_until) {
            step.pause = Nanos::ZERO;
        }
        prefill::drop_unwitnessed_pauses(&mut steps);
        let chunk = prefill::count_silent_chunks(&mut steps, &usual, &joined, &self.cost);
        let stretch = |at, span| Sign { at, span, request: None };
        let paused = steps.iter().filter(|step| step.pause > Nanos::ZERO);
        self.pauses = paused.map(|step| stretch(step.began, step.pause)).collect();
        self.prefills =
            Stretches::of(steps.iter().map(|step| stretch(step.began + step.pause, step.prefill)));
        self.usual = Stretches::of(steps.iter().map(|step| {
            let span = (step.duration() - usual.excess(step))
                .min(step.duration() - step.pause - step.prefill);
            stretch(step.ended - span, span)
        }));
        let queue = queue::find(self.streams, |stream| self.own_prompt(stream));
        self.queue = queue.filter(|queue| !self.is_behind_prompts(queue, &steps));
        self.steps = Ok(summary(steps, usual, &self.cost, chunk));
    }

    /// Requests wait too when every step's room for prompts is taken, however many slots are free.
    fn is_behind_prompts(&self, queue: &Queue, steps: &[Step]) -> bool {
        let share_of_waits = |stretches: &Stretches| {
            let waits = self.streams.iter().zip(&queue.waits);
            let within = waits.map(|(it, wait)| stretches.within(it.start, it.start + *wait));
            within.sum::<Nanos>().share_of(queue.waits.iter().copied().sum())
        };
        let with_prompts = steps.iter().filter(|step| step.prefill > Nanos::ZERO);
        let with_prompts =
            with_prompts.map(|it| Sign { at: it.began, span: it.duration(), request: None });
        share_of_waits(&Stretches::of(with_prompts)) >= PREFILL_BOUND.0
            && (share_of_waits(&self.prefills) >= PREFILL_BOUND.1 || !queue.is_sharp)
    }

    /// Without steps, only the waits for first tokens tell of prompts and slots.
    fn read_waits(&mut self) {
        // Long prompts would pass for waiters, so their cost is taken out first.
        self.cost = self.cost_by_waits();
        let own = |it: &Stream| {
            if self.cost.is_upper_bound() { Nanos::ZERO } else { self.own_prompt(it) }
        };
        self.queue = queue::find(self.streams, own);
        self.cost = self.cost_by_waits();
    }

    fn cost_by_waits(&self) -> Cost {
        let observation = |(nth, stream): (usize, &Stream)| {
            let mut own = Observation::default();
            own.add(stream);
            own.took = stream.ttft() - self.queued(nth) - self.round_trip;
            own
        };
        Cost::of_waits(&Vec::from_iter(self.streams.iter().enumerate().map(observation)))
    }

    /// A hold of that length is chance, unless the server has Nagle's algorithm on.
    pub fn ack_wait(&self, stream: &Stream) -> Option<AckWait> {
        self.has_nagle.then(|| holds::ack_wait(stream))?
    }

    pub fn queued(&self, nth: usize) -> Nanos {
        self.queue.as_ref().map_or(Nanos::ZERO, |queue| queue.waits[nth])
    }

    pub fn own_prompt(&self, stream: &Stream) -> Nanos {
        self.cost.of(self.cost.work(stream))
    }
}

fn summary(all: Vec<Step>, usual: Usual, cost: &Cost, chunk: Option<Nanos>) -> Steps {
    let each = all.iter().flat_map(|step| {
        let even = step.duration() / step.count.into();
        // All but the last of a prompt's chunks are full.
        let full = chunk
            .filter(|_| step.waiting == 0 && step.firsts > 0)
            .map(|it| it + usual.time(step.streams));
        let (earlier, count) = (full.unwrap_or(even), step.count.saturating_sub(1));
        std::iter::repeat_n(earlier, count as usize)
            .chain([step.duration() - earlier.times(count.into())])
    });
    Steps {
        count: all.iter().map(|step| u64::from(step.count)).sum(),
        median: median(each).unwrap_or_default(),
        largest_batch: all.iter().map(|step| step.streams).max().unwrap_or(0),
        by_batch: usual.by_batch,
        per_stream: usual.per_stream,
        per_prefilled_token: cost.per_token.map(Nanos::from_secs_f64),
        writing_share: writing_share(&all),
        all,
    }
}

/// The share of a usual step for which its tokens were being written.
fn writing_share(all: &[Step]) -> f64 {
    let writing =
        all.windows(2).filter(|pair| pair[1].waiting > 0 && pair[0].streams > 1).map(|pair| {
            let (streams, written) = (f64::from(pair[0].streams), pair[0].written - pair[0].ended);
            (written.share_of(pair[1].duration()) * streams / (streams - 1.0), streams)
        });
    weighted_median(writing).unwrap_or(0.0).min(1.0)
}
