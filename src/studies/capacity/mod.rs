//! The highest load at which a share of the requests meets its limits.
//!
//! Scouts double the load until one fails. Only full-length trials then set the bracket, which is
//! halved until it is narrow. Random arrivals miss in rare bursts that only long trials see, so for
//! those a rough bracket comes first, to make the long ones few.

mod report;
mod settings;
mod trial_size;

pub use self::report::{findings, later_trials, trial_progress};
pub use self::settings::{CapacitySettings, Search};
use self::trial_size::{Lone, Sizing};
use super::{Point, Runner};
use crate::analysis::Measured;
use crate::analysis::judge::{Judge, Ruling, Thresholds};
use crate::metrics::{Figure, GoodputLimits, Metric, Statistic, Total};
use crate::record::Nanos;
use crate::run::config::Config;

/// The ratio of a bracket's ends at which a search is over: with even, random and rough trials.
const NARROW: f64 = 1.025;
const NARROW_AT_RANDOM: f64 = 1.05;
const ROUGH: f64 = 1.1;
const PROBES: u64 = 3;
const FIRST_CONCURRENCY: f64 = 2.0;
const SHOWN_SCOUTS: u32 = 5;
const SCOUT_ALLOWANCE: f64 = 0.1;
const SCOUT_GROWTH: f64 = 0.2;
/// Below this many requests in flight, on average, no rate is tried.
const LEAST_OCCUPANCY: f64 = 0.1;
const MOST_RATE: f64 = 200_000.0;
const MOST_CONCURRENCY: f64 = 16_384.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Goal {
    pub search: Search,
    /// In a mix, the loosest of its classes'.
    pub limits: GoodputLimits,
    /// The share of requests that must meet them.
    pub attainment: f64,
    /// The user's choice of a first load, and of each trial's size.
    pub start: Option<f64>,
    pub requests: Option<u64>,
    pub duration: Option<Nanos>,
    /// No concurrency can be lower than this.
    pub servers: usize,
    pub has_random_arrivals: bool,
    /// Samples may be conversations or other sessions.
    pub has_sessions: bool,
    /// In a mix, the share of the samples that its rarest class has.
    pub rarest_share: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// One request at a time.
    Probe,
    Scout,
    Rough,
    Full,
}

pub struct Trial {
    pub stage: Stage,
    pub load: f64,
    pub share_met: Option<f64>,
    pub ruling: Ruling,
    pub measured: Measured,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Bracket {
    /// The highest load that met the goal; zero until one has.
    pub low: f64,
    /// The lowest load that the server is known to miss it at.
    pub high: Option<f64>,
}

#[derive(Default)]
pub struct Capacity {
    pub goal: Goal,
    pub trials: Vec<Trial>,
    /// What all trials share.
    base: Config,
    /// Known once the probe has run.
    lone: Option<Lone>,
}

impl Capacity {
    pub fn new(goal: Goal, base: Config) -> Self {
        Self { goal, base, ..Self::default() }
    }

    /// `show` gets each trial as it ends.
    pub fn run<R: Runner>(
        &mut self,
        runner: &mut R,
        show: impl Fn(&Trial),
    ) -> Result<(), R::Error> {
        let mut attempt = |capacity: &mut Self, stage, load| {
            let trial = capacity.try_load(stage, load, runner)?;
            show(&trial);
            let ruling = trial.ruling;
            capacity.trials.push(trial);
            Ok(ruling)
        };
        if matches!(attempt(self, Stage::Probe, 1.0)?, Ruling::Missed | Ruling::Unknown) {
            return Ok(());
        }
        let (least, most) = self.loads();
        let usual = if self.goal.search == Search::Rate {
            least / LEAST_OCCUPANCY
        } else {
            FIRST_CONCURRENCY
        };
        let mut load = self.rounded(self.goal.start.unwrap_or(usual).min(most));
        while load * 2.0 <= most && attempt(self, Stage::Scout, load)? == Ruling::Met {
            load = self.rounded(load * 2.0);
        }
        let (mut step, sizing) = (2.0, self.sizing());
        if sizing.full(load / 2.0) > sizing.rough(load / 2.0) * 3 / 2 {
            self.bisect(Stage::Rough, load, step, ROUGH, &mut attempt)?;
            let rough = self.bracket_of(Stage::Rough);
            (load, step) =
                (if rough.low > 0.0 { rough.low } else { rough.high.unwrap_or(load) }, ROUGH);
        }
        let narrow = if self.goal.has_random_arrivals { NARROW_AT_RANDOM } else { NARROW };
        self.bisect(Stage::Full, load, step, narrow, &mut attempt)
    }

