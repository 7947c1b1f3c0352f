//! Requests wait for a free slot in the server's batch.
//!
//! For a guessed number of slots, the ends of earlier requests predict when each request could begin.
//! That wait counts only as far as the request's TTFT exceeds that of requests that found a free slot.
//! Some other request ends during any long TTFT, though, so the slots must also predict the first tokens
//! better than models of a server without slots do.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Observations;
use crate::analysis::explain::steps::Steps;
use crate::analysis::explain::{
    Cause, Confidence, Diagnosis, Evidence, IntervalSet, Phase, Stream,
};
use crate::analysis::stats::{median, quantile, sorted};
use crate::record::{Nanos, Tokens};

/// If the short requests have this share of the long ones' tokens, a full cache always holds as many.
const ALIKE_LENGTHS: f64 = 0.8;
/// No server has a smaller KV cache.
const SMALLEST_CACHE: Tokens = Tokens(1000);
/// A queue is reported if it takes this share of all time.
const MIN_TIME_SHARE: f64 = 0.1;
/// At least this many requests must have waited.
const MIN_WAITING_REQUESTS: usize = 3;
/// The share of the predicted waiting time that the TTFTs must confirm.
const MIN_CONFIRMED_SHARE: f64 = 0.5;
/// The slots may leave at most this share of the variation in TTFT unexplained.
const MAX_UNEXPLAINED: f64 = 0.6;
/// The stricter limit on that share if the slots' error is only below `NEAR_TIE` times another model's.
const MAX_UNEXPLAINED_IN_A_TIE: f64 = 0.5;
const NEAR_TIE: f64 = 1.1;
/// A guess of more slots than the most concurrent streams must cut the error to this share.
const CLEARLY_BETTER: f64 = 0.8;
/// Evenly spaced first tokens say nothing about slots, so the error of the model of serial admission is
/// reduced by this share of their spacing.
const EVEN_SPACING_MARGIN: f64 = 0.05;
/// Turns in a single slot are regular if their lengths deviate by less than this share of their median.
const MAX_TURN_DEVIATION: f64 = 0.25;
/// Prefill causes the waits if steps with prompts fill the first share of them, and the prefill itself
/// fills the second.
const MIN_PREFILL_STEPS_SHARE: f64 = 0.8;
const MIN_PREFILL_SHARE: f64 = 0.15;

/// A number of slots that explains the long TTFTs, and the waits that follow from it.
pub struct Queue {
    slots: usize,
    /// The median delay of the requests that found a free slot.
    free_delay: Nanos,
    /// Whether many requests ran in a batch of exactly `slots`. If not, memory may be the limit.
    pub is_sharp: bool,
    /// Whether the server's own metrics show the wait too.
    pub is_counted: bool,
    /// For each stream, how long it waited for a slot.
    pub waits: Vec<Nanos>,
}

impl Queue {
    /// A queue that the steps show directly.
    pub fn sharp(slots: usize, waits: Vec<Nanos>) -> Self {
        Self { slots, free_delay: Nanos::ZERO, is_sharp: true, is_counted: false, waits }
    }

    /// Whether the requests waited for other prompts rather than for slots. They do when every step's
    /// budget for prompt tokens is used up, however many slots are free.
    pub fn is_caused_by_prefill(&self, streams: &[Stream], steps: &Steps) -> bool {
        let share_of_waits = |intervals: &IntervalSet| {
            let waits = streams.iter().zip(&self.waits);
            let within = waits.map(|(it, wait)| intervals.within(it.start, it.start + *wait));
            within.sum::<Nanos>().share_of(self.waits.iter().copied().sum())
        };
        share_of_waits(&steps.with_prompts) >= MIN_PREFILL_STEPS_SHARE
            && (share_of_waits(&steps.prefilling) >= MIN_PREFILL_SHARE || !self.is_sharp)
    }
}

#[derive(Clone, Copy)]
struct Request {
    /// The index of its stream.
    nth: usize,
    start: Nanos,
    /// When its first token would have come if its own prompt had taken no time.
    first: Nanos,
    end: Nanos,
}

impl Request {
    /// Returns the TTFT without the time of the request's own prompt.
    fn delay(&self) -> Nanos {
        self.first - self.start
    }
}

