//! All the files of one run, from their claim until they are written.

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::live::LiveOutput;
use crate::metrics::{Observer, Report};
use crate::record::Pace;
use crate::render::Document;
use crate::render::files::{Earlier, OutputError, OutputFile, Paths, RESULT_FLAGS, Written};
use crate::run::plan::Output;

/// What a file that is written after the run holds. Its text is its name in "Saved the page to …".
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
pub enum Content {
    /// The result, as one line among those of other runs.
    #[strum(to_string = "the result")]
    Line,
    #[strum(to_string = "the result")]
    Result,
    #[strum(to_string = "the page")]
    Html,
    #[strum(to_string = "the Markdown")]
    Markdown,
}

/// The output files of one run.
pub struct OutputFiles<'a> {
    /// The files that are written while the run goes.
    pub live: LiveOutput,
    pub output: &'a Output,
    /// The files that are written whole, once the run is over.
    whole: Vec<(Content, OutputFile)>,
    interrupt: Arc<AtomicBool>,
}

impl<'a> OutputFiles<'a> {
    /// Fails if two files whose names are already known would clash. It touches no file.
    pub fn check(output: &Output, paths: &mut Paths) -> Result<(), OutputError> {
        let Output { report, recording, .. } = output;
        let result = report.result_path("").filter(|_| report.result_filename.is_some());
        let (line, records) = (&recording.output_file, &recording.records);
        let named = [&result, line, records, &report.hdr_log, &report.html, &report.markdown];
        named.into_iter().flatten().try_for_each(|path| paths.add_output(path))
    }

    /// Makes sure that every file can be written. No file loses its content yet.
    pub fn claim(output: &'a Output, mut paths: Paths) -> Result<Self, OutputError> {
        Self::check(output, &mut paths)?;
        let (interrupt, report) = (paths.interrupt, &output.report);
        let earlier_result = match report.result_filename {
            _ if report.append_result => Earlier::AppendedTo,
            Some(_) => Earlier::Replaced,
            None => Earlier::Kept,
        };
        // The default name holds the time at which the run ends, so a placeholder is claimed.
        let result = report.result_path(".result.json");
        let mut whole = Vec::new();
        for (content, path, flags, earlier) in [
            (Content::Line, &output.recording.output_file, "--output-file", Earlier::AppendedTo),
            (Content::Result, &result, RESULT_FLAGS, earlier_result),
            (Content::Html, &report.html, "--html", Earlier::Replaced),
            (Content::Markdown, &report.markdown, "--markdown", Earlier::Replaced),
        ] {
            let Some(path) = path.clone() else { continue };
            whole.push((content, OutputFile::reserve(path, flags, earlier, &interrupt)?));
        }
        Ok(Self { live: LiveOutput::open(output, &interrupt)?, output, whole, interrupt })
    }

    /// Tries to write every file. Pipes come last, since they may block. Returns the files that were
    /// written, and every failure. `observer` is asked for its finding only once the result is safe.
    pub fn write(
        self,
        report: &Report<'_>,
        observer: &mut dyn Observer,
    ) -> (Vec<(Content, Written)>, Result<(), OutputError>) {
        let Self { live, output, whole, interrupt } = self;
        let (mut saved, mut trouble) = (Vec::new(), Vec::new());
        let page = LazyCell::new(|| report.page(observer));
        let mut write = |(content, file)| match write(content, file, output, report, &page) {
            Ok(written) => saved.push((content, written)),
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
    page: &LazyCell<Document, impl FnOnce() -> Document>,
) -> Result<Written, OutputError> {
    let is_detailed = output.report.save_detailed;
    match content {
        Content::Line => file.write(|out| {
            report.write_json(out, is_detailed)?;
            out.write_all(b"\n")
        }),
        Content::Result => {
            if output.report.result_filename.is_none() {
                file.path.set_file_name(default_name(report));
            }
            file.write(|out| report.write_json(out, is_detailed))
        }
        Content::Html => file.write(|out| page.write_html(out)),
        Content::Markdown => file.write(|out| page.write_markdown(out)),
    }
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
