//! Stretches in which every stream stood still, and their period.

use super::finding::Sign;
use super::quantile::{median, quantile, sorted, weighted_median};
use super::rounds::{Event, Rounds};
use super::stream::Stream;
use crate::record::Nanos;

/// A scheduler's hiccup is shorter.
const SHORTEST: Nanos = Nanos::from_millis(15);
const LONG: Nanos = Nanos::from_millis(40);
const LEAST_PERIODS: usize = 2;
/// Periods may differ by this share.
const PERIOD_LEEWAY: f64 = 0.15;

pub fn is_pause(excess: Nanos, usual: Nanos) -> bool {
    excess >= SHORTEST.max(usual)
}

pub fn is_alike(span: Nanos, model: Nanos) -> bool {
    span.distance_to(model) < model / 4
}

/// Whether long pauses of one length recur, which a busy machine's hiccups do not.
pub fn recur(pauses: &[Sign]) -> bool {
    let usual = typical_length(pauses).filter(|usual| *usual >= LONG);
    usual.is_some_and(|usual| {
        pauses.iter().filter(|it| it.span.distance_to(usual) < usual / 10).count() > 1
    })
}

/// For a server without steps: silences of all its streams. One that a
/// first token closely follows may have been its prefill, and is left out.
pub fn silences(rounds: &Rounds, streams: &[Stream], pace: Nanos) -> Vec<Sign> {
    let [firsts, lasts] = [Stream::first, Stream::last].map(|of| sorted(streams.iter().map(of)));
    let up_to = |times: &[Nanos], at| times.partition_point(|time| *time <= at);
    let silence = |pair: &[Event]| {
        let (before, after) = (pair[0].at, pair[1]);
        let span = Some(after.at - before - pace).filter(|span| is_pause(*span, pace + pace))?;
        let waiting = up_to(&firsts, before) - up_to(&lasts, before);
        let is_prefill = up_to(&firsts, after.at + pace / 2) > up_to(&firsts, before);
        let is_seen =
            streams[after.stream as usize].deliveries[after.nth as usize].slack() < span / 2;
        let sign = Sign { at: before + pace, span, request: None };
        (waiting > 0 && is_seen).then_some((sign, is_prefill))
    };
    let found = Vec::from_iter(rounds.events.windows(2).filter_map(silence));
    // Requests pile up in a pause too, so one that is like those without any is taken for the same.
    let plain = median(found.iter().filter(|it| !it.1).map(|it| it.0.span));
    let is_plain = |sign: &Sign| plain.is_some_and(|plain| is_alike(sign.span, plain));
    found
        .into_iter()
        .filter(|(sign, is_prefill)| !is_prefill || is_plain(sign))
        .map(|it| it.0)
        .collect()
}

/// Of the longer pauses. An idle server hides some, so a distance may be several periods.
pub fn period(pauses: &[Sign]) -> Option<Nanos> {
    let usual = typical_length(pauses)?;
    let starts = Vec::from_iter(pauses.iter().filter(|it| it.span > usual / 2).map(|it| it.at));
    let distances = || starts.windows(2).map(|pair| pair[1] - pair[0]);
    let period = quantile(distances(), 0.4)?;
    let fits = |distance: &Nanos| {
        let periods = distance.share_of(period);
        periods > 0.5 && periods < 3.5 && (periods - periods.round()).abs() <= PERIOD_LEEWAY
    };
    let fitting = distances().filter(fits).count();
    (fitting >= LEAST_PERIODS && fitting * 4 >= distances().count() * 3).then_some(period)
}

/// The length of the pause that the middle of all paused time lies in.
pub fn typical_length(pauses: &[Sign]) -> Option<Nanos> {
    let seconds = pauses.iter().map(|pause| pause.span.as_secs_f64());
    weighted_median(seconds.map(|it| (it, it))).map(Nanos::from_secs_f64)
}