    /// The probe, and the first scouts if their loads do not depend on it. It may lengthen them.
    pub fn opening(&self) -> Vec<Point> {
        let search = self.goal.search;
        let point = |name, stage, load| {
            let (setting, opening, count) = self.size_of(stage, load);
            self.point(Some(name), setting, opening + count)
        };
        let probe = point("probe".to_owned(), Stage::Probe, 1.0);
        let first =
            self.goal.start.or((search == Search::Concurrency).then_some(FIRST_CONCURRENCY));
        let loads = std::iter::successors(first.map(|it| self.rounded(it)), |load| {
            Some(self.rounded(load * 2.0))
        });
        let scouts = loads
            .take_while(|load| load * 2.0 <= self.loads().1)
            .zip(1..=SHOWN_SCOUTS)
            .map(|(load, nth)| point(format!("scout-{nth}"), Stage::Scout, load));
        [probe].into_iter().chain(scouts).collect()
    }

    pub fn bracket(&self) -> Bracket {
        self.bracket_of(Stage::Full)
    }

    /// The trial that set the bracket's low end.
    pub fn best(&self) -> Option<&Trial> {
        self.trials.iter().rfind(|trial| trial.stage == Stage::Full && trial.ruling == Ruling::Met)
    }

    fn bracket_of(&self, stage: Stage) -> Bracket {
        let loads = |rulings: &'static [Ruling]| {
            self.trials
                .iter()
                .filter(move |trial| trial.stage == stage && rulings.contains(&trial.ruling))
                .map(|trial| trial.load)
        };
        Bracket {
            low: loads(&[Ruling::Met]).fold(0.0, f64::max),
            high: loads(&[Ruling::Missed, Ruling::FallsBehind]).reduce(f64::min),
        }
    }

    /// Moves from `load` in growing steps until it has both ends, and then halves the bracket.
    fn bisect<E>(
        &mut self,
        stage: Stage,
        mut load: f64,
        mut step: f64,
        narrow: f64,
        attempt: &mut impl FnMut(&mut Self, Stage, f64) -> Result<Ruling, E>,
    ) -> Result<(), E> {
        let ((least, most), mut floor, mut ceiling) = (self.loads(), 0.0, f64::INFINITY);
        for nth in 0_u32.. {
            let ruling = match attempt(self, stage, load)? {
                Ruling::ClientLate => attempt(self, stage, load)?,
                ruling => ruling,
            };
            *if ruling == Ruling::Met { &mut floor } else { &mut ceiling } = load;
            step = if nth < 2 { step } else { (step * step).min(2.0) };
            load = self.rounded(match (floor > 0.0, ceiling.is_finite()) {
                (true, true) => (floor * ceiling).sqrt(),
                (true, false) => load * step,
                (false, _) => load / step,
            });
            let is_inside =
                floor < load && load < ceiling && load <= most && (floor > 0.0 || load >= least);
            if ceiling <= floor * narrow || !is_inside {
                break;
            }
        }
        Ok(())
    }

    fn sizing(&self) -> Sizing {
        let Lone { lifetime, turns } = self.lone.unwrap_or_default();
        Sizing {
            goal: self.goal,
            lifetime: lifetime.max(Nanos::from_millis(1)),
            turns: turns.max(1.0),
        }
    }

    /// The least and the most that are tried.
    fn loads(&self) -> (f64, f64) {
        match self.goal.search {
            Search::Rate => (LEAST_OCCUPANCY / self.sizing().lifetime.as_secs_f64(), MOST_RATE),
            Search::Concurrency => (1.0, MOST_CONCURRENCY),
        }
    }

