//! `tokenwire compare`.

use std::path::PathBuf;

use clap::Args;

use super::error::Error;
use super::terminal::{show, tell_all_saved};
use crate::analysis::compare::{self, Comparison, Tolerance};
use crate::analysis::{Exports, Format};
use crate::metrics::limits;
use crate::render::files::Paths;
use crate::run::cluster::record_files;

#[derive(Args)]
pub struct CompareFlags {
    /// The baseline: a result, ours or vLLM's, or a file or folder of records
    a: PathBuf,
    /// The run to judge
    b: PathBuf,
    /// Exit with status 4 if B is worse by more than this, beyond the noise: ttft.p99:5%
    #[arg(long, value_name = "FIGURE:PERCENT", value_delimiter = ',', num_args = 1.., value_parser = |text: &str| limits::tolerance(text).map(|(figure, share)| Tolerance { figure, share }))]
    max_regression: Vec<Tolerance>,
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

impl CompareFlags {
    pub fn run(&self) -> Result<(), Error> {
        let mut paths =
            Paths::default().reading(record_files(&self.a)).reading(record_files(&self.b));
        let wanted = [
            (Format::Json, &self.json),
            (Format::Html, &self.html),
            (Format::Markdown, &self.markdown),
        ];
        let exports = Exports::claim(&mut paths, &wanted)?;
        let paths = [&*self.a, &*self.b];
        let comparison = Comparison::read(paths, &self.max_regression)?;
        let findings = compare::findings(&comparison, paths.map(|path| path.display().to_string()));
        show(findings.to_document());
        tell_all_saved(findings.save(exports).into_iter().map(|file| ("the comparison", file)))?;
        Ok(findings.verdict.check_limits()?)
    }
}
