//! Runs a study's points as `tokenwire run` would, keeps their results, and writes its findings.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::ending::{early_end, publish, stamp};
use super::model_watch::ModelWatch;
use super::point_files::{EarlierAccess, FileVersion, PointFiles, move_aside};
use super::resume_file::{FinishedPoint, ResumeFile};
use super::settings::{Command, StudyConfig};
use super::sweep::Axis;
use super::{Point, Runner, StudyError};
use crate::analysis::judge::EvidenceCollector;
use crate::analysis::{Exports, Findings, Format, Invocation, MeasuredRun};
use crate::metrics::{
    Figure, Metric, Observer, ObserverPair, RunResult, Statistic, Stop, Total, read_result,
};
use crate::net::redaction;
use crate::record::{self, Concern, ConcernKind, Given, Note, Verdict, digest};
use crate::render::files::{Earlier, Paths};
use crate::run::config::{Config, Configurable};
use crate::run::plan::{Output, Plan, with_label};
use crate::run::{self, Caller, Finished, Listener, RunError};

/// The [`Runner`] of real studies. It owns all files that a study writes.
pub struct StudyRunner<'a> {
    command: Command,
    /// The whole study's settings, with secrets masked.
    given: Given,
    /// The settings that all points have in common.
    shared: Given,
    output: Output,
    exports: Exports,
    /// The folder of the points' results. Absent if the study saves no JSON.
    folder: Option<PathBuf>,
    /// The study's date and a random number, with which the name of each point's result begins.
    stamp: String,
    pub models: ModelWatch,
    /// Only a sweep can be resumed, so other studies have no such file.
    resume_file: Option<ResumeFile>,
    files: PointFiles,
    earlier_access: EarlierAccess,
    /// Present if the user gave a seed, so that the same command sends the same text again.
    text_seed: Option<u64>,
    /// How many points have been started. It gives each point its own text.
    serial: u64,
    interrupt: Arc<AtomicBool>,
    pub paths: Paths,
    first_notes: FirstNotes<'a>,
    has_success: bool,
    /// For each `--assert`, the points at which it was broken.
    broken_limits: Vec<Vec<Concern>>,
}

/// Passes each note on only the first time that a run has it.
pub struct FirstNotes<'a> {
    listener: &'a dyn Listener,
    notes: RefCell<HashSet<Note>>,
}

impl<'a> FirstNotes<'a> {
    pub fn to(listener: &'a dyn Listener) -> Self {
        Self { listener, notes: RefCell::default() }
    }
}

impl Listener for FirstNotes<'_> {
    fn handle_note(&self, note: &Note) {
        if self.notes.borrow_mut().insert(note.clone()) {
            self.listener.handle_note(note);
        }
    }
}

impl<'a> StudyRunner<'a> {
    /// Claims every file that the study will write. `sample` is the plan of any point.
    pub fn open(
        given: &StudyConfig,
        base: &Config,
        sample: &Plan,
        interrupt: &Arc<AtomicBool>,
        listener: &'a dyn Listener,
    ) -> Result<Self, StudyError> {
        let command = given.command;
        run::check_paths(sample, &Paths::default())?;
        let (output, report) = (&sample.output, &sample.output.report);
        let mut paths = Paths::new(interrupt).reading(run::inputs(sample));
        let (mut exports, mut folder) = (Exports::default(), None);
        if let Some(json) = report.result_path(&format!("{command}.json")) {
            let csv = Some(json.with_extension("csv")).filter(|csv| *csv != json);
            let csv = csv.unwrap_or(json.with_added_extension("csv"));
            let is_named = report.result_filename.is_some();
            let earlier = if is_named { Earlier::Replaced } else { Earlier::MovedAside };
            // The user named only the JSON. An existing CSV counts as an earlier study's, and so may be
            // replaced, only if that JSON exists too.
            let (earlier_json, earlier_csv) = match report.append_result {
                true => (Earlier::AppendedTo, Earlier::MovedAside),
                false => (earlier, if json.exists() { earlier } else { Earlier::MovedAside }),
            };
            let json = paths.claim_result(json, earlier_json)?;
            let stem = json.path.file_stem();
            folder = stem.map(|it| json.path.with_file_name(format!("{}-points", it.display())));
            exports.0 =
                vec![(Format::Json, json), (Format::Csv, paths.claim_result(csv, earlier_csv)?)];
        }
        let pages = [(Format::Html, &report.html), (Format::Markdown, &report.markdown)];
        exports.0.extend(Exports::claim(&mut paths, &pages)?.0);
        // The points append to --output-file. It is checked now, since the first point may not be saved.
        output.recording.output_file.iter().try_for_each(|path| paths.clone().add_output(path))?;
        Ok(Self {
            command,
            given: redaction::masked_settings(given.given(), &sample.secrets),
            shared: shared_settings(base, &given.axes),
            output: output.clone(),
            exports,
            folder,
            stamp: stamp(),
            models: ModelWatch::default(),
            resume_file: None,
            files: PointFiles::of(output),
            earlier_access: EarlierAccess::default(),
            text_seed: given.run.source.has_seed().then_some(sample.seeds.text),
            serial: 0,
            interrupt: Arc::clone(interrupt),
            paths,
            first_notes: FirstNotes::to(listener),
            has_success: false,
            broken_limits: vec![Vec::new(); output.report.assert.len()],
        })
    }

