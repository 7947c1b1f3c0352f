//! The highest load at which a share of the requests meets its limits.
//!
//! Short trials, called scouts, double the load until one misses the limits. Full-length trials then
//! bisect the bracket between a load that met them and one that missed. Under random arrivals, misses
//! come in rare bursts that only long trials see. Medium trials then find a rough bracket first, so
//! that few long ones are needed.

mod misses;
mod plots;
mod report;
mod settings;
mod trial_size;

pub use self::report::{findings, later_trials, trial_progress};
pub use self::settings::{CapacitySettings, Search};
use self::trial_size::TrialSizes;
use super::{Point, Runner, StudyError};
use crate::analysis::MeasuredRun;
use crate::analysis::judge::{Assessment, Judge, Ruling, Thresholds};
use crate::metrics::{Figure, GoodputLimits, Metric, Statistic, Total};
use crate::record::Nanos;
use crate::run::config::Config;
use crate::run::plan::Plan;

/// A search is over once the bracket's high end is within this factor of its low end.
const NARROW: f64 = 1.025;
/// Random arrivals make trials noisier, so their bracket may stay wider.
const NARROW_AT_RANDOM: f64 = 1.05;
const ROUGH: f64 = 1.1;
/// The number of requests that the probe sends to each server.
const PROBES: u64 = 3;
const FIRST_CONCURRENCY: f64 = 2.0;
/// How many scouts `--dry-run` lists.
const SHOWN_SCOUTS: u32 = 5;
/// Scouts are short and so noisy. They get these looser [`Thresholds`].
const SCOUT_ALLOWANCE: f64 = 0.1;
const SCOUT_GROWTH: f64 = 0.2;
/// Below this many requests in flight, on average, no rate is tried.
const LEAST_OCCUPANCY: f64 = 0.1;
const MOST_RATE: f64 = 200_000.0;
const MOST_CONCURRENCY: f64 = 16_384.0;

/// What a search looks for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Goal {
    pub search: Search,
    /// The goodput limits. In a mix, these are the loosest limits of any class.
    pub limits: GoodputLimits,
    /// The share of requests that must meet the limits.
    pub attainment: f64,
    /// The user's choice of a first load, and of each trial's size.
    pub start: Option<f64>,
    pub requests: Option<u64>,
    pub duration: Option<Nanos>,
    /// The number of servers, which is also the lowest possible concurrency.
    pub servers: usize,
    pub has_random_arrivals: bool,
    /// Samples may be conversations or other sessions.
    pub has_sessions: bool,
    /// In a mix, the share of the samples that its rarest class has.
    pub rarest_share: Option<f64>,
}

impl Goal {
    /// `config` is what the user gave, and `sample` is the plan of any trial.
    pub fn new(
        settings: &CapacitySettings,
        config: &Config,
        sample: &Plan,
    ) -> Result<Self, StudyError> {
        let (search, load) = (settings.search, &config.load);
        let weights = || sample.classes.iter().map(|class| class.weight);
        let of_classes = sample.classes.iter().filter_map(|class| class.plan.selection.goodput);
        let limits = of_classes.reduce(GoodputLimits::loosest).or(sample.selection.goodput);
        Ok(Self {
            search,
            limits: limits.ok_or(StudyError::NoLimits)?,
            attainment: settings.attainment,
            start: match search {
                Search::Rate => load.request_rate.filter(|rate| rate.is_finite()),
                Search::Concurrency => load.max_concurrency.map(|count| count as f64),
            },
            requests: load.num_prompts.filter(|count| *count > 0).map(i64::cast_unsigned),
            duration: load.duration.filter(|span| *span < Nanos::MAX),
            has_random_arrivals: search == Search::Rate && sample.load.burstiness.is_finite(),
            rarest_share: weights().reduce(f64::min).map(|least| least / weights().sum::<f64>()),
            has_sessions: sample.is_multi_turn,
            servers: sample.targets.len(),
        })
    }
}

/// The kinds of trial, in the order in which a search makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// One request at a time, to learn how long a request takes on an idle server.
    Probe,
    Scout,
    Rough,
    Full,
}

pub struct Trial {
    pub stage: Stage,
    pub load: f64,
    pub assessment: Assessment,
    pub ruling: Ruling,
    pub measured: MeasuredRun,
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
    /// The sizes that follow from the probe, once it has run.
    probed: Option<TrialSizes>,
}

impl Capacity {
    pub fn new(goal: Goal, base: Config) -> Self {
        Self { goal, base, ..Self::default() }
    }

    /// `show` gets each trial as it ends.
    pub fn run(
        &mut self,
        runner: &mut dyn Runner,
        show: impl Fn(&Trial),
    ) -> Result<(), StudyError> {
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
        let usual = match self.goal.search {
            Search::Rate => least / LEAST_OCCUPANCY,
            Search::Concurrency => FIRST_CONCURRENCY,
        };
        let mut load = self.rounded(self.goal.start.unwrap_or(usual).min(most));
        while load * 2.0 <= most && attempt(self, Stage::Scout, load)? == Ruling::Met {
            load = self.rounded(load * 2.0);
        }
        let (mut step, sizes) = (2.0, self.sizes());
        if sizes.full(load / 2.0) > sizes.rough(load / 2.0) * 3 / 2 {
            self.bisect(Stage::Rough, load, step, ROUGH, &mut attempt)?;
            let rough = self.bracket_of(Stage::Rough);
            (load, step) =
                (if rough.low > 0.0 { rough.low } else { rough.high.unwrap_or(load) }, ROUGH);
        }
        let narrow = if self.goal.has_random_arrivals { NARROW_AT_RANDOM } else { NARROW };
        self.bisect(Stage::Full, load, step, narrow, &mut attempt)
    }

