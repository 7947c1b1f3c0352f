//! Runs a study's points as `tokenwire run` would, keeps their results, and writes its findings.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::marker::{FinishedPoint, Marker};
use super::point_files::{EarlierAccess, FileVersion, PointFiles, move_aside};
use super::settings::{Command, StudyConfig};
use super::sweep::Axis;
use super::{Audience, Point, Runner, StudyError};
use crate::analysis::judge::EvidenceCollector;
use crate::analysis::{Exports, Findings, Format, Invocation, Measured};
use crate::metrics::{
    Both, Figure, Metric, Observer, RunResult, Statistic, Stop, Total, read_result,
};
use crate::net::redaction;
use crate::record::{self, Concern, ConcernKind, Given, Note, Verdict, digest};
use crate::render::files::{Earlier, OutputError, Paths};
use crate::render::vllm_date;
use crate::run::config::{Config, Configurable, Output, Save, with_label};
use crate::run::plan::Plan;
use crate::run::{self, Caller, ListedModels, Listener, RunError, Served};
use crate::sys;

pub struct Points<'a> {
    command: Command,
    /// The whole study's settings, with secrets masked.
    pub given: Given,
    shared: Given,
    output: Output,
    exports: Exports,
    /// The folder of the points' results. Absent if the study saves no JSON.
    folder: Option<PathBuf>,
    /// Begins the name of each point's file. A point whose file is whole is not run again.
    stamp: String,
    /// That of every point, once it is known.
    model_id: Option<String>,
    /// Absent if the servers list no models.
    watch: Option<ModelWatch>,
    /// Only a sweep has one.
    marker: Option<Marker>,
    files: PointFiles,
    earlier_access: EarlierAccess,
    /// Given by the user, who then wants the same text from the same command.
    text_seed: Option<u64>,
    serial: u64,
    interrupt: Arc<AtomicBool>,
    pub paths: Paths,
    told: Told<'a>,
    has_success: bool,
    /// For each `--assert`, the points at which it was broken.
    broken_limits: Vec<Vec<Concern>>,
}

/// What the servers listed when the study began, and how to ask them again.
struct ModelWatch {
    plan: Plan,
    name: Option<String>,
    listed: ListedModels,
}

/// Tells each note once.
pub struct Told<'a> {
    audience: &'a dyn Audience,
    notes: HashSet<Note>,
}

impl<'a> Told<'a> {
    pub fn to(audience: &'a dyn Audience) -> Self {
        Self { audience, notes: HashSet::new() }
    }
}

impl Listener for Told<'_> {
    fn handle_note(&mut self, note: &Note) {
        if self.notes.insert(note.clone()) {
            self.audience.handle_note(note);
        }
    }
}

impl<'a> Points<'a> {
    /// Claims every file that the study will write. `sample` is the plan of any point.
    pub fn open(
        given: &StudyConfig,
        base: &Config,
        sample: &Plan,
        interrupt: &Arc<AtomicBool>,
        audience: &'a dyn Audience,
    ) -> Result<Self, StudyError> {
        let command = given.command;
        run::check_paths(sample, &Paths::default())?;
        let (output, mut paths) =
            (&sample.output, Paths::new(interrupt).reading(run::inputs(sample)));
        let tables = output.save.as_ref().map(|save| {
            let json = save
                .folder
                .join(save.file_name.clone().unwrap_or(format!("{command}.json").into()));
            let csv = Some(json.with_extension("csv"))
                .filter(|csv| *csv != json)
                .unwrap_or(json.with_added_extension("csv"));
            let earlier =
                if save.file_name.is_some() { Earlier::Replaced } else { Earlier::MovedAside };
            // The user named only the JSON, so the CSV is ours only beside one.
            let is_ours = json.exists() && !save.append;
            let json = paths
                .claim_result(json, if save.append { Earlier::AppendedTo } else { earlier })?;
            Ok::<_, StudyError>([
                json,
                paths.claim_result(csv, if is_ours { earlier } else { Earlier::MovedAside })?,
            ])
        });
        let tables = tables.transpose()?;
        let folder = tables.as_ref().and_then(|[json, _]| {
            Some(json.path.with_file_name(format!("{}-points", json.path.file_stem()?.display())))
        });
        let pages = [(Format::Html, &output.html), (Format::Markdown, &output.markdown)];
        let mut exports = Exports::claim(&mut paths, &pages)?;
        exports
            .0
            .splice(..0, [Format::Json, Format::Csv].into_iter().zip(tables.into_iter().flatten()));
        // The points write this one, and the first of them may not be kept.
        output.collection.iter().try_for_each(|lines| paths.clone().add_output(&lines.path))?;
        Ok(Self {
            command,
            given: redaction::masked_settings(given.given(), &sample.secrets),
            shared: shared_settings(base, &given.axes),
            output: output.clone(),
            exports,
            folder,
            stamp: format!("{}-{:04x}", vllm_date(sys::wall_time()), rand::random::<u16>()),
            model_id: None,
            watch: None,
            marker: None,
            files: PointFiles::of(output),
            earlier_access: EarlierAccess::default(),
            text_seed: given.run.source.has_seed().then_some(sample.seeds.text),
            serial: 0,
            interrupt: Arc::clone(interrupt),
            paths,
            told: Told::to(audience),
            has_success: false,
            broken_limits: vec![Vec::new(); output.assertions.len()],
        })
    }

