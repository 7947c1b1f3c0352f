//! Writes a record file.
//!
//! Readers rely on every line being a request, so `run_end` goes on the last request's line. The
//! writer cannot know in advance which line is the last. It therefore holds the newest line back
//! until another is sure to follow.
//!
//! If the file is a regular one, the held line is written after 200 ms anyway, so that killing the
//! process cannot lose it. If that line turns out to be the last, it is extended in place.

use std::io;

use serde::Serialize;

use super::ending::RunEnd;
use super::line::RecordLine;
use crate::metrics::server::{GpuSample, ServerSample, Telemetry};
use crate::record::{Instant, Nanos};
use crate::render::files::GrowingFile;

/// How long a line is held back. A run that is over calls [`RecordWriter::end`] much sooner, so a
/// reader that follows the file, such as `tail -f`, does not normally see a line being rewritten.
const LONGEST_WAIT: Nanos = Nanos::from_millis(200);

/// Writes one line for each request, and adds the samples and the run's ending to those lines.
pub struct RecordWriter {
    pub file: GrowingFile,
    /// The newest line's JSON without its closing brace. [`Self::write_newest`] appends `extras`.
    newest: Vec<u8>,
    extras: Extras,
    state: Newest,
    lines: u64,
}

/// The state of the newest line.
#[derive(Clone, Copy)]
enum Newest {
    /// No request has ended yet.
    Absent,
    /// The line is held back. The instant is that of the first pause since it was added.
    Waiting(Option<Instant>),
    /// The line is in the file, where `tail_bytes` bytes follow the request's own keys.
    Written { tail_bytes: usize },
}

/// The keys of a line that are about the whole run. They are read back as fields of [`RecordLine`].
#[derive(Default, Serialize)]
struct Extras {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    server_samples: Vec<ServerSample>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gpu_samples: Vec<GpuSample>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_end: Option<Box<RunEnd>>,
}

impl RecordWriter {
    pub fn new(file: GrowingFile) -> Self {
        Self {
            file,
            newest: Vec::new(),
            extras: Extras::default(),
            state: Newest::Absent,
            lines: 0,
        }
    }

    /// Adds a request's line, with the server and GPU samples taken since the previous line.
    pub fn add(&mut self, line: &RecordLine, samples: Telemetry) {
        self.write_newest();
        self.newest.clear();
        let newest = &mut self.newest;
        self.file.attempt(|_| Ok(serde_json::to_writer(newest, line)?));
        // The closing brace is removed, so that further keys can be appended.
        self.newest.pop();
        self.extras =
            Extras { server_samples: samples.server, gpu_samples: samples.gpu, run_end: None };
        (self.state, self.lines) = (Newest::Waiting(None), self.lines + 1);
    }

    /// Writes the held line if it can. Call this whenever no record is waiting to be added.
    /// `more_will_come` says that some request is in flight, so that the line cannot be the last.
    pub fn handle_pause(&mut self, now: Instant, more_will_come: bool) {
        if let Newest::Waiting(since) = &mut self.state {
            let is_overdue = now - *since.get_or_insert(now) >= LONGEST_WAIT;
            if more_will_come || (is_overdue && self.file.can_rewind()) {
                self.write_newest();
            }
        }
    }

    /// Puts the ending and the last samples on the last line.
    pub fn end(&mut self, mut ending: RunEnd, samples: Telemetry) {
        match self.state {
            Newest::Waiting(_) => {}
            Newest::Written { tail_bytes } if self.file.can_rewind() => {
                self.file.rewind(tail_bytes);
                self.newest.clear();
                self.state = Newest::Waiting(None);
            }
            Newest::Absent | Newest::Written { .. } => return,
        }
        self.extras.server_samples.extend(samples.server);
        self.extras.gpu_samples.extend(samples.gpu);
        ending.records = self.lines;
        self.extras.run_end = Some(Box::new(ending));
        self.write_newest();
    }

    pub fn into_file(mut self) -> GrowingFile {
        self.write_newest();
        self.file
    }

    fn write_newest(&mut self) {
        let Self { file, newest, extras, state: state @ Newest::Waiting(_), .. } = self else {
            return;
        };
        let own_bytes = newest.len();
        file.attempt(|out| {
            extras.close(newest)?;
            out.write_all(newest)
        });
        *state = Newest::Written { tail_bytes: newest.len() - own_bytes };
    }
}

impl Extras {
    /// Appends these keys to the unclosed JSON object in `line`, and ends the object and the line.
    fn close(&self, line: &mut Vec<u8>) -> io::Result<()> {
        if self.server_samples.is_empty() && self.gpu_samples.is_empty() && self.run_end.is_none() {
            line.push(b'}');
        } else {
            let opening_brace = line.len();
            serde_json::to_writer(&mut *line, self)?;
            line[opening_brace] = b',';
        }
        line.push(b'\n');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use serde_json::Value;

    use super::*;
    use crate::metrics::request::{CountSource, RequestFigures};
    use crate::metrics::server::Offset;
    use crate::record::{Origin, Record, Tokens};

    #[test]
    fn a_line_waits_only_while_it_may_be_the_last_and_gets_the_ending_either_way() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("records.jsonl");
        let file = GrowingFile::open(&path, "", &AtomicBool::new(false)).unwrap();
        let mut writer = RecordWriter::new(file);
        let record = Record::default();
        let figures = RequestFigures::of(&record, (Tokens::ZERO, CountSource::Usage), None);
        let line = RecordLine::new(&record, &figures, Origin::default());
        let sample = GpuSample { at: Offset(0), exporter: 0, gpus: Vec::new(), error: None };
        let samples = Telemetry { server: Vec::new(), gpu: vec![sample] };
        let lines_after_pause = |writer: &mut RecordWriter, millis, more_will_come| {
            writer.handle_pause(Instant(Nanos::from_millis(millis)), more_will_come);
            writer.file.attempt(|out| out.flush());
            let text = std::fs::read_to_string(&path).unwrap();
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>()
        };
        writer.add(&line, Telemetry::default());
        assert_eq!(lines_after_pause(&mut writer, 0, true).len(), 1);
        writer.add(&line, samples.clone());
        assert_eq!(lines_after_pause(&mut writer, 1000, false).len(), 1);
        assert_eq!(lines_after_pause(&mut writer, 1200, false).len(), 2);
        writer.end(RunEnd::default(), samples);
        let [first, last] = &lines_after_pause(&mut writer, 1300, false)[..] else { panic!() };
        assert!(first.get("run_end").or(first.get("gpu_samples")).is_none());
        assert_eq!(last["run_end"]["records"], 2);
        assert_eq!(last["gpu_samples"].as_array().unwrap().len(), 2);
    }
}
