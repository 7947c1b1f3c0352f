//! The steps of every run: claim the outputs, prepare, probe, warm up, measure, save, clean up.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::error::RunError;
use super::measure::measure;
use super::output::{Content, OutputFiles};
use super::plan::{Output, Plan, TokenizerChoice};
use super::prepare::Prepared;
use super::rendezvous::Rendezvous;
use super::server::Profilers;
use super::verdict::check_verdict;
use crate::metrics::{Observer, Report, RunResult, Stop};
use crate::record::Note;
use crate::render::files::{OutputError, Paths, Written};
use crate::workload::Tokenizer;

/// Receives what the user should see, as soon as it is known. `()` ignores it all.
pub trait Listener {
    /// Receives a note that arose before the first request, or too late for the summary.
    fn handle_note(&self, _note: &Note) {}

    /// Receives a line on how far a study has come.
    fn handle_progress(&self, _line: &dyn Display) {}

    /// Receives a run's summary or a study's findings, after the files have been written.
    fn handle_answer(&self, _text: &dyn Display) {}

    /// Receives a file that has been written. `what` describes it, as in "the page".
    fn handle_saved(&self, _what: &str, _file: &Written) {}
}

impl Listener for () {}

/// What a caller of [`run`] may supply. The default supplies nothing.
#[derive(Default)]
pub struct Caller<'a> {
    /// Setting this flag ends any wait, and ends the run with what has been measured so far.
    pub interrupt: Arc<AtomicBool>,
    pub listener: Option<&'a dyn Listener>,
    /// Receives each record as its request ends.
    pub observer: Option<&'a mut dyn Observer>,
    /// The other processes of a distributed run.
    pub peers: Option<Rendezvous>,
    /// The files that a study has claimed for itself. They must have the same interrupt flag.
    pub paths: Option<&'a Paths>,
}

/// A run that has been saved. It may have stopped early; [`Finished::check`] tells.
pub struct Finished {
    pub result: RunResult,
    /// The file that holds the result's JSON, if one was written.
    pub file: Option<PathBuf>,
}

impl Finished {
    /// Fails if the run stopped before its end, unless its observer had seen enough.
    pub fn check_stop(&self) -> Result<(), RunError> {
        Err(match self.result.stop.clone() {
            Some(Stop::Interrupted) => RunError::Interrupted,
            Some(Stop::Unreachable { origin, failure }) => {
                RunError::Unreachable { origin, failure }
            }
            Some(Stop::AllFailed(failure)) => RunError::AllFailed(failure),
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
    let (listener, mut no_observer) = (listener.unwrap_or(&()), ());
    let observer = observer.map_or(&mut no_observer as &mut dyn Observer, |given| given);

    log::debug!("claiming the outputs");
    let paths = paths.cloned().unwrap_or_else(|| Paths::new(&interrupt));
    let mut files = OutputFiles::claim(&plan.output, paths.reading(inputs(plan)))?;
    let prepared = Prepared::new(plan, &interrupt)?;
    prepared.facts.notes.iter().for_each(|note| listener.handle_note(note));

    let mut profilers = Profilers::new(plan, &interrupt);
    let measured =
        measure(plan, prepared, &mut files.live, observer, peers, &mut profilers, &interrupt);
    // The profilers are stopped whether or not measuring failed. They stop while the result is saved.
    profilers.stop();
    let mut finished = measured.and_then(|result| Ok(save(files, result, listener, observer)?));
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
    listener: &dyn Listener,
    observer: &mut dyn Observer,
) -> Result<Finished, OutputError> {
    log::debug!("saving the result");
    result.cut_files = files.live.cut_files();
    let report = Report::new(&result).verbose(files.output.report.verbose);
    let (files, trouble) = files.write(&report, observer);
    if !matches!(result.stop, Some(Stop::Unreachable { .. })) {
        listener.handle_answer(&report);
        files.iter().for_each(|(content, file)| listener.handle_saved(content.into(), file));
    }
    let holding = |wanted| files.iter().find(|(content, _)| *content == wanted);
    let file = holding(Content::Result).or(holding(Content::Line)).map(|(_, it)| it.path.clone());
    trouble.map(|()| Finished { result, file })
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
    let named = plan.inputs.iter().chain(&plan.trust.ca_file).cloned();
    named.chain(tokenizer).chain(of_classes).collect()
}
