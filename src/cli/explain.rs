//! `tokenwire explain`.

use std::path::PathBuf;

use clap::Args;

use super::error::Error;
use super::terminal::{show, tell_all_saved};
use crate::analysis::explain::{self, Explained};
use crate::render::files::Paths;
use crate::run::RunError;
use crate::run::cluster::record_files;

#[derive(Args)]
pub struct ExplainFlags {
    /// A file that --records wrote, or the folder of a distributed run
    records: PathBuf,
    /// Write the steps and findings as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the streams and steps in Chrome's trace format, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write a page with pictures, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write one row of CSV for each token event
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,
}

impl ExplainFlags {
    pub fn run(&self) -> Result<(), Error> {
        let mut paths = Paths::default().reading(record_files(&self.records));
        let json = paths.claim_given(self.json.as_ref(), "--json")?;
        let trace = paths.claim_given(self.trace.as_ref(), "--trace")?;
        let html = paths.claim_given(self.html.as_ref(), "--html")?;
        let tokens = paths.claim_given(self.tokens.as_ref(), "--tokens")?;
        let (run, explanation) = explain::read(&self.records)?;
        let explained = Explained { explanation: &explanation, run: &run };
        let written = [
            json.map(|file| ("the explanation", file.write(|out| explained.write_json(out)))),
            trace.map(|file| ("the trace", file.write(|out| explained.write_trace(out)))),
            html.map(|file| ("the page", file.write(|out| explained.page().write(out)))),
            tokens.map(|file| ("the tokens", file.write(|out| explained.write_tokens(out)))),
        ];
        show(&explained);
        tell_all_saved(written.into_iter().flatten())?;
        let is_empty = explanation.servers.is_empty() && !run.has_success();
        if is_empty { Err(RunError::NoSuccess.into()) } else { Ok(()) }
    }
}
