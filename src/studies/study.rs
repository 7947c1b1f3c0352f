//! Checks a study's settings, and carries the study out.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::capacity::{self, Capacity, Goal, Search};
use super::clashes::refuse_clashes;
use super::model_watch::ModelWatch;
use super::resume_file::ResumeFile;
use super::rounds::{self, Rounds};
use super::runner::{StudyRunner, shared_settings};
use super::settings::{Command, StudyConfig};
use super::sweep::{self, MAX_CELLS, Sweep};
use super::{StudyError, preview};
use crate::record::values::List;
use crate::run::config::{Config, Configurable};
use crate::run::plan::Plan;
use crate::run::{self, Listener, RunError};

/// A capacity search makes fewer trials than this.
const MOST_TRIALS: u32 = 200;

/// A study whose settings have been checked.
pub struct Study {
    given: StudyConfig,
    /// The settings that every point starts from.
    base: Config,
    /// The plan of one point, for all that does not differ between points.
    pub sample: Plan,
    kind: Kind,
}

enum Kind {
    Sweep(Sweep),
    Capacity(Goal),
    Rounds,
}

impl Study {
    /// Checks the settings of every point. It sends nothing and writes nothing.
    pub fn new(given: &StudyConfig) -> Result<Self, StudyError> {
        refuse_clashes(given)?;
        let command = given.command;
        let (mut base, search) = (given.run.clone(), given.own.capacity.search);
        let report = &mut base.report;
        report.save_result |= command != Command::Rounds || report.describes_result_file();
        let mut sample = base.clone();
        if command == Command::Rounds {
            // A round has too few requests for a P99, so its maximum is reported.
            base.report.metric_percentiles.get_or_insert(List(vec![100.0]));
        } else if command == Command::Capacity {
            (base.load.num_prompts, base.load.duration) = (None, None);
            sample = base.clone();
            match search {
                Search::Rate => {
                    (base.load.request_rate, sample.load.request_rate) = (None, Some(1.0))
                }
                Search::Concurrency => {
                    (base.load.max_concurrency, sample.load.max_concurrency) = (None, Some(256));
                }
            }
        }
        let sample = Plan::new(&sample)?;
        if command != Command::Sweep && sample.dataset.properties.is_timed {
            let instead = "It sets the load itself; add --no-self-timed";
            return Err(StudyError::Clash { flag: "self-timed", command, instead });
        }
        let kind = match command {
            Command::Capacity => {
                Kind::Capacity(Goal::new(&given.own.capacity, &given.run, &sample)?)
            }
            Command::Rounds => Kind::Rounds,
            _ => Kind::Sweep(Sweep::checked(&given.axes, &given.own.sweep, &base)?),
        };
        Ok(Self { given: given.clone(), base, sample, kind })
    }

    fn preview(self, listener: &dyn Listener) -> Result<(), StudyError> {
        let (base, StudyConfig { own, axes, .. }) = (&self.base, &self.given);
        let (points, later_points) = match self.kind {
            Kind::Sweep(sweep) => (sweep.points(base)?, None),
            Kind::Rounds => (Rounds::points(&own.rounds, base).take(MAX_CELLS).collect(), None),
            Kind::Capacity(goal) => {
                (Capacity::new(goal, base.clone()).opening(), Some(capacity::later_trials(&goal)))
            }
        };
        let shared = shared_settings(base, axes);
        preview::show(&points, own.sweep.repeat, later_points.as_deref(), &shared, listener)
    }

    pub fn run(
        self,
        interrupt: &Arc<AtomicBool>,
        listener: &dyn Listener,
    ) -> Result<(), StudyError> {
        if self.given.run.recording.dry_run {
            return self.preview(listener);
        }
        let Self { given, base, sample, kind } = self;
        let open = || StudyRunner::open(&given, &base, &sample, interrupt, listener);
        match kind {
            Kind::Sweep(mut sweep) => {
                let mut points = open()?;
                points.check_files(sweep.names())?;
                let served = run::served(&sample, interrupt)?;
                points.models = ModelWatch::begin(&sample, Some(&served), interrupt)?;
                let models = points.models.digest();
                let identity = ResumeFile::identity(&given.given(), &sample, &served, models);
                points.mark_unfinished(identity, given.own.sweep.restart)?;
                points.clear_files("point")?;
                let ended = sweep.run(&base, &mut points).and_then(|()| points.mark_finished());
                points.finish(sweep::findings(&sweep), ended)
            }
            Kind::Capacity(goal) => {
                let (mut points, mut capacity) = (open()?, Capacity::new(goal, base.clone()));
                points.check_files((1..=MOST_TRIALS).map(|nth| format!("trial-{nth}")))?;
                points.models = ModelWatch::begin(&sample, None, interrupt)?;
                points.clear_files("trial")?;
                let tell = |trial: &_| listener.handle_progress(&capacity::trial_progress(trial));
                let ended = capacity.run(&mut points, tell);
                points.finish(capacity::findings(&capacity), ended)
            }
            Kind::Rounds => {
                let path = given.own.rounds.score_file.as_ref();
                if path.is_some_and(|path| rounds::shows_stored_score(path, listener)) {
                    return Ok(());
                }
                let (mut points, mut rounds) = (open()?, Rounds::default());
                let file = points.paths.claim_given(path, "--score-file")?;
                points.check_files(
                    Rounds::points(&given.own.rounds, &base).filter_map(|round| round.name),
                )?;
                points.clear_files("round")?;
                let ended = rounds.run(&given.own.rounds, &base, &mut points);
                let is_whole = ended.is_ok();
                let finished = points.finish(rounds::findings(&rounds), ended);
                // A stored score is never measured again, so a partial one or one that broke a limit is not stored.
                let is_sound = is_whole
                    && matches!(finished, Ok(()) | Err(StudyError::Run(RunError::Output(_))));
                let score = rounds.best().filter(|score| is_sound && *score > 0.0);
                if let Some((file, score)) = file.zip(score) {
                    listener.handle_saved("the score", &file.write(|out| write!(out, "{score}"))?);
                }
                finished
            }
        }
    }
}
