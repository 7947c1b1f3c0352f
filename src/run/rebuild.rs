//! A run's outcome from its record file, through the same aggregator that measured it.

use std::path::Path;

use super::{Outcome, Stop};
use crate::facts::Facts;
use crate::failure::FailureKind;
use crate::loop_stats::LoopStats;
use crate::metrics::{Aggregator, Modalities, Observer, PcmFormat, Setting};
use crate::saved::{ReadError, RecordReader};
use crate::secrets::Secrets;
use crate::units::{Instant, Origin};

/// `adjust` may change what is to be reported.
pub fn rebuild(
    path: &Path,
    keeps_details: bool,
    adjust: impl FnOnce(&mut Facts),
    observer: &mut dyn Observer,
) -> Result<Outcome, ReadError> {
    let mut reader = RecordReader::open(path)?;
    let mut facts = reader.facts.clone();
    adjust(&mut facts);
    // What only a live run needs has been applied to the records already.
    let setting = Setting {
        facts: &facts,
        count_tokens: &|_| None,
        secrets: &Secrets::default(),
        modalities: Modalities::default(),
        pcm: PcmFormat::mono_16_bit(1),
        keeps_details,
    };
    let origin = Instant::default();
    let (mut aggregator, mut stats) = (Aggregator::new(setting, origin), LoopStats::default());
    observer.handle_start(Origin { instant: origin, wall: reader.started }, &facts);
    let mut was_interrupted = false;
    while let Some((record, figures)) = reader.next_request()? {
        if let Some(setup) = record.sending.setup {
            stats.connect_times.record(setup.connect, 1);
            setup.tls.into_iter().for_each(|tls| stats.handshake_times.record(tls, 1));
        }
        was_interrupted |= record
            .failure
            .as_ref()
            .is_some_and(|failure| failure.kind() == FailureKind::Interrupted);
        aggregator.add_measured(record, figures, observer);
    }
    let summary = aggregator.conclude(&stats);
    let samples = summary.counts.samples;
    let is_short = match facts.duration {
        Some(duration) if summary.duration >= duration => false,
        Some(_) => facts.requests.is_none_or(|requests| samples < requests),
        None => facts.requests.is_some_and(|requests| samples < requests),
    };
    let is_incomplete = is_short || reader.has_holes();
    let stop =
        was_interrupted.then_some(Stop::Interrupted).or(is_incomplete.then_some(Stop::Incomplete));
    let (started, notes) = (reader.started, reader.into_notes());
    Ok(Outcome {
        facts,
        summary,
        started,
        stop,
        unsent: 0,
        server: None,
        rate_changes: Vec::new(),
        notes,
    })
}
