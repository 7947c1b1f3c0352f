//! The settings of `tokenwire predict`.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use crate::record::Nanos;
use crate::record::values::{self, Parsed, number_in, write};

/// A prediction's own settings. Its loads and lengths are given to the flags of a run, as lists.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Prediction")]
pub struct PredictSettings {
    /// With --goodput, say how many replicas serve this many requests per second
    #[arg(long, value_name = "RATE", value_parser = rate)]
    pub target_rate: Option<f64>,
    /// Measure the recommended point, and show it beside its prediction
    #[arg(long)]
    pub verify: bool,
    /// The most time that probing the server may take
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = values::seconds)]
    #[serde(serialize_with = "write::seconds")]
    pub probe_time: Nanos,
    /// The files to fit. They are arguments of the command, so a config file has no key for them.
    #[arg(skip)]
    #[serde(skip)]
    pub files: Vec<PathBuf>,
}

fn rate(text: &str) -> Parsed<f64> {
    number_in(text, 1e-6..=1e12, "a number of requests per second")
}
