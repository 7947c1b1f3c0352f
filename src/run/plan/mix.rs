//! Plans a mixed workload: the run's load, and for each class a plan of its own.

use std::collections::HashSet;

use super::error::PlanError;
use super::note::FlagNote;
use super::{Class, Plan, dataset, implied};
use crate::run::config::{self, Config};
use crate::workload::Wanted;

const MAX_CLASSES: usize = 64;

/// Plans the run and each of its classes, by calling `plan_of` on configs without classes.
pub fn plan(
    config: &Config,
    plan_of: impl Fn(&Config) -> Result<Plan, PlanError>,
) -> Result<Plan, PlanError> {
    let (given, mut names) = (&config.mix.class, HashSet::new());
    if given.len() > MAX_CLASSES {
        return Err(PlanError::TooManyClasses(MAX_CLASSES));
    }
    if let Some(second) = given.iter().find(|class| !names.insert(&class.name)) {
        return Err(PlanError::ClassTwice(second.name.clone()));
    }
    let mut run = plan_of(&without_dataset(config))?;
    if run.load.wanted == Wanted::All {
        return Err(PlanError::NotInMix("--num-prompts 0"));
    }
    if config.dataset_flags.trace.self_timed || config.dataset_flags.weka.scenario.is_some() {
        return Err(PlanError::NotInMix("--self-timed or --scenario"));
    }
    let mut paths = HashSet::new();
    for (nth, class) in given.iter().enumerate() {
        let in_class =
            |cause| PlanError::InClass { name: class.name.clone(), cause: Box::new(cause) };
        let own = class_config(class, config).map_err(in_class)?;
        let (mut plan, own_path) = (plan_of(&own).map_err(in_class)?, own.source.dataset_path);
        if !std::ptr::eq(plan.dialect, run.dialect) {
            return Err(in_class(PlanError::ClassBackend));
        }
        if !class.own.source.has_seed() {
            plan.seeds = plan.seeds.of_part(nth);
        }
        // Classes that read the same file get fresh text, or else one would warm the cache for
        // another without either counting that as a repeat.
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
    for note in notes_of(&run.classes, given) {
        if !run.notes.contains(&note) {
            run.notes.push(note);
        }
    }
    run.inputs = config.inputs();
    run.body.ignore_eos = run.classes.iter().all(|class| class.plan.body.ignore_eos);
    Ok(run)
}

/// Returns the config of the run itself. Its dataset settings are dropped, because they are only
/// defaults for the classes and need not make a valid dataset.
fn without_dataset(config: &Config) -> Config {
    let Config { dataset_flags, mix, explicit, .. } = Config::default();
    let mut run = Config { dataset_flags, mix, explicit, ..config.clone() };
    (run.source.dataset_name, run.source.dataset_path, run.source.dataset) = (None, None, None);
    run.load.multi_turn_delay_ms = None;
    run.load.max_concurrency = run.load.multi_turn_concurrency.take().or(run.load.max_concurrency);
    // Calls before the run, such as that for the list of models, use the first class's credentials.
    if let Some(first) = config.mix.class.first().map(|first| &first.own.server) {
        run.server.api_key = run.server.api_key.or(first.api_key.clone());
        run.server.header.splice(..0, first.header.clone());
    }
    // If every class names its model, the server need not list its models.
    let models: Option<Vec<_>> =
        config.mix.class.iter().map(|it| it.own.server.model.clone()).collect();
    run.server.model = run.server.model.or(models.into_iter().flatten().next());
    run
}

fn class_config(class: &config::Class, run: &Config) -> Result<Config, PlanError> {
    let mut own = class.laid_over(run)?;
    own.server.model =
        implied::fill(&mut own)?.filter(|_| !own.server.names_model()).or(own.server.model);
    // The mix sets the pace.
    own.dataset_flags.trace.no_self_timed = true;
    own.load.max_concurrency = own.load.multi_turn_concurrency.take().or(own.load.max_concurrency);
    // The run's think time is only for the classes that have conversations.
    if !dataset::build(&own, &mut Vec::new())?.has_turns() {
        own.load.multi_turn_delay_ms = class.own.load.multi_turn_delay_ms;
    }
    Ok(own)
}

/// Collects the classes' notes. A flag of the run counts as unused only if no class uses it.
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