/// One server's requests, in two orders.
struct Traffic {
    by_start: Vec<Request>,
    by_first_token: Vec<Request>,
    /// The mean time from one first token to the next.
    spacing: Nanos,
    /// The mean time from a stream's first token to its last.
    decoding: Nanos,
}

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    let queue = seen.queue.as_ref()?;
    let waits = seen.streams.iter().zip(&queue.waits).filter(|(_, wait)| **wait > Nanos::ZERO);
    let waits = Vec::from_iter(waits.map(|(stream, wait)| stream.interval(stream.start, *wait)));
    let median_wait = median(waits.iter().map(|it| it.duration))?;
    let lengths = || seen.streams.iter().map(|it| it.input + it.output);
    let (short, long) = (quantile(lengths(), 0.1)?.as_f64(), quantile(lengths(), 0.9)?.as_f64());
    let may_be_cache = short > ALIKE_LENGTHS * long
        && long * (queue.slots + 1) as f64 >= SMALLEST_CACHE.as_f64()
        && !seen.server.has_cache_room;
    let evidence = Evidence::Queue {
        full_at: queue.slots as u32,
        may_be_cache,
        requests: waits.len(),
        median_wait,
    };
    let confidence = match queue.is_sharp && !may_be_cache {
        true if queue.is_counted => Confidence::Measured,
        is_sure => Confidence::inferred(is_sure),
    };
    let is_costly = seen.share_lost_to(Cause::Queue, Phase::Whole) >= MIN_TIME_SHARE;
    Some(Diagnosis::new(Phase::Whole, confidence, evidence, waits).costly_if(is_costly))
}

/// Finds the number of slots and each request's wait for one. It tries three guesses: the most streams
/// that ran at once, a larger number from Little's law, and the median number of running streams.
///
/// `streams` must be in the order of their starts. `own` gives the prefill time of a request's prompt.
pub fn detect(streams: &[Stream], own: impl Fn(&Stream) -> Nanos) -> Option<Queue> {
    let running = running(streams)?;
    let (most_running, middle) = (*running.iter().max()?, *median(&running)?);
    let traffic = Traffic::of(streams, own)?;
    // A busy machine makes a few streams overlap even if the server has one slot.
    let runs_alone = quantile(&running, 0.9) == Some(&1);
    let confirmed = |slots: usize| {
        let guess = traffic.guess(slots)?;
        let is_alone = runs_alone && slots == 1 && traffic.takes_turns(guess.free_delay);
        (is_alone || traffic.follows_ends(slots, most_running)).then_some(guess)
    };
    // A request holds its slot before its first token too, so there may be more slots than streams.
    // By Little's law, their number is the time in a slot over the time between requests.
    let free_delay = traffic.free_delay(&waits(&traffic.by_first_token, most_running))?;
    let by_little = (free_delay + traffic.decoding).share_of(traffic.spacing).round() as usize;
    let error = |queue: &Queue| ModelErrors::of(&traffic.by_start, queue.slots, 1).slots;
    let more = Some(by_little).filter(|slots| *slots > most_running).and_then(confirmed);
    let most = match (confirmed(most_running), more) {
        (Some(seen), Some(more)) if error(&more) < CLEARLY_BETTER * error(&seen) => Some(more),
        (seen, more) => seen.or(more),
    };
    let at_median = Some(middle).filter(|middle| *middle < most_running).and_then(confirmed);
    let total =
        |queue: &Option<Queue>| queue.iter().flat_map(|it| &it.waits).copied().sum::<Nanos>();
    if total(&at_median) / 2 > total(&most) {
        return at_median;
    }
    let is_sharp = running.iter().filter(|it| **it == most_running).count() * 4 >= running.len();
    most.map(|queue| Queue { is_sharp: is_sharp && queue.slots == most_running, ..queue })
}

/// Counts the running streams in the middle of each reply, halfway between two steps, when few streams
/// begin or end. Returns `None` if most replies came all at once, and so do not show when they ran.
fn running(streams: &[Stream]) -> Option<Vec<usize>> {
    let [firsts, lasts] = [Stream::first, Stream::last].map(|of| sorted(streams.iter().map(of)));
    let running = |stream: &Stream| {
        let [before, after] = stream.bursts[(stream.bursts.len() - 1) / 2..].first_chunk()?;
        let at = before.at + (after.at - before.at) / 2;
        Some(
            firsts.partition_point(|first| *first <= at) - lasts.partition_point(|last| *last < at),
        )
    };
    Some(Vec::from_iter(streams.iter().filter_map(running)))
        .filter(|it| it.len() * 2 > streams.len())
}

