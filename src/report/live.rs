//! What is written while a run goes on: the progress bar and the record file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressStyle};

use super::OutputError;
use super::records::{Line, Origin};
use crate::metrics::{Figures, Observer};
use crate::plan::Output;
use crate::record::Record;
use crate::sys;
use crate::units::Instant;

pub struct Live {
    bar: ProgressBar,
    records: Option<RecordFile>,
    origin: Origin,
    ended: u64,
    failed: u64,
}

struct RecordFile {
    path: PathBuf,
    /// After the first error nothing more is written, so that the file has no hole.
    out: io::Result<BufWriter<File>>,
}

impl Live {
    /// `requests` is how many there will be, if that is known.
    pub fn new(output: &Output, requests: Option<u64>) -> Result<Self, OutputError> {
        let records = output.records.clone().map(RecordFile::create).transpose()?;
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
        Ok(Self { bar, records, origin: Origin::default(), ended: 0, failed: 0 })
    }

    pub fn finish(self) -> Result<(), OutputError> {
        self.bar.finish_and_clear();
        self.records.map_or(Ok(()), |file| file.checked().map(drop))
    }
}

impl Observer for Live {
    fn handle_start(&mut self, origin: Instant) {
        let wall = sys::wall_time_at(origin);
        self.origin = Origin { instant: origin, wall };
        self.bar.reset_elapsed();
    }

    fn handle_record(&mut self, record: &Record, figures: &Figures) {
        self.ended += 1;
        self.failed += u64::from(record.failure.is_some());
        if let Some(file) = &mut self.records {
            file.attempt(|out| {
                serde_json::to_writer(&mut *out, &Line::new(record, figures, self.origin))?;
                out.write_all(b"\n")
            });
        }
    }

    fn handle_pause(&mut self) {
        if let Some(file) = &mut self.records {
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

impl RecordFile {
    fn create(path: PathBuf) -> Result<Self, OutputError> {
        let file =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path));
        Self { path, out: file.map(|file| BufWriter::with_capacity(64 << 10, file)) }.checked()
    }

    fn checked(self) -> Result<Self, OutputError> {
        match self.out {
            Ok(_) => Ok(self),
            Err(cause) => {
                Err(OutputError::Unwritable { path: self.path, cause, flags: "--records" })
            }
        }
    }

    fn attempt(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        if let Ok(Err(error)) = self.out.as_mut().map(write) {
            self.out = Err(error);
        }
    }
}