    fn rounded(&self, load: f64) -> f64 {
        match self.goal.search {
            Search::Rate => format!("{load:.3e}").parse().unwrap_or(load),
            Search::Concurrency => load.round().max(self.goal.servers.max(1) as f64),
        }
    }

    fn point(&self, name: Option<String>, (kind, load): (Search, f64), count: u64) -> Point {
        let mut spec = self.base.clone();
        spec.load.num_prompts = Some(count.min(u32::MAX.into()).cast_signed());
        match kind {
            Search::Rate => spec.load.request_rate = Some(load),
            Search::Concurrency => {
                (spec.load.max_concurrency, spec.load.burstiness) = (Some(load as usize), None);
            }
        }
        spec.client.idle_timeout.get_or_insert(self.sizing().silence(self.lone.is_some()));
        Point { name, spec }
    }

    /// A trial's setting, the requests that open it, and those that are judged.
    fn size_of(&self, stage: Stage, load: f64) -> ((Search, f64), u64, u64) {
        let (sizing, servers) = (self.sizing(), self.goal.servers.max(1) as u64);
        let count = match stage {
            Stage::Probe => return ((Search::Concurrency, servers as f64), 0, PROBES * servers),
            Stage::Scout => sizing.scout(load),
            Stage::Rough => sizing.rough(load),
            Stage::Full => sizing.full(load),
        };
        let opening = if self.goal.search == Search::Concurrency { load as u64 } else { 0 };
        ((self.goal.search, load), opening, count)
    }

    fn try_load<R: Runner>(
        &mut self,
        stage: Stage,
        load: f64,
        runner: &mut R,
    ) -> Result<Trial, R::Error> {
        let (sizing, servers) = (self.sizing(), self.goal.servers.max(1) as u64);
        let one_by_one = (Search::Concurrency, servers as f64);
        // The server may still be working on requests that were cut.
        if self.trials.last().is_some_and(|last| last.measured.result.counts().interrupted > 0) {
            runner.measure(&self.point(None, one_by_one, servers), &mut ())?;
        }
        let (setting, opening, count) = self.size_of(stage, load);
        let allowance = 1.0 - self.goal.attainment;
        let thresholds = match stage {
            Stage::Probe => {
                Thresholds { allowance: 1.0 - 1.0 / PROBES as f64, most_growth: SCOUT_GROWTH }
            }
            Stage::Scout => {
                Thresholds { allowance: allowance.max(SCOUT_ALLOWANCE), most_growth: SCOUT_GROWTH }
            }
            Stage::Rough | Stage::Full => Thresholds { allowance, ..Thresholds::USUAL },
        };
        let mut point =
            self.point(Some(format!("trial-{}", self.trials.len() + 1)), setting, opening + count);
        // The probe is to show how long a whole reply takes.
        let load_spec = &mut point.spec.load;
        if stage == Stage::Probe {
            (load_spec.cancel_share, load_spec.cancel_after_ms) = (None, None);
        }
        let mut judge = Judge::new(self.goal.limits, thresholds, opening);
        let mut measured = runner.measure(&point, &mut judge)?;
        let (assessment, evidence) = judge.conclude(&measured.result);
        measured.evidence = (stage == Stage::Full).then(|| evidence.trimmed());
        let figure = |figure| measured.result.figure(figure).unwrap_or_default();
        self.lone.get_or_insert(match self.goal.has_sessions {
            false => {
                let millis = figure(Figure::Of(Metric::E2el, Statistic::Median));
                Lone { lifetime: Nanos::from_secs_f64(millis / 1e3), turns: 1.0 }
            }
            true => Lone {
                lifetime: Nanos::from_secs_f64(figure(Figure::Total(Total::Duration))) / PROBES,
                turns: figure(Figure::Total(Total::Completed)) / count as f64,
            },
        });
        let is_short = |rows: u64| rows < opening + count.min(sizing.scout(load));
        let ran_out = stage != Stage::Probe && measured.result.facts.requests.is_some_and(is_short);
        let ruling = match assessment.ruling(thresholds) {
            Ruling::Missed => Ruling::Missed,
            _ if ran_out => Ruling::TooFewRows,
            ruling => ruling,
        };
        Ok(Trial { stage, load, share_met: assessment.share_met(), ruling, measured })
    }
}
