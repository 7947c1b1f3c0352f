//! Finds the number of streams at which a server is full, and how long each request waited for a slot.
//!
//! With so many slots, the ends of earlier requests say when each could begin. That wait counts only
//! as far as the request's TTFT exceeds that of those that found a slot free. Any long TTFT spans some
//! other request's end, though, so the slots must also predict the first tokens better than a server
//! without slots would.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::quantile::{median, quantile, sorted};
use super::stream::Stream;
use crate::record::Nanos;

const LEAST_WAITERS: usize = 3;
/// The share of the predicted waits that the TTFTs must bear out.
const BORNE_OUT: f64 = 0.5;
/// The slots may leave at most this share of the scatter of the TTFTs unexplained.
const MOST_UNEXPLAINED: f64 = 0.6;
/// A stricter limit on that share, for slots that fit only within `NEAR_TIE` times as well as a rival cause.
const NOISY_UNEXPLAINED: f64 = 0.5;
const NEAR_TIE: f64 = 1.1;
/// More slots than streams were seen must leave at most this share of the error.
const CLEARLY_BETTER: f64 = 0.8;
/// First tokens that keep their even spacing to within this share of it say nothing about slots.
const EVEN: f64 = 0.05;
/// Turns are regular if their lengths scatter by less than this share of a usual one.
const REGULAR: f64 = 0.25;

pub struct Queue {
    pub slots: u32,
    /// Many requests ran with just so many others. If not, memory may be the limit.
    pub is_sharp: bool,
    /// By stream.
    pub waits: Vec<Nanos>,
}

#[derive(Clone, Copy)]
struct Request {
    /// Its place among the streams.
    nth: usize,
    start: Nanos,
    /// When its first token would have come if its own prompt had taken no time.
    first: Nanos,
    end: Nanos,
}

impl Request {
    fn delay(&self) -> Nanos {
        self.first - self.start
    }
}

/// A number of slots that would explain the long TTFTs.
struct Guess {
    queue: Queue,
    /// The usual delay of a request that found a slot free.
    free_delay: Nanos,
}

struct Traffic {
    by_start: Vec<Request>,
    by_first_token: Vec<Request>,
    /// The mean time from one first token to the next, and from a first token to its stream's end.
    spacing: Nanos,
    decoding: Nanos,
}

/// `streams` are in the order of their starts. `own` is the time that a request's prompt takes.
pub fn find(streams: &[Stream], own: impl Fn(&Stream) -> Nanos) -> Option<Queue> {
    let running = running(streams)?;
    let (top, middle) = (quantile(running.iter().copied(), 1.0)?, median(running.iter().copied())?);
    let traffic = Traffic::of(streams, own)?;
    // A busy machine makes a few streams overlap even if the server has one slot.
    let runs_alone = quantile(running.iter().copied(), 0.9) == Some(1);
    let confirmed = |slots: usize| {
        let guess = traffic.guess(slots)?;
        let is_alone = runs_alone && slots == 1 && traffic.takes_turns(guess.free_delay);
        (is_alone || traffic.follows_ends(slots, top)).then_some(guess.queue)
    };
    // A request holds its slot before its first token too, so there may be more slots than streams.
    // By Little's law, their number is the time in a slot over the time between requests.
    let free_delay = traffic.free_delay(&waits(&traffic.by_first_token, top))?;
    let by_little = (free_delay + traffic.decoding).share_of(traffic.spacing).round() as usize;
    let error = |queue: &Queue| Errors::of(&traffic.by_start, queue.slots as usize, 1).slots;
    let more = Some(by_little).filter(|slots| *slots > top).and_then(confirmed);
    let most = match (confirmed(top), more) {
        (Some(seen), Some(more)) if error(&more) < CLEARLY_BETTER * error(&seen) => Some(more),
        (seen, more) => seen.or(more),
    };
    let usual = Some(middle).filter(|middle| *middle < top).and_then(confirmed);
    let total =
        |queue: &Option<Queue>| queue.iter().flat_map(|it| &it.waits).copied().sum::<Nanos>();
    if total(&usual) / 2 > total(&most) {
        return usual;
    }
    let is_sharp = running.iter().filter(|it| **it == top).count() * 4 >= running.len();
    most.map(|queue| Queue { is_sharp: is_sharp && queue.slots as usize == top, ..queue })
}

