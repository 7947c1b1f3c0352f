//! Reads a record file, one request at a time.

use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use memchr::{memchr_iter, memmem, memrchr};
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::ending::RunEnd;
use super::line::RecordLine;
use super::note::ReadNote;
use super::own_layout;
use crate::metrics::facts::{Facts, mask_facts};
use crate::metrics::header_values::clean_value;
use crate::metrics::metric::Metric;
use crate::metrics::read_error::{ReadError, check_schema, unreadable};
use crate::metrics::request::RequestFigures;
use crate::metrics::selection::Selection;
use crate::metrics::server::{Monitored, Telemetry};
use crate::net::Secrets;
use crate::record::{Note, Outcome, Record, WallTime};
use crate::sys::text_file;

/// How far an index may lie beyond all earlier ones. No run has this many requests in flight or
/// missing, so a larger leap means that the file is damaged.
const MAX_INDEX_LEAP: u64 = 1 << 25;
const MAX_LINE_BYTES: u64 = 256 << 20;

/// Yields a file's requests in the order of its lines, and checks that they belong to one run.
pub struct RecordReader {
    pub facts: Facts,
    /// The start of the run's schedule.
    pub started: WallTime,
    /// The file's `run_end`, once the line that carries it has been read.
    pub ending: Option<Box<RunEnd>>,
    /// The secrets in the file's settings, which its error messages may repeat.
    secrets: Secrets,
    telemetry: Telemetry,
    /// How many requests have been read.
    records: u64,
    lines: Lines,
    /// The first line, which [`Self::open`] has read but not yet handed out.
    first: Option<RecordLine>,
    /// Whether a line with a `run` object has been read. A second one comes from another process.
    is_described: bool,
    /// For each index, whether its request has been read, or is known to have been left unsent.
    seen: Vec<bool>,
    /// How many further requests of sessions were left unsent. The records do not give their indexes.
    unsent_in_sessions: u64,
    notes: Vec<Note>,
}

/// Parses a file's lines, and keeps the line number for error messages.
struct Lines {
    path: PathBuf,
    text: BufReader<Box<dyn Read + Send>>,
    number: u64,
    bytes: Vec<u8>,
    /// Whether the last line was cut off, as when the run was killed.
    ends_mid_line: bool,
}

/// Whether the file holds records, and not a result. Only the start of the file is read.
pub fn holds_records(path: &Path) -> Result<bool, ReadError> {
    let text = text_file::open_text(path).map_err(unreadable(path))?;
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(text));
    let mut is_record = false;
    // The visitor stops in the middle of the object, which the parser reports as an error.
    let _ = json.deserialize_map(DetectRecord(&mut is_record));
    Ok(is_record)
}

/// Reads an object's keys until it finds one that marks a record or one that marks a result.
struct DetectRecord<'a>(&'a mut bool);

impl<'de> Visitor<'de> for DetectRecord<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            *self.0 = key == "run_unix_ns";
            if *self.0 || key == "completed" {
                break;
            }
            entries.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

