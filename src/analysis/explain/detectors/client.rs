//! The client itself spoiled the measurement: it read its sockets late, or it sent requests late.

use super::Observations;
use crate::analysis::explain::{
    CompactBurst, Confidence, Diagnosis, Evidence, Interval, Phase, Stream,
};
use crate::record::Nanos;

/// A stamp's error or a token's delay below this is too small to matter.
pub const NEGLIGIBLE: Nanos = Nanos::from_millis(1);
/// The client is reported if this share of the events is uncertain, or if its send lag amounts to this
/// share of all time.
const MIN_SHARE: f64 = 0.1;

/// Whether a burst's stamp may be off by over half of the `wait` before it.
pub fn is_uncertain(wait: Nanos, burst: CompactBurst) -> bool {
    burst.slack() > NEGLIGIBLE.max(wait / 2)
}

fn uncertain_bursts(stream: &Stream) -> impl Iterator<Item = CompactBurst> {
    stream.waits().filter(|(wait, burst)| is_uncertain(*wait, *burst)).map(|(_, burst)| burst)
}

/// Returns for each of a stream's waits the part that may be an error of its stamp.
pub fn stamp_errors(stream: &Stream) -> impl Iterator<Item = Nanos> {
    stream.waits().map(|(wait, burst)| {
        if is_uncertain(wait, burst) { burst.slack().min(wait) } else { Nanos::ZERO }
    })
}

/// Returns the intervals within which a stream's uncertain events really arrived.
pub fn late_reads(stream: &Stream) -> impl Iterator<Item = Interval> {
    uncertain_bursts(stream).map(|it| stream.interval(it.at - it.slack(), it.slack()))
}

/// Returns the share of the events whose stamps are uncertain.
pub fn uncertain_share(streams: &[Stream]) -> f64 {
    // The events are summed as integers, because an empty sum of floats is -0.0.
    let uncertain = streams.iter().flat_map(uncertain_bursts).map(|it| u64::from(it.events));
    uncertain.sum::<u64>() as f64 / streams.iter().map(Stream::events).sum::<u64>().max(1) as f64
}

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    let (streams, uncertain_share) = (seen.streams, seen.uncertain_share);
    let send_lag: Nanos = streams.iter().map(|stream| stream.send_lag).sum();
    // Requests that are due at once can only leave one after another, so send lag counts only if the
    // run's audit also found the load distorted.
    let is_late = seen.run.summary.audit.impact().on_load
        && send_lag.share_of(seen.breakdown.total(Phase::Whole)) >= MIN_SHARE;
    let errors = streams.iter().flat_map(|stream| {
        let late_send = stream.interval(stream.start - stream.send_lag, stream.send_lag);
        late_reads(stream).chain([late_send])
    });
    let evidence = Evidence::Client { uncertain_share, send_lag };
    // Another client's errors are inferred from events that came in piles, as a proxy sends them too.
    let confidence =
        if seen.run.has_own_stamps() { Confidence::Measured } else { Confidence::Possible };
    let diagnosis = Diagnosis::new(Phase::Whole, confidence, evidence, errors);
    Some(diagnosis.costly_if(uncertain_share >= MIN_SHARE || is_late))
}
