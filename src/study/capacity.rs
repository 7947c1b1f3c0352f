//! The highest load at which a share of the requests meets its limits.
//!
//! Short scouts double the load until one fails. Only full-length trials then set the bracket, which
//! is halved until it is narrow.

use super::judge::Judge;
pub use super::judge::Ruling;
use super::{Measured, Point, Runner};
use crate::metrics::{Figure, GoodputLimits, Metric, Statistic};
use crate::units::Nanos;

/// The search ends when the bracket's ends are within this ratio.
const NARROW: f64 = 1.025;
const PROBES: u64 = 3;
const SCOUT_ALLOWANCE: f64 = 0.1;
/// A server that is slower than the schedule by more than this share falls behind.
const SLIP: f64 = 0.02;
const SCOUT_SLIP: f64 = 0.2;
/// An overload of 2% needs this many wait limits to build up a queue of one.
const WAIT_LIMITS_PER_TRIAL: f64 = 50.0;
const TRIAL_SECONDS: (f64, f64) = (5.0, 30.0);
const SCOUT_SECONDS: (f64, f64) = (1.0, 3.0);
const LIFETIMES_PER_TRIAL: f64 = 10.0;
/// Below this many requests in flight, on average, no rate is tried.
const LEAST_OCCUPANCY: f64 = 0.1;
const MOST_RATE: f64 = 200_000.0;
const MOST_CONCURRENCY: f64 = 16_384.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Search {
    #[default]
    Rate,
    Concurrency,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Goal {
    pub search: Search,
    pub limits: GoodputLimits,
    /// The share of requests that must meet them.
    pub attainment: f64,
    /// The user's choice of a first load, and of each trial's size.
    pub start: Option<f64>,
    pub requests: Option<u64>,
    pub duration: Option<Nanos>,
    /// No concurrency can be lower than this.
    pub servers: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// One request at a time.
    Probe,
    Scout,
    Full,
}

pub struct Trial {
    pub stage: Stage,
    pub load: f64,
    pub share_met: Option<f64>,
    pub ruling: Ruling,
    pub measured: Measured,
}

#[derive(Default)]
pub struct Capacity {
    pub goal: Goal,
    pub trials: Vec<Trial>,
    /// The highest load that met the goal; zero until one has.
    pub low: f64,
    /// The lowest load that the server is known to miss it at.
    pub high: Option<f64>,
    /// How long a lone request takes, in seconds.
    lifetime: f64,
    /// The server may still be working on requests that were cut.
    needs_settling: bool,
}

impl Capacity {
    pub fn new(goal: Goal) -> Self {
        Self { goal, ..Self::default() }
    }

    pub fn run<R: Runner>(&mut self, runner: &mut R) -> Result<(), R::Error> {
        if self.try_load(Stage::Probe, 1.0, runner)? == Ruling::Missed {
            return Ok(());
        }
        let (least, most) = match self.goal.search {
            Search::Rate => ((LEAST_OCCUPANCY / self.lifetime).min(MOST_RATE), MOST_RATE),
            Search::Concurrency => (1.0, MOST_CONCURRENCY),
        };
        let usual = if self.goal.search == Search::Rate { self.lifetime.recip() } else { 2.0 };
        let mut load = self.rounded(self.goal.start.unwrap_or(usual).min(most));
        while load * 2.0 <= most && self.try_load(Stage::Scout, load, runner)? == Ruling::Met {
            load = self.rounded(load * 2.0);
        }
        let mut ceiling = None;
        loop {
            let mut ruling = self.try_load(Stage::Full, load, runner)?;
            if ruling == Ruling::ClientLate {
                ruling = self.try_load(Stage::Full, load, runner)?;
            }
            match ruling {
                Ruling::Met => self.low = load,
                Ruling::ClientLate => ceiling = Some(load),
                Ruling::Missed | Ruling::FallsBehind => {
                    (ceiling, self.high) = (Some(load), Some(load))
                }
            }
            load = self.rounded(match ceiling {
                None => load * 2.0,
                Some(_) if self.low == 0.0 => load / 2.0,
                Some(ceiling) if ceiling <= self.low * NARROW => return Ok(()),
                Some(ceiling) => (self.low * ceiling).sqrt(),
            });
            if load <= self.low
                || ceiling.is_some_and(|ceiling| load >= ceiling)
                || load > most
                || (self.low == 0.0 && load < least)
            {
                return Ok(());
            }
        }
    }

    /// The trial that set `low`.
    pub fn best(&self) -> Option<&Trial> {
        self.trials.iter().rfind(|trial| trial.stage == Stage::Full && trial.ruling == Ruling::Met)
    }

    fn rounded(&self, load: f64) -> f64 {
        match self.goal.search {
            Search::Rate => format!("{load:.3e}").parse().unwrap_or(load),
            Search::Concurrency => load.round().max(self.goal.servers.max(1) as f64),
        }
    }

    fn try_load<R: Runner>(
        &mut self,
        stage: Stage,
        load: f64,
        runner: &mut R,
    ) -> Result<Ruling, R::Error> {
        let servers = self.goal.servers.max(1) as u64;
        let one_by_one = |name, count: u64| {
            Point::new(
                name,
                &[
                    ("max-concurrency", servers.to_string()),
                    ("num-prompts", (count * servers).to_string()),
                    ("burstiness", "1".to_owned()),
                ],
            )
        };
        if self.needs_settling {
            runner.measure(&one_by_one(None, 1), &mut ())?;
        }
        let name = Some(format!("trial-{}", self.trials.len() + 1));
        let (flag, opening) = match self.goal.search {
            Search::Rate => ("request-rate", 0),
            Search::Concurrency => ("max-concurrency", load as u64),
        };
        let point = |count: u64| {
            Point::new(
                name.clone(),
                &[(flag, load.to_string()), ("num-prompts", (opening + count).to_string())],
            )
        };
        let (point, allowance, opening) = match stage {
            Stage::Probe => (one_by_one(name.clone(), PROBES), 1.0 - 1.0 / PROBES as f64, 0),
            Stage::Scout => (
                point(self.scout_size(load)),
                SCOUT_ALLOWANCE.max(1.0 - self.goal.attainment),
                opening,
            ),
            Stage::Full => (point(self.full_size(load)), 1.0 - self.goal.attainment, opening),
        };
        let mut judge = Judge::new(self.goal.limits, allowance, opening);
        let measured = runner.measure(&point, &mut judge)?;
        if stage == Stage::Probe {
            let millis = measured.result.figure(Figure::Of(Metric::E2el, Statistic::Median));
            self.lifetime = millis.unwrap_or_default().max(1.0) / 1e3;
        }
        self.needs_settling = measured.result.own("interrupted").as_u64() > Some(0);
        let ruling = judge.ruling(if stage == Stage::Full { SLIP } else { SCOUT_SLIP });
        self.trials.push(Trial { stage, load, share_met: judge.share_met(), ruling, measured });
        Ok(ruling)
    }

    fn scout_size(&self, load: f64) -> u64 {
        let seconds = (3.0 * self.wait_limit()).clamp(SCOUT_SECONDS.0, SCOUT_SECONDS.1);
        match self.goal.search {
            Search::Rate => (load * seconds.max(3.0 * self.lifetime)).max(10.0) as u64,
            Search::Concurrency => (load * 2.0).max(10.0) as u64,
        }
    }

    fn full_size(&self, load: f64) -> u64 {
        let rate = if self.goal.search == Search::Rate { load } else { load / self.lifetime };
        let seconds = match self.goal.search {
            Search::Rate => {
                (WAIT_LIMITS_PER_TRIAL * self.wait_limit()).clamp(TRIAL_SECONDS.0, TRIAL_SECONDS.1)
            }
            Search::Concurrency => 0.0,
        };
        let enough_to_miss_one = (1.0 - self.goal.attainment).recip().round().clamp(20.0, 10_000.0);
        let usual = (rate * seconds.max(LIFETIMES_PER_TRIAL * self.lifetime))
            .max(if self.goal.attainment < 1.0 { enough_to_miss_one } else { 100.0 });
        let timed = self.goal.duration.map(|span| (rate * span.as_secs_f64()).ceil() as u64);
        self.goal
            .requests
            .into_iter()
            .chain(timed)
            .min()
            .unwrap_or(usual as u64)
            .clamp(1, u64::from(u32::MAX) / 2)
    }

    fn wait_limit(&self) -> f64 {
        self.goal.limits.tightest_wait().unwrap_or_default().as_secs_f64()
    }
}