impl RecordReader {
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let mut lines = Lines::open(path)?;
        let mut first =
            lines.next_line()?.ok_or_else(|| ReadError::NoRecords { path: path.to_owned() })?;
        // The first line normally describes the run, but sorting or filtering can move or drop it.
        let mut described = first.run.take();
        let is_described = described.is_some();
        if !is_described && path.is_file() {
            described = Lines::open(path)?.find_run()?;
        }
        let notes = described.as_deref().map_or(vec![ReadNote::UnknownSettings], not_recorded);
        let notes = notes.into_iter().map(Note::from).collect();
        let mut facts = described.map_or_else(unknown_run, |facts| *facts);
        let secrets = mask_facts(&mut facts, &Secrets::default());
        Ok(Self {
            facts,
            started: first.run_unix_ns,
            ending: None,
            secrets,
            telemetry: Telemetry::default(),
            records: 0,
            lines,
            first: Some(first),
            is_described,
            seen: Vec::new(),
            unsent_in_sessions: 0,
            notes,
        })
    }

    /// The next line's request, or `None` at the end of the file.
    pub fn next_request(&mut self) -> Result<Option<(Record, RequestFigures)>, ReadError> {
        let line = match self.first.take() {
            None => self.lines.next_line()?,
            first => first,
        };
        let Some(mut line) = line else { return Ok(None) };
        let is_another_process =
            line.run.is_some() && std::mem::replace(&mut self.is_described, true);
        if line.run_unix_ns != self.started || is_another_process {
            return Err(ReadError::MixedRuns {
                path: self.lines.path.clone(),
                line: self.lines.number,
            });
        }
        self.records += 1;
        self.telemetry.server.append(&mut line.server_samples);
        self.telemetry.gpu.append(&mut line.gpu_samples);
        self.ending = line.run_end.take().or(self.ending.take());
        let (mut record, figures) = line.restore().map_err(|cause| self.lines.damaged(cause))?;
        if let Outcome::Failure(failure) = &mut record.outcome {
            failure.message = self.secrets.clean_message(&failure.message);
        }
        record.group = record.group.map(|value| clean_value(&value, &self.secrets));
        self.mark_seen(&record)?;
        Ok(Some((record, figures)))
    }

    /// Marks the record's index in `seen`, and refuses an index that is repeated or impossible.
    fn mark_seen(&mut self, record: &Record) -> Result<(), ReadError> {
        // A record without a place in a session is followed directly by the turns that it left unsent.
        let following = if record.tags.session.is_some() { 0 } else { record.unsent_turns };
        let indexes = record.index as usize..=record.index.saturating_add(following) as usize;
        let last = match record.tags.session {
            Some(place) => record.first_of_sample() + u64::from(place.steps) - 1,
            None => record.index.saturating_add(following),
        };
        if last > self.seen.len() as u64 + MAX_INDEX_LEAP || record.unsent_turns > last {
            return Err(self.lines.damaged("its index is far beyond the others"));
        }
        self.unsent_in_sessions += record.unsent_turns - following;
        self.seen.resize(self.seen.len().max(last as usize + 1), false);
        if self.seen[indexes.clone()].contains(&true) {
            return Err(self.lines.damaged("an earlier line has the same index"));
        }
        self.seen[indexes].fill(true);
        Ok(())
    }

    /// The run's ending, if every line that the run wrote has been read.
    pub fn ending_if_complete(&self) -> Option<&RunEnd> {
        self.ending.as_deref().filter(|ending| ending.records == self.records)
    }

    /// The metrics pages that the run monitored, and the samples on the lines read so far.
    pub fn take_telemetry(&mut self) -> Option<(Monitored, Telemetry)> {
        let mut telemetry = std::mem::take(&mut self.telemetry);
        // The user may have sorted the lines.
        telemetry.server.sort_by_key(|sample| sample.at);
        telemetry.gpu.sort_by_key(|sample| sample.at);
        Some((self.facts.monitored.clone()?, telemetry))
    }

    /// Whether some request is known to be missing.
    pub fn has_missing_requests(&self) -> bool {
        // With several event loops, `--duration` ends each loop's share at a different index.
        let is_spread = self.facts.targets.len() > 1 || self.facts.threads > 1;
        // If idle pauses are shortened, the last records cannot tell which requests will stay unsent.
        let is_spread = is_spread || self.facts.longest_idle.is_some();
        let unseen = self.seen.iter().filter(|is_seen| !**is_seen).count() as u64;
        let may_skip = self.facts.shard.is_some() || (self.facts.duration.is_some() && is_spread);
        let lacks_lines = match &self.ending {
            Some(ending) => self.records < ending.records,
            // A file with `monitored` comes from a release that writes `run_end`. With `--duration`, its
            // absence is the only sign that the run was killed while the last replies were arriving.
            None => self.facts.monitored.is_some() && self.facts.duration.is_some(),
        };
        lacks_lines || self.lines.ends_mid_line || (!may_skip && unseen > self.unsent_in_sessions)
    }

    /// The notes about the file itself, and the notes that the run raised once it had begun.
    pub fn into_notes(mut self) -> Vec<Note> {
        self.notes.extend(self.ending.into_iter().flat_map(|ending| ending.notes));
        let Lines { path, number, ends_mid_line, .. } = self.lines;
        self.notes.extend(ends_mid_line.then(|| ReadNote::CutLine { path, line: number }.into()));
        self.notes
    }
}

/// Notes for the server and GPU metrics that the first release measured, but left out of its records.
fn not_recorded(facts: &Facts) -> Vec<ReadNote> {
    let spec = facts.spec.as_ref().filter(|_| facts.monitored.is_none());
    let was_given = |flag| spec.is_some_and(|spec| spec.contains_key(flag));
    let server = was_given("server-metrics").then_some(ReadNote::ServerMetricsNotRecorded);
    server
        .into_iter()
        .chain(was_given("gpu-metrics").then_some(ReadNote::EnergyNotRecorded))
        .collect()
}

