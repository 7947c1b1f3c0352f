//! One writer for each format, with its reader beside it. Nothing here computes a figure.

pub mod console;
mod csv;
mod explanation;
mod exports;
mod files;
pub mod findings;
mod findings_json;
mod growing_file;
mod hdr_log;
mod hints;
pub mod html;
mod live;
mod markdown;
pub mod names;
mod notes;
mod overflowing_file;
mod parts;
mod paths;
mod progress;
mod read_error;
mod records;
mod result_file;
mod result_json;
mod spool;
mod verdict;

use std::io;
use std::path::PathBuf;

pub use explanation::Explained;
pub use files::{Earlier, OutputFile, Written};
pub use findings::Findings;
pub use hints::hint_for;
pub use live::Live;
pub use paths::Paths;
pub use progress::Expected;
pub use read_error::ReadError;
#[cfg(test)]
pub use records::Line;
pub use records::{RecordReader, Shards, holds_records};
pub use result_file::{Content, Files, Saved};
pub use result_json::{StoredPoint, figure_value, read_points, read_result};

use crate::model::{Facts, GroupKey, RunResult, WallTime};

/// The version of the result and record formats.
const SCHEMA: u32 = 1;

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
    #[error(
        "{} was cut short: {cause}. {}", path.display(),
        rescue.as_ref().map_or(
            "It lacks the later requests, and the temporary folder had no room for them either. Free some space".to_owned(),
            |rescue| format!("A whole copy is in {}", rescue.display())
        )
    )]
    CutShort { path: PathBuf, cause: io::Error, rescue: Option<PathBuf> },
    #[error("{}", Vec::from_iter(.0.iter().map(Self::to_string)).join(". Also, "))]
    Several(Vec<Self>),
}

impl OutputError {
    /// Fails with every one of `errors`, so that no lost file hides another.
    pub fn check_all(errors: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        match <[Self; 1]>::try_from(Vec::from_iter(errors)) {
            Ok([only]) => Err(only),
            Err(all) if all.is_empty() => Ok(()),
            Err(all) => Err(Self::Several(all)),
        }
    }

    /// The paths that were given cannot go together, which is a fault of usage.
    pub fn is_clash(&self) -> bool {
        matches!(self, Self::Clash { .. } | Self::InUse { .. })
    }
}

/// A run that was measured or rebuilt from records, ready to be shown.
pub struct Report<'a> {
    outcome: &'a RunResult,
    /// Local time, as vLLM writes it.
    date: String,
    is_verbose: bool,
}

impl<'a> Report<'a> {
    pub fn new(outcome: &'a RunResult) -> Self {
        let date = vllm_date(WallTime(outcome.started.0 + outcome.summary.duration));
        Self { outcome, date, is_verbose: false }
    }

    /// Whether its text is to have all that is known, and not only what needs attention.
    #[must_use]
    pub fn with_audit(&self, is_verbose: bool) -> Self {
        Self { is_verbose, date: self.date.clone(), ..*self }
    }

    fn group_name(&self, key: GroupKey) -> String {
        match key {
            GroupKey::Target(nth) => {
                self.facts().targets.get(usize::from(nth)).cloned().unwrap_or_default()
            }
            GroupKey::Class(nth) => self
                .facts()
                .classes
                .get(usize::from(nth))
                .map(|it| it.name.clone())
                .unwrap_or_default(),
            GroupKey::Agent { is_sub: false } => "Parents".to_owned(),
            GroupKey::Agent { is_sub: true } => "Sub-agents".to_owned(),
            GroupKey::Context(band) => format!("Input up to {}", band.lengths().end()),
            GroupKey::NewInput(band) => format!("New input up to {}", band.lengths().end()),
            GroupKey::Turn(nth) => format!("Turn {}", u16::from(nth) + 1),
            GroupKey::Prefix { is_repeat: false } => "First use of a prefix".to_owned(),
            GroupKey::Prefix { is_repeat: true } => "Repeated prefix".to_owned(),
        }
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
            // XML cannot hold the first of these, and the last two ranges reverse the direction of text.
            '\u{fffe}'..='\u{ffff}'
            | '\0'..='\x1f'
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
