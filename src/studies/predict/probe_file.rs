//! Writes the runs of a probe into one record file, as if they were one run.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use super::probe::is_too_much;
use crate::metrics::{
    Facts, Observer, RecordLine, RecordWriter, RequestFigures, RunEnd, Telemetry,
};
use crate::record::{Origin, Record};
use crate::render::files::{GrowingFile, OutputError};

pub struct ProbeFile {
    writer: RecordWriter,
    /// The start of the first run, from which all times count.
    origin: Option<Origin>,
    /// The description of the whole probe, until it has been written with the first record.
    facts: Option<Box<Facts>>,
    command: String,
    /// The index that the present run's first request has in the file, and the next that is free.
    first_index: u64,
    next_index: u64,
    failures: u64,
}

impl ProbeFile {
    /// `command` is the command line of the probe, without secrets.
    pub fn open(path: &Path, command: String, interrupt: &AtomicBool) -> Result<Self, OutputError> {
        let writer = RecordWriter::new(GrowingFile::open(path, "--records", interrupt)?);
        Ok(Self {
            writer,
            origin: None,
            facts: None,
            command,
            first_index: 0,
            next_index: 0,
            failures: 0,
        })
    }

    pub fn has_records(&self) -> bool {
        self.next_index > 0
    }

    pub fn finish(mut self, interrupt: &AtomicBool) -> Result<(), OutputError> {
        self.writer.end(RunEnd::default(), Telemetry::default());
        self.writer.into_file().finish(interrupt)
    }
}

impl Observer for ProbeFile {
    fn handle_start(&mut self, origin: Origin, facts: &Facts) {
        (self.first_index, self.failures) = (self.next_index, 0);
        if self.origin.is_none() {
            self.writer.file.begin();
            // The load and the lengths change from run to run, so the file names none.
            let facts = Facts {
                command: Some(std::mem::take(&mut self.command)),
                spec: None,
                max_concurrency: None,
                duration: None,
                requests: None,
                num_prompts: None,
                request_id_prefix: None,
                notes: Vec::new(),
                monotonic_start: origin.instant.0,
                ..facts.clone()
            };
            (self.origin, self.facts) = (Some(origin), Some(Box::new(facts)));
        }
    }

    fn handle_record(&mut self, record: &Record, figures: &RequestFigures) {
        let mut record = Record { index: self.first_index + record.index, ..record.clone() };
        (record.tags.sample, self.next_index) =
            (record.index, self.next_index.max(record.index + 1));
        let mut line = RecordLine::new(&record, figures, self.origin.unwrap_or_default());
        line.run = self.facts.take();
        self.failures += u64::from(record.outcome.failure().is_some());
        self.writer.add(&line, Telemetry::default());
    }

    fn handle_pause(&mut self) {
        self.writer.file.attempt(|out| out.flush());
    }

    fn has_seen_enough(&self) -> bool {
        is_too_much(self.failures, self.next_index - self.first_index)
    }
}