/// The settings to assume for a file in which no line describes the run.
fn unknown_run() -> Facts {
    let metrics = vec![Metric::Ttft, Metric::Tpot, Metric::Itl, Metric::E2el];
    Facts {
        selection: Selection { metrics, percentiles: vec![99.0], ..Selection::default() },
        ..Facts::default()
    }
}

impl Lines {
    fn open(path: &Path) -> Result<Self, ReadError> {
        let text = BufReader::with_capacity(
            64 << 10,
            text_file::open_text(path).map_err(unreadable(path))?,
        );
        Ok(Self { path: path.to_owned(), text, number: 0, bytes: Vec::new(), ends_mid_line: false })
    }

    /// Reads the next line that is not blank into `bytes`. Returns false at the end of the file.
    fn advance(&mut self) -> Result<bool, ReadError> {
        // A crash can leave zeros where the last lines were to be.
        let is_blank =
            |bytes: &[u8]| bytes.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0);
        loop {
            self.bytes.clear();
            let mut text = self.text.by_ref().take(MAX_LINE_BYTES);
            if text.read_until(b'\n', &mut self.bytes).map_err(unreadable(&self.path))? == 0 {
                return Ok(false);
            }
            self.number += 1;
            if text.limit() == 0 {
                return Err(self.damaged("it is too long"));
            }
            if !is_blank(&self.bytes) {
                return Ok(true);
            }
        }
    }

    fn next_line(&mut self) -> Result<Option<RecordLine>, ReadError> {
        let buffered = self.text.fill_buf().map_err(unreadable(&self.path))?;
        if let Some((line, len)) = own_layout::parse_line(buffered) {
            self.text.consume(len);
            self.number += 1;
            return Ok(Some(line));
        }
        if self.advance()? { self.parse_any_layout() } else { Ok(None) }
    }

    /// Finds the line that describes the run. Only lines that may have its key are parsed.
    fn find_run(&mut self) -> Result<Option<Box<Facts>>, ReadError> {
        let key = memmem::Finder::new(br#""run""#);
        loop {
            let buffered = self.text.fill_buf().map_err(unreadable(&self.path))?;
            let without_key = &buffered[..key.find(buffered).unwrap_or(buffered.len())];
            let whole_lines = memrchr(b'\n', without_key).map_or(0, |end| end + 1);
            self.number += memchr_iter(b'\n', without_key).count() as u64;
            self.text.consume(whole_lines);
            if !self.advance()? {
                return Ok(None);
            }
            if key.find(&self.bytes).is_some()
                && let Some(run) = self.parse_any_layout()?.and_then(|line| line.run)
            {
                return Ok(Some(run));
            }
        }
    }

    /// Parses the line in `bytes`. Returns `None` if it was cut off.
    fn parse_any_layout(&mut self) -> Result<Option<RecordLine>, ReadError> {
        // Checking the whole line for UTF-8 at once is much faster than checking each of its keys.
        let text = str::from_utf8(&self.bytes).map_err(serde::de::Error::custom);
        let error = match text.and_then(serde_json::from_str::<RecordLine>) {
            Ok(line) => {
                return check_schema(&self.path, Some(line.schema.into())).map(|()| Some(line));
            }
            Err(error) => error,
        };
        // The line may be of a newer schema, or cut off. Only if it is neither is it damaged.
        match serde_json::from_slice::<Value>(&self.bytes) {
            Ok(object) => check_schema(&self.path, object["schema"].as_u64())?,
            Err(_) if !self.bytes.ends_with(b"\n") => {
                self.ends_mid_line = true;
                return Ok(None);
            }
            Err(_) => {}
        }
        // serde's position counts within this one line, so it would only mislead.
        Err(self.damaged(error.to_string().split(" at line ").next().unwrap_or_default()))
    }

    fn damaged(&self, cause: &str) -> ReadError {
        ReadError::BadRecord { path: self.path.clone(), line: self.number, cause: cause.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_for_the_run_counts_the_lines_that_it_skips() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let skipped = "{\"schema\":1}\n\n".repeat(10_000);
        std::fs::write(&file, skipped + "{\"schema\":1,\"run\":0}\n").unwrap();
        let found = Lines::open(file.path()).unwrap().find_run();
        assert!(matches!(found, Err(ReadError::BadRecord { line: 20_001, .. })));
    }
}
