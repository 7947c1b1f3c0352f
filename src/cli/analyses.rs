//! The commands that only read files: `compare`, `chart` and `explain`.

use super::error::Error;
use super::terminal::{show, tell_all_saved};
use crate::analysis::chart::{self, ChartSettings};
use crate::analysis::compare::{self, CompareSettings, Comparison, Sources};
use crate::analysis::explain::{self, ExplainSettings, Explained};
use crate::render::files::Paths;
use crate::run::cluster::record_files;
use crate::run::{RunError, check_limits};

pub fn compare(settings: &CompareSettings) -> Result<(), Error> {
    let (exports, paths) = (settings.claim_exports()?, [&*settings.a, &*settings.b]);
    let comparison = Comparison::read(paths, &settings.max_regression)?;
    let names = paths.map(|path| path.display().to_string());
    let findings = compare::findings(&comparison, Sources { names, records: None });
    show(findings.to_document());
    tell_all_saved(findings.save(exports).into_iter().map(|file| ("the comparison", file)))?;
    Ok(check_limits(&findings.verdict)?)
}

pub fn chart(settings: &ChartSettings) -> Result<(), Error> {
    let exports = settings.claim_exports()?;
    let findings = chart::findings(&settings.read_lines()?);
    let written = findings.save(exports);
    show(findings.to_document());
    Ok(tell_all_saved(written.into_iter().map(|file| ("the chart", file)))?)
}

pub fn explain(settings: &ExplainSettings) -> Result<(), Error> {
    let mut paths = Paths::default().reading(record_files(&settings.records));
    let json = paths.claim_given(settings.json.as_ref(), "--json")?;
    let trace = paths.claim_given(settings.trace.as_ref(), "--trace")?;
    let html = paths.claim_given(settings.html.as_ref(), "--html")?;
    let tokens = paths.claim_given(settings.tokens.as_ref(), "--tokens")?;
    let (run, explanation) = explain::read(&settings.records)?;
    let explained = Explained { explanation: &explanation, run: &run };
    let written = [
        json.map(|file| ("the explanation", file.write(|out| explained.write_json(out)))),
        trace.map(|file| ("the trace", file.write(|out| explained.write_trace(out)))),
        html.map(|file| ("the page", file.write(|out| explained.page().write_html(out)))),
        tokens.map(|file| ("the tokens", file.write(|out| explained.write_tokens(out)))),
    ];
    show(&explained);
    tell_all_saved(written.into_iter().flatten())?;
    let is_empty = explanation.engines.is_empty() && !run.has_success();
    if is_empty { Err(RunError::NoSuccess.into()) } else { Ok(()) }
}
