//! Plans a mixed workload: the run's load, and for each class a plan of its own.

use std::collections::HashSet;

use super::error::PlanError;
use super::note::FlagNote;
use super::{Class, Plan};
use crate::run::config::{self, Config, Shape};
use crate::workload::Wanted;

pub const MAX_CLASSES: usize = 64;

/// `plan_of` plans a spec without classes.
pub fn plan(
    spec: &Config,
    plan_of: impl Fn(&Config) -> Result<Plan, PlanError>,
) -> Result<Plan, PlanError> {
    let (given, mut names) = (&spec.mix.class, HashSet::new());
    if given.len() > MAX_CLASSES {
        return Err(PlanError::TooManyClasses);
    }
    if let Some(twin) = given.iter().find(|class| !names.insert(&class.name)) {
        return Err(PlanError::ClassTwice(twin.name.clone()));
    }
    let mut run = plan_of(&without_dataset(spec))?;
    if run.load.wanted == Wanted::All {
        return Err(PlanError::NotInMix("--num-prompts 0"));
    }
    if spec.shape.trace.self_timed || spec.shape.sessions.scenario.is_some() {
        return Err(PlanError::NotInMix("--self-timed or --scenario"));
    }
    let mut paths = HashSet::new();
    for (nth, class) in given.iter().enumerate() {
        let in_class =
            |cause| PlanError::InClass { name: class.name.clone(), cause: Box::new(cause) };
        let own = own_spec(class, spec).map_err(in_class)?;
        let (mut plan, own_path) = (plan_of(&own).map_err(in_class)?, own.source.dataset_path);
        if !std::ptr::eq(plan.dialect, run.dialect) {
            return Err(in_class(PlanError::ClassBackend));
        }
        if !class.own.has_own_seed() {
            plan.seeds = plan.seeds.of_class(nth);
        }
        // Each class knows only of its own repeats, and none may warm the cache for another.
        plan.fresh_text |= own_path.is_some() && !paths.insert(own_path);
        run.secrets = std::mem::take(&mut run.secrets).merged(&plan.secrets);
        run.is_multi_turn |= plan.is_multi_turn;
        run.classes.push(Class {
            name: class.name.clone(),
            weight: class.weight,
            has_own_limits: !class.own.report.goodput.is_empty(),
            plan,
        });
    }
    let notes = notes_of(&run.classes, given);
    notes
        .into_iter()
        .for_each(|note| run.notes.extend((!run.notes.contains(&note)).then_some(note)));
    run.inputs = spec.inputs();
    run.body.ignore_eos = run.classes.iter().all(|class| class.plan.body.ignore_eos);
    Ok(run)
}

/// The run's own dataset settings are only its classes' defaults, and need not make a dataset.
fn without_dataset(spec: &Config) -> Config {
    let mut run = Config { shape: Shape::default(), mix: Default::default(), ..spec.clone() };
    (run.source.dataset_name, run.source.dataset_path, run.source.dataset) = (None, None, None);
    run.load.multi_turn_delay_ms = None;
    run.load.max_concurrency = run.load.multi_turn_concurrency.take().or(run.load.max_concurrency);
    // What is asked of the server before the run is asked as the first class would.
    if let Some(first) = spec.mix.class.first().map(|first| &first.own.server) {
        run.server.api_key = run.server.api_key.or(first.api_key.clone());
        run.server.header.splice(..0, first.header.clone());
    }
    // A server need not list its models if no class relies on that.
    if spec.server.model.is_none() && spec.mix.class.iter().all(|it| it.own.server.model.is_some())
    {
        run.server.model = spec.mix.class.first().and_then(|first| first.own.server.model.clone());
    }
    run
}

fn own_spec(class: &config::Class, run: &Config) -> Result<Config, PlanError> {
    let mut own = class.laid_over(run)?;
    own.server.model =
        own.fill_implied()?.filter(|_| !own.server.names_model()).or(own.server.model);
    // The mix sets the pace.
    own.shape.trace.no_self_timed = true;
    own.load.max_concurrency = own.load.multi_turn_concurrency.take().or(own.load.max_concurrency);
    if !own.is_multi_turn() {
        own.load.multi_turn_delay_ms = class.own.load.multi_turn_delay_ms;
    }
    Ok(own)
}

/// A setting of the run counts as unused only if no class uses it.
fn notes_of(classes: &[Class], given: &[config::Class]) -> Vec<FlagNote> {
    let leaves = |class: &Class, flag: &String| {
        class.plan.notes.iter().any(|note| {
            matches!(note, FlagNote::DatasetFlagsUnused { flags, .. } if flags.contains(flag))
        })
    };
    let mut notes = Vec::new();
    for (class, given) in classes.iter().zip(given) {
        for mut note in class.plan.notes.iter().cloned() {
            if let FlagNote::DatasetFlagsUnused { flags, .. } = &mut note {
                flags.retain(|flag| {
                    given.keys.contains_key(flag.trim_start_matches('-'))
                        || (flag != "--no-self-timed" && classes.iter().all(|it| leaves(it, flag)))
                });
                if flags.is_empty() {
                    continue;
                }
            }
            notes.push(note);
        }
    }
    notes
}
