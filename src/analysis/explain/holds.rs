//! What keeps tokens back between the engine and the stamp: an awaited acknowledgement, a proxy's
//! buffer, the network, or the client itself.

use super::finding::Sign;
use super::quantile::{longest, median, quantile};
use super::stream::{Delivery, Stream};
use crate::metrics::DELAYED_ACK;
use crate::record::Nanos;

/// Events that come closer than this were ready together.
const AT_ONCE: Nanos = Nanos::from_micros(250);
/// A shorter hold, or a shorter doubt of a stamp, costs nobody anything.
const LEAST_HOLD: Nanos = Nanos::from_millis(5);
const LEAST_DOUBT: Nanos = Nanos::from_millis(1);
const LEAST_ACK_WAITS: usize = 3;
/// A stream's pace is taken from so many gaps.
const PACE_GAPS: usize = 8;
/// Speculative decoding sends up to so many events at once, but not every time.
const SPECULATED_EVENTS: f64 = 4.0;
/// No model makes one stream's tokens faster than this, so a shorter wait cannot have held them.
const FASTEST_TOKEN: Nanos = Nanos::from_micros(200);
/// So many whole replies can show that their waits grow with their lengths.
const LEAST_WHOLE_REPLIES: usize = 6;

/// Whether the client looked away for much of the `wait` before a delivery.
pub fn is_uncertain(wait: Nanos, delivery: Delivery) -> bool {
    delivery.slack() > LEAST_DOUBT.max(wait / 2)
}

pub struct AckWait {
    /// From the reply's head to the delivery.
    pub wait: Sign,
    /// The delivery's place, and for how long its first event was ready.
    pub nth: usize,
    pub held: Nanos,
}

/// Present if a stream's first tokens were held until its head's delayed acknowledgement was due.
pub fn ack_wait(stream: &Stream) -> Option<AckWait> {
    early_hold(stream).filter(|it| DELAYED_ACK.contains(&it.wait.span))
}

/// Whether holds end when an acknowledgement is due far more often than at other times. A writer's
/// hiccup holds tokens too, but only a few of those that come then, or all at one moment.
pub fn has_nagle(streams: &[Stream]) -> bool {
    let ends =
        Vec::from_iter(streams.iter().filter_map(ack_wait).map(|it| it.wait.at + it.wait.span));
    let others = streams.iter().filter_map(early_hold).count() - ends.len();
    let came_then = streams.iter().filter(|it| DELAYED_ACK.contains(&(it.first() - it.first_byte)));
    let recurs = ends.iter().any(|end| end.distance_to(ends[0]) > DELAYED_ACK.start);
    recurs
        && ends.len()
            >= LEAST_ACK_WAITS
                .max(streams.len() / 20)
                .max(3 * others + 1)
                .max(came_then.count() / 6)
}

/// What was held shows by the next event, which comes sooner than the stream's pace allows.
fn early_hold(stream: &Stream) -> Option<AckWait> {
    let nth = stream.deliveries.iter().position(|it| it.at - stream.first_byte > LEAST_DOUBT)?;
    let [pile, next] = *stream.deliveries[nth..].first_chunk()?;
    let later =
        stream.waits().skip(nth + 2).take(PACE_GAPS).map(|(wait, it)| wait / it.events.into());
    // Prompts may lengthen most of them.
    let pace = later.min()?;
    let held =
        pace.times(f64::from(pile.events) + f64::from(next.events) - 1.0) - (next.at - pile.at);
    let span = pile.at - stream.first_byte - stream.round_trip.unwrap_or_default();
    let is_seen = held > LEAST_DOUBT.max(pace / 20) && pile.slack() < span / 4;
    // A proxy's piles go on.
    let is_over = next.events == 1 || next.events < pile.events;
    let wait = Sign { at: stream.first_byte, span, request: Some(stream.index) };
    (is_seen && is_over).then_some(AckWait { wait, nth, held: held.min(span) })
}

pub struct Piles {
    pub events_at_once: f64,
    pub median_hold: Nanos,
    /// Neither speculation nor a server that simply is that fast would look the same.
    pub is_plain: bool,
    /// If this is false, the replies came whole, and the server may simply have made them at once.
    pub were_held: bool,
    /// By stream, how long its first token was held.
    pub delays: Vec<Nanos>,
    pub signs: Vec<Sign>,
}

