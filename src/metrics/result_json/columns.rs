//! The arrays of a result that have one item for each request, such as `ttfts`.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::values::{as_count, as_finite};
use crate::metrics::groups::Membership;
use crate::metrics::latency::Samples;
use crate::metrics::metric::Metric;
use crate::metrics::request::gaps;
use crate::metrics::rows::{OptionalNanos, Row};
use crate::metrics::summary::Summary;
use crate::record::{Instant, Nanos, Tokens};

/// Names one array. Its key is the variant's name in snake case.
#[derive(Clone, Copy, PartialEq, strum::AsRefStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Column {
    InputLens,
    OutputLens,
    Ttfts,
    Itls,
    Latencies,
    StartTimes,
    QueueTimes,
    GeneratedTexts,
    Errors,
    ServerQueueTimes,
    ServerTtfts,
    /// Only SGLang writes this one.
    CachedTokens,
}

/// Writes one array straight from the summary, without a copy of it in memory.
pub struct ColumnWriter<'a>(pub Column, pub &'a Summary);

impl Serialize for ColumnWriter<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self(column, summary) = self;
        let (rows, details) = (summary.rows.iter(), summary.details.iter());
        // vLLM writes 0, and not null, for a time that a request does not have.
        let seconds = |span: Option<Nanos>| span.unwrap_or_default().as_secs_f64();
        match column {
            Column::InputLens => out.collect_seq(details.map(|detail| detail.input)),
            Column::OutputLens => out.collect_seq(details.map(|detail| detail.output)),
            Column::Ttfts => out.collect_seq(rows.map(|row| seconds(row.sample(Metric::Ttft)))),
            Column::Itls => out
                .collect_seq(details.map(|detail| {
                    gaps(&detail.bursts).map(Nanos::as_secs_f64).collect::<Vec<_>>()
                })),
            Column::Latencies => out.collect_seq(rows.map(|row| seconds(row.sample(Metric::E2el)))),
            Column::StartTimes => {
                out.collect_seq(rows.map(|row| seconds(row.start().map(|at| at.0))))
            }
            Column::QueueTimes => out.collect_seq(rows.map(|row| seconds(row.queue_time()))),
            Column::GeneratedTexts => out.collect_seq(details.map(|detail| &detail.text)),
            Column::Errors => out.collect_seq(details.map(|detail| &detail.error)),
            Column::ServerQueueTimes => out.collect_seq(
                details.map(|detail| detail.server_timings.queue.map(Nanos::as_secs_f64)),
            ),
            Column::ServerTtfts => out.collect_seq(
                details.map(|detail| detail.server_timings.prefill().map(Nanos::as_secs_f64)),
            ),
            Column::CachedTokens => out.serialize_none(),
        }
    }
}

/// The arrays that were read from a result. An array that the result lacks is empty.
///
/// Failed requests have items too, which are usually zero.
#[derive(Debug, Default)]
pub struct Columns {
    pub ttfts: Vec<Nanos>,
    pub e2els: Vec<Nanos>,
    pub starts: Vec<Nanos>,
    pub queue_times: Vec<Nanos>,
    pub inputs: Vec<Tokens>,
    pub outputs: Vec<Tokens>,
    pub cached: Vec<Option<Tokens>>,
    pub has_error: Vec<bool>,
    /// The token gaps of all requests, one request after another.
    pub gaps: Vec<Nanos>,
    /// How many of `gaps` belong to each request.
    pub gap_counts: Vec<usize>,
    /// Whether some time was negative or infinite.
    pub has_impossible_time: bool,
}

