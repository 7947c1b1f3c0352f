//! What is written while a run goes on: the progress bar, the record file and the histogram log.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use super::OutputError;
use super::growing_file::GrowingFile;
use super::hdr_log::HdrLog;
use super::progress::{Expected, Progress};
use crate::formats::Line;
use crate::metrics::{Figures, Observer};
use crate::model::{Facts, Origin, Record};
use crate::spec::Output;

pub struct Live {
    /// Until the run starts.
    wants_progress: Option<Expected>,
    progress: Option<Progress>,
    records: Option<GrowingFile>,
    histograms: Option<(GrowingFile, HdrLog)>,
    origin: Origin,
    /// Until the first line has taken them.
    facts: Option<Box<Facts>>,
}

impl Live {
    pub(super) fn open(output: &Output, interrupt: &AtomicBool) -> Result<Self, OutputError> {
        let open = |path: &Option<PathBuf>, flag| {
            path.as_ref().map(|path| GrowingFile::open(path, flag, interrupt)).transpose()
        };
        Ok(Self {
            wants_progress: None,
            progress: None,
            records: open(&output.records, "--records")?,
            histograms: open(&output.hdr_log, "--hdr-log")?.map(|file| (file, HdrLog::default())),
            origin: Origin::default(),
            facts: None,
        })
    }

    pub fn show_progress(&mut self, expected: Expected) {
        self.wants_progress = Some(expected);
    }

    /// For a run that will send nothing, and so should not cost an earlier one its files.
    pub fn spare_earlier_run(&mut self) {
        self.records.take_if(|file| file.holds_earlier_run());
        self.histograms.take_if(|(file, _)| file.holds_earlier_run());
    }

    /// The files that have not taken all that was written to them so far.
    pub fn cut_files(&mut self) -> Vec<PathBuf> {
        self.handle_pause();
        self.files().filter_map(|file| file.path_if_cut()).collect()
    }

    /// Gives an error for each file that is not whole.
    pub(super) fn finish(self, interrupt: &AtomicBool) -> Vec<OutputError> {
        self.progress.into_iter().for_each(Progress::clear);
        let histograms = self.histograms.map(|(mut file, mut log)| {
            file.attempt(|out| log.close_interval(out));
            file
        });
        let files = [self.records, histograms].into_iter().flatten();
        files.filter_map(|file| file.finish(interrupt).err()).collect()
    }

    fn files(&mut self) -> impl Iterator<Item = &mut GrowingFile> {
        self.records.iter_mut().chain(self.histograms.as_mut().map(|(file, _)| file))
    }
}

impl Observer for Live {
    fn handle_start(&mut self, origin: Origin, facts: &Facts) {
        (self.origin, self.facts) = (origin, Some(Box::new(facts.clone())));
        self.progress = self.wants_progress.take().and_then(Progress::show);
        self.files().for_each(GrowingFile::begin);
        if let Some((file, _)) = &mut self.histograms {
            file.attempt(|out| HdrLog::write_heading(out, origin.wall));
        }
    }

    fn handle_record(&mut self, record: &Record, figures: &Figures) {
        self.progress.iter().for_each(|progress| progress.count(record, figures));
        if let Some(file) = &mut self.records {
            let mut line = Line::new(record, figures, self.origin);
            line.run = self.facts.take();
            file.attempt(|out| {
                serde_json::to_writer(&mut *out, &line)?;
                out.write_all(b"\n")
            });
        }
        if let Some((file, log)) = self.histograms.as_mut().filter(|_| record.outcome.is_success())
        {
            file.attempt(|out| log.add(out, record.end - self.origin.instant, record, figures));
        }
    }

    fn handle_pause(&mut self) {
        self.files().for_each(|file| file.attempt(|out| out.flush()));
    }
}