/// Present if most events came in piles, each after a silence that the client witnessed.
pub fn piles(streams: &[Stream]) -> Option<Piles> {
    let (mut all, mut piled, mut groups, mut whole) = (0, 0, 0, Vec::new());
    let (mut holds, mut delays, mut signs) = (Vec::new(), Vec::new(), Vec::new());
    for stream in streams {
        let (mut before, from) = (stream.start, holds.len());
        for group in stream.deliveries.chunk_by(|a, b| b.at - a.at < AT_ONCE) {
            let events: u64 = group.iter().map(|delivery| u64::from(delivery.events)).sum();
            let wait = group[0].at - std::mem::replace(&mut before, group[group.len() - 1].at);
            (all, groups) = (all + events, groups + 1);
            let least = LEAST_HOLD.max(FASTEST_TOKEN.times(events as f64));
            if events > 1 && wait >= least && !is_uncertain(wait, group[0]) {
                piled += events;
                holds.push(wait.times(1.0 - 1.0 / events as f64));
                whole.extend((group.len() == stream.deliveries.len()).then_some((events, wait)));
            }
        }
        // The first hold has the true TTFT in it, so a later one is the better measure.
        let own = &holds[from..];
        let delay =
            median(own.iter().skip(1).copied()).or(own.first().copied()).unwrap_or_default();
        delays.push(delay.min(stream.ttft()));
        signs.push(Sign { at: stream.first() - delay, span: delay, request: Some(stream.index) });
    }
    let events_at_once = piled as f64 / holds.len() as f64;
    let is_regular = holds.len() * 10 >= groups * 9;
    let is_large = events_at_once >= SPECULATED_EVENTS;
    let are_parts = whole.len() * 2 < holds.len();
    (piled * 2 > all && (is_large || is_regular)).then(|| Piles {
        events_at_once,
        is_plain: is_large && are_parts,
        were_held: are_parts || grows_with_length(whole),
        median_hold: median(holds).unwrap_or_default(),
        delays,
        signs: longest(signs),
    })
}

/// Whether longer replies wait longer, by enough to account for half of the wait. They do if their
/// tokens were held while the rest was made. Each reply is given as its events and its wait.
fn grows_with_length(mut replies: Vec<(u64, Nanos)>) -> bool {
    replies.sort_by_key(|(events, _)| *events);
    let third = replies.len() / 3;
    let (short, long) = (&replies[..third], &replies[replies.len() - third..]);
    let events = |part: &[(u64, Nanos)]| median(part.iter().map(|it| it.0)).unwrap_or(0) as f64;
    let wait = |part: &[(u64, Nanos)], share| {
        quantile(part.iter().map(|it| it.1), share).unwrap_or_default()
    };
    let growth = 1.0 - events(short) / events(long);
    replies.len() >= LEAST_WHOLE_REPLIES
        && growth >= 0.05
        && wait(long, 0.25) > wait(short, 0.75)
        && (wait(long, 0.5) - wait(short, 0.5)).share_of(wait(long, 0.5)) >= growth / 2.0
}

/// The usual one. An older record has only the time that connecting took, the least of which is near it.
pub fn round_trip(streams: &[Stream]) -> Nanos {
    let connects = || streams.iter().filter_map(|stream| stream.connect).min();
    median(streams.iter().filter_map(|stream| stream.round_trip))
        .or_else(connects)
        .unwrap_or_default()
}

/// The longest of a stream's gaps beyond its `pace`, one for each segment that it lost.
pub fn repairs(stream: &Stream, pace: Nanos) -> Vec<Sign> {
    let late = stream
        .waits()
        .skip(1)
        .filter(|(wait, _)| stream.lost_segments > 0 && *wait > pace.times(1.5));
    let sign = |(wait, delivery): (Nanos, Delivery)| Sign {
        at: delivery.at - wait + pace,
        span: wait - pace,
        request: Some(stream.index),
    };
    // What was sent meanwhile arrives with the repair, which a slow step would not bring.
    let mut signs = Vec::from_iter(late.filter(|(_, delivery)| delivery.events > 1).map(sign));
    signs.sort_unstable_by_key(|sign| std::cmp::Reverse(sign.span));
    signs.truncate(stream.lost_segments as usize);
    signs
}
