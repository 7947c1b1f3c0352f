//! Records on a virtual clock, and their summary. Times are in milliseconds.

use crate::metrics::Modalities;
use crate::metrics::aggregator::{Aggregator, AggregatorInputs};
use crate::metrics::facts::Facts;
use crate::metrics::latency::Distribution;
use crate::metrics::limits::GoodputLimits;
use crate::metrics::metric::Metric;
use crate::metrics::request::PcmFormat;
use crate::metrics::selection::Selection;
use crate::metrics::summary::Summary;
use crate::net::Secrets;
use crate::record::{Burst, Instant, LoopStats, Nanos, Record, Stamp, Tokens};

pub fn ms(millis: u64) -> Nanos {
    Nanos::from_millis(millis)
}

pub fn burst(at: u64, events: u32, slack: Nanos) -> Burst {
    Burst { events, last_is_exact: true, ..Burst::of_one(Stamp { at: Instant(ms(at)), slack }) }
}

/// A request that was due and started at `start`, with one event at each of `after` from then.
pub fn request(start: u64, after: impl IntoIterator<Item = u64>, usage: Option<u64>) -> Record {
    let mut record = Record::default();
    (record.sending.due, record.sending.start) = (Instant(ms(start)), Some(Instant(ms(start))));
    record.reply.bursts = after.into_iter().map(|at| burst(start + at, 1, Nanos::ZERO)).collect();
    record.reply.usage.output = usage.map(Tokens);
    record.end = record.reply.bursts.last().map_or(Instant(ms(start)), |last| last.stamp.at);
    record
}

pub fn summarise_with(
    records: Vec<Record>,
    adjust: impl FnOnce(&mut Facts, &mut Modalities),
) -> Summary {
    let goodput =
        Some(GoodputLimits { tpot: Some(ms(20)), ttft: Some(ms(150)), ..Default::default() });
    let metrics = vec![Metric::Ttft, Metric::Tpot, Metric::Itl, Metric::E2el];
    let selection =
        Selection { metrics, percentiles: vec![25.0, 99.0], goodput, ..Selection::default() };
    let mut facts =
        Facts { selection, max_concurrency: Some(1), kernel_stamps: true, ..Facts::default() };
    let mut modalities = Modalities::default();
    adjust(&mut facts, &mut modalities);
    let setting = AggregatorInputs {
        facts: &facts,
        count_tokens: &|text| Some(Tokens::of(text.split_whitespace().count())),
        secrets: &Secrets::default(),
        modalities,
        pcm: PcmFormat::mono_16_bit(24_000),
        keeps_details: false,
    };
    let mut aggregator = Aggregator::new(setting, Instant::default());
    for (index, record) in (0..).zip(records) {
        aggregator.add(Record { index, ..record }, &mut ());
    }
    aggregator.conclude(&LoopStats::default())
}

pub fn summarise(records: Vec<Record>) -> Summary {
    summarise_with(records, |_, _| {})
}

pub fn latency(summary: &Summary, wanted: Metric) -> &Distribution {
    &summary.latencies.iter().find(|(metric, _)| *metric == wanted).unwrap().1
}

/// A stream of 300 events 10 ms apart, of which `merged` were read at once after a stall.
pub fn stalled(merged: u32) -> Record {
    let mut record = request(0, (1..=300).map(|n| n * 10), Some(300));
    let read_at = 1000 + u64::from(merged) * 10;
    record
        .reply
        .bursts
        .splice(100..100 + merged as usize, [burst(read_at, merged, ms(read_at - 1000))]);
    record
}