impl Columns {
    /// Appends an item that was read. An item of the wrong type counts as zero.
    pub fn push(&mut self, column: Column, item: &Value) {
        let times = match column {
            Column::Ttfts => &mut self.ttfts,
            Column::Itls => &mut self.gaps,
            Column::Latencies => &mut self.e2els,
            Column::StartTimes => &mut self.starts,
            Column::QueueTimes => &mut self.queue_times,
            Column::InputLens => {
                return self.inputs.push(Tokens(as_count(item).unwrap_or_default()));
            }
            Column::CachedTokens => return self.cached.push(as_count(item).map(Tokens)),
            Column::OutputLens => {
                return self.outputs.push(Tokens(as_finite(item).unwrap_or_default() as u64));
            }
            Column::Errors => {
                return self.has_error.push(item.as_str().is_some_and(|error| !error.is_empty()));
            }
            // No reader needs the other arrays.
            _ => return,
        };
        let seconds = as_finite(item).filter(|seconds| *seconds >= 0.0);
        self.has_impossible_time |= item.is_number() && seconds.is_none();
        times.push(Nanos::from_secs_f64(seconds.unwrap_or_default()));
    }

    pub fn requests(&self) -> usize {
        self.ttfts.len().max(self.e2els.len()).max(self.gap_counts.len())
    }

    /// Returns the token gaps of each request.
    pub fn gap_lists(&self) -> impl Iterator<Item = &[Nanos]> {
        let mut rest = &self.gaps[..];
        self.gap_counts.iter().map(move |count| rest.split_off(..*count).unwrap_or_default())
    }

    /// Gives `summary` the samples of the successful requests.
    ///
    /// A result does not mark its successes, so they are inferred from the errors, the lengths and
    /// the times. If that does not give as many as `summary` has counted, it gets no samples.
    pub fn add_to(mut self, summary: &mut Summary) {
        let (requests, completed) = (self.requests(), summary.counts.completed);
        let succeeded = |nth: usize| match self.has_error.get(nth) {
            _ if requests as u64 == completed => true,
            Some(has_error) => !has_error && self.outputs.get(nth) != Some(&Tokens::ZERO),
            None => self.e2els.get(nth).or(self.ttfts.get(nth)) > Some(&Nanos::ZERO),
        };
        let succeeded: Vec<_> = (0..requests).map(succeeded).collect();
        if succeeded.iter().filter(|succeeded| **succeeded).count() as u64 != completed {
            return;
        }
        // The gaps take most of the memory, so the successes' gaps are moved to the front in place.
        let (mut next, mut kept) = (0, 0);
        for (nth, succeeded) in succeeded.into_iter().enumerate() {
            let range = self.gap_counts.get(nth).map(|count| next..next + count);
            next = range.as_ref().map_or(next, |range| range.end);
            if succeeded {
                let decoding = range.clone().map(|range| self.gaps[range].iter().copied().sum());
                summary.rows.insert(nth as u64, self.row(nth, decoding));
                let range = range.unwrap_or_default();
                self.gaps.copy_within(range.clone(), kept);
                kept += range.len();
            }
        }
        self.gaps.truncate(kept);
        summary.gaps = Samples::of_list(self.gaps);
    }

    /// The row of a successful request. `decoding` is the sum of its token gaps.
    fn row(&self, nth: usize, decoding: Option<Nanos>) -> Row {
        let [ttft, e2el, start, queue_time] =
            [&self.ttfts, &self.e2els, &self.starts, &self.queue_times]
                .map(|it| it.get(nth).copied());
        let ttft = ttft.filter(|ttft| *ttft > Nanos::ZERO);
        let e2el = e2el.or_else(|| Some(ttft? + decoding?));
        let tpot = || {
            let (span, steps) = (e2el? - ttft?, self.outputs.get(nth)?.0.saturating_sub(1));
            (span > Nanos::ZERO && steps > 0).then(|| span / steps)
        };
        Row {
            due: Instant(start.unwrap_or_default() - queue_time.unwrap_or_default()),
            end: Instant(start.zip(e2el).map_or(Nanos::ZERO, |(start, e2el)| start + e2el)),
            queue_time: OptionalNanos::new(queue_time),
            ttft: OptionalNanos::new(ttft),
            e2el: OptionalNanos::new(e2el),
            tpot: tpot().map_or(f32::NAN, |tpot| tpot.0 as f32),
            membership: Membership::default(),
            is_success: Some(true),
        }
    }
}
