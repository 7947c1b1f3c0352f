//! The settings of `tokenwire compare`.

use std::path::PathBuf;

use clap::Args;

use super::Tolerance;
use crate::analysis::{Exports, Format};
use crate::metrics::limits;
use crate::render::files::{OutputError, Paths};
use crate::run::cluster::record_files;

#[derive(Args)]
pub struct CompareSettings {
    /// The baseline: a result, ours or vLLM's, or a file or folder of records
    pub a: PathBuf,
    /// The run to judge
    pub b: PathBuf,
    /// Exit with status 4 if B is worse by more than this, beyond the noise: ttft.p99:5%
    #[arg(long, value_name = "FIGURE:PERCENT", value_delimiter = ',', num_args = 1..)]
    #[arg(value_parser = tolerance)]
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
        let mut paths =
            Paths::default().reading(record_files(&self.a)).reading(record_files(&self.b));
        let wanted = [
            (Format::Json, &self.json),
            (Format::Html, &self.html),
            (Format::Markdown, &self.markdown),
        ];
        Exports::claim(&mut paths, &wanted)
    }
}

fn tolerance(text: &str) -> Result<Tolerance, String> {
    limits::tolerance(text).map(|(figure, share)| Tolerance { figure, share })
}
