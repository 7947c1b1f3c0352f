//! Says why events hold several tokens: because of a stream interval, or because their writer is behind.
//! If neither fits, the cause is taken to be speculative decoding, which leaves the steps visible.

use super::candidates::{BurstRef, Candidates};
use crate::analysis::explain::Stream;
use crate::analysis::stats::{median, quantile};
use crate::record::Nanos;

/// The share of the replies whose number of events must follow from one interval.
const MIN_FITTING_SHARE: f64 = 0.9;
/// A writer merges tokens if events hold this many on average.
const MIN_MERGED_TOKENS: f64 = 1.15;
/// The pace is taken over this many events, which 1, 2, 3, 4, 6 or 8 writers share evenly.
const WINDOW: usize = 48;
/// Busy writers keep this share of the windows within this share of their median length.
const MIN_EVEN_SHARE: f64 = 0.6;
const EVEN: f64 = 0.08;
/// Once most streams have ended, the gaps of the others must fall to this share of the usual gap.
const RELIEF: f64 = 0.8;

/// Returns the number of tokens in each event, if that is set. A server then sends a reply's first token
/// alone, and its last ones without waiting for more.
pub fn stream_interval(streams: &[Stream]) -> Option<u64> {
    let whole = || streams.iter().filter(|it| it.is_success && it.events() > 1 && it.output.0 > 1);
    // The interval is at least the mean of a reply's later events, and a full last event makes them equal.
    let least = quantile(whole().map(|it| (it.output.0 - 1).div_ceil(it.events() - 1)), 0.9)?;
    let fits = |interval: &u64| {
        let fitting = whole().filter(|it| it.events() == 1 + (it.output.0 - 1).div_ceil(*interval));
        fitting.count() as f64 >= MIN_FITTING_SHARE * whole().count() as f64
    };
    let is_set = median(whole().map(Stream::tokens_per_event))? >= 1.5;
    (least..=least + least.min(64) / 4).find(fits).filter(|_| is_set)
}

/// Returns the time per event if writers that are never idle merge the tokens that wait for them.
///
/// Such writers send events at one even pace, however many streams they have. So a stream's gaps shrink
/// as the others end, which they do not if each stream keeps its own time.
pub fn merging_writers_pace(Candidates { streams, bursts, .. }: &Candidates<'_>) -> Option<Nanos> {
    let starts = bursts.iter().step_by(WINDOW).map(|burst| burst.at);
    let windows = Vec::from_iter(starts.clone().zip(starts.skip(1)).map(|(at, next)| next - at));
    let usual = median(windows.iter().copied())?;
    let even = windows.iter().filter(|it| it.distance_to(usual) < usual.times(EVEN)).count();
    let gap = |burst: &BurstRef| {
        let before =
            streams[burst.stream as usize].bursts.get(burst.nth.checked_sub(1)? as usize)?;
        Some(burst.at - before.at)
    };
    let usual_gap = median(bursts.iter().step_by((bursts.len() / 10_000) | 1).filter_map(gap))?;
    let last_gap = median(bursts.iter().rev().take(WINDOW / 4).filter_map(gap))?;
    // Engines' steps leave silences of a good part of a gap, while busy writers leave none.
    let longest_silence =
        |window: &[BurstRef]| window.array_windows().map(|[a, b]| b.at - a.at).max();
    let silence = median(bursts.chunks(WINDOW).filter_map(longest_silence))?;
    (median(streams.iter().map(Stream::tokens_per_event))? >= MIN_MERGED_TOKENS
        && windows.len() >= 8
        && even as f64 >= MIN_EVEN_SHARE * windows.len() as f64
        && silence < usual_gap / 3
        && last_gap < usual_gap.times(RELIEF))
    .then(|| usual / WINDOW as u64)
}
