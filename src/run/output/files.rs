//! All the files of one run, from their claim until they are written.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::live::LiveOutput;
use crate::metrics::Report;
use crate::record::Pace;
use crate::render::files::{Earlier, OutputError, OutputFile, Paths, RESULT_FLAGS};
use crate::run::config::{Output, Save};

/// What a file that is written after the run holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    /// The result, as one line among those of other runs.
    Line,
    Result,
    Html,
    Markdown,
}

impl Content {
    /// Returns its name in "Saved the page to …".
    pub fn name(self) -> &'static str {
        match self {
            Self::Line | Self::Result => "the result",
            Self::Html => "the page",
            Self::Markdown => "the Markdown",
        }
    }
}

/// A file that has been written.
#[derive(Clone, Debug)]
pub struct Saved {
    pub content: Content,
    pub path: PathBuf,
}

/// The output files of one run.
pub struct OutputFiles<'a> {
    /// The files that are written while the run goes.
    pub live: LiveOutput,
    output: &'a Output,
    /// The files that are written whole, once the run is over.
    whole: Vec<(Content, OutputFile)>,
    interrupt: Arc<AtomicBool>,
}

impl<'a> OutputFiles<'a> {
    /// Fails if two files whose names are already known would clash. It touches no file.
    pub fn check(output: &Output, paths: &mut Paths) -> Result<(), OutputError> {
        let result = output.save.as_ref().and_then(given_name);
        let line = output.collection.as_ref().map(|collection| collection.path.clone());
        let named =
            [&result, &line, &output.records, &output.hdr_log, &output.html, &output.markdown];
        named.into_iter().flatten().try_for_each(|path| paths.add_output(path))
    }

    /// Makes sure that every file can be written. No file loses its content yet.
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
            // The default name holds the time at which the run ends, so a placeholder is claimed.
            let path = given_name(save).unwrap_or_else(|| save.folder.join(".result.json"));
            (Content::Result, path, RESULT_FLAGS, earlier)
        });
        let html =
            output.html.clone().map(|path| (Content::Html, path, "--html", Earlier::Replaced));
        let markdown = output
            .markdown
            .clone()
            .map(|path| (Content::Markdown, path, "--markdown", Earlier::Replaced));
        let mut whole = Vec::new();
        for (content, path, flags, earlier) in [line, result, html, markdown].into_iter().flatten()
        {
            whole.push((content, OutputFile::reserve(path, flags, earlier, &interrupt)?));
        }
        Ok(Self { live: LiveOutput::open(output, &interrupt)?, output, whole, interrupt })
    }

    pub fn is_verbose(&self) -> bool {
        self.output.verbose
    }

    /// Tries to write every file. Pipes come last, since they may block. Returns the files that were
    /// written, and every failure.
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
                file.path.set_file_name(default_name(report));
            }
            file.write(|out| report.write_json(out, save.is_some_and(|save| save.detailed)))
        }
        Content::Html => file.write(|out| report.page().write(out)),
        Content::Markdown => file.write(|out| report.page().write_markdown(out)),
    };
    written.map(|written| written.path)
}

fn given_name(save: &Save) -> Option<PathBuf> {
    Some(save.folder.join(save.file_name.as_ref()?))
}

/// Returns vLLM's name for a result, such as `openai-infqps-MODEL-DATE.json`.
fn default_name(report: &Report<'_>) -> String {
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
