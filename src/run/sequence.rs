//! The steps of every run: claim the outputs, prepare, probe, warm up, measure, save, clean up.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::config::Output;
use super::error::RunError;
use super::measure::measure;
use super::output::{Content, OutputFiles, Saved};
use super::peers::Peers;
use super::plan::{Plan, TokenizerChoice};
use super::prepare::Prepared;
use super::server::Profilers;
use super::verdict::check_verdict;
use crate::metrics::{Observer, Report, RunResult, Stop};
use crate::record::Note;
use crate::render::files::{OutputError, Paths};
use crate::workload::Tokenizer;

/// Receives what the user should see, as soon as it is known. `()` ignores it all.
pub trait Listener {
    /// Receives a note that arose before the first request, or too late for the summary.
    fn handle_note(&mut self, _note: &Note) {}
    /// Receives the summary, after the files have been written.
    fn handle_summary(&mut self, _report: &Report<'_>) {}
    fn handle_saved(&mut self, _file: &Saved) {}
}

impl Listener for () {}

/// What a caller of [`run`] may supply. The default supplies nothing.
#[derive(Default)]
pub struct Caller<'a> {
    /// Setting this flag ends any wait, and ends the run with what has been measured so far.
    pub interrupt: Arc<AtomicBool>,
    pub listener: Option<&'a mut dyn Listener>,
    /// Receives each record as its request ends.
    pub observer: Option<&'a mut dyn Observer>,
    /// The other processes of a distributed run.
    pub peers: Option<Box<dyn Peers>>,
    /// The files that a study has claimed for itself. They must have the same interrupt flag.
    pub paths: Option<&'a Paths>,
}

/// A run that has been saved. It may have stopped early; [`Finished::check`] tells.
pub struct Finished {
    pub result: RunResult,
    pub files: Vec<Saved>,
}

impl Finished {
    /// Returns the file that holds the result's JSON, if one was written.
    pub fn result_file(&self) -> Option<&Path> {
        let holding = |content| self.files.iter().find(|file| file.content == content);
        Some(&holding(Content::Result).or(holding(Content::Line))?.path)
    }

    /// Fails if the run stopped before its end, unless its observer had seen enough.
    pub fn check_stop(&self) -> Result<(), RunError> {
        Err(match self.result.stop.clone() {
            Some(Stop::Interrupted) => RunError::Interrupted,
            Some(Stop::Unreachable { origin, failure }) => {
                RunError::Unreachable { origin, failure }
            }
            Some(Stop::Hopeless(failure)) => RunError::Hopeless(failure),
            Some(Stop::Broken(cause)) => RunError::Broken(cause),
            Some(Stop::Decided | Stop::Incomplete) | None => return Ok(()),
        })
    }

    /// Fails if the run stopped before its end, or if its verdict does not pass.
    pub fn check(&self, output: &Output) -> Result<(), RunError> {
        self.check_stop()?;
        check_verdict(&self.result.verdict(), output)
    }
}

/// Carries out a plan, and saves its result.
pub fn run(plan: &Plan, caller: Caller<'_>) -> Result<Finished, RunError> {
    let Caller { interrupt, listener, observer, peers, paths } = caller;
    let (mut no_listener, mut no_observer) = ((), ());
    let listener = listener.map_or(&mut no_listener as &mut dyn Listener, |given| given);
    let observer = observer.map_or(&mut no_observer as &mut dyn Observer, |given| given);

    log::debug!("claiming the outputs");
    let paths = paths.cloned().unwrap_or_else(|| Paths::new(&interrupt));
    let mut files = OutputFiles::claim(&plan.output, paths.reading(inputs(plan)))?;
    let prepared = Prepared::new(plan, &interrupt)?;
    prepared.facts.notes.iter().for_each(|note| listener.handle_note(note));

    let mut profilers = Profilers::new(plan, &interrupt);
    let measured = measure(prepared, &mut files.live, observer, peers, &mut profilers, &interrupt);
    // The profilers are stopped whether or not measuring failed. They stop while the result is saved.
    profilers.stop();
    let mut finished = measured.and_then(|result| Ok(save(files, result, listener)?));
    for note in profilers.last_notes().into_iter().map(Note::from) {
        listener.handle_note(&note);
        finished.iter_mut().for_each(|finished| finished.result.notes.push(note.clone()));
    }
    log::debug!("the run is over");
    finished
}

/// Writes the files and then shows the summary, so that a closed or blocked stdout cannot lose them.
pub fn save(
    mut files: OutputFiles<'_>,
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

/// Fails if the run's outputs would overwrite each other, an input, or a file in `claimed`. It
/// touches no file.
pub fn check_paths(plan: &Plan, claimed: &Paths) -> Result<(), OutputError> {
    OutputFiles::check(&plan.output, &mut claimed.clone().reading(inputs(plan)))
}

/// Returns all files that a run of `plan` reads: [`Plan::inputs`], its tokenizer's files and its certificates.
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
