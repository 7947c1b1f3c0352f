//! What all datasets of arrival traces share: reading the first rows, and replaying them in order
//! of time.

use std::path::PathBuf;

use super::Source;
use super::row::Row;
use super::timestamp::{Timestamp, offsets};
use crate::protocol::Prompt;
use crate::record::{Lengths, Nanos, Tokens};
use crate::workload::memory_budget::{GrowthCheck, RequestMemory};
use crate::workload::synthetic::TextMaker;
use crate::workload::{
    DatasetError, Demand, Purpose, Ranges, Sample, Wanted, Words, Workload, WorkloadNote,
};

/// A first timestamp this large is read as milliseconds since 1970. As seconds, it would be over
/// 3,000 years.
const EPOCH_MILLIS: f64 = 1e11;
/// The remedy for a trace whose prompts would not fit in memory.
pub const REMOVE_LONGEST: &str = "Remove the trace's longest rows";

#[derive(Clone, Debug)]
pub struct TraceSpec {
    pub path: PathBuf,
    /// How many times as fast as recorded to replay. It is `None` if the timestamps are not used.
    pub speed: Option<f64>,
    /// Replaces every row's output length.
    pub output: Option<Tokens>,
}

/// The names of a trace's columns.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub time: &'a [&'a str],
    pub input: &'a [&'a str],
    pub output: &'a [&'a str],
}

impl Columns<'_> {
    pub fn lengths(&self, row: &Row) -> Result<Lengths, DatasetError> {
        Ok(Lengths { input: row.tokens(self.input)?, output: row.tokens(self.output)? })
    }
}

/// The rows of a trace, in the file's order. `T` is what a dataset keeps of a row besides its
/// lengths.
pub struct Trace<T> {
    pub rows: Vec<(Lengths, T)>,
    /// Each row's timestamp. The list is empty if the timestamps are not used.
    pub timestamps: Vec<Timestamp>,
    pub notes: Vec<WorkloadNote>,
    /// The replay's [`TraceSpec::speed`].
    speed: Option<f64>,
}

impl<T: Send + 'static> Trace<T> {
    /// Reads the first usable rows. `read` extracts everything but the timestamp, or returns `None`
    /// for a row that is not usable. `rule` tells the user which rows are.
    pub fn read(
        spec: &TraceSpec,
        columns: Columns<'_>,
        wanted: Wanted,
        rule: &'static str,
        mut read: impl FnMut(&Row) -> Result<Option<(Lengths, T)>, DatasetError>,
    ) -> Result<Self, DatasetError> {
        let source = Source::file(&spec.path, columns.input);
        let (mut rows, mut timestamps) = (Vec::new(), Vec::new());
        let (mut total, mut tried, mut raised) = (0, 0, 0);
        let (mut growth, entry_bytes) =
            (GrowthCheck::default(), size_of::<(Timestamp, Lengths, T)>());
        let totals = source.scan(&mut |build| {
            total += 1;
            if wanted == Wanted::Count(rows.len() as u64) {
                return Ok(());
            }
            tried += 1;
            let row = build()?;
            let Some((Lengths { input, output }, rest)) = read(&row)? else { return Ok(()) };
            timestamps.extend(spec.speed.map(|_| Timestamp::of(&row, columns.time)).transpose()?);
            raised += u64::from(input.min(spec.output.unwrap_or(output)) == Tokens::ZERO);
            rows.push((spec.to_send(Lengths { input, output }), rest));
            growth.add(row.bytes(), rows.len(), entry_bytes)
        })?;
        let (path, skipped) = (source.name(), tried - rows.len() as u64);
        if rows.is_empty() {
            return Err(DatasetError::NoRows { path, rows: total, rule });
        }
        let are_first = true;
        let filtered = WorkloadNote::RowsFiltered { skipped, tried, are_first, path, rule };
        let notes = [
            totals,
            (tried < total).then_some(WorkloadNote::TraceCutShort { used: tried, total }),
            (skipped > 0).then_some(filtered),
            (raised > 0).then_some(WorkloadNote::TraceZeroLengths { rows: raised }),
        ];
        Ok(Self {
            rows,
            timestamps,
            notes: notes.into_iter().flatten().collect(),
            speed: spec.speed,
        })
    }

    /// Makes a workload that sends each row once, in order of time. `unit` is the seconds in one
    /// unit of a numeric timestamp, if the dataset knows it. `sample` is called for the rows in the
    /// order that they are sent.
    pub fn replay(
        mut self,
        unit: Option<f64>,
        mut sample: impl FnMut(Lengths, T) -> Sample + Send + 'static,
    ) -> Result<Workload, DatasetError> {
        let unit = match (self.timestamps.first().and_then(|timestamp| timestamp.number), unit) {
            (Some(_), Some(unit)) => unit,
            (Some(EPOCH_MILLIS..), None) => {
                self.notes.push(WorkloadNote::TraceInEpochMilliseconds);
                1e-3
            }
            _ => 1.0,
        };
        let ranges = Ranges::spanning(self.rows.iter().map(|(lengths, _)| lengths.into()));
        let times = offsets(&self.timestamps)?.into_iter();
        let due = times.map(|time| Some(Nanos::from_secs_f64(time * unit / self.speed?)));
        let mut rows: Vec<_> = due.chain(std::iter::repeat(None)).zip(self.rows).collect();
        rows.sort_by_key(|(due_after, _)| *due_after);
        if let Some((Some(last), _)) = rows.last() {
            self.notes.push(WorkloadNote::TraceSpan { last_due: *last });
        }
        let schedule = rows.iter().filter_map(|(due_after, _)| *due_after).collect();
        let distinct = Some(rows.len() as u64);
        let samples = rows
            .into_iter()
            .map(move |(due_after, (lengths, rest))| Sample { due_after, ..sample(lengths, rest) });
        Ok(Workload { distinct, schedule, notes: self.notes, ..Workload::endless(samples, ranges) })
    }
}

impl Trace<()> {
    /// Replays a trace that has only lengths, with synthetic prompts.
    pub fn replay_lengths(self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let mut sample = synthetic(self.rows.iter().map(|(lengths, ())| lengths), demand)?;
        self.replay(None, move |lengths, ()| sample(lengths))
    }
}

impl TraceSpec {
    /// The lengths to send for a row: at least one token each, and the user's output length if
    /// there is one.
    pub fn to_send(&self, Lengths { input, output }: Lengths) -> Lengths {
        Lengths {
            input: input.max(Tokens(1)),
            output: self.output.unwrap_or(output).max(Tokens(1)),
        }
    }
}

/// Returns a function that makes a sample of fresh synthetic text. It must be called only with
/// lengths from `all`, for which the memory has been checked.
pub fn synthetic<'a>(
    all: impl Iterator<Item = &'a Lengths>,
    demand: Demand<'_>,
) -> Result<Box<dyn FnMut(Lengths) -> Sample + Send>, DatasetError> {
    let words = Words::of(demand.tokenizer)?;
    let (specials, longest) = (words.added_specials, all.map(|lengths| lengths.input).max());
    let longest = longest.unwrap_or_default();
    RequestMemory::of(&words).with(1, longest).check(REMOVE_LONGEST)?;
    let mut text = TextMaker::new(words, demand.seeds.rng(Purpose::Text), longest);
    Ok(Box::new(move |lengths| {
        let own = (lengths.input - specials).max(Tokens(1));
        Sample::new(Prompt::Text(text.fresh(own)), Lengths { input: specials + own, ..lengths })
    }))
}
