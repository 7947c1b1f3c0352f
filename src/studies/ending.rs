//! How every study ends: its findings are saved and shown, even if it was cut short.

use std::path::PathBuf;

use serde::Serialize;

use super::StudyError;
use crate::analysis::{Exports, Findings, Format};
use crate::metrics::settings::ReportSettings;
use crate::record::{Concern, ConcernKind};
use crate::render::files::{OutputError, Paths};
use crate::render::vllm_date;
use crate::run::Listener;
use crate::sys;

/// The date and a random number, which name a study's files.
pub fn stamp() -> String {
    format!("{}-{:04x}", vllm_date(sys::wall_time()), rand::random::<u16>())
}

/// Claims the JSON file, and the page and the Markdown that `report` asks for.
pub fn claim_exports(
    paths: &mut Paths,
    json: &Option<PathBuf>,
    report: &ReportSettings,
) -> Result<Exports, OutputError> {
    let wanted =
        [(Format::Json, json), (Format::Html, &report.html), (Format::Markdown, &report.markdown)];
    Exports::claim(paths, &wanted)
}

/// The concern of a study that `ended` with an error.
pub fn early_end(ended: &Result<(), StudyError>) -> Option<Concern> {
    let text = match ended.as_ref().err()? {
        StudyError::Run(error) if error.is_interrupt() => {
            "the study was interrupted, so its findings are partial.".to_owned()
        }
        error => format!("the study ended early, so its findings are partial: {error}."),
    };
    Some(Concern::new(ConcernKind::Partial, text))
}

/// Writes the files and then shows the findings, so that a blocked stdout cannot lose them.
pub fn publish(
    findings: &Findings<impl Serialize, impl Serialize>,
    exports: Exports,
    listener: &dyn Listener,
) -> Result<(), OutputError> {
    let written = findings.save(exports);
    listener.handle_answer(&findings.to_document());
    written.iter().flatten().for_each(|file| listener.handle_saved("the findings", file));
    OutputError::check_all(written.into_iter().filter_map(Result::err))
}
