//! Console, JSON and record output. Nothing here computes a figure.

pub mod calibration;
mod client_block;
mod console;
mod groups;
mod json;
mod live;
mod notes;
pub mod preview;
mod records;
mod result_file;
mod statistics;

use std::io;
use std::path::PathBuf;

pub use live::Live;
pub use notes::hint_for;
pub use result_file::ResultFile;

use crate::plan::Plan;
use crate::run::Outcome;

/// The version of the result and record formats.
const SCHEMA: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("cannot write {}: {cause}. Check {flags}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error, flags: &'static str },
    #[error("cannot write {}: {cause}. The result is in {} instead", path.display(), rescue.display())]
    Rescued { path: PathBuf, cause: io::Error, rescue: PathBuf },
}

/// A finished run, ready to be shown.
pub struct Report<'a> {
    plan: &'a Plan,
    outcome: &'a Outcome,
    /// Local time, as vLLM writes it.
    date: String,
    /// What the figures call for the user to know.
    notes: Vec<String>,
}

impl<'a> Report<'a> {
    pub fn new(plan: &'a Plan, outcome: &'a Outcome) -> Self {
        let date = jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S").to_string();
        Self { plan, outcome, date, notes: notes::about(plan, outcome) }
    }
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
