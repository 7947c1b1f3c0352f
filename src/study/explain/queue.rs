//! Finds the number of streams at which a server is full, and how long each request waited for a slot.
//!
//! With so many slots, taken in the order of the first tokens, the ends of earlier requests say when each could
//! begin. That wait counts only as far as the request's TTFT exceeds that of those that found a slot free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::quantile::{median, quantile, sorted};
use crate::model::{Nanos, Stream};

const LEAST_WAITERS: usize = 3;
/// The share of the predicted waits that the TTFTs must bear out.
const BORNE_OUT: f64 = 0.5;

pub struct Queue {
    pub slots: u32,
    /// Many requests ran with just so many others. If not, memory may be the limit.
    pub is_sharp: bool,
    /// By stream.
    pub waits: Vec<Nanos>,
}

/// `own` is the time that a request's prompt takes.
pub fn find(streams: &[Stream], own: impl Fn(&Stream) -> Nanos) -> Option<Queue> {
    let [firsts, lasts] = [Stream::first, Stream::last].map(|of| sorted(streams.iter().map(of)));
    // In the middle of its reply and between two steps, when few others begin or end.
    let running = |stream: &Stream| {
        let [before, after] =
            stream.deliveries[(stream.deliveries.len() - 1) / 2..].first_chunk()?;
        let at = before.at + (after.at - before.at) / 2;
        Some(
            firsts.partition_point(|first| *first <= at) - lasts.partition_point(|last| *last < at),
        )
    };
    // A reply that came at once does not show when it ran.
    let running = Some(Vec::from_iter(streams.iter().filter_map(running)))
        .filter(|it| it.len() * 2 > streams.len())?;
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
    let beyond_own = |is_among: &dyn Fn(Nanos) -> bool| {
        let all = streams.iter().zip(&predicted).filter(|(_, wait)| is_among(**wait));
        Vec::from_iter(all.map(|(stream, _)| stream.ttft() - own(stream)))
    };
    let free = median(beyond_own(&|wait| wait == Nanos::ZERO))?;
    let queued = beyond_own(&|wait| wait > free);
    let wait = |(stream, wait): (&Stream, &Nanos)| (stream.ttft() - own(stream) - free).min(*wait);
    let waits = Vec::from_iter(streams.iter().zip(&predicted).map(wait));
    let [found, expected] = [&waits, &predicted].map(|all| all.iter().copied().sum::<Nanos>());
    let is_real = queued.len() >= LEAST_WAITERS
        && median(queued)? > free.times(1.5)
        && found > expected.times(BORNE_OUT);
    is_real.then_some(Queue { slots: slots as u32, is_sharp: false, waits })
}
