//! Console, JSON, CSV, HTML and record output. Nothing here computes a figure.

mod client_block;
pub mod console;
mod files;
pub mod findings;
mod groups;
mod growing_file;
mod hdr_log;
mod hints;
pub mod html;
mod json;
mod live;
mod notes;
mod paths;
mod ranks;
mod reply_notes;
mod result_file;
pub mod saved;
mod server_block;
mod spool;
pub mod statistics;
mod steady_block;

use std::io;
use std::path::PathBuf;

pub use files::{Earlier, OutputFile, Written};
pub use findings::Findings;
pub use hints::hint_for;
pub use live::Live;
pub use paths::Paths;
pub use result_file::{Content, Files, Saved};

use crate::metrics::RunResult;
use crate::model::{Facts, WallTime};

const RESULT_FLAGS: &str = "--result-dir and --result-filename";

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error(
        "{} is named for two purposes{}, and one would overwrite the other. Give each a file of its own",
        path.display(),
        if path == other { String::new() } else { format!(" (see {})", other.display()) }
    )]
    Clash { path: PathBuf, other: PathBuf },
    #[error("another run is writing {}. Wait for it, or change {flags}", path.display())]
    InUse { path: PathBuf, flags: &'static str },
    #[error("interrupted while waiting for a pipe's reader")]
    Interrupted,
    #[error("cannot write {}: {cause}. What its reader missed is in {}", path.display(), rescue.display())]
    Undelivered { path: PathBuf, cause: io::Error, rescue: PathBuf },
    #[error("cannot write {}: {cause}. Check {flags}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error, flags: &'static str },
    #[error("cannot write {}: {cause}. The result is in {} instead", path.display(), rescue.display())]
    Rescued { path: PathBuf, cause: io::Error, rescue: PathBuf },
}

impl OutputError {
    /// The paths that were given cannot go together, which is a fault of usage.
    pub fn is_clash(&self) -> bool {
        matches!(self, Self::Clash { .. } | Self::InUse { .. })
    }
}

/// A finished run, ready to be shown.
pub struct Report<'a> {
    outcome: &'a RunResult,
    /// Local time, as vLLM writes it.
    date: String,
    /// What the figures call for the user to know.
    notes: Vec<String>,
}

impl<'a> Report<'a> {
    pub fn new(outcome: &'a RunResult) -> Self {
        let date = vllm_date(WallTime(outcome.started.0 + outcome.summary.duration));
        let mut report = Self { outcome, date, notes: notes::about(outcome) };
        let assertions = &outcome.facts.selection.assertions;
        if !assertions.is_empty() {
            report.notes.extend(notes::about_waits(assertions, &report.figures()));
        }
        report
    }

    fn facts(&self) -> &'a Facts {
        &self.outcome.facts
    }
}

pub fn vllm_date(at: WallTime) -> String {
    local_time(at).strftime("%Y%m%d-%H%M%S").to_string()
}

fn local_time(at: WallTime) -> jiff::civil::DateTime {
    let at = jiff::Timestamp::from_nanosecond(at.0.0.into()).unwrap_or_default();
    jiff::tz::TimeZone::system().to_datetime(at)
}

/// `text` with everything that a terminal would act on spelled out.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => safe.push(' '),
            // The last two ranges reverse the direction of text.
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {
                safe.extend(c.escape_unicode());
            }
            _ => safe.push(c),
        }
    }
    safe
}
