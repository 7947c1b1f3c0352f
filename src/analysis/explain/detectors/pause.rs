//! Every stream stands still, and no prompt explains it, as during a garbage collection.

use super::Observations;
use crate::analysis::explain::steps::{BurstRef, Candidates, is_pause};
use crate::analysis::explain::{Cause, Confidence, Diagnosis, Evidence, Interval, Phase, Stream};
use crate::analysis::stats::{is_similar, median, quantile, sorted, weighted_median};
use crate::record::Nanos;

/// Pauses that recur are reported if they take this share of all time.
const MIN_RECURRING_SHARE: f64 = 0.01;
/// Other pauses must take this share of the gaps, because a busy machine makes some too.
const MIN_IRREGULAR_SHARE: f64 = 0.05;
/// Pauses without a period count as recurring only if they are this long.
const MIN_RECURRING_LENGTH: Nanos = Nanos::from_millis(40);
/// Pauses have a period only if they are spread over this share of the run.
const MIN_RECURRING_SPAN: f64 = 0.15;
/// At least this many distances between pauses must fit a period.
const MIN_PERIODS: usize = 2;
/// A distance fits if it is within this share of a period from a whole number of periods.
const PERIOD_TOLERANCE: f64 = 0.15;

/// Finds pauses on a server without steps, as silences of all its streams. A silence that a first token
/// closely follows may have been that request's prefill, and is left out. With a stream interval, the chunks
/// of a prompt are silent too, so any request that awaits its first token may explain a silence.
pub fn detect_without_steps(
    candidates: &Candidates<'_>,
    gap: Nanos,
    has_interval: bool,
) -> Vec<Interval> {
    let streams = candidates.streams;
    let [firsts, lasts] = [Stream::first, Stream::last].map(|of| sorted(streams.iter().map(of)));
    let count_by = |times: &[Nanos], at| times.partition_point(|time| *time <= at);
    let silence = |[before, after]: &[BurstRef; 2]| {
        let excess = Some(after.at - before.at - gap).filter(|it| is_pause(*it, gap + gap))?;
        let decoding = count_by(&firsts, before.at) - count_by(&lasts, before.at);
        let served = count_by(&firsts, before.at);
        let is_awaited = streams.partition_point(|stream| stream.start <= before.at) > served;
        let may_be_prefill =
            count_by(&firsts, after.at + gap / 2) > served || (has_interval && is_awaited);
        let is_certain = after.get(streams).slack() < excess / 2;
        let interval = Interval::new(before.at + gap, excess);
        (decoding > 0 && is_certain).then_some((interval, may_be_prefill))
    };
    let mut silences = Vec::from_iter(candidates.bursts.array_windows().filter_map(silence));
    // First tokens also follow a real pause, since requests accumulate during it. So such a silence
    // stays if it is about as long as those that no first token follows.
    let clear = silences.iter().filter(|(_, may_be_prefill)| !may_be_prefill);
    let typical = median(clear.map(|(it, _)| it.duration)).unwrap_or_default();
    silences.retain(|(it, may_be_prefill)| !may_be_prefill || is_similar(it.duration, typical));
    silences.into_iter().map(|(interval, _)| interval).collect()
}

pub fn judge(seen: &Observations<'_>) -> Option<Diagnosis> {
    let pauses = &seen.pauses;
    // Weighted by length, the median is the pause in which the middle of all paused time lies.
    let seconds = pauses.iter().map(|pause| pause.duration.as_secs_f64());
    let median = Nanos::from_secs_f64(weighted_median(seconds.map(|it| (it, it)))?);
    // A few stalls in one short spell have even distances by chance, or because a neighbour was busy then.
    let run = seen.streams.iter().map(Stream::last).max()? - seen.streams.first()?.start;
    let long = || pauses.iter().filter(|it| it.duration > median / 2);
    let spell = long().next_back()?.end() - long().next()?.start;
    let period = period(pauses, median).filter(|_| spell >= run.times(MIN_RECURRING_SPAN));
    // The stalls of a busy machine do not repeat with one length.
    let alike = pauses.iter().filter(|it| it.duration.distance_to(median) < median / 10);
    let recur = period.is_some() || (median >= MIN_RECURRING_LENGTH && alike.count() > 1);
    let (phase, least) = if recur {
        (Phase::Whole, MIN_RECURRING_SHARE)
    } else {
        (Phase::Gaps, MIN_IRREGULAR_SHARE)
    };
    let confidence = Confidence::inferred(period.is_some() && seen.steps.is_ok());
    // Far shorter pauses cost little, and the evidence must not give them the typical length.
    let count = long().count();
    let evidence = Evidence::Pause { count, median, period };
    let is_costly = seen.share_lost_to(Cause::Pause, phase) >= least;
    Some(Diagnosis::new(phase, confidence, evidence, pauses.iter().copied()).costly_if(is_costly))
}

/// Returns the period of the pauses that are over half of the `typical` length, if they have one. An idle
/// server hides some pauses, so two that show may be up to three periods apart.
fn period(pauses: &[Interval], typical: Nanos) -> Option<Nanos> {
    let long = Vec::from_iter(pauses.iter().filter(|it| it.duration > typical / 2));
    let distances = || long.windows(2).map(|pair| pair[1].start - pair[0].start);
    let period = quantile(distances(), 0.4)?;
    let fits = |distance: &Nanos| {
        let periods = distance.share_of(period);
        periods > 0.5 && periods < 3.5 && (periods - periods.round()).abs() <= PERIOD_TOLERANCE
    };
    let fitting = distances().filter(fits).count();
    (fitting >= MIN_PERIODS && fitting * 4 >= distances().count() * 3).then_some(period)
}
