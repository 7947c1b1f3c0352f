//! Presents a run's result: as console text, as a page for HTML and Markdown, and as JSON.

mod breakdowns;
mod client;
mod console;
mod page;
mod server;
mod steady;

use std::{fmt, io};

use serde_json::{Map, Value};

use super::facts::Facts;
use super::observer::Observer;
use super::result::RunResult;
use super::result_json::ResultJson;
use crate::record::WallTime;
use crate::render::{Document, vllm_date};

/// A finished run, ready to be shown or saved. `Display` gives the console text.
pub struct Report<'a> {
    result: &'a RunResult,
    /// The end of the run in local time, as vLLM writes it: `YYYYMMDD-HHMMSS`.
    pub date: String,
    is_verbose: bool,
}

impl<'a> Report<'a> {
    pub fn new(result: &'a RunResult) -> Self {
        let date = vllm_date(WallTime(result.started.0 + result.summary.duration));
        Self { result, date, is_verbose: false }
    }

    /// Sets whether the console text has the sections of `--verbose`, such as the whole self-audit.
    #[must_use]
    pub fn verbose(self, is_verbose: bool) -> Self {
        Self { is_verbose, ..self }
    }

    pub fn facts(&self) -> &'a Facts {
        &self.result.facts
    }

    /// The page, with the finding that `observer` has on the run.
    pub fn page(&self, observer: &mut dyn Observer) -> Document {
        page::page(self.result, observer.finding(self.result))
    }

    /// Writes the result file. `is_detailed` adds the arrays of `--save-detailed`.
    pub fn write_json(&self, out: &mut dyn io::Write, is_detailed: bool) -> io::Result<()> {
        Ok(serde_json::to_writer(out, &ResultJson::new(self.result, &self.date, is_detailed))?)
    }

    /// The result file's object without its per-request arrays.
    pub fn json_without_arrays(&self) -> Map<String, Value> {
        ResultJson::new(self.result, &self.date, false).without_columns()
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&console::text(self.result, self.is_verbose))
    }
}
