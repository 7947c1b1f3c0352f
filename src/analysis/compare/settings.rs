//! The settings of `tokenwire compare`.

use std::path::PathBuf;

use clap::Args;

use super::Tolerance;
use super::read::files_of;
use crate::analysis::{Exports, Format};
use crate::render::files::{OutputError, Paths};

#[derive(Args)]
pub struct CompareSettings {
    /// The baseline: records, results of ours or of another tool, a sweep, or a folder of such files
    pub a: PathBuf,
    /// The run or runs to judge
    pub b: PathBuf,
    /// Exit with status 4 if B is worse by more than this, beyond the noise: ttft.p99:5%
    #[arg(long, value_name = "FIGURE:PERCENT", value_delimiter = ',', num_args = 1..)]
    pub max_regression: Vec<Tolerance>,
    /// Write the comparison as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the comparison as a page, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the comparison as Markdown, for a pull request
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

impl CompareSettings {
    /// Claims the files to write. None may be one of the files that are read.
    pub fn claim_exports(&self) -> Result<Exports, OutputError> {
        let mut paths = Paths::default().reading(files_of(&self.a)).reading(files_of(&self.b));
        let wanted = [
            (Format::Json, &self.json),
            (Format::Html, &self.html),
            (Format::Markdown, &self.markdown),
        ];
        Exports::claim(&mut paths, &wanted)
    }
}
