//! The network delays tokens, by a long round trip or by losing TCP segments.

use super::Observations;
use crate::analysis::explain::{Cause, Confidence, Diagnosis, Evidence, Interval, Phase, Stream};
use crate::analysis::stats::median;
use crate::record::Nanos;

/// The round trip is reported if it is this long, and takes this share of TTFT.
const MIN_ROUND_TRIP: Nanos = Nanos::from_millis(1);
const MIN_TTFT_SHARE: f64 = 0.2;
/// Retransmissions are reported if they take this share of the gaps.
const MIN_GAPS_SHARE: f64 = 0.02;

/// Returns the median round-trip time. Older records lack it, and the shortest connect time stands in.
pub fn round_trip(streams: &[Stream]) -> Nanos {
    median(streams.iter().filter_map(|stream| stream.round_trip))
        .or_else(|| streams.iter().filter_map(|stream| stream.connect).min())
        .unwrap_or_default()
}

/// Returns the parts of a stream's longest gaps beyond `median_gap`, at most one for each lost segment.
pub fn retransmission_delays(stream: &Stream, median_gap: Nanos) -> Vec<Interval> {
    if stream.lost_segments == 0 {
        return Vec::new();
    }
    // Events that were sent meanwhile arrive with the retransmission. A slow step brings only one.
    let late =
        stream.waits().skip(1).filter(|(gap, it)| *gap > median_gap.times(1.5) && it.events > 1);
    let delays = late.map(|(gap, it)| stream.interval(it.at - gap + median_gap, gap - median_gap));
    let mut delays = Vec::from_iter(delays);
    delays.sort_unstable_by_key(|delay| std::cmp::Reverse(delay.duration));
    delays.truncate(stream.lost_segments as usize);
    delays
}

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    let (streams, round_trip) = (seen.streams.iter(), seen.round_trip);
    let lost_segments = streams.clone().map(|stream| u64::from(stream.lost_segments)).sum();
    let share = |phase| seen.share_lost_to(Cause::Network, phase);
    let evidence = Evidence::Network { round_trip, lost_segments };
    let is_far = round_trip >= MIN_ROUND_TRIP && share(Phase::Ttft) >= MIN_TTFT_SHARE;
    let is_lossy = share(Phase::Gaps) >= MIN_GAPS_SHARE;
    if is_far && !is_lossy {
        let trips =
            streams.filter_map(|it| Some(it.interval(it.start, it.round_trip.or(it.connect)?)));
        return Some(Diagnosis::new(Phase::Ttft, Confidence::Measured, evidence, trips));
    }
    let delays = streams.flat_map(|stream| retransmission_delays(stream, seen.median_gap));
    Some(Diagnosis::new(Phase::Whole, Confidence::Likely, evidence, delays).costly_if(is_lossy))
}