/// For each stream, how many were running in the middle of its reply and between two steps, when few
/// others begin or end. Absent if most replies came at once, and so do not show when they ran.
fn running(streams: &[Stream]) -> Option<Vec<usize>> {
    let [firsts, lasts] = [Stream::first, Stream::last].map(|of| sorted(streams.iter().map(of)));
    let running = |stream: &Stream| {
        let [before, after] =
            stream.deliveries[(stream.deliveries.len() - 1) / 2..].first_chunk()?;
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
        // The first and the last tenth hold the filling and the draining.
        let middle = &by_first_token[streams.len() / 10..streams.len() - streams.len() / 10];
        let spacing = (middle.last()?.first - middle.first()?.first) / (middle.len() as u64 - 1);
        let decoding = streams.iter().map(|it| it.last() - it.first()).sum::<Nanos>();
        Some(Self { by_start, by_first_token, spacing, decoding: decoding / streams.len() as u64 })
    }

    /// `predicted` is in the order of the first tokens.
    fn free_delay(&self, predicted: &[Nanos]) -> Option<Nanos> {
        let free = self.by_first_token.iter().zip(predicted).filter(|(_, it)| **it == Nanos::ZERO);
        median(free.map(|(request, _)| request.delay()))
    }

    /// Present if the requests that would wait for one of so many slots did have long TTFTs.
    fn guess(&self, slots: usize) -> Option<Guess> {
        let predicted = waits(&self.by_first_token, slots);
        let free_delay = self.free_delay(&predicted)?;
        let all = || self.by_first_token.iter().zip(&predicted);
        let queued = all().filter(|(_, wait)| **wait > free_delay).map(|(it, _)| it.delay());
        let queued = Vec::from_iter(queued);
        let mut waits = vec![Nanos::ZERO; predicted.len()];
        all().for_each(|(it, wait)| waits[it.nth] = (it.delay() - free_delay).min(*wait));
        let [found, expected] = [&waits, &predicted].map(|all| all.iter().copied().sum::<Nanos>());
        let is_borne_out = queued.len() >= LEAST_WAITERS
            && median(queued)? > free_delay.times(1.5)
            && found > expected.times(BORNE_OUT);
        let queue = Queue { slots: slots as u32, is_sharp: false, waits };
        is_borne_out.then_some(Guess { queue, free_delay })
    }

    /// Whether the ends of earlier requests predict the first tokens better than anything else does.
    fn follows_ends(&self, slots: usize, most_running: usize) -> bool {
        let best_rival =
            |it: &Errors| it.own_time.min(it.serial - EVEN * self.spacing.as_secs_f64());
        // Among few requests, the slots may win by chance.
        let lead = 1.0 - 0.5 / (self.by_start.len() as f64).sqrt();
        let in_order = Errors::of(&self.by_start, slots, (slots / 2).max(1));
        if in_order.unexplained < MOST_UNEXPLAINED && in_order.slots < lead * best_rival(&in_order)
        {
            return true;
        }
        // A TTFT that varies much within the slot drowns that lead. Over a longer lag, the waits
        // wander further while that noise stays the same.
        let far = Errors::of(&self.by_start, slots, (2 * slots + 2).min(self.by_start.len() / 4));
        if in_order.unexplained < NOISY_UNEXPLAINED
            && in_order.slots < NEAR_TIE * best_rival(&in_order)
            && far.slots < lead * far.own_time
            && slots >= most_running
        {
            return true;
        }
        // For a server that serves out of order, the nth start is paired with the nth first token.
        // Sorting makes any times look related, so the slots must win by far.
        let pairs = self.by_start.iter().zip(&self.by_first_token);
        let pairs = pairs.map(|(started, served)| Request { start: started.start, ..*served });
        let any_order = Errors::of(&Vec::from_iter(pairs), slots, 1);
        any_order.slots < best_rival(&any_order) / 2.0
    }

    /// Whether a server that runs one stream at a time has one slot. Its first tokens are evenly
    /// spaced if its replies are alike, so `follows_ends` cannot tell.
    fn takes_turns(&self, free_delay: Nanos) -> bool {
        // Sorting by first token makes any server seem to take turns, but not turns of one length.
        let turns = delays_in_one_slot(&self.by_first_token);
        let turns = Vec::from_iter(turns.map(|delay| (delay + self.decoding).as_secs_f64()));
        let is_regular =
            deviation(&turns) < REGULAR * median(turns.iter().copied()).unwrap_or_default();
        self.takes_turns_in(&self.by_start, free_delay)
            || (is_regular && self.takes_turns_in(&self.by_first_token, free_delay))
    }

    fn takes_turns_in(&self, order: &[Request], free_delay: Nanos) -> bool {
        let in_slot = median(delays_in_one_slot(order)).unwrap_or_default();
        let is_busy = self.decoding > in_slot / 2 && in_slot < free_delay.times(2.0);
        // The slot may be given up before the reply's end, which shortens the next request's delay.
        let is_as_if_free =
            in_slot < free_delay.times(1.25) && in_slot + self.decoding > free_delay.times(0.75);
        Errors::of(order, 1, 1).unexplained < MOST_UNEXPLAINED && (is_busy || is_as_if_free)
    }
}

