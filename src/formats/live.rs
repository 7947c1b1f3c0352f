//! What is written while a run goes on: the progress bar, the record file and the histogram log.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressStyle};

use super::OutputError;
use super::hdr_log::HdrLog;
use crate::formats::saved::Line;
use crate::metrics::{Figures, Observer};
use crate::model::{Facts, Origin, Record};
use crate::spec::Output;

pub struct Live {
    bar: ProgressBar,
    records: Option<GrowingFile>,
    histograms: Option<(GrowingFile, HdrLog)>,
    origin: Origin,
    /// Until the first line has taken them.
    facts: Option<Box<Facts>>,
    ended: u64,
    failed: u64,
}

struct GrowingFile {
    path: PathBuf,
    flags: &'static str,
    /// After the first error nothing more is written, so that the file has no hole.
    out: io::Result<BufWriter<File>>,
}

impl Live {
    /// `requests` is how many there will be, if that is known.
    pub fn new(output: &Output, requests: Option<u64>) -> Result<Self, OutputError> {
        let records = GrowingFile::create(output.records.as_ref(), "--records")?;
        let histograms = GrowingFile::create(output.hdr_log.as_ref(), "--hdr-log")?
            .map(|file| (file, HdrLog::default()));
        let (bar, layout) = match requests {
            _ if !output.progress => (ProgressBar::hidden(), ""),
            Some(total) => {
                (ProgressBar::new(total), "{wide_bar} {pos}/{len} [{elapsed}<{eta}] {msg}")
            }
            None => (ProgressBar::no_length(), "{spinner} {pos} requests [{elapsed}] {msg}"),
        };
        bar.set_style(
            ProgressStyle::with_template(layout).unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        Ok(Self {
            bar,
            records,
            histograms,
            origin: Origin::default(),
            facts: None,
            ended: 0,
            failed: 0,
        })
    }

    pub fn finish(self) -> Result<(), OutputError> {
        self.bar.finish_and_clear();
        let histograms = self.histograms.map(|(mut file, mut log)| {
            file.attempt(|out| log.close_interval(out));
            file
        });
        let finished =
            [self.records, histograms].map(|file| file.map_or(Ok(()), GrowingFile::finish));
        finished.into_iter().collect()
    }
}

impl Observer for Live {
    fn handle_start(&mut self, origin: Origin, facts: &Facts) {
        (self.origin, self.facts) = (origin, Some(Box::new(facts.clone())));
        self.bar.reset_elapsed();
        if let Some((file, _)) = &mut self.histograms {
            file.attempt(|out| HdrLog::write_heading(out, origin.wall));
        }
    }

    fn handle_record(&mut self, record: &Record, figures: &Figures) {
        self.ended += 1;
        self.failed += u64::from(!record.outcome.is_success());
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
        for file in self.records.iter_mut().chain(self.histograms.as_mut().map(|(file, _)| file)) {
            file.attempt(Write::flush);
        }
        if !self.bar.is_hidden() {
            if self.failed > 0 {
                self.bar.set_message(format!("{} failed", self.failed));
            }
            self.bar.set_position(self.ended);
        }
    }
}

impl GrowingFile {
    fn create(path: Option<&PathBuf>, flags: &'static str) -> Result<Option<Self>, OutputError> {
        let Some(path) = path.cloned() else { return Ok(None) };
        match path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path)) {
            Ok(file) => {
                Ok(Some(Self { path, flags, out: Ok(BufWriter::with_capacity(64 << 10, file)) }))
            }
            Err(cause) => Err(OutputError::Unwritable { path, cause, flags }),
        }
    }

    fn finish(self) -> Result<(), OutputError> {
        let Self { path, flags, out } = self;
        out.and_then(|mut out| out.flush()).map_err(|cause| OutputError::Unwritable {
            path,
            cause,
            flags,
        })
    }

    fn attempt(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        if let Ok(Err(error)) = self.out.as_mut().map(write) {
            self.out = Err(error);
        }
    }
}