    /// The trials that can be known in advance: the probe, and the first scouts unless their loads depend
    /// on the probe. The real scouts may be longer.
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

    fn is_best(&self, trial: &Trial) -> bool {
        self.best().is_some_and(|best| std::ptr::eq(best, trial))
    }

    fn bracket_of(&self, stage: Stage) -> Bracket {
        let loads = |rulings: &'static [Ruling]| {
            let of_stage = self.trials.iter().filter(move |trial| trial.stage == stage);
            of_stage.filter(move |trial| rulings.contains(&trial.ruling)).map(|trial| trial.load)
        };
        Bracket {
            low: loads(&[Ruling::Met]).fold(0.0, f64::max),
            high: loads(&[Ruling::Missed, Ruling::FallsBehind]).reduce(f64::min),
        }
    }

    /// Moves from `load` in growing steps until it has both ends, and then halves the bracket.
    fn bisect(
        &mut self,
        stage: Stage,
        mut load: f64,
        mut step: f64,
        narrow: f64,
        attempt: &mut impl FnMut(&mut Self, Stage, f64) -> Result<Ruling, StudyError>,
    ) -> Result<(), StudyError> {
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

    fn sizes(&self) -> TrialSizes {
        self.probed.unwrap_or(TrialSizes::new(self.goal, Nanos::ZERO, 1.0))
    }

    /// The lowest and the highest load that may be tried.
    fn loads(&self) -> (f64, f64) {
        match self.goal.search {
            Search::Rate => (LEAST_OCCUPANCY / self.sizes().lifetime.as_secs_f64(), MOST_RATE),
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
        let mut config = self.base.clone();
        config.load.num_prompts = Some(count.min(u32::MAX.into()).cast_signed());
        match kind {
            Search::Rate => config.load.request_rate = Some(load),
            Search::Concurrency => {
                (config.load.max_concurrency, config.load.burstiness) = (Some(load as usize), None);
            }
        }
        let idle_timeout = self.sizes().idle_timeout(self.probed.is_some());
        config.client.idle_timeout.get_or_insert(idle_timeout);
        Point { name, config }
    }

    /// A trial's load, the number of requests that only open it, and the number that are judged.
    fn size_of(&self, stage: Stage, load: f64) -> ((Search, f64), u64, u64) {
        let (sizes, servers) = (self.sizes(), self.goal.servers.max(1) as u64);
        let count = match stage {
            Stage::Probe => return ((Search::Concurrency, servers as f64), 0, PROBES * servers),
            Stage::Scout => sizes.scout(load),
            Stage::Rough => sizes.rough(load),
            Stage::Full => sizes.full(load),
        };
        let opening = if self.goal.search == Search::Concurrency { load as u64 } else { 0 };
        ((self.goal.search, load), opening, count)
    }

    fn try_load(
        &mut self,
        stage: Stage,
        load: f64,
        runner: &mut dyn Runner,
    ) -> Result<Trial, StudyError> {
        let (sizes, servers) = (self.sizes(), self.goal.servers.max(1) as u64);
        let one_by_one = (Search::Concurrency, servers as f64);
        // The server may still be working on requests that were cut.
        if self.trials.last().is_some_and(|last| last.measured.result.counts().interrupted > 0) {
            runner.measure(&self.point(None, one_by_one, servers), &mut ())?;
        }
        let (setting, opening, count) = self.size_of(stage, load);
        let allowance = 1.0 - self.goal.attainment;
        let loose = |allowance| Thresholds { allowance, most_growth: SCOUT_GROWTH };
        let thresholds = match stage {
            Stage::Probe => loose(1.0 - 1.0 / PROBES as f64),
            Stage::Scout => loose(allowance.max(SCOUT_ALLOWANCE)),
            Stage::Rough | Stage::Full => Thresholds { allowance, ..Thresholds::USUAL },
        };
        let mut point =
            self.point(Some(format!("trial-{}", self.trials.len() + 1)), setting, opening + count);
        // The probe must show how long a whole reply takes, so it cancels nothing.
        if stage == Stage::Probe {
            (point.config.load.cancel_share, point.config.load.cancel_after_ms) = (None, None);
        }
        let mut judge = Judge::new(self.goal.limits, thresholds, opening);
        let mut measured = runner.measure(&point, &mut judge)?;
        let (assessment, evidence) = judge.conclude(&measured.result);
        measured.evidence = (stage == Stage::Full).then(|| evidence.trimmed());
        let figure = |figure| measured.result.figure(figure).unwrap_or_default();
        let total = |total| figure(Figure::Total(total));
        let (seconds, samples, turns) = match self.goal.has_sessions {
            false => (figure(Figure::Of(Metric::E2el, Statistic::Median)) / 1e3, 1, 1.0),
            true => (total(Total::Duration), PROBES, total(Total::Completed) / count as f64),
        };
        let lifetime = Nanos::from_secs_f64(seconds) / samples;
        self.probed.get_or_insert(TrialSizes::new(self.goal, lifetime, turns));
        let is_short = |rows: u64| rows < opening + count.min(sizes.scout(load));
        let ran_out = stage != Stage::Probe && measured.result.facts.requests.is_some_and(is_short);
        let ruling = match assessment.ruling(thresholds) {
            Ruling::Missed => Ruling::Missed,
            _ if ran_out => Ruling::TooFewRows,
            ruling => ruling,
        };
        Ok(Trial { stage, load, assessment, ruling, measured })
    }
}
