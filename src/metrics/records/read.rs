//! Reads a record file, one request at a time.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::ending::Ending;
use super::line::Line;
use super::note::ReadNote;
use crate::metrics::facts::{Facts, mask_facts};
use crate::metrics::metric::Metric;
use crate::metrics::read_error::{ReadError, check_schema, unreadable};
use crate::metrics::request::Figures;
use crate::metrics::result_json::first_key_among;
use crate::metrics::selection::Selection;
use crate::metrics::server::{Monitored, Telemetry};
use crate::net::Secrets;
use crate::record::{Note, Outcome, Record, WallTime};
use crate::sys::text_file;

/// No more requests than this are ever in flight or missing, so a wilder index is damage.
const MAX_INDEX_LEAP: u64 = 1 << 25;
const MAX_LINE_BYTES: u64 = 256 << 20;

pub struct RecordReader {
    pub facts: Facts,
    pub started: WallTime,
    /// Set once the line that has it has been read.
    pub ending: Option<Box<Ending>>,
    /// The secrets in the file's settings, which its error messages may repeat.
    secrets: Secrets,
    telemetry: Telemetry,
    records: u64,
    lines: Lines,
    first: Option<Line>,
    is_described: bool,
    /// By index, whether the request has been read or was given up with its conversation.
    seen: Vec<bool>,
    /// So many more were given up in sessions, whose records do not say which.
    unsent_somewhere: u64,
    notes: Vec<Note>,
}

struct Lines {
    path: PathBuf,
    text: BufReader<Box<dyn Read>>,
    number: u64,
    bytes: Vec<u8>,
    ends_mid_line: bool,
}

/// Whether the file is one of records, and not a result.
pub fn holds_records(path: &Path) -> Result<bool, ReadError> {
    let text = text_file::open_text(path).map_err(unreadable(path))?;
    Ok(first_key_among(text, &["run_unix_ns", "completed"]).is_some_and(|key| key != "completed"))
}

impl RecordReader {
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let mut lines = Lines::open(path)?;
        let mut first =
            lines.next_line()?.ok_or_else(|| ReadError::NoRecords { path: path.to_owned() })?;
        // Sorting or filtering a file can move that line, or drop it.
        let mut described = first.run.take();
        let is_described = described.is_some();
        if !is_described && path.is_file() {
            let mut search = Lines::open(path)?;
            while let Some(line) = search.next_line()?.filter(|_| described.is_none()) {
                described = line.run;
            }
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
            unsent_somewhere: 0,
            notes,
        })
    }

    pub fn next_request(&mut self) -> Result<Option<(Record, Figures)>, ReadError> {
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
        let (mut record, figures) = line.restore().map_err(|cause| self.lines.bad(cause))?;
        if let Outcome::Failure(failure) = &mut record.outcome {
            failure.message = self.secrets.clean_message(&failure.message);
        }
        let following = if record.tags.session.is_some() { 0 } else { record.unsent_turns };
        let indexes = record.index as usize..=record.index.saturating_add(following) as usize;
        let last = match record.tags.session {
            Some(place) => record.first_of_sample() + u64::from(place.steps) - 1,
            None => record.index.saturating_add(following),
        };
        if last > self.seen.len() as u64 + MAX_INDEX_LEAP || record.unsent_turns > last {
            return Err(self.lines.bad("its index is far beyond the others"));
        }
        self.unsent_somewhere += record.unsent_turns - following;
        self.seen.resize(self.seen.len().max(last as usize + 1), false);
        if self.seen[indexes.clone()].contains(&true) {
            return Err(self.lines.bad("an earlier line has the same index"));
        }
        self.seen[indexes].fill(true);
        Ok(Some((record, figures)))
    }

    /// The run's ending, if every line that the run wrote has been read.
    pub fn ending_of_whole(&self) -> Option<&Ending> {
        self.ending.as_deref().filter(|ending| ending.records == self.records)
    }

    /// What the run was to sample, and the samples of the lines that have been read.
    pub fn take_telemetry(&mut self) -> Option<(Monitored, Telemetry)> {
        let mut telemetry = std::mem::take(&mut self.telemetry);
        // The user may have sorted the lines.
        telemetry.server.sort_by_key(|sample| sample.at);
        telemetry.gpu.sort_by_key(|sample| sample.at);
        Some((self.facts.monitored.clone()?, telemetry))
    }

    /// Whether some request is known to be missing.
    pub fn has_holes(&self) -> bool {
        // A duration ends each server's share at a different index.
        let is_spread = self.facts.targets.len() > 1 || self.facts.threads > 1;
        // And where timers may jump, the last records do not know what will be left unsent.
        let is_spread = is_spread || self.facts.longest_idle.is_some();
        let unseen = self.seen.iter().filter(|is_seen| !**is_seen).count() as u64;
        let may_skip = self.facts.shard.is_some() || (self.facts.duration.is_some() && is_spread);
        let lacks_lines = match &self.ending {
            Some(ending) => self.records < ending.records,
            // Nothing else shows that a run of a set duration was killed while its last replies came.
            None => self.facts.monitored.is_some() && self.facts.duration.is_some(),
        };
        lacks_lines || self.lines.ends_mid_line || (!may_skip && unseen > self.unsent_somewhere)
    }

    /// The notes about the file itself, and the notes that the run raised once it had begun.
    pub fn into_notes(mut self) -> Vec<Note> {
        self.notes.extend(self.ending.iter().flat_map(|ending| ending.notes()));
        let Lines { path, number, ends_mid_line, .. } = self.lines;
        self.notes.extend(ends_mid_line.then(|| ReadNote::CutLine { path, line: number }.into()));
        self.notes
    }
}

