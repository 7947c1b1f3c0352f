//! Nagle's algorithm holds a reply's first tokens back until the client acknowledges the response
//! headers, and TCP delays that acknowledgement by about 40 ms.

use super::Observations;
use super::client::NEGLIGIBLE;
use crate::analysis::explain::{Confidence, Diagnosis, Evidence, Interval, Phase, Stream};
use crate::analysis::stats::median;
use crate::metrics::DELAYED_ACK;
use crate::record::Nanos;

/// At least this many replies must have waited for an acknowledgement.
const MIN_HELD_REPLIES: usize = 3;
/// A busy machine often delays a token by less than this.
const MIN_USUAL_DELAY: Nanos = Nanos::from_millis(4);
/// A stream's normal pace is the shortest of this many gaps.
const PACE_GAPS: usize = 8;

/// An early token of a stream that was ready some time before it arrived.
pub struct HeldToken {
    /// The time from the response headers to the token's arrival, less one round trip.
    wait: Interval,
    /// The index of the burst that brought the token.
    pub burst: usize,
    /// How long the token was held back.
    pub delay: Nanos,
}

/// Whether the server seems to use Nagle's algorithm: held tokens arrive when a delayed acknowledgement
/// is due far more often than at other times.
///
/// A stall of the server's writer also holds tokens back. It hits only a few of the first tokens that
/// are due at that time, though, or it releases them all at one moment.
pub fn is_enabled(streams: &[Stream]) -> bool {
    let releases = streams.iter().filter_map(held_until_ack).map(|it| it.wait.end());
    let releases = Vec::from_iter(releases);
    let held_otherwise = streams.iter().filter_map(held_token).count() - releases.len();
    let came_then = streams.iter().filter(|it| DELAYED_ACK.contains(&(it.first() - it.first_byte)));
    let recurs = releases.iter().any(|at| at.distance_to(releases[0]) > DELAYED_ACK.start);
    let enough = MIN_HELD_REPLIES.max(streams.len() / 20).max(came_then.count() / 6);
    // With long steps, most first tokens come at about that time, whether they were held or not.
    let delays = streams.iter().filter_map(held_until_ack).map(|it| it.delay);
    let is_felt = median(delays).is_some_and(|delay| delay >= MIN_USUAL_DELAY);
    recurs && is_felt && releases.len() >= enough && releases.len() > 3 * held_otherwise
}

/// Returns the stream's held token, if it arrived just when a delayed acknowledgement was due.
pub fn held_until_ack(stream: &Stream) -> Option<HeldToken> {
    held_token(stream).filter(|it| DELAYED_ACK.contains(&it.wait.duration))
}

/// Checks the first burst that did not arrive with the headers. It was held back if the next burst
/// follows it sooner than the stream's pace allows.
fn held_token(stream: &Stream) -> Option<HeldToken> {
    let burst = stream.bursts.iter().position(|it| it.at - stream.first_byte > NEGLIGIBLE)?;
    let [held, next] = *stream.bursts[burst..].first_chunk()?;
    // The shortest gap gives the pace, since other requests' prompts may lengthen most gaps.
    let later = stream.waits().skip(burst + 2).take(PACE_GAPS);
    let pace = later.map(|(gap, it)| gap / it.events.into()).min()?;
    let gaps = f64::from(held.events) + f64::from(next.events) - 1.0;
    let delay = pace.times(gaps) - (next.at - held.at);
    let waited = held.at - stream.first_byte - stream.round_trip.unwrap_or_default();
    let is_clear = delay > NEGLIGIBLE.max(pace / 20) && held.slack() < waited / 4;
    // A buffering proxy would go on sending groups of the same size.
    let is_over = next.events == 1 || next.events < held.events;
    let wait = stream.interval(stream.first_byte, waited);
    (is_clear && is_over).then_some(HeldToken { wait, burst, delay: delay.min(waited) })
}

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    let waits = seen.streams.iter().filter_map(|it| Some(seen.nagle_delay(it)?.wait));
    let median_wait = median(waits.clone().map(|it| it.duration))?;
    let evidence = Evidence::Nagle { replies: waits.clone().count(), median_wait };
    Some(Diagnosis::new(Phase::Ttft, Confidence::Likely, evidence, waits))
}