impl Traffic {
    fn of(streams: &[Stream], own: impl Fn(&Stream) -> Nanos) -> Option<Self> {
        let request = |(nth, stream): (usize, &Stream)| {
            let first = stream.start + (stream.ttft() - own(stream));
            Request { nth, start: stream.start, first, end: stream.last() }
        };
        let by_start = Vec::from_iter(streams.iter().enumerate().map(request));
        let mut by_first_token = by_start.clone();
        by_first_token.sort_by_key(|request| streams[request.nth].first());
        // The first and the last tenth are left out, because the server fills up and drains in them.
        let middle = &by_first_token[streams.len() / 10..streams.len() - streams.len() / 10];
        let spacing = (middle.last()?.first - middle.first()?.first) / (middle.len() as u64 - 1);
        let decoding = streams.iter().map(|it| it.last() - it.first()).sum::<Nanos>();
        Some(Self { by_start, by_first_token, spacing, decoding: decoding / streams.len() as u64 })
    }

    /// Returns the median delay of the requests that had no wait. `predicted` holds the waits, in the
    /// order of the first tokens.
    fn free_delay(&self, predicted: &[Nanos]) -> Option<Nanos> {
        let free = self.by_first_token.iter().zip(predicted).filter(|(_, it)| **it == Nanos::ZERO);
        median(free.map(|(request, _)| request.delay()))
    }

    /// Returns a queue if the requests that would have waited for this many slots did have long TTFTs.
    fn guess(&self, slots: usize) -> Option<Queue> {
        let predicted = waits(&self.by_first_token, slots);
        let free_delay = self.free_delay(&predicted)?;
        let all = || self.by_first_token.iter().zip(&predicted);
        let queued = all().filter(|(_, wait)| **wait > free_delay).map(|(it, _)| it.delay());
        let queued = Vec::from_iter(queued);
        let mut waits = vec![Nanos::ZERO; predicted.len()];
        all().for_each(|(it, wait)| waits[it.nth] = (it.delay() - free_delay).min(*wait));
        let [found, expected] = [&waits, &predicted].map(|all| all.iter().copied().sum::<Nanos>());
        let is_confirmed = queued.len() >= MIN_WAITING_REQUESTS
            && median(queued)? > free_delay.times(1.5)
            && found > expected.times(MIN_CONFIRMED_SHARE);
        is_confirmed.then_some(Queue {
            slots,
            free_delay,
            is_sharp: false,
            is_counted: false,
            waits,
        })
    }

    /// Whether the ends of earlier requests predict the first tokens better than the other models do.
    fn follows_ends(&self, slots: usize, most_running: usize) -> bool {
        let best_rival = |it: &ModelErrors| {
            it.unlimited.min(it.serial - EVEN_SPACING_MARGIN * self.spacing.as_secs_f64())
        };
        // Among few requests, the slots may win by chance.
        let lead = 1.0 - 0.5 / (self.by_start.len() as f64).sqrt();
        let in_order = ModelErrors::of(&self.by_start, slots, (slots / 2).max(1));
        if in_order.unexplained < MAX_UNEXPLAINED && in_order.slots < lead * best_rival(&in_order) {
            return true;
        }
        // If the time from getting a slot to the first token varies much, that noise hides the slots'
        // lead. Between requests further apart, the waits differ more while the noise stays the same.
        let far_lag = (2 * slots + 2).min(self.by_start.len() / 4);
        let far = ModelErrors::of(&self.by_start, slots, far_lag);
        if in_order.unexplained < MAX_UNEXPLAINED_IN_A_TIE
            && in_order.slots < NEAR_TIE * best_rival(&in_order)
            && far.slots < lead * far.unlimited
            && slots >= most_running
        {
            return true;
        }
        // For a server that serves out of order, the nth start is paired with the nth first token.
        // Sorting makes any times look related, so the slots must win by a wide margin.
        let pairs = self.by_start.iter().zip(&self.by_first_token);
        let pairs = pairs.map(|(started, served)| Request { start: started.start, ..*served });
        let any_order = ModelErrors::of(&Vec::from_iter(pairs), slots, 1);
        any_order.slots < best_rival(&any_order) / 2.0
    }