/// The first release measured these for the result, but did not store them.
fn not_recorded(facts: &Facts) -> Vec<ReadNote> {
    let spec = facts.spec.as_ref().filter(|_| facts.monitored.is_none());
    let was_given = |flag| spec.is_some_and(|spec| spec.contains_key(flag));
    let server = was_given("server-metrics").then_some(ReadNote::ServerMetricsNotRecorded);
    server
        .into_iter()
        .chain(was_given("gpu-metrics").then_some(ReadNote::EnergyNotRecorded))
        .collect()
}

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

    fn next_text(&mut self) -> Result<Option<&[u8]>, ReadError> {
        // A crash can leave zeros where the last lines were to be.
        let is_blank =
            |bytes: &[u8]| bytes.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0);
        loop {
            self.bytes.clear();
            let mut text = self.text.by_ref().take(MAX_LINE_BYTES);
            if text.read_until(b'\n', &mut self.bytes).map_err(unreadable(&self.path))? == 0 {
                return Ok(None);
            }
            self.number += 1;
            if text.limit() == 0 {
                return Err(self.bad("it is too long"));
            }
            if !is_blank(&self.bytes) {
                return Ok(Some(&self.bytes));
            }
        }
    }

    fn next_line(&mut self) -> Result<Option<Line>, ReadError> {
        if self.next_text()?.is_none() {
            return Ok(None);
        }
        let error = match serde_json::from_slice::<Line>(&self.bytes) {
            Ok(line) => {
                return check_schema(&self.path, Some(line.schema.into())).map(|()| Some(line));
            }
            Err(error) => error,
        };
        match serde_json::from_slice::<Value>(&self.bytes) {
            Ok(object) => check_schema(&self.path, object["schema"].as_u64())?,
            Err(_) if !self.bytes.ends_with(b"\n") => {
                self.ends_mid_line = true;
                return Ok(None);
            }
            Err(_) => {}
        }
        Err(self.bad(error.to_string().split(" at line ").next().unwrap_or_default()))
    }

    fn bad(&self, cause: &str) -> ReadError {
        ReadError::BadRecord { path: self.path.clone(), line: self.number, cause: cause.to_owned() }
    }
}
