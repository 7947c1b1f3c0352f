//! `tokenwire predict`: probes a server or reads its files, and predicts the runs that the flags describe.
//!
//! `probe` chooses what to send, `server` sends it, and `probe_file` records it. `analysis::predict`
//! fits the model, and `points` asks it about each combination of the lists.

mod points;
mod probe;
mod probe_file;
mod server;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(super) use self::points::LOAD_FLAGS;
use self::points::{Points, has_lengths};
use self::probe_file::ProbeFile;
use self::server::RealServer;
pub use self::settings::PredictSettings;
use super::clashes::refuse_clashes;
use super::ending::{claim_exports, early_end, publish, stamp};
use super::runner::own_flags;
use super::sweep::{Cell, Sweep};
use super::{Command, Point, StudyConfig, StudyError};
use crate::analysis::predict::{Forecast, Predictor, Verification};
use crate::analysis::{Invocation, Setting};
use crate::metrics::{Figure, Metric, Statistic};
use crate::net::{Secrets, redaction};
use crate::protocol::Input;
use crate::record::{self, ReplyKind, Tokens};
use crate::render::files::Paths;
use crate::run::cluster::record_files;
use crate::run::config::{Config, Configurable};
use crate::run::plan::Plan;
use crate::run::{self, Caller, Listener};
use crate::sys;

/// A probe plans to end this much of its time early, which leaves room for fitting and for closing down.
const RESERVE: f64 = 0.05;

/// A prediction whose settings have been checked.
pub struct Predict {
    given: StudyConfig,
    /// The settings that each point starts from. They name no file to write.
    base: Config,
    sample: Plan,
}

impl Predict {
    pub fn new(given: &StudyConfig) -> Result<Self, StudyError> {
        refuse_clashes(given)?;
        let (own, mut base) = (&given.own.predict, given.run.clone());
        base.report.leave_out_files();
        base.recording.records = None;
        let sample = Plan::new(&base)?;
        let names_a_server =
            ["base-url", "host", "port"].iter().any(|name| base.explicit.contains(*name));
        let is_text = sample.dialect.output == ReplyKind::Text
            && sample.dialect.input != Input::Audio
            && sample.datasets().all(|it| it.name.replace('_', "-") != "random-mm");
        let lacks = [
            (
                !is_text || sample.body.whole_replies,
                "predict models only text that is streamed in reply to text. Measure other requests with `tokenwire sweep`",
            ),
            (
                !own.files.is_empty() && given.run.recording.records.is_some(),
                "--records names the file of a probe, and with files to fit there is none. Remove it, or the files",
            ),
            (
                own.target_rate.is_some() && sample.dataset.properties.is_timed,
                "--target-rate cannot change a trace's own times. Add --no-self-timed",
            ),
            (
                own.files.is_empty() && !names_a_server,
                "predict needs record files to fit, or --base-url to probe",
            ),
            (own.verify && !names_a_server, "--verify needs --base-url, the server to measure"),
            (
                own.verify && !has_lengths(&base),
                "--verify needs --input-len and --output-len, or a dataset",
            ),
            (
                own.target_rate.is_some() && sample.selection.goodput.is_none(),
                "--target-rate needs limits, as in --goodput ttft:200 tpot:30",
            ),
        ];
        match lacks.into_iter().find(|(applies, _)| *applies) {
            Some((_, words)) => Err(StudyError::Incomplete(words)),
            None => Ok(Self { given: given.clone(), base, sample }),
        }
    }

    pub fn secrets(&self) -> &Secrets {
        &self.sample.secrets
    }

    pub fn run(
        self,
        interrupt: &Arc<AtomicBool>,
        listener: &dyn Listener,
    ) -> Result<(), StudyError> {
        let (own, report) = (&self.given.own, &self.given.run.report);
        let inputs = own.predict.files.iter().flat_map(|path| record_files(path));
        let mut paths = Paths::new(interrupt).reading(inputs).reading(run::inputs(&self.sample));
        let json = own.output.json.clone().or(report.result_path("predict.json"));
        let exports = claim_exports(&mut paths, &json, report)?;
        let spec = redaction::masked_settings(self.given.given(), self.secrets());
        let names =
            own.predict.files.iter().map(|path| {
                shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
            });
        let command = record::command_line(
            Vec::from_iter([Command::Predict.to_string()].into_iter().chain(names)).join(" "),
            &spec,
        );
        // A mistake in the lists must show before the probe, and not two minutes later.
        for cell in &Sweep::new(&self.given.axes, &own.sweep)?.cells {
            Plan::new(&cell.config(&self.base)?)?;
        }

        let mut files = own.predict.files.clone();
        if files.is_empty() {
            let path = self.given.run.recording.records.clone().unwrap_or_else(|| {
                report
                    .result_dir
                    .as_deref()
                    .unwrap_or(Path::new(""))
                    .join(format!("probe-{}.jsonl", stamp()))
            });
            paths.add_output(&path)?;
            files.push(self.probe(path, &command, interrupt, listener)?);
        }
        listener.handle_progress(&"Fitting the model, and checking it.");
        let predictor = Predictor::read(&files)?;
        let mut points = Points::new(&predictor);
        let (mut forecast, recommended) = self.forecast(&predictor, &mut points, interrupt)?;
        let mut ended = Ok(());
        if own.predict.verify {
            let verified = self.verify(recommended, &mut points, interrupt, listener);
            ended = verified.map(|verified| forecast.verification = verified);
        }
        forecast.notes = points.notes;
        let mut findings = forecast.findings(&predictor);
        findings.verdict.extend(early_end(&ended));
        findings.invocation =
            Invocation { command: Some(command), spec: Some(spec), partial: ended.is_err() };
        publish(&findings, exports, listener)?;
        ended
    }

