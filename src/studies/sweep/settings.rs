//! The settings of `tokenwire sweep`.

use clap::Args;
use serde::Serialize;

use crate::record::values;

/// A sweep's own settings. Its lists are given to the flags of a run.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Sweep")]
pub struct SweepSettings {
    /// Pair the lists' values by position, in place of running every combination
    #[arg(long)]
    pub paired: bool,
    /// Run each point this often, for confidence intervals
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count)]
    pub repeat: u64,
    /// Start from the first point, even if the same sweep was interrupted before
    #[arg(long)]
    pub restart: bool,
}

/// The name of a setting that a sweep varies, and its values.
pub type Axis = (String, Vec<String>);
