//! What is written while a run goes on: the progress bar, the record file and the histogram log.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::hdr_log::HdrLog;
use super::progress::{Expected, Progress};
use crate::metrics::{
    Facts, Observer, RecordLine, RecordWriter, RequestFigures, RunEnd, RunResult, Telemetry,
    TelemetryLog,
};
use crate::record::{LoopStats, Origin, Record};
use crate::render::files::{GrowingFile, OutputError};
use crate::run::plan::Output;
use crate::sys;

/// The outputs that follow a run record by record.
#[derive(Default)]
pub struct LiveOutput {
    /// The progress display that is to be started with the run.
    pub wants_progress: Option<Expected>,
    progress: Option<Progress>,
    records: Option<RecordWriter>,
    histograms: Option<(GrowingFile, HdrLog)>,
    origin: Origin,
    /// The run's facts, until they have been written with the first record.
    facts: Option<Box<Facts>>,
    /// The samples of server and GPU metrics that are written with the records, if any are taken.
    pub telemetry_log: Option<TelemetryLog>,
    /// How many requests are in flight, each of which will give a record. While there are any, a
    /// record is written at once. The last record is held back, since it carries how the run ended.
    pub in_flight: Arc<AtomicU64>,
}

impl LiveOutput {
    pub fn open(output: &Output, interrupt: &AtomicBool) -> Result<Self, OutputError> {
        let open = |path: &Option<PathBuf>, flag| {
            path.as_ref().map(|path| GrowingFile::open(path, flag, interrupt)).transpose()
        };
        Ok(Self {
            records: open(&output.recording.records, "--records")?.map(RecordWriter::new),
            histograms: open(&output.report.hdr_log, "--hdr-log")?
                .map(|file| (file, HdrLog::default())),
            ..Self::default()
        })
    }

    /// Completes the records with how the run ended, and returns all its samples.
    /// `result` must not have its telemetry yet.
    pub fn end_run(&mut self, result: &RunResult, audit: LoopStats) -> Telemetry {
        let (last, all) = self
            .telemetry_log
            .take()
            .map(|telemetry_log| telemetry_log.close())
            .unwrap_or_default();
        if let Some(records) = &mut self.records {
            records.end(RunEnd::new(result, audit), last);
            records.file.attempt(|out| out.flush());
        }
        all
    }

    /// Leaves alone the files that hold an earlier run. It is for a run that will send nothing.
    pub fn spare_earlier_run(&mut self) {
        self.records.take_if(|records| records.file.holds_earlier_run());
        self.histograms.take_if(|(file, _)| file.holds_earlier_run());
    }

    /// Returns the files to which some write has failed so far.
    pub fn cut_files(&mut self) -> Vec<PathBuf> {
        self.handle_pause();
        self.files().filter_map(|file| file.path_if_cut()).collect()
    }

    /// Closes the files, and returns an error for each that is incomplete.
    pub fn finish(self, interrupt: &AtomicBool) -> Vec<OutputError> {
        self.progress.into_iter().for_each(Progress::clear);
        let histograms = self.histograms.map(|(mut file, mut log)| {
            file.attempt(|out| log.close_interval(out));
            file
        });
        let files = [self.records.map(RecordWriter::into_file), histograms].into_iter().flatten();
        files.filter_map(|file| file.finish(interrupt).err()).collect()
    }

    fn files(&mut self) -> impl Iterator<Item = &mut GrowingFile> {
        let records = self.records.iter_mut().map(|records| &mut records.file);
        records.chain(self.histograms.as_mut().map(|(file, _)| file))
    }
}

impl Observer for LiveOutput {
    fn handle_start(&mut self, origin: Origin, facts: &Facts) {
        let facts = Facts { monotonic_start: origin.instant.0, ..facts.clone() };
        (self.origin, self.facts) = (origin, Some(Box::new(facts)));
        self.telemetry_log.iter().for_each(|telemetry_log| telemetry_log.start(origin.instant));
        self.progress = self.wants_progress.take().and_then(Progress::show);
        self.files().for_each(GrowingFile::begin);
        if let Some((file, _)) = &mut self.histograms {
            file.attempt(|out| HdrLog::write_heading(out, origin.wall));
        }
    }

    fn handle_record(&mut self, record: &Record, figures: &RequestFigures) {
        self.progress.iter().for_each(|progress| progress.count(record, figures));
        // The samples are taken even without a record file, since taking them paces the sampling.
        let samples = self.telemetry_log.as_ref().map(TelemetryLog::take_new).unwrap_or_default();
        if let Some(records) = &mut self.records {
            let mut line = RecordLine::new(record, figures, self.origin);
            line.run = self.facts.take();
            records.add(&line, samples);
        }
        if let Some((file, log)) = self.histograms.as_mut().filter(|_| record.outcome.is_success())
        {
            file.attempt(|out| log.add(out, record.end - self.origin.instant, record, figures));
        }
    }

    fn handle_pause(&mut self) {
        if let Some(records) = &mut self.records {
            records.handle_pause(sys::now(), self.in_flight.load(Relaxed) > 0);
        }
        self.files().for_each(|file| file.attempt(|out| out.flush()));
    }
}
