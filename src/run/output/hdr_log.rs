//! HdrHistogram's interval log: for each second, the latencies of the requests that ended in it.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::metrics::{Metric, RequestFigures, gaps};
use crate::record::histogram::SpanHistogram;
use crate::record::{Nanos, Record, WallTime};

const METRICS: [Metric; 4] = [Metric::Ttft, Metric::Tpot, Metric::Itl, Metric::E2el];
const INTERVAL: Nanos = Nanos::from_secs(1);

/// The interval that is being collected.
#[derive(Default)]
pub struct HdrLog {
    /// The interval's index, from the start of the run.
    interval: u64,
    /// One histogram for each of [`METRICS`]. `None` while the interval is empty.
    histograms: Option<[SpanHistogram; 4]>,
}

impl HdrLog {
    pub fn write_heading(mut out: &mut dyn Write, started: WallTime) -> io::Result<()> {
        let started = UNIX_EPOCH + Duration::from(started.0);
        IntervalLogWriterBuilder::new()
            .add_comment("Values are nanoseconds; an interval's maximum is in milliseconds.")
            .with_start_time(started)
            .with_base_time(started)
            .begin_log_with(&mut out, &mut V2DeflateSerializer::new())
            .map(drop)
    }

    pub fn add(
        &mut self,
        out: &mut dyn Write,
        ended: Nanos,
        record: &Record,
        figures: &RequestFigures,
    ) -> io::Result<()> {
        if ended.0 / INTERVAL.0 > self.interval {
            self.close_interval(out)?;
            self.interval = ended.0 / INTERVAL.0;
        }
        let [ttft, tpot, itl, e2el] =
            self.histograms.get_or_insert_with(|| METRICS.map(|_| SpanHistogram::fine()));
        for (histogram, sample) in
            [(ttft, figures.ttft), (tpot, figures.tpot), (e2el, figures.e2el)]
        {
            sample.into_iter().for_each(|sample| histogram.record(sample, 1));
        }
        gaps(&record.reply.bursts).for_each(|gap| itl.record(gap, 1));
        Ok(())
    }

    pub fn close_interval(&mut self, mut out: &mut dyn Write) -> io::Result<()> {
        let (mut builder, mut serializer) =
            (IntervalLogWriterBuilder::new(), V2DeflateSerializer::new());
        let mut log =
            builder.with_max_value_divisor(1e6).begin_log_with(&mut out, &mut serializer)?;
        let start = Nanos(self.interval * INTERVAL.0);
        for (histogram, metric) in self.histograms.take().into_iter().flatten().zip(METRICS) {
            let tag = Tag::new(metric.key());
            log.write_histogram(histogram.hdr(), start.into(), INTERVAL.into(), tag)
                .map_err(|error| io::Error::other(error.to_string()))?;
        }
        Ok(())
    }
}
