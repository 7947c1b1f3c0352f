//! Loads a plan's tokenizer and its dataset, or those of each class of a mix.

use std::convert::identity;

use super::error::RunError;
use super::note::RunNote;
use super::plan::{Plan, TokenizerChoice};
use crate::record::Note;
use crate::workload::{
    Api, Demand, Mix, Tokenizer, TokenizerError, Wanted, Workload, WorkloadNote,
};

/// What a run has loaded before it sends anything.
pub struct LoadedData {
    /// The tokenizer, and the name by which it was found.
    pub tokenizer: Option<(String, Tokenizer)>,
    pub workload: Workload,
    pub notes: Vec<Note>,
}

impl LoadedData {
    pub fn load(plan: &Plan, model: &str) -> Result<Self, RunError> {
        let mut notes = Vec::from_iter(plan.notes.iter().cloned().map(Note::from));
        log::debug!("loading the tokenizer");
        let tokenizer = match plan.tokenizer_cache.get() {
            Some(loaded) => loaded.clone(),
            None => find_tokenizer(&plan.tokenizer, model, &mut notes)?,
        };
        plan.tokenizer_cache.get_or_init(|| tokenizer.clone());
        let shared = tokenizer.as_ref().map(|(_, tokenizer)| tokenizer);
        let workload = match (&plan.shared_workload, plan.load.wanted) {
            (Some(shared_workload), Wanted::Count(count)) => shared_workload.next(count, shared)?,
            _ => load_workload(plan, shared, identity)?,
        };
        notes.extend(workload.notes.iter().cloned().map(Note::from));
        Ok(Self { tokenizer, workload, notes })
    }
}

/// Loads the plan's dataset or its mix. Each dataset's workload goes through `adjust` first.
pub(super) fn load_workload(
    plan: &Plan,
    tokenizer: Option<&Tokenizer>,
    adjust: fn(Workload) -> Workload,
) -> Result<Workload, RunError> {
    match plan.classes.is_empty() {
        true => workload(plan, plan.load.wanted, tokenizer).map(adjust),
        false => mixed(plan, tokenizer, adjust),
    }
}

fn workload(
    plan: &Plan,
    wanted: Wanted,
    tokenizer: Option<&Tokenizer>,
) -> Result<Workload, RunError> {
    log::debug!("loading the dataset {}", plan.dataset.name);
    let (seeds, input, fresh_text) = (plan.seeds, plan.dialect.input, plan.fresh_text);
    let api = Api::of(plan.dialect);
    Ok(plan.dataset.load(Demand { wanted, tokenizer, seeds, input, api, fresh_text })?)
}

/// Loads each class and mixes them. `shared` is the run's tokenizer, for classes without their own.
fn mixed(
    plan: &Plan,
    shared: Option<&Tokenizer>,
    adjust: fn(Workload) -> Workload,
) -> Result<Workload, RunError> {
    let mix = Mix::new(plan.classes.iter().map(|class| class.weight), plan.seeds);
    let (mut workloads, mut notes) = (Vec::new(), Vec::new());
    for (class, wanted) in plan.classes.iter().zip(mix.demands(plan.load.wanted)) {
        let name = &class.name;
        let in_class = |cause| RunError::InClass { name: name.clone(), cause: Box::new(cause) };
        let own = match &class.plan.tokenizer {
            choice if *choice == plan.tokenizer => shared.cloned(),
            TokenizerChoice::Named(own) => {
                Some(Tokenizer::load(own).map_err(|it| in_class(it.into()))?)
            }
            TokenizerChoice::OfModel | TokenizerChoice::None => None,
        };
        let mut workload = workload(&class.plan, wanted, own.as_ref()).map_err(in_class)?;
        let rows = workload.distinct.unwrap_or(u64::MAX);
        if let Wanted::Count(needed) = wanted
            && needed > rows
        {
            if !workload.may_repeat {
                return Err(in_class(RunError::ClassTooSmall { rows, needed }));
            }
            let repeats = WorkloadNote::RowsRepeat { rows, needed };
            workload.notes.extend((!workload.renews_text).then_some(repeats));
        }
        let named = |note| WorkloadNote::InClass { name: name.clone(), note: Box::new(note) };
        notes.extend(workload.notes.drain(..).map(named));
        workloads.push(adjust(workload));
    }
    let mut workload = mix.of(workloads);
    workload.notes = notes;
    Ok(workload)
}

/// A tokenizer that the user named must load. Without the model's own, the run goes on with a note.
fn find_tokenizer(
    choice: &TokenizerChoice,
    model: &str,
    notes: &mut Vec<Note>,
) -> Result<Option<(String, Tokenizer)>, TokenizerError> {
    let load =
        |name: &str| Tokenizer::load(name).map(|tokenizer| Some((name.to_owned(), tokenizer)));
    let cause = match choice {
        TokenizerChoice::Named(name) => return load(name),
        TokenizerChoice::OfModel if Tokenizer::may_exist_for(model) => match load(model) {
            Err(error) => Some(error.to_string()),
            found => return found,
        },
        TokenizerChoice::OfModel | TokenizerChoice::None => None,
    };
    notes.push(RunNote::NoTokenizer { cause }.into());
    Ok(None)
}
