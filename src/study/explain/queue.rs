//! Finds the number of streams at which a server is full, and how long each request waited for a slot.
//!
//! With so many slots, taken in the order of the first tokens, the ends of earlier requests say when each could
//! begin. That wait counts only as far as the request's TTFT exceeds that of those that found a slot free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::quantile::{median, quantile};
use crate::model::{Nanos, Stream};

const LEAST_WAITERS: usize = 3;
/// The share of the predicted waits that the TTFTs must bear out.
const BORNE_OUT: f64 = 0.5;

pub struct Queue {
    pub slots: u32,
    /// Many requests began with just so many running. If not, memory may be the limit.
    pub is_sharp: bool,
    /// By stream.
    pub waits: Vec<Nanos>,
}

/// `own` is the time that a request's prompt takes.
pub fn find(streams: &[Stream], own: impl Fn(&Stream) -> Nanos) -> Option<Queue> {
    let mut firsts = Vec::from_iter(streams.iter().map(Stream::first));
    let mut lasts = Vec::from_iter(streams.iter().map(Stream::last));
    firsts.sort_unstable();
    lasts.sort_unstable();
    let running =
        |(begun, at): (usize, &Nanos)| begun + 1 - lasts.partition_point(|last| last < at);
    let running = Vec::from_iter(firsts.iter().enumerate().map(running));
    let (top, middle) = (quantile(running.iter().copied(), 1.0)?, median(running.iter().copied())?);
    let [most, usual] = [top, middle].map(|slots| with_slots(streams, slots, &own));
    let total =
        |queue: &Option<Queue>| queue.iter().flat_map(|it| &it.waits).copied().sum::<Nanos>();
    let is_sharp = running.iter().filter(|it| **it == top).count() * 4 >= running.len();
    if total(&usual) / 2 > total(&most) {
        usual
    } else {
        most.map(|queue| Queue { is_sharp, ..queue })
    }
}

fn with_slots(streams: &[Stream], slots: usize, own: impl Fn(&Stream) -> Nanos) -> Option<Queue> {
    let mut ends = BinaryHeap::new();
    let (mut order, mut predicted) =
        (Vec::from_iter(streams.iter().enumerate()), vec![Nanos::ZERO; streams.len()]);
    order.sort_by_key(|(_, stream)| stream.first());
    for (nth, stream) in order {
        let freed = (ends.len() >= slots).then(|| ends.pop()).flatten();
        ends.push(Reverse(stream.last()));
        predicted[nth] = freed.map_or(Nanos::ZERO, |Reverse(at)| at - stream.start);
    }
    let beyond_own = |waits: bool| {
        let all =
            streams.iter().zip(&predicted).filter(move |(_, wait)| (**wait > Nanos::ZERO) == waits);
        all.map(|(stream, _)| stream.ttft() - own(stream))
    };
    let (free, queued) = (median(beyond_own(false))?, median(beyond_own(true))?);
    let wait = |(stream, wait): (&Stream, &Nanos)| (stream.ttft() - own(stream) - free).min(*wait);
    let waits = Vec::from_iter(streams.iter().zip(&predicted).map(wait));
    let [found, expected] = [&waits, &predicted].map(|all| all.iter().copied().sum::<Nanos>());
    let is_real = beyond_own(true).count() >= LEAST_WAITERS
        && queued > free.times(1.5)
        && found > expected.times(BORNE_OUT);
    is_real.then_some(Queue { slots: slots as u32, is_sharp: false, waits })
}