    /// Refuses a clash of any point's files, before the first point is run.
    pub fn check_files(&self, mut names: impl Iterator<Item = String>) -> Result<(), StudyError> {
        let mut claimed = self.paths.clone();
        self.output.collection.iter().try_for_each(|lines| claimed.add_output(&lines.path))?;
        if !self.files.is_empty() {
            names.try_for_each(|name| self.files.check(&name, &claimed))?;
        }
        Ok(())
    }

    /// Moves aside the files of points whose names begin with `stem`, unless this sweep wrote them
    /// before it was interrupted, or uses them for something else.
    pub fn clear_files(&mut self, stem: &str) -> Result<(), StudyError> {
        let is_own = |name: &str, path: &Path| {
            let point = self.marker.as_ref().and_then(|marker| marker.finished.get(name));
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
            self.told.audience.handle_progress(&line);
        }
        Ok(())
    }

    /// Notes what the servers say about the model, to check it after each point. Gives its digest.
    pub fn watch_models(
        &mut self,
        sample: &Plan,
        served: Option<&Served>,
    ) -> Result<Option<u64>, StudyError> {
        self.model_id = served.map(|served| served.model_id.clone());
        let (mut plan, name) = (sample.clone(), served.map(|served| served.name.clone()));
        let listed = ListedModels::ask(&plan, name.as_deref(), &self.interrupt)?;
        // Only the first call waits for a server to come up.
        plan.load.ready_timeout = None;
        self.watch = listed.map(|listed| ModelWatch { plan, name, listed });
        Ok(self.watch.as_ref().map(|watch| watch.listed.digest()))
    }

    /// Takes up the sweep of the same `identity` if one was interrupted, unless it is to `restart`.
    pub fn mark_unfinished(&mut self, identity: u64, restart: bool) -> Result<(), StudyError> {
        let marker =
            Marker::set(&self.folder.clone().unwrap_or_default(), identity, &self.stamp, restart)?;
        if let Some(stamp) = marker.earlier_stamp.clone() {
            let doubt = self
                .watch
                .as_ref()
                .map_or(" The server lists no model, so check that it is the same.", |_| "");
            let line = format_args!("Resuming the sweep {stamp}; --restart begins anew.{doubt}");
            self.told.audience.handle_progress(&line);
            // The point that was cut short has had its text cached.
            (self.stamp, self.text_seed) = (stamp, None);
        }
        self.marker = Some(marker);
        Ok(())
    }

    pub fn mark_finished(&mut self) -> Result<(), StudyError> {
        self.marker.take().map_or(Ok(()), Marker::remove)
    }

    fn plan(&self, Point { name, spec }: &Point) -> Result<Plan, StudyError> {
        let mut spec = spec.clone();
        spec.source.fresh_text = true;
        if let Some(seed) = self.text_seed {
            spec.source.text_seed = Some(u64::from(digest((seed, self.serial)) as u32));
        }
        let (report, recording) = (&mut spec.report, &mut spec.recording);
        for file in [&mut recording.records, &mut report.hdr_log] {
            *file = file.as_ref().zip(name.as_ref()).map(|(path, name)| with_label(path, name));
        }
        recording.output_file.take_if(|_| name.is_none());
        // These name the study's own files.
        (report.result_dir, report.result_filename, report.html) = (None, None, None);
        (report.markdown, report.save_result, report.append_result) = (None, false, false);
        let detailed = std::mem::take(&mut report.save_detailed);

        let mut plan = Plan::new(&spec)?;
        plan.output.save = self.folder.clone().zip(name.as_ref()).map(|(folder, name)| {
            let file_name = Some(format!("{}-{name}.json", self.stamp).into());
            Save { folder, file_name, detailed, append: false }
        });
        plan.output.point.clone_from(name);
        plan.output.collection.iter_mut().for_each(|collection| collection.detailed = detailed);
        if self.command != Command::Rounds {
            for metric in [Metric::Ttft, Metric::Tpot, Metric::E2el] {
                plan.selection.include(Figure::Of(metric, Statistic::Percentile(99.0)));
            }
        }
        Ok(plan)
    }

