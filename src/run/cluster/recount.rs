//! Computes a result from stored records, with the same aggregator that a live run uses.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::thread;

use crossbeam_channel::Sender;

use crate::metrics::{
    Aggregator, AggregatorInputs, Facts, Modalities, Observer, PcmFormat, ReadError, RecordReader,
    RequestFigures, RunResult, Stop, Summary,
};
use crate::net::Secrets;
use crate::record::{Instant, LoopStats, Nanos, Note, Origin, Record};
use crate::sys::scoped_thread;

/// No machine has been up for longer, so a later reading of its clock is damage.
const LONGEST_UPTIME: Nanos = Nanos::from_secs(100 * 366 * 24 * 3600);
/// A second thread reads the files, and hands the records over in batches, because waking a thread costs
/// more than counting a record. A batch ends at this many records, or else at this many bursts.
const BATCH_RECORDS: usize = 1024;
const BATCH_BURSTS: usize = 65_536;
const BATCHES_AHEAD: usize = 2;

/// Aggregates the record files of one run. Their records are taken in the order in which the requests ended.
pub fn count_records(
    mut readers: Vec<RecordReader>,
    facts: Facts,
    keeps_details: bool,
    observer: &mut dyn Observer,
) -> Result<RunResult, ReadError> {
    // Token counts, masking and audio formats were applied to the records when they were written.
    let setting = AggregatorInputs {
        facts: &facts,
        count_tokens: &|_| None,
        secrets: &Secrets::default(),
        modalities: Modalities::default(),
        pcm: PcmFormat::mono_16_bit(1),
        keeps_details,
    };
    let origin = Origin {
        instant: Instant(facts.monotonic_start.min(LONGEST_UPTIME)),
        wall: readers.first().map(|first| first.started).unwrap_or_default(),
    };
    let mut aggregator = Aggregator::new(setting, origin.instant);
    observer.handle_start(origin, &facts);
    let stats = thread::scope(|scope| {
        let (sender, batches) = crossbeam_channel::bounded(BATCHES_AHEAD);
        let read = || read_in_order(&mut readers, origin, sender);
        let reading = scoped_thread::spawn(scope, "reader", read).map_err(ReadError::NoThread)?;
        for (record, figures) in batches.into_iter().flatten() {
            aggregator.add_measured(record, figures, observer);
        }
        scoped_thread::join(reading)
    })?;
    let summary = aggregator.conclude(&stats);

    let stop = stop(&readers, &facts, &summary);
    let endings = readers.iter().filter_map(|reader| reader.ending.as_ref());
    let rate_changes = endings.map(|it| &it.rate_changes).max_by_key(|it| it.len());
    let rate_changes = rate_changes.cloned().unwrap_or_default();
    let telemetry: Vec<_> = readers.iter_mut().filter_map(RecordReader::take_telemetry).collect();
    let mut notes = Vec::<Note>::new();
    for reader in readers {
        // Ranks often have the same notes.
        let mut own = reader.into_notes();
        own.retain(|note| !notes.contains(note));
        notes.extend(own);
    }
    let mut result =
        RunResult { rate_changes, ..RunResult::new(facts, summary, origin.wall, stop, notes) };
    // A run that found no server read no metrics, and has said why.
    if !matches!(result.stop, Some(Stop::Unreachable { .. })) {
        result.add_telemetry(&telemetry);
    }
    Ok(result)
}

/// Sends the requests of all files in the order of their ends, and returns the statistics of their loops.
fn read_in_order(
    readers: &mut [RecordReader],
    origin: Origin,
    batches: Sender<Vec<(Record, RequestFigures)>>,
) -> Result<LoopStats, ReadError> {
    let mut heads =
        readers.iter_mut().map(RecordReader::next_request).collect::<Result<Vec<_>, _>>()?;
    let ends = heads.iter().zip(0..).filter_map(|(head, nth)| Some((head.as_ref()?.0.end, nth)));
    let mut order: BinaryHeap<_> = ends.map(Reverse).collect();
    let (mut stats_of_lines, mut stats_of_loops, mut audited) =
        (LoopStats::default(), LoopStats::default(), 0);
    let (mut batch, mut bursts) = (Vec::with_capacity(BATCH_RECORDS), 0);
    while let Some(Reverse((_, nth))) = order.pop() {
        let next = readers[nth].next_request()?;
        // Each audit is merged as it comes, since its histograms are large and ranks can be many.
        let ending = readers[nth].ending.as_mut().filter(|_| next.is_none());
        if let Some(audit) = ending.and_then(|ending| ending.audit.take()) {
            (stats_of_loops, audited) = (stats_of_loops.merged(audit), audited + 1);
        }
        order.extend(next.as_ref().map(|(record, _)| Reverse((record.end, nth))));
        if let Some((record, _)) = &mut heads[nth] {
            count_sending(record, &mut stats_of_lines);
            shift(record, origin.instant.0);
            bursts += record.reply.bursts.len();
        }
        batch.extend(std::mem::replace(&mut heads[nth], next));
        if batch.len() >= BATCH_RECORDS || bursts >= BATCH_BURSTS || order.is_empty() {
            // This fails only if the counting thread has panicked, which ends the command.
            let _ = batches.send(std::mem::replace(&mut batch, Vec::with_capacity(BATCH_RECORDS)));
            bursts = 0;
        }
    }
    // The records tell less than the loops' own statistics, but a process that was killed has left
    // only its records.
    Ok(if audited == readers.len() { stats_of_loops } else { stats_of_lines })
}

/// Adds what one record shows about its event loop.
fn count_sending(record: &Record, stats: &mut LoopStats) {
    if let Some(setup) = record.sending.setup {
        stats.connect_times.record(setup.connect, 1);
        setup.tls.into_iter().for_each(|tls| stats.handshake_times.record(tls, 1));
    }
    stats.held_for_aggregator |= record.sending.held_back.aggregator;
    stats.held_for_slow_server |= record.sending.held_back.slow_server;
}

/// Moves a record from a clock that starts with the run back to the clock that measured it.
fn shift(record: &mut Record, by: Nanos) {
    let stamps = record.reply.bursts.iter_mut().map(|burst| &mut burst.stamp.at);
    let own = [&mut record.sending.due, &mut record.end].into_iter();
    own.chain(&mut record.sending.start).chain(stamps).for_each(|at| *at = *at + by);
}

/// Returns why the records do not cover a whole run, if they do not.
fn stop(readers: &[RecordReader], facts: &Facts, summary: &Summary) -> Option<Stop> {
    let endings: Option<Vec<_>> = readers.iter().map(RecordReader::ending_if_complete).collect();
    if let Some(endings) = endings {
        let mut stops = endings.iter().filter_map(|ending| ending.stop());
        // What stopped one rank need not have stopped the others.
        return match readers.len() {
            1 => stops.next(),
            _ => (stops.clone().find(|stop| matches!(stop, Stop::Interrupted)))
                .or(stops.next().map(|_| Stop::Incomplete)),
        };
    }
    let outlasted = facts.duration.is_some_and(|duration| summary.duration >= duration);
    let lacks = |requests| summary.counts.samples < requests;
    let is_short = !outlasted && facts.requests.map_or(facts.duration.is_some(), lacks);
    let is_incomplete = is_short || readers.iter().any(RecordReader::has_missing_requests);
    (summary.counts.interrupted > 0)
        .then_some(Stop::Interrupted)
        .or(is_incomplete.then_some(Stop::Incomplete))
}
