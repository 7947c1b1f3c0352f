//! The settings of `tokenwire capacity`.

use clap::Args;
use serde::Serialize;
use strum::{EnumString, VariantNames};

use crate::record::values;

/// A capacity search's own settings. Its limits are those of `--goodput`.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Capacity")]
pub struct CapacitySettings {
    /// What to raise. --request-rate or --max-concurrency then says where to start
    #[arg(long, value_name = "LOAD", default_value = "rate")]
    #[arg(value_parser = values::choice::<Search>())]
    pub search: Search,
    /// The share of requests that must meet the --goodput limits
    #[arg(long, value_name = "SHARE", default_value = "99%", value_parser = values::attainment)]
    pub attainment: f64,
}

/// The kind of load that a search raises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, VariantNames, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Search {
    #[default]
    Rate,
    Concurrency,
}
