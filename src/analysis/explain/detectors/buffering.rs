//! Something between the engine and the client, usually a proxy, holds events back and sends them in groups.

use super::Observations;
use super::client::is_uncertain;
use crate::analysis::explain::{Confidence, Diagnosis, Evidence, Phase, Stream};
use crate::analysis::stats::{median, quantile};
use crate::metrics::FASTEST_TOKEN;
use crate::record::Nanos;

/// Events that arrive closer together than this form one group.
const SAME_GROUP: Nanos = Nanos::from_micros(250);
/// A group counts as held back only after a silence of this length. A shorter delay does no harm.
const MIN_SILENCE: Nanos = Nanos::from_millis(5);
/// Speculative decoding sends up to this many events at once, but not in every step.
const SPECULATED_EVENTS: f64 = 4.0;
/// At least this many replies that came whole are needed to show that longer ones take longer.
const MIN_WHOLE_REPLIES: usize = 6;

pub struct Buffering {
    /// If this is false, the replies came whole, and the server may simply have made them at once.
    pub is_held_back: bool,
    /// For each stream, how long its first token was held back.
    pub first_token_delays: Vec<Nanos>,
    diagnosis: Diagnosis,
}

/// Finds buffering if most events came in groups, each after a silence that the stamps are sure of.
pub fn detect(streams: &[Stream]) -> Option<Buffering> {
    let (mut all_events, mut held_events, mut groups) = (0, 0, 0);
    // `delays` estimates for each held group how long its first event was held back.
    let (mut delays, mut whole_replies) = (Vec::new(), Vec::new());
    let (mut first_token_delays, mut moments) = (Vec::new(), Vec::new());
    for stream in streams {
        let (mut before, from) = (stream.start, delays.len());
        for group in stream.bursts.chunk_by(|a, b| b.at - a.at < SAME_GROUP) {
            let events: u64 = group.iter().map(|burst| u64::from(burst.events)).sum();
            let wait = group[0].at - std::mem::replace(&mut before, group[group.len() - 1].at);
            (all_events, groups) = (all_events + events, groups + 1);
            // The silence must be long enough for a model to have made the group's tokens in it.
            let least = MIN_SILENCE.max(FASTEST_TOKEN.times(events as f64));
            if events > 1 && wait >= least && !is_uncertain(wait, group[0]) {
                held_events += events;
                delays.push(wait.times(1.0 - 1.0 / events as f64));
                whole_replies
                    .extend((group.len() == stream.bursts.len()).then_some((events, wait)));
            }
        }
        // The first group's delay includes the true TTFT, so later groups are the better measure.
        let own = &delays[from..];
        let delay = median(own.iter().skip(1)).or(own.first()).copied().unwrap_or_default();
        first_token_delays.push(delay.min(stream.ttft()));
        moments.push(stream.interval(stream.first() - delay, delay));
    }
    let events_at_once = held_events as f64 / delays.len() as f64;
    let is_regular = delays.len() * 10 >= groups * 9;
    let is_large = events_at_once >= SPECULATED_EVENTS;
    let come_in_parts = whole_replies.len() * 2 < delays.len();
    // Small groups may come from speculation, and whole replies from a very fast server.
    let confidence = Confidence::inferred(is_large && come_in_parts);
    let evidence = Evidence::Buffering { events_at_once, median_hold: median(delays)? };
    (held_events * 2 > all_events && (is_large || is_regular)).then(|| Buffering {
        is_held_back: come_in_parts || longer_replies_wait_longer(whole_replies),
        first_token_delays,
        diagnosis: Diagnosis::new(Phase::Ttft, confidence, evidence, moments),
    })
}

/// Whether the wait for a reply grows with its length, enough to account for half of the wait. It does
/// if the first tokens were held back while the rest were made. Each reply is given as `(events, wait)`.
fn longer_replies_wait_longer(mut replies: Vec<(u64, Nanos)>) -> bool {
    replies.sort_by_key(|(events, _)| *events);
    let third = replies.len() / 3;
    let (short, long) = (&replies[..third], &replies[replies.len() - third..]);
    let events = |part: &[(u64, Nanos)]| median(part.iter().map(|it| it.0)).unwrap_or(0) as f64;
    let wait = |part: &[(u64, Nanos)], share| {
        quantile(part.iter().map(|it| it.1), share).unwrap_or_default()
    };
    let growth = 1.0 - events(short) / events(long);
    replies.len() >= MIN_WHOLE_REPLIES
        && growth >= 0.05
        && wait(long, 0.25) > wait(short, 0.75)
        && (wait(long, 0.5) - wait(short, 0.5)).share_of(wait(long, 0.5)) >= growth / 2.0
}

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    Some(seen.buffering.as_ref()?.diagnosis.clone())
}
