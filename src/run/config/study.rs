//! The settings of the studies.

use std::path::PathBuf;

use strum::{Display, EnumString, VariantNames};

use super::table::settings;
use crate::record::values;

#[derive(Clone, Default)]
pub struct Study {
    /// In the order given. The spec itself holds the first value of each.
    pub axes: Vec<Axis>,
    pub sweep: SweepSpec,
    pub capacity: CapacitySpec,
    pub rounds: RoundsSpec,
}

/// The name of a setting that a sweep varies, and its values.
pub type Axis = (String, Vec<String>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Search {
    #[default]
    Rate,
    Concurrency,
}

settings! {
    SweepSpec in study.sweep, "Sweep" {
        /// Take the first value of each list, then the second, in place of every combination
        paired: bool;
        /// Run each point this often, for confidence intervals [default: 1]
        repeat: Option<u64> = "N" values::count;
        /// Begin anew, although the same sweep was interrupted
        restart: bool;
    }

    CapacitySpec in study.capacity, "Capacity" {
        /// What to raise. --request-rate or --max-concurrency then says where to start [default: rate]
        search: Option<Search> = "LOAD" values::choice, choices(Search::VARIANTS);
        /// The share of requests that must meet the --goodput limits [default: 99%]
        attainment: Option<f64> = "SHARE" values::attainment;
    }

    RoundsSpec in study.rounds, "Rounds" {
        /// How many rounds to measure, after one warm-up request [default: 3]
        rounds: Option<u64> = "N" values::count;
        /// How many requests each round sends at once [default: 10]
        concurrent: Option<u64> = "K" values::count;
        /// Store the best round's tokens per second; if the file holds a score, print that and measure nothing
        score_file: Option<PathBuf> = "FILE" values::plain;
    }
}
