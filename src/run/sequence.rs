//! The one sequence: claim the outputs, prepare, probe, warm up, measure, save, clean up.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::error::RunError;
use super::output::{Content, Files, Saved};
use super::peers::Peers;
use super::plan::{Plan, TokenizerChoice};
use super::prepare::Prepared;
use super::profiler::Profilers;
use crate::metrics::{Observer, Report, RunResult, Stop};
use crate::record::Note;
use crate::render::files::{OutputError, Paths};
use crate::workload::Tokenizer;

/// Is told what a user should see, when they should see it. `()` hears nothing.
pub trait Listener {
    /// One from before the first request, or one that came too late for the summary.
    fn handle_note(&mut self, _note: &Note) {}
    /// The files have been written by then.
    fn handle_summary(&mut self, _report: &Report<'_>) {}
    fn handle_saved(&mut self, _file: &Saved) {}
}

impl Listener for () {}

/// What differs between the callers of [`run`]. By default there is none of it.
#[derive(Default)]
pub struct Caller<'a> {
    /// Setting it ends any wait, and ends the measuring with what it has.
    pub interrupt: Arc<AtomicBool>,
    pub listener: Option<&'a mut dyn Listener>,
    pub observer: Option<&'a mut dyn Observer>,
    /// The other processes of a shared run.
    pub peers: Option<Box<dyn Peers>>,
    /// What a study has claimed for itself, under the same interrupt.
    pub paths: Option<&'a Paths>,
}

/// A run that has been saved. It may have stopped early; [`Finished::check`] tells.
pub struct Finished {
    pub result: RunResult,
    pub files: Vec<Saved>,
}

impl Finished {
    pub fn result_file(&self) -> Option<&Path> {
        let holding = |content| self.files.iter().find(|file| file.content == content);
        Some(&holding(Content::Result).or(holding(Content::Line))?.path)
    }
}

pub fn run(plan: &Plan, caller: Caller<'_>) -> Result<Finished, RunError> {
    let Caller { interrupt, listener, observer, peers, paths } = caller;
    let (mut deaf, mut blind) = ((), ());
    let listener = listener.map_or(&mut deaf as &mut dyn Listener, |given| given);
    let observer = observer.map_or(&mut blind as &mut dyn Observer, |given| given);

    log::debug!("claiming the outputs");
    let paths = paths.cloned().unwrap_or_else(|| Paths::new(&interrupt));
    let mut files = Files::claim(&plan.output, paths.reading(inputs(plan)))?;
    let prepared = Prepared::new(plan, &interrupt)?;
    prepared.facts.notes.iter().for_each(|note| listener.handle_note(note));

    let mut profilers = Profilers::new(plan, &interrupt);
    let measured = prepared.measure(&mut files.live, observer, peers, &mut profilers, &interrupt);
    // Every path out passes here. The profilers stop while the result is saved.
    profilers.stop();
    let mut finished = measured.and_then(|result| Ok(save(files, result, listener)?));
    for note in profilers.last_answers().into_iter().map(Note::from) {
        listener.handle_note(&note);
        finished.iter_mut().for_each(|finished| finished.result.notes.push(note.clone()));
    }
    log::debug!("the run is over");
    finished
}

/// The files come first, so that a closed or blocked stdout cannot cost them.
pub fn save(
    mut files: Files<'_>,
    mut result: RunResult,
    listener: &mut dyn Listener,
) -> Result<Finished, OutputError> {
    log::debug!("saving the result");
    result.cut_files = files.live.cut_files();
    let report = Report::new(&result).with_audit(files.is_verbose());
    let (files, trouble) = files.write(&report);
    if !matches!(result.stop, Some(Stop::Unreachable { .. })) {
        listener.handle_summary(&report);
        files.iter().for_each(|file| listener.handle_saved(file));
    }
    trouble.map(|()| Finished { result, files })
}

/// Refuses what [`run`] would refuse as a clash of files, beside `claimed`, and touches nothing.
pub fn check_paths(plan: &Plan, claimed: &Paths) -> Result<(), OutputError> {
    Files::check(&plan.output, &mut claimed.clone().reading(inputs(plan)))
}

/// All that a run of `plan` reads: [`Plan::inputs`], its tokenizer's files and its certificates.
pub fn inputs(plan: &Plan) -> Vec<PathBuf> {
    let tokenizer = match &plan.tokenizer {
        TokenizerChoice::Named(name) => Some(name),
        TokenizerChoice::OfModel => plan.model.as_ref(),
        TokenizerChoice::None => None,
    };
    let tokenizer = tokenizer.into_iter().flat_map(|name| Tokenizer::local_files(name));
    let of_classes = plan.classes.iter().flat_map(|class| inputs(&class.plan));
    plan.inputs
        .iter()
        .chain(&plan.trust.ca_file)
        .cloned()
        .chain(tokenizer)
        .chain(of_classes)
        .collect()
}
