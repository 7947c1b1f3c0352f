//! All the files of one run, from their claim until they are written.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::exports::{EXPORTS, Export};
use super::live::Live;
use crate::metrics::Report;
use crate::record::Pace;
use crate::render::files::{Earlier, OutputError, OutputFile, Paths, RESULT_FLAGS};
use crate::run::config::{Output, Save};

/// What a file that follows a run holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    /// The result, as one line among those of other runs.
    Line,
    Result,
    Export(&'static Export),
}

impl Content {
    pub fn name(self) -> &'static str {
        if let Self::Export(export) = self { export.name } else { "the result" }
    }
}

#[derive(Clone, Debug)]
pub struct Saved {
    pub content: Content,
    pub path: PathBuf,
}

pub struct Files<'a> {
    pub live: Live,
    output: &'a Output,
    whole: Vec<(Content, OutputFile)>,
    interrupt: Arc<AtomicBool>,
}

impl<'a> Files<'a> {
    /// Refuses a clash among the files whose names are known, and touches nothing.
    pub fn check(output: &Output, paths: &mut Paths) -> Result<(), OutputError> {
        let result = output.save.as_ref().and_then(given_name);
        let line = output.collection.as_ref().map(|collection| collection.path.clone());
        let named = [&result, &line, &output.records, &output.hdr_log];
        let exports = EXPORTS.map(|export| (export.path)(output));
        named.into_iter().chain(&exports).flatten().try_for_each(|path| paths.add_output(path))
    }

    /// Makes sure that all can be written. No file loses its content yet.
    pub fn claim(output: &'a Output, mut paths: Paths) -> Result<Self, OutputError> {
        Self::check(output, &mut paths)?;
        let interrupt = paths.interrupt;
        let line = (output.collection.as_ref())
            .map(|line| (Content::Line, line.path.clone(), "--output-file", Earlier::AppendedTo));
        let result = output.save.as_ref().map(|save| {
            let earlier = match save.file_name {
                _ if save.append => Earlier::AppendedTo,
                Some(_) => Earlier::Replaced,
                None => Earlier::Kept,
            };
            // The usual name holds the time of the end.
            let path = given_name(save).unwrap_or_else(|| save.folder.join(".result.json"));
            (Content::Result, path, RESULT_FLAGS, earlier)
        });
        let exports = EXPORTS.iter().filter_map(|export| {
            Some((Content::Export(export), (export.path)(output)?, export.flag, Earlier::Replaced))
        });
        let whole = [line, result].into_iter().flatten().chain(exports).map(
            |(content, path, flags, earlier)| {
                Ok((content, OutputFile::reserve(path, flags, earlier, &interrupt)?))
            },
        );
        let whole = whole.collect::<Result<_, OutputError>>()?;
        Ok(Self { live: Live::open(output, &interrupt)?, output, whole, interrupt })
    }

    pub fn is_verbose(&self) -> bool {
        self.output.verbose
    }

    /// Tries every file, and pipes last, since they may block. Returns those that were written,
    /// and every failure.
    pub fn write(self, report: &Report<'_>) -> (Vec<Saved>, Result<(), OutputError>) {
        let Self { live, output, whole, interrupt } = self;
        let (mut saved, mut trouble) = (Vec::new(), Vec::new());
        let mut write = |(content, file)| match write(content, file, output, report) {
            Ok(path) => saved.push(Saved { content, path }),
            Err(error) => trouble.push(error),
        };
        let (pipes, files): (Vec<_>, _) = whole.into_iter().partition(|(_, file)| file.is_stream());
        files.into_iter().for_each(&mut write);
        let grown = live.finish(&interrupt);
        pipes.into_iter().for_each(write);
        (saved, OutputError::check_all(grown.into_iter().chain(trouble)))
    }
}

fn write(
    content: Content,
    mut file: OutputFile,
    output: &Output,
    report: &Report<'_>,
) -> Result<PathBuf, OutputError> {
    let written = match content {
        Content::Line => file.write(|out| {
            report.write_json(out, output.collection.as_ref().is_some_and(|line| line.detailed))?;
            out.write_all(b"\n")
        }),
        Content::Result => {
            let save = output.save.as_ref();
            if save.and_then(given_name).is_none() {
                file.path.set_file_name(usual_name(report));
            }
            file.write(|out| report.write_json(out, save.is_some_and(|save| save.detailed)))
        }
        Content::Export(export) => file.write(|out| (export.write)(report, out)),
    };
    written.map(|written| written.path)
}

fn given_name(save: &Save) -> Option<PathBuf> {
    Some(save.folder.join(save.file_name.as_ref()?))
}

fn usual_name(report: &Report<'_>) -> String {
    let facts = report.facts();
    let label = facts.label.as_ref().unwrap_or(&facts.backend);
    let pace = match facts.pace {
        Pace::Ramp(ramp) => format!("ramp-up-{}-{}qps-{}qps", ramp.name(), ramp.start, ramp.end),
        pace => format!("{:?}qps", pace.rate().map_or(f64::INFINITY, |rate| rate.0)),
    };
    let concurrency = facts.max_concurrency.map(|c| format!("-concurrency{c}")).unwrap_or_default();
    let model = facts.model_id.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let model = &model[..model.floor_char_boundary(128)];
    let rank = facts.shard.map(|shard| format!(".rank-{}", shard.rank)).unwrap_or_default();
    format!("{label}-{pace}{concurrency}-{model}-{}{rank}.json", report.date)
        .replace(|c: char| c == '/' || c.is_control(), "_")
}