    /// Whether a server that runs one stream at a time has one slot. Its first tokens are evenly
    /// spaced if its replies are alike, so `follows_ends` cannot tell.
    fn takes_turns(&self, free_delay: Nanos) -> bool {
        // Sorting by first token makes any server seem to take turns, but not turns of one length.
        let turns = delays_in_one_slot(&self.by_first_token);
        let turns = Vec::from_iter(turns.map(|delay| (delay + self.decoding).as_secs_f64()));
        let is_regular = mean_deviation(&turns)
            < MAX_TURN_DEVIATION * median(turns.iter().copied()).unwrap_or_default();
        self.takes_turns_in(&self.by_start, free_delay)
            || (is_regular && self.takes_turns_in(&self.by_first_token, free_delay))
    }

    /// Whether the requests' delays fit a single slot that they took in this order.
    fn takes_turns_in(&self, order: &[Request], free_delay: Nanos) -> bool {
        let in_slot = median(delays_in_one_slot(order)).unwrap_or_default();
        let is_busy = self.decoding > in_slot / 2 && in_slot < free_delay.times(2.0);
        // The slot may be given up before the reply's end, which shortens the next request's delay.
        let is_as_if_free =
            in_slot < free_delay.times(1.25) && in_slot + self.decoding > free_delay.times(0.75);
        ModelErrors::of(order, 1, 1).unexplained < MAX_UNEXPLAINED && (is_busy || is_as_if_free)
    }
}

/// Returns each request's delay beyond its wait, supposing that they took a single slot in this order.
fn delays_in_one_slot(requests: &[Request]) -> impl Iterator<Item = Nanos> {
    requests.iter().zip(waits(requests, 1)).map(|(it, wait)| it.delay() - wait)
}

/// Predicts how long each request waits, if the server has this many slots and serves in this order.
fn waits(requests: &[Request], slots: usize) -> Vec<Nanos> {
    let mut latest_ends = BinaryHeap::new();
    let wait = |request: &Request| {
        let freed = latest_ends.peek().filter(|_| latest_ends.len() >= slots);
        let wait = freed.map_or(Nanos::ZERO, |Reverse(at): &Reverse<Nanos>| *at - request.start);
        latest_ends.push(Reverse(request.end));
        if latest_ends.len() > slots {
            latest_ends.pop();
        }
        wait
    };
    requests.iter().map(wait).collect()
}

/// The errors of three models of a server, in seconds. Each model predicts a request's first token from
/// that of an earlier request.
struct ModelErrors {
    /// The server has slots, and the delay after getting one equals the earlier request's.
    slots: f64,
    /// The server has no limit, and the delay equals the earlier request's. This allows any slow drift.
    unlimited: f64,
    /// The server admits requests one by one at its own pace, however many are running.
    serial: f64,
    /// The share of the variation in the delays that remains once the waits for a slot are subtracted.
    unexplained: f64,
}

impl ModelErrors {
    /// Compares each request with the one `lag` places before it.
    fn of(requests: &[Request], slots: usize, lag: usize) -> Self {
        let between = |from: Nanos, to: Nanos| to.as_secs_f64() - from.as_secs_f64();
        let delays = Vec::from_iter(requests.iter().map(|it| between(it.start, it.first)));
        let beyond_waits = delays.iter().zip(waits(requests, slots));
        let beyond_waits = Vec::from_iter(beyond_waits.map(|(it, wait)| it - wait.as_secs_f64()));
        let changes = |all: &[f64]| Vec::from_iter(all.windows(lag + 1).map(|it| it[lag] - it[0]));
        let turn = |it: &[Request]| between(it[lag].start.max(it[0].first), it[lag].first);
        Self {
            slots: mean_deviation(&changes(&beyond_waits)),
            unlimited: mean_deviation(&changes(&delays)),
            serial: mean_deviation(&Vec::from_iter(requests.windows(lag + 1).map(turn))),
            unexplained: mean_deviation(&beyond_waits) / mean_deviation(&delays),
        }
    }
}

/// Returns the mean distance from the median.
fn mean_deviation(values: &[f64]) -> f64 {
    let middle = median(values.iter().copied()).unwrap_or_default();
    values.iter().map(|value| (value - middle).abs()).sum::<f64>() / values.len() as f64
}
