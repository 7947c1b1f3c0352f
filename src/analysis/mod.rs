//! Conclusions from records and results. Nothing here sends a request.

pub mod chart;
pub mod compare;
pub mod explain;
pub mod judge;
mod note;
mod real_load;
pub mod report;
mod study_file;
mod workload_differences;

use std::path::PathBuf;

use self::judge::Evidence;
pub use self::note::FindingNote;
pub use self::real_load::RealLoad;
use crate::metrics::RunResult;

/// The name of a setting, and its value.
pub type Setting = (String, String);

#[derive(Clone, Debug, Default)]
pub struct Measured {
    pub result: RunResult,
    pub file: Option<PathBuf>,
    /// Present for the points that `chart` may be asked to judge.
    pub evidence: Option<Evidence>,
}