/// Each request's delay beyond its wait, if they took one slot in this order.
fn delays_in_one_slot(requests: &[Request]) -> impl Iterator<Item = Nanos> {
    requests.iter().zip(waits(requests, 1)).map(|(it, wait)| it.delay() - wait)
}

/// How long each request would wait if they took so many slots in this order.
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

/// How badly three kinds of server predict a request's first token from an earlier request's, in seconds.
struct Errors {
    /// The server has slots, and the delay beyond the wait for one is as the earlier request's.
    slots: f64,
    /// The server has no limit, and the delay is as the earlier request's. It may drift in any way.
    own_time: f64,
    /// The server takes requests in one by one at its own pace, however many are running.
    serial: f64,
    /// The scatter of the delays beyond the waits for a slot, as a share of that of the whole delays.
    unexplained: f64,
}

impl Errors {
    /// The earlier request is `lag` places before.
    fn of(requests: &[Request], slots: usize, lag: usize) -> Self {
        let between = |from: Nanos, to: Nanos| to.as_secs_f64() - from.as_secs_f64();
        let delays = Vec::from_iter(requests.iter().map(|it| between(it.start, it.first)));
        let beyond_waits = delays.iter().zip(waits(requests, slots));
        let beyond_waits = Vec::from_iter(beyond_waits.map(|(it, wait)| it - wait.as_secs_f64()));
        let changes = |all: &[f64]| Vec::from_iter(all.windows(lag + 1).map(|it| it[lag] - it[0]));
        let turn = |it: &[Request]| between(it[lag].start.max(it[0].first), it[lag].first);
        Self {
            slots: deviation(&changes(&beyond_waits)),
            own_time: deviation(&changes(&delays)),
            serial: deviation(&Vec::from_iter(requests.windows(lag + 1).map(turn))),
            unexplained: deviation(&beyond_waits) / deviation(&delays),
        }
    }
}

/// The mean distance from the median.
fn deviation(values: &[f64]) -> f64 {
    let middle = median(values.iter().copied()).unwrap_or_default();
    values.iter().map(|value| (value - middle).abs()).sum::<f64>() / values.len() as f64
}