    /// Checks, before the first point is run, that no point's files clash with another file.
    pub fn check_files(&self, mut names: impl Iterator<Item = String>) -> Result<(), StudyError> {
        let mut claimed = self.paths.clone();
        self.output.recording.output_file.iter().try_for_each(|path| claimed.add_output(path))?;
        if !self.files.is_empty() {
            names.try_for_each(|name| self.files.check(&name, &claimed))?;
        }
        Ok(())
    }

    /// Moves aside the files of points whose names begin with `stem`, unless this sweep wrote them
    /// before it was interrupted, or uses them for something else.
    pub fn clear_files(&mut self, stem: &str) -> Result<(), StudyError> {
        let is_own = |name: &str, path: &Path| {
            let point =
                self.resume_file.as_ref().and_then(|resume_file| resume_file.finished.get(name));
            point.zip(FileVersion::of(path)).is_some_and(|(point, it)| point.files.contains(&it))
        };
        let mut found = self.files.existing(stem);
        found.retain(|(name, path)| {
            !is_own(name, path) && self.paths.clone().add_output(path).is_ok()
        });
        self.move_aside(found.into_iter().map(|(_, path)| path).collect())
    }

    fn move_aside(&mut self, files: Vec<PathBuf>) -> Result<(), StudyError> {
        self.earlier_access.remember(&files);
        for folder in move_aside(&files)? {
            let line = format_args!("Moved the files of earlier points to {}.", folder.display());
            self.first_notes.listener.handle_progress(&line);
        }
        Ok(())
    }

    /// Resumes an interrupted sweep with the same `identity`, if there is one and `restart` is not set.
    pub fn mark_unfinished(&mut self, identity: u64, restart: bool) -> Result<(), StudyError> {
        let folder = self.folder.clone().unwrap_or_default();
        let resume_file = ResumeFile::set(&folder, identity, &self.stamp, restart)?;
        if let Some(stamp) = resume_file.earlier_stamp.clone() {
            let doubt = match self.models.digest() {
                Some(_) => "",
                None => " The server lists no model, so check that it is the same.",
            };
            let line = format_args!("Resuming the sweep {stamp}; --restart begins anew.{doubt}");
            self.first_notes.listener.handle_progress(&line);
            // The server may have cached the text of the point that was cut short, so new text is drawn.
            (self.stamp, self.text_seed) = (stamp, None);
        }
        self.resume_file = Some(resume_file);
        Ok(())
    }

    pub fn mark_finished(&mut self) -> Result<(), StudyError> {
        self.resume_file.take().map_or(Ok(()), ResumeFile::remove)
    }

    fn plan(&self, Point { name, config }: &Point) -> Result<Plan, StudyError> {
        let mut config = config.clone();
        config.source.fresh_text = true;
        if let Some(seed) = self.text_seed {
            config.source.text_seed = Some(u64::from(digest((seed, self.serial)) as u32));
        }
        let (report, recording) = (&mut config.report, &mut config.recording);
        for file in [&mut recording.records, &mut report.hdr_log] {
            *file = file.as_ref().zip(name.as_ref()).map(|(path, name)| with_label(path, name));
        }
        recording.output_file.take_if(|_| name.is_none());
        // These settings name the study's own files, which a point must not write.
        (report.result_dir, report.result_filename, report.html) = (None, None, None);
        (report.markdown, report.save_result, report.append_result) = (None, false, false);
        let detailed = std::mem::take(&mut report.save_detailed);

        let mut plan = Plan::new(&config)?;
        let report = &mut plan.output.report;
        (report.result_dir, report.save_detailed) = (self.folder.clone(), detailed);
        report.result_filename = name.as_ref().map(|it| format!("{}-{it}.json", self.stamp).into());
        report.save_result = self.folder.is_some() && name.is_some();
        plan.output.point.clone_from(name);
        if self.command != Command::Rounds {
            for metric in [Metric::Ttft, Metric::Tpot, Metric::E2el] {
                plan.selection.include(Figure::Of(metric, Statistic::Percentile(99.0)));
            }
        }
        Ok(plan)
    }

    /// Shows and saves the findings, even if the study `ended` with an error.
    pub fn finish(
        self,
        mut findings: Findings<impl Serialize, impl Serialize>,
        ended: Result<(), StudyError>,
    ) -> Result<(), StudyError> {
        if findings.rows.is_empty() {
            return ended;
        }
        self.complete(&mut findings.verdict, &ended);
        findings.invocation = Invocation {
            command: Some(record::command_line(self.command, &self.given)),
            spec: Some(self.given),
            partial: ended.is_err(),
        };
        findings.notes.retain(|it| !self.first_notes.notes.borrow().contains(&it.note));
        publish(&findings, self.exports, self.first_notes.listener)?;
        ended?;
        Ok(run::check_verdict(&findings.verdict, &self.output)?)
    }