    /// Writes the findings even if the study `ended` badly.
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
        findings.notes.retain(|it| !self.told.notes.contains(&it.note));
        let (written, audience) = (findings.save(self.exports), self.told.audience);
        audience.handle_answer(&findings.to_document());
        written.iter().flatten().for_each(|file| audience.handle_saved("the findings", file));
        OutputError::check_all(written.into_iter().filter_map(Result::err))?;
        ended?;
        Ok(findings.verdict.check(&self.output)?)
    }

    /// Adds what concerns the study as a whole to the verdict of its runs.
    fn complete(&self, verdict: &mut Verdict, ended: &Result<(), StudyError>) {
        if !self.has_success {
            verdict.remove(ConcernKind::Failures);
            verdict.extend([Concern::no_success()]);
        }
        if let Err(error) = ended {
            let text = match error {
                StudyError::Run(error) if error.is_interrupt() => {
                    "the study was interrupted, so its findings are partial.".to_owned()
                }
                _ => format!("the study ended early, so its findings are partial: {error}."),
            };
            verdict.extend([Concern::new(ConcernKind::Partial, text)]);
        }
        for (assertion, broken) in self.output.assertions.iter().zip(&self.broken_limits) {
            let is_kept = broken.is_empty() && ended.is_ok();
            verdict.kept_limits.extend(is_kept.then(|| assertion.text.clone()));
            verdict.extend(broken.iter().cloned());
        }
    }

    fn run(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<Measured, StudyError> {
        // Another study may have written these since this one began.
        let files =
            Vec::from_iter(plan.output.point.iter().flat_map(|name| self.files.of_point(name)));
        self.move_aside(files.iter().filter(|path| path.is_file()).cloned().collect())?;
        let _placeholders = self.earlier_access.hand_on(&files);
        let mut collector = (self.command == Command::Sweep).then(EvidenceCollector::default);
        let mut blind = ();
        let own = collector.as_mut().map_or(&mut blind as &mut dyn Observer, |collector| collector);
        let observer = &mut Both([observer, own]);
        let caller = Caller {
            interrupt: Arc::clone(&self.interrupt),
            listener: Some(&mut self.told),
            observer: Some(observer),
            peers: None,
            paths: Some(&self.paths),
        };
        let finished = run::run(plan, caller)?;
        // A point that the server refuses is a finding, unless it is the first.
        if !(self.has_success && matches!(finished.result.stop, Some(Stop::Hopeless(_)))) {
            finished.check_stop()?;
        }
        self.check_model(&finished.result.facts.model_id)?;
        let evidence =
            collector.map(|collector| collector.into_evidence(&finished.result).trimmed());
        if let Some((marker, name)) = self.marker.as_mut().zip(plan.output.point.clone()) {
            let files = files.iter().filter_map(|path| FileVersion::of(path)).collect();
            marker.add(&FinishedPoint { name, evidence: evidence.clone(), files })?;
        }
        Ok(Measured {
            file: finished.result_file().map(PathBuf::from),
            result: finished.result.without_requests(),
            evidence,
        })
    }

    /// `now` is the model that the last point measured, by its own account.
    fn check_model(&mut self, now: &String) -> Result<(), StudyError> {
        let before = self.model_id.get_or_insert_with(|| now.clone());
        if before != now {
            return Err(StudyError::OtherModel { before: before.clone(), now: now.clone() });
        }
        let Some(ModelWatch { plan, name, listed }) = &self.watch else { return Ok(()) };
        // A server that is too busy to answer has not shown another model.
        let asked = ListedModels::ask(plan, name.as_deref(), &self.interrupt).unwrap_or_default();
        let Some(asked) = asked else { return Ok(()) };
        // A server that answers to any name may list further models as it loads them.
        let (before, now) = (listed.names(), asked.names());
        let Some(gone) = before.iter().find(|name| !now.contains(name)) else { return Ok(()) };
        let new = now.iter().find(|name| !before.contains(name)).unwrap_or(&"none");
        let [before, now] = [gone, new].map(|name| plan.secrets.clean_message(name));
        Err(StudyError::OtherModel { before, now })
    }

    /// The point's result, if an interrupted study has left it whole.
    fn measured_earlier(&self, Output { save, point, .. }: &Output) -> Option<Measured> {
        // A point that the marker lacks was not finished, or another model had served it.
        let (save, point) = (save.as_ref()?, self.marker.as_ref()?.finished.get(point.as_ref()?)?);
        let file = save.folder.join(save.file_name.as_ref()?);
        let result = read_result(&file).ok()?.0.without_requests();
        (!result.is_partial() && self.model_id.as_ref() == Some(&result.facts.model_id))
            .then_some(Measured { result, file: Some(file), evidence: point.evidence.clone() })
    }
}

impl Runner for Points<'_> {
    type Error = StudyError;

    fn measure(
        &mut self,
        point: &Point,
        observer: &mut dyn Observer,
    ) -> Result<Measured, StudyError> {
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
            self.told.audience.handle_progress(&format_args!("{name} ({flags}){when}: {progress}"));
            self.has_success |= measured.result.has_success();
            for (assertion, broken) in self.output.assertions.iter().zip(&mut self.broken_limits) {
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

/// What all points share, to name each by the rest.
pub fn shared_settings(base: &Config, axes: &[Axis]) -> Given {
    let mut shared = base.given();
    shared.retain(|name, _| axes.iter().all(|(axis, _)| axis != name));
    shared
}

pub fn own_flags(point: &Point, shared: &Given) -> String {
    let mut own = point.spec.given();
    own.retain(|name, value| shared.get(name) != Some(value));
    record::flags(&own)
}
