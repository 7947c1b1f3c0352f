//! The settings of `tokenwire explain`.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct ExplainSettings {
    /// A file that --records wrote, the folder of a distributed run, or a result of --save-detailed
    pub records: PathBuf,
    /// Write the steps and findings as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write the streams and steps in Chrome's trace format, for Perfetto
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Write a page with pictures, which needs no network
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write one row of CSV for each token event
    #[arg(long, value_name = "FILE")]
    pub tokens: Option<PathBuf>,
}