    fn probe(
        &self,
        path: PathBuf,
        command: &str,
        interrupt: &Arc<AtomicBool>,
        listener: &dyn Listener,
    ) -> Result<PathBuf, StudyError> {
        let deadline = sys::now() + self.given.own.predict.probe_time.times(1.0 - RESERVE);
        let file = ProbeFile::open(&path, command.to_owned(), interrupt)?;
        let mut server = RealServer::new(&self.base, file, deadline, interrupt, listener)?;
        let lengths = self.given.axes.iter().filter(|(flag, _)| flag.ends_with("input-len"));
        let longest = lengths.flat_map(|(_, values)| values).filter_map(|it| it.parse().ok()).max();
        let context = run::context_length(&self.sample, interrupt);
        let probed = probe::probe(&mut server, context, Tokens(longest.unwrap_or_default()));
        let has_loads = server.file.has_records();
        server.file.finish(interrupt)?;
        let is_saved = path.metadata().is_ok_and(|it| it.len() > 0);
        if is_saved {
            listener.handle_progress(&format_args!("Saved the probe to {}", path.display()));
        }
        probed?;
        if !has_loads {
            return Err(StudyError::ProbeTooShort);
        }
        Ok(path)
    }

    /// Returns the predictions, and the settings of the recommended point.
    fn forecast(
        &self,
        predictor: &Predictor,
        points: &mut Points<'_>,
        interrupt: &AtomicBool,
    ) -> Result<(Forecast, Option<Config>), StudyError> {
        let (load, mut axes) = (&self.sample.load, self.given.axes.clone());
        // A count alone means that all requests go at once, as in `run`.
        let has_load = load.pace.is_scheduled()
            || load.max_concurrency.is_some()
            || self.base.load.num_prompts.is_some();
        if !has_load {
            let doublings = (0..usize::BITS).map(|power| 1_usize << power);
            let slots = doublings.take_while(|slots| *slots <= 2 * predictor.largest_batch());
            axes.push(("max-concurrency".to_owned(), slots.map(|it| it.to_string()).collect()));
        }
        let sweep = Sweep::new(&axes, &self.given.own.sweep)?;
        let workload_of = |cell: &Cell| {
            let is_own = |(flag, _): &&Setting| {
                sweep.varied.contains(flag) && !LOAD_FLAGS.contains(&flag.as_str())
            };
            Vec::from_iter(cell.settings.iter().filter(is_own).cloned())
        };
        let mut cells = Vec::from_iter(&sweep.cells);
        // The points of one workload share their samples, so they are predicted one after another.
        cells.sort_by_cached_key(|cell| {
            let number = |(_, value): Setting| (value.parse::<f64>().map(f64::to_bits).ok(), value);
            Vec::from_iter(workload_of(cell).into_iter().map(number))
        });
        let (mut forecast, mut configs, mut at_capacity) = (Forecast::default(), Vec::new(), None);
        for cell in cells {
            if interrupt.load(Relaxed) {
                return Err(run::RunError::Interrupted.into());
            }
            let (config, workload) =
                (points.completed(&cell.config(&self.base)?)?, workload_of(cell));
            forecast.points.push(points.predict(&config, workload.clone())?);
            // A list of concurrencies is a load to predict. Beside a rate, each is a limit that stays.
            let mut workload = workload;
            let is_limit =
                |(flag, _): &&Setting| flag == "max-concurrency" && load.pace.rate().is_some();
            workload.extend(cell.settings.iter().filter(is_limit).cloned());
            let is_new = forecast.capacities.iter().all(|it| it.workload != workload);
            let has_own_times = self.sample.dataset.properties.is_timed;
            if let Some(limits) = self.sample.selection.goodput.filter(|_| is_new && !has_own_times)
            {
                let mut open = config.clone();
                open.load.max_concurrency.take_if(|_| load.pace.rate().is_none());
                (open.load.request_rate, open.load.ramp_up_strategy) = (Some(1.0), None);
                (open.load.ramp_up_start_rps, open.load.ramp_up_end_rps) = (None, None);
                let row =
                    points.capacity(&open, limits, workload, self.given.own.predict.target_rate)?;
                open.load.request_rate = Some((row.capacity * 100.0).floor() / 100.0);
                at_capacity.get_or_insert(Some(open).filter(|_| row.capacity >= 0.01));
                forecast.capacities.push(row);
            }
            configs.push(config);
        }
        let at_knee = forecast.knee().map(|nth| configs.swap_remove(nth));
        Ok((forecast, at_capacity.flatten().or(at_knee)))
    }

    fn verify(
        &self,
        config: Option<Config>,
        points: &mut Points<'_>,
        interrupt: &Arc<AtomicBool>,
        listener: &dyn Listener,
    ) -> Result<Option<Verification>, StudyError> {
        let Some(mut config) = config else { return Ok(None) };
        config.source.fresh_text = true;
        let (predicted, mut plan) = (points.predict(&config, Vec::new())?, Plan::new(&config)?);
        for metric in [Metric::Ttft, Metric::Tpot, Metric::E2el] {
            plan.selection.include(Figure::Of(metric, Statistic::Percentile(99.0)));
        }
        let mut shared = self.base.given();
        shared.retain(|name, _| !LOAD_FLAGS.contains(&name.as_str()));
        shared.insert("fresh-text".to_owned(), true.into());
        let flags = own_flags(&Point { name: None, config }, &shared);
        listener.handle_progress(&format_args!("Measuring {flags}"));
        let finished =
            run::run(&plan, Caller { interrupt: Arc::clone(interrupt), ..Caller::default() })?;
        finished.check_stop()?;
        Ok(Some(Verification::new(flags, &predicted, finished.result.without_requests())))
    }
}
