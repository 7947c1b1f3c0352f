//! Conclusions from records and results. Nothing here sends a request.

pub mod chart;
pub mod compare;
pub mod explain;
mod findings;
pub mod judge;
pub mod predict;
mod real_load;
pub mod rows;
mod stats;
pub mod step_cost;
mod study_file;
mod study_notes;
mod workload_differences;

use std::path::PathBuf;

pub use self::findings::{Exports, Findings, Format, Invocation};
use self::judge::Evidence;
pub use self::real_load::RealLoad;
pub use self::study_notes::StudyNotes;
use crate::metrics::RunResult;

/// The name of a setting and its value, such as `max-concurrency` and `8`.
pub type Setting = (String, String);

/// Settings as a command line gives them, such as `--max-concurrency 8 --input-len 128`.
pub fn as_flags<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> String {
    Vec::from_iter(settings.into_iter().map(|(flag, value)| format!("--{flag} {value}"))).join(" ")
}

/// One finished run of a study.
#[derive(Clone, Debug, Default)]
pub struct MeasuredRun {
    pub result: RunResult,
    /// Where the result was saved, if it was.
    pub file: Option<PathBuf>,
    /// Present for the runs that `chart` may later be asked to judge.
    pub evidence: Option<Evidence>,
}

impl MeasuredRun {
    /// The path of the result as text, since JSON cannot hold a path that is not UTF-8.
    pub fn file_name(&self) -> Option<String> {
        self.file.as_ref().map(|path| path.to_string_lossy().into_owned())
    }
}
