//! The server computes prefixes again that it was sent before.

use super::Observations;
use super::server_view::{Check, ServerView};
use crate::analysis::explain::steps::PrefillCost;
use crate::analysis::explain::{Cause, Confidence, Diagnosis, Evidence, Phase, Stream};
use crate::record::Tokens;

/// Prefix caches work in blocks, so fewer missed tokens than this do not count as a miss.
const MIN_MISS: Tokens = Tokens(32);
/// Misses are reported if they are over this share of the repeated tokens, and take this share of all time.
const MIN_MISSED_SHARE: f64 = 0.25;
const MIN_TIME_SHARE: f64 = 0.05;

pub struct CacheMisses {
    /// The missed tokens as a share of all prompt tokens that the server computed.
    pub share_of_prefill: f64,
    /// The missed tokens as a share of the repeated ones.
    missed_share: f64,
    diagnosis: Diagnosis,
}

/// Finds misses from the server's count of cached tokens or, without that, from what repeated tokens
/// cost. `has_steps` says whether `cost` was fitted to steps rather than to TTFTs.
pub fn detect(streams: &[Stream], cost: &PrefillCost, has_steps: bool) -> Option<CacheMisses> {
    // Requests that started before any had been served may have found the cache empty, so a server's
    // count of their misses says nothing. An inferred cost is of all repeated tokens alike.
    let served = streams.iter().map(Stream::first).min()?;
    let could_hit = |it: &Stream| {
        it.start >= served || (it.cached.is_none() && has_steps && it.first() > served)
    };
    let repeats = || streams.iter().filter(|it| it.repeated >= MIN_MISS && could_hit(it));
    // The fixed part of TTFT makes a hit look like part of a miss, so without steps the bar is higher.
    let least = if has_steps { 0.5 } else { 0.85 };
    // If only the opening burst repeats, a server with a cache may have computed all of that too.
    let has_later_repeats = repeats().any(|it| it.start >= served);
    let inferred = cost
        .repeat_share
        .filter(|share| *share >= least && !cost.is_upper_bound && has_later_repeats);
    let missed = |it: &Stream| match it.cached {
        Some(cached) => Some(it.repeated - cached).filter(|it| *it >= MIN_MISS).unwrap_or_default(),
        None => Tokens((it.repeated.as_f64() * inferred.unwrap_or(0.0)) as u64),
    };
    let repeated_tokens: Tokens = repeats().map(|it| it.repeated).sum();
    let missed_tokens: Tokens = repeats().map(missed).sum();
    let computed: Tokens = streams.iter().map(|stream| cost.computed_tokens(stream)).sum();
    let is_counted = repeats().all(|it| it.cached.is_some()) && !cost.is_upper_bound;
    let with_misses = repeats().filter(|it| missed(it) > Tokens::ZERO);
    let moments = with_misses.map(|it| it.interval(it.start, it.ttft()));
    let confidence =
        if is_counted { Confidence::Measured } else { Confidence::inferred(has_steps) };
    let evidence = Evidence::CacheMiss { repeated_tokens, missed_tokens };
    (missed_tokens.as_f64() > MIN_MISSED_SHARE * repeated_tokens.as_f64()).then(|| CacheMisses {
        share_of_prefill: (missed_tokens.as_f64() / computed.as_f64()).min(1.0),
        missed_share: missed_tokens.as_f64() / repeated_tokens.as_f64(),
        diagnosis: Diagnosis::new(Phase::Whole, confidence, evidence, moments),
    })
}

impl CacheMisses {
    /// Sets the server's own count of its hits against the inferred misses.
    pub fn check_by(&mut self, server: ServerView) -> Check {
        let check = Check::of(server.missed_share, self.missed_share);
        if check == Check::Confirmed {
            self.diagnosis.confidence = Confidence::Measured;
        }
        check
    }
}

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    let is_costly = seen.share_lost_to(Cause::CacheMiss, Phase::Whole) >= MIN_TIME_SHARE;
    Some(seen.cache_misses.as_ref()?.diagnosis.clone().costly_if(is_costly))
}
