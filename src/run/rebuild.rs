//! An outcome from records, through the same aggregator that measured them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::formats::{ReadError, RecordReader};
use crate::metrics::{Aggregator, Modalities, Observer, PcmFormat, Setting};
use crate::model::{Facts, Instant, LoopStats, Origin, RunResult, Stop};
use crate::net::Secrets;

/// `readers` are of one run. Their records are taken in the order in which the requests ended.
pub fn count_records(
    mut readers: Vec<RecordReader>,
    facts: Facts,
    keeps_details: bool,
    observer: &mut dyn Observer,
) -> Result<RunResult, ReadError> {
    // What only a live run needs has been applied to the records already.
    let setting = Setting {
        facts: &facts,
        count_tokens: &|_| None,
        secrets: &Secrets::default(),
        modalities: Modalities::default(),
        pcm: PcmFormat::mono_16_bit(1),
        keeps_details,
    };
    let origin = Origin {
        instant: Instant::default(),
        wall: readers.first().map(|first| first.started).unwrap_or_default(),
    };
    let (mut aggregator, mut stats) =
        (Aggregator::new(setting, origin.instant), LoopStats::default());
    observer.handle_start(origin, &facts);
    let mut heads =
        readers.iter_mut().map(RecordReader::next_request).collect::<Result<Vec<_>, _>>()?;
    let mut order: BinaryHeap<_> = heads
        .iter()
        .zip(0..)
        .filter_map(|(head, nth)| Some(Reverse((head.as_ref()?.0.end, nth))))
        .collect();
    while let Some(Reverse((_, nth))) = order.pop() {
        let next = readers[nth].next_request()?;
        order.extend(next.as_ref().map(|(record, _)| Reverse((record.end, nth))));
        let Some((record, figures)) = std::mem::replace(&mut heads[nth], next) else { continue };
        if let Some(setup) = record.sending.setup {
            stats.connect_times.record(setup.connect, 1);
            setup.tls.into_iter().for_each(|tls| stats.handshake_times.record(tls, 1));
        }
        stats.held_for_aggregator |= record.sending.holdups.aggregator;
        stats.held_for_slow_server |= record.sending.holdups.slow_server;
        aggregator.add_measured(record, figures, observer);
    }
    let summary = aggregator.conclude(&stats);
    let outlasted = facts.duration.is_some_and(|duration| summary.duration >= duration);
    let is_short = !outlasted
        && facts
            .requests
            .map_or(facts.duration.is_some(), |requests| summary.counts.samples < requests);
    let is_incomplete = is_short || readers.iter().any(RecordReader::has_holes);
    let stop = (summary.counts.interrupted > 0)
        .then_some(Stop::Interrupted)
        .or(is_incomplete.then_some(Stop::Incomplete));
    let notes = readers.into_iter().flat_map(RecordReader::into_notes).collect();
    Ok(RunResult::new(facts, summary, origin.wall, stop, notes))
}