    /// Adds what concerns the study as a whole to the verdict of its runs.
    fn complete(&self, verdict: &mut Verdict, ended: &Result<(), StudyError>) {
        if !self.has_success {
            verdict.remove(ConcernKind::Failures);
            verdict.extend([Concern::no_success()]);
        }
        verdict.extend(early_end(ended));
        for (assertion, broken) in self.output.report.assert.iter().zip(&self.broken_limits) {
            let is_kept = broken.is_empty() && ended.is_ok();
            verdict.kept_limits.extend(is_kept.then(|| assertion.text.clone()));
            verdict.extend(broken.iter().cloned());
        }
    }

    fn run(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<MeasuredRun, StudyError> {
        // Another study may have written this point's files since this study began.
        let files =
            Vec::from_iter(plan.output.point.iter().flat_map(|name| self.files.of_point(name)));
        self.move_aside(files.iter().filter(|path| path.is_file()).cloned().collect())?;
        let _placeholders = self.earlier_access.hand_on(&files);
        let mut collector = (self.command == Command::Sweep).then(EvidenceCollector::default);
        let mut blind = ();
        let own = collector.as_mut().map_or(&mut blind as &mut dyn Observer, |collector| collector);
        let observer = &mut ObserverPair([observer, own]);
        let caller = Caller {
            interrupt: Arc::clone(&self.interrupt),
            listener: Some(&self.first_notes),
            observer: Some(observer),
            peers: None,
            paths: Some(&self.paths),
        };
        let finished = run::run(plan, caller)?;
        // A point that the server refuses is a finding, unless it is the first.
        if !(self.has_success && matches!(finished.result.stop, Some(Stop::AllFailed(_)))) {
            finished.check_stop()?;
        }
        self.models.check(&finished.result.facts.model_id, &self.interrupt)?;
        let evidence =
            collector.map(|collector| collector.into_evidence(&finished.result).trimmed());
        if let Some((resume_file, name)) = self.resume_file.as_mut().zip(plan.output.point.clone())
        {
            let files = files.iter().filter_map(|path| FileVersion::of(path)).collect();
            resume_file.add(&FinishedPoint { name, evidence: evidence.clone(), files })?;
        }
        let Finished { result, file } = finished;
        Ok(MeasuredRun { result: result.without_requests(), file, evidence })
    }

    /// The point's result, if an interrupted study has left it whole.
    fn measured_earlier(&self, Output { report, point, .. }: &Output) -> Option<MeasuredRun> {
        // A point that the resume file lacks was not finished, or another model had served it.
        let point = self.resume_file.as_ref()?.finished.get(point.as_ref()?)?;
        let file = report.result_path("")?;
        let result = read_result(&file).ok()?.0.without_requests();
        (!result.is_partial() && self.models.model_id.as_ref() == Some(&result.facts.model_id))
            .then_some(MeasuredRun { result, file: Some(file), evidence: point.evidence.clone() })
    }
}

impl Runner for StudyRunner<'_> {
    fn measure(
        &mut self,
        point: &Point,
        observer: &mut dyn Observer,
    ) -> Result<MeasuredRun, StudyError> {
        if self.interrupt.load(Relaxed) {
            return Err(RunError::Interrupted.into());
        }
        self.serial += 1;
        let plan = self.plan(point)?;
        let earlier = self.measured_earlier(&plan.output);
        let when = if earlier.is_some() { ", measured earlier" } else { "" };
        let measured = earlier.map_or_else(|| self.run(&plan, observer), Ok)?;
        if let Some(name) = &point.name {
            let (flags, progress) = (own_flags(point, &self.shared), progress(&measured.result));
            let line = format_args!("{name} ({flags}){when}: {progress}");
            self.first_notes.listener.handle_progress(&line);
            self.has_success |= measured.result.has_success();
            for (assertion, broken) in self.output.report.assert.iter().zip(&mut self.broken_limits)
            {
                let at_point = |it: Concern| Concern {
                    text: format!("at {name} ({flags}), {}", it.text),
                    ..it
                };
                broken.extend(measured.result.broken_limit(assertion).map(at_point));
            }
        }
        Ok(measured)
    }
}

/// One line on a point that has just been measured.
fn progress(result: &RunResult) -> String {
    let rate = result.total(Total::RequestThroughput).unwrap_or_default();
    let (completed, failed) = (result.counts().completed, result.counts().failed);
    format!("{completed} succeeded and {failed} failed, at {rate:.2} requests/s")
}

/// The settings that all points have in common.
pub fn shared_settings(base: &Config, axes: &[Axis]) -> Given {
    let mut shared = base.given();
    shared.retain(|name, _| axes.iter().all(|(axis, _)| axis != name));
    shared
}

/// The flags in which a point differs from the `shared` settings.
pub fn own_flags(point: &Point, shared: &Given) -> String {
    let mut own = point.config.given();
    own.retain(|name, value| shared.get(name) != Some(value));
    record::flags(&own)
}
