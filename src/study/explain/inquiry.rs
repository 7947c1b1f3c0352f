//! All that one server's streams show, and where their time went by that.

use super::cache::{self, Cost, Misses, Observation};
use super::holds::{self, AckWait, Piles};
use super::ledger::{Entry, Stretches, rebook};
use super::pacing::{self, Writer};
use super::pauses;
use super::prefill::{self, Joined};
use super::quantile::{median, quantile, weighted_median};
use super::queue::{self, Queue};
use super::rounds::Rounds;
use super::usual::Usual;
use crate::model::{Account, Nanos, NoSteps, Sign, Slowness, Step, Steps, Stream, Summary, Use};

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
    pub has_nagle: bool,
    pub is_load_doubted: bool,
    pub piles: Option<Piles>,
    pub writer: Option<Writer>,
    pub pauses: Vec<Sign>,
    pub queue: Option<Queue>,
    pub misses: Option<Misses>,
    pub round_trip: Nanos,
    cost: Cost,
    prefills: Stretches,
    /// The time that steps take without prefill and pauses, as far as it is usual.
    usual: Stretches,
}

impl<'a> Inquiry<'a> {
    /// `streams` are in the order of their starts.
    pub fn of(streams: &'a [Stream], summary: &Summary) -> Self {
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
            inquiry.look_at_the_server();
        }
        inquiry
    }

    fn look_at_the_server(&mut self) {
        let streams = self.streams;
        self.piles = holds::piles(streams).filter(|_| !self.has_nagle);
        if self.piles.is_some() {
            self.steps = Err(NoSteps::Buffered);
            return;
        }
        let is_held = |stream: &Stream| {
            stream.deliveries[0].events > 1 || (self.has_nagle && holds::ack_wait(stream).is_some())
        };
        let rounds = Rounds::of(streams, is_held);
        match pacing::check(&rounds, streams) {
            Ok(()) => self.read_steps(rounds),
            Err((reason, writer)) => {
                (self.steps, self.writer) = (Err(reason), writer);
                self.pauses = pauses::silences(&rounds, streams, self.pace);
                if writer.is_none() {
                    self.read_waits();
                }
            }
        }
        self.misses = cache::misses(streams, &self.cost);
    }

    fn read_steps(&mut self, Rounds { mut steps, first_steps, .. }: Rounds) {
        let (usual, joined) = (
            Usual::of(&steps, self.streams, &first_steps),
            Joined::new(self.streams, &first_steps),
        );
        self.cost = Cost::of_steps(&prefill::episodes(&steps, &usual, &joined));
        prefill::share_out(&mut steps, &usual, &joined, &self.cost);
        prefill::drop_unwitnessed_pauses(&mut steps);
        prefill::count_silent_chunks(&mut steps, &usual, &joined, &self.cost);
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
        self.steps = Ok(summary(steps, usual, &self.cost));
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
        self.queue = queue::find(self.streams, |_| Nanos::ZERO);
        let observation = |(nth, stream): (usize, &Stream)| {
            let mut own = Observation::default();
            own.add(stream);
            own.took = stream.ttft() - self.queued(nth) - self.round_trip;
            own
        };
        self.cost =
            Cost::of_waits(&Vec::from_iter(self.streams.iter().enumerate().map(observation)));
    }

    fn queued(&self, nth: usize) -> Nanos {
        self.queue.as_ref().map_or(Nanos::ZERO, |queue| queue.waits[nth])
    }

    fn own_prompt(&self, stream: &Stream) -> Nanos {
        self.cost.of(self.cost.work(stream))
    }

    pub fn account(&self) -> Account {
        let (mut account, pauses) =
            (Account::default(), Stretches::of(self.pauses.iter().copied()));
        // What a request takes while the writer keeps up.
        let quickest =
            |of: fn(&Stream) -> Option<Nanos>| quantile(self.streams.iter().filter_map(of), 0.02);
        let least_ttft = self.streams.iter().map(Stream::ttft).min().unwrap_or_default();
        let least_pace = quickest(|it| {
            Some((it.last() - it.first()) / it.events().checked_sub(1).filter(|n| *n > 0)?)
        });
        for (nth, stream) in self.streams.iter().enumerate() {
            let (mut entry, gaps) =
                (Entry::open(&mut account, stream), stream.events().saturating_sub(1) as f64);
            self.book_holds(&mut entry, nth, stream);
            let (admitted, first, last) =
                (stream.start + self.queued(nth), stream.first(), stream.last());
            entry.ttft(Use::Lost(Slowness::Queue), self.queued(nth));
            entry.ttft(Use::Lost(Slowness::Pause), pauses.within(admitted, first));
            entry.gaps(Use::Lost(Slowness::Pause), pauses.within(first, last));
            if let Ok(steps) = &self.steps {
                self.book_steps(&mut entry, stream, admitted, steps);
            } else if self.writer.is_some() {
                entry.ttft(Use::UsualPace, least_ttft);
                entry.gaps(Use::UsualPace, least_pace.unwrap_or_default().times(gaps));
                entry.ttft(Use::Lost(Slowness::FrontEnd), Nanos::MAX);
                entry.gaps(Use::Lost(Slowness::FrontEnd), Nanos::MAX);
            } else {
                let is_known = !self.cost.is_upper_bound() || self.misses.is_some();
                entry.ttft(
                    Use::OwnPrompt,
                    if is_known { self.own_prompt(stream) } else { Nanos::ZERO },
                );
                entry.gaps(Use::UsualPace, self.pace.times(gaps));
            }
            entry.close();
        }
        if let Some(Misses { share_of_work, .. }) = self.misses {
            for from in [Use::OwnPrompt, Use::Lost(Slowness::Prefill)] {
                rebook(&mut account, from, Use::Lost(Slowness::CacheMiss), share_of_work);
            }
        }
        account
    }

    fn book_holds(&self, entry: &mut Entry<'_>, nth: usize, stream: &Stream) {
        let mut doubts = stream.waits().map(|(wait, it)| {
            if holds::is_uncertain(wait, it) { it.slack().min(wait) } else { Nanos::ZERO }
        });
        entry.ttft(Use::Lost(Slowness::Client), doubts.next().unwrap_or_default());
        entry.gaps(Use::Lost(Slowness::Client), doubts.sum());
        entry.ttft(Use::Lost(Slowness::Network), stream.round_trip.unwrap_or(self.round_trip));
        entry.gaps(
            Use::Lost(Slowness::Network),
            holds::repairs(stream, self.pace).iter().map(|it| it.span).sum(),
        );
        if let Some(piles) = &self.piles {
            entry.ttft(Use::Lost(Slowness::Buffering), piles.delays[nth]);
        }
        match holds::ack_wait(stream).filter(|_| self.has_nagle) {
            Some(AckWait { nth: 0, held, .. }) => entry.ttft(Use::Lost(Slowness::Nagle), held),
            Some(AckWait { held, .. }) => entry.gaps(Use::Lost(Slowness::Nagle), held),
            None => {}
        }
    }

    fn book_steps(&self, entry: &mut Entry<'_>, stream: &Stream, admitted: Nanos, steps: &Steps) {
        // A step's time ends with its first event. The rest of the way is the writer's.
        let step_end = |at| steps.ended_by(at).map_or(at, |nth| steps.all[nth].ended);
        let (first, last) = (step_end(stream.first()).max(admitted), step_end(stream.last()));
        let [at_first, at_last] = [stream.first() - first, stream.last() - last];
        entry.ttft(Use::Lost(Slowness::FrontEnd), at_first);
        entry.gaps(Use::Lost(Slowness::FrontEnd), at_last - at_first);
        let prefill = self.prefills.within(admitted, first);
        let own = prefill.min(self.own_prompt(stream));
        entry.ttft(Use::OwnPrompt, own);
        entry.ttft(Use::Lost(Slowness::Prefill), prefill - own);
        entry.ttft(Use::UsualPace, self.usual.within(admitted, first));
        entry.gaps(Use::Lost(Slowness::Prefill), self.prefills.within(first, last));
        entry.gaps(Use::UsualPace, self.usual.within(first, last));
    }
}

fn summary(all: Vec<Step>, usual: Usual, cost: &Cost) -> Steps {
    let each = all.iter().flat_map(|step| {
        std::iter::repeat_n(step.duration() / step.count.into(), step.count as usize)
    });
    let writing =
        all.windows(2).filter(|pair| pair[1].waiting > 0 && pair[0].streams > 1).map(|pair| {
            let (streams, written) = (f64::from(pair[0].streams), pair[0].written - pair[0].ended);
            (written.share_of(pair[1].duration()) * streams / (streams - 1.0), streams)
        });
    Steps {
        count: all.iter().map(|step| u64::from(step.count)).sum(),
        median: median(each).unwrap_or_default(),
        largest_batch: all.iter().map(|step| step.streams).max().unwrap_or(0),
        by_batch: usual.by_batch,
        per_stream: usual.per_stream,
        per_prefilled_token: cost.per_token.map(Nanos::from_secs_f64),
        writing_share: weighted_median(writing).unwrap_or(0.0).min(1.0),
        all,
    }
}
