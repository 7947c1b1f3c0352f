//! The settings of `tokenwire rounds`.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use crate::record::values::{self, write};

/// The number and size of the rounds, and where the score is kept.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Rounds")]
pub struct RoundsSettings {
    /// How many rounds to measure, after one warm-up request
    #[arg(long, value_name = "N", default_value = "3", value_parser = values::count)]
    pub rounds: u64,
    /// How many requests each round sends at once
    #[arg(long, value_name = "K", default_value = "10", value_parser = values::count)]
    pub concurrent: u64,
    /// Store the best round's tokens per second; if the file holds a score, print that and measure
    /// nothing
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "write::path")]
    pub score_file: Option<PathBuf>,
}
