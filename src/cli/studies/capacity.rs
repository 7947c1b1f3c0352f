//! `tokenwire capacity`.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::points::{Given, Points};
use crate::cli::planning::UsageError;
use crate::cli::terminal::tell;
use crate::cli::{Error, values};
use crate::model::Nanos;
use crate::study::capacity::{Capacity, Goal, Search};
use crate::study::findings;

#[derive(Args)]
#[command(next_help_heading = "Capacity")]
pub struct CapacityFlags {
    /// What to raise. --request-rate or --max-concurrency then says where to start
    #[arg(long, value_name = "LOAD", default_value = "rate", value_parser = PossibleValuesParser::new(["rate", "concurrency"]).map(|name| if name == "rate" { Search::Rate } else { Search::Concurrency }))]
    search: Search,
    /// The share of requests that must meet the --goodput limits
    #[arg(long, value_name = "SHARE", default_value = "99%", value_parser = values::attainment)]
    attainment: f64,
}

impl CapacityFlags {
    pub fn run(&self, given: &Given) -> Result<(), Error> {
        let mut words = given.run.clone();
        super::refuse(
            &words,
            &["ramp-up-strategy", "multi-turn-concurrency"],
            "capacity",
            "It sets the load itself",
        )?;
        super::refuse(&words, &["assert"], "capacity", "Give the limits to --goodput")?;
        super::refuse_own_count(&words, "capacity")?;
        if self.search == Search::Concurrency {
            super::refuse(&words, &["request-rate"], "--search concurrency", "Remove either")?;
        }
        let mut number = |flag| {
            words
                .take(flag)
                .and_then(|value| value.to_str()?.trim().parse::<f64>().ok())
                .filter(|value| value.is_finite() && *value > 0.0)
        };
        let start = number(self.search.flag());
        let (requests, duration) = (number("num-prompts"), number("duration"));
        let mut sample = words.clone();
        sample.set(self.search.flag(), "256");
        let sample = sample.plan()?;
        let limits = sample.selection.goodput.ok_or(UsageError::NoLimits)?;
        let mut points = Points::open(given, words, true)?;
        let mut capacity = Capacity::new(Goal {
            search: self.search,
            limits,
            attainment: self.attainment,
            start,
            requests: requests.map(|count| count as u64),
            duration: duration.map(Nanos::from_secs_f64),
            has_random_arrivals: self.search == Search::Rate && sample.load.burstiness.is_finite(),
            has_idle_timeout: given.run.has("idle-timeout"),
            servers: sample.targets.len(),
        });
        let ended = capacity.run(&mut points, |trial| tell(findings::trial_ruling(trial)));
        points.finish(findings::capacity(&capacity), ended)
    }
}
