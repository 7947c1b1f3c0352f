//! The settings of `tokenwire conform`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use globset::{Glob, GlobMatcher};

use super::api::Api;
use crate::record::Nanos;
use crate::record::values::{self, Parsed};
use crate::studies::upstream_settings::UpstreamSettings;

/// The subject, the cases, and where the results go.
#[derive(Args)]
#[command(after_help = "Examples:
  tokenwire conform --base-url http://127.0.0.1:4000 --upstream-port 8001 --model m
  tokenwire conform --fuzz 60 -- python adapter.py")]
pub struct ConformSettings {
    /// A client's adapter, which reads a JSON line for each request and answers with one
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["base_url", "api_key", "header", "insecure", "ca_cert"])]
    pub command: Vec<OsString>,
    /// The API to test
    #[arg(long, value_name = "BACKEND", default_value = "openai-chat", value_parser = values::choice::<Api>())]
    pub backend: Api,
    /// Play only these cases or families, such as line-ends or 'unicode/split*'
    #[arg(long, value_name = "PATTERN", num_args = 1.., value_delimiter = ',', value_parser = pattern)]
    pub cases: Vec<Pattern>,
    /// Let these cases fail with only a warning
    #[arg(long, value_name = "PATTERN", num_args = 1.., value_delimiter = ',', value_parser = pattern)]
    pub known_failures: Vec<Pattern>,
    /// How long the subject may be silent before it counts as hung
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = values::seconds)]
    pub timeout: Nanos,

    /// The gateway's URL, with or without /v1
    #[arg(long, value_name = "URL", requires = "upstream_port", help_heading = "Gateway")]
    pub base_url: Option<String>,
    /// The model that the gateway forwards to the upstream
    #[arg(long, value_name = "NAME", default_value = crate::mock::MODEL, help_heading = "Gateway")]
    pub model: String,
    /// The key to send [default: $OPENAI_API_KEY, or $ANTHROPIC_API_KEY for that backend]
    #[arg(long, value_name = "KEY", allow_hyphen_values = true, help_heading = "Gateway")]
    pub api_key: Option<String>,
    /// Headers for every request
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., help_heading = "Gateway")]
    pub header: Vec<String>,
    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Gateway")]
    pub ca_cert: Option<PathBuf>,
    /// Do not check the gateway's certificate
    #[arg(long, help_heading = "Gateway")]
    pub insecure: bool,

    /// After the cases, play random streams for this long, and shrink and save those that fail
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, help_heading = "Fuzzing")]
    pub fuzz: Option<Nanos>,
    /// Decides the random streams
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Fuzzing")]
    pub seed: u64,
    /// The folder for the streams that fail
    #[arg(long, value_name = "DIR", default_value = ".", help_heading = "Fuzzing")]
    pub result_dir: PathBuf,
    /// Play only this saved stream
    #[arg(long, value_name = "FILE", conflicts_with_all = ["cases", "known_failures", "fuzz"], help_heading = "Fuzzing")]
    pub replay: Option<PathBuf>,

    /// Write the results as JSON
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub json: Option<PathBuf>,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub junit: Option<PathBuf>,
    /// Write a page, which needs no network
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub html: Option<PathBuf>,

    #[command(flatten)]
    pub upstream: UpstreamSettings,
}

/// Chooses cases by their id or their family. It may hold `*` and `?`.
#[derive(Clone)]
pub struct Pattern(GlobMatcher);

impl Pattern {
    pub fn matches(&self, id: &str) -> bool {
        self.0.is_match(id) || id.split_once('/').is_some_and(|(family, _)| self.0.is_match(family))
    }

    pub fn text(&self) -> &str {
        self.0.glob().glob()
    }
}

fn pattern(text: &str) -> Parsed<Pattern> {
    let glob = Glob::new(text.trim()).map_err(|error| error.kind().to_string())?;
    Ok(Pattern(glob.compile_matcher()))
}
