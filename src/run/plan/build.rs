//! Fills in a config's defaults, checks its settings against each other, and makes the plan.

use super::error::PlanError;
use super::flavor::{self, ToolDefaults};
use super::note::FlagNote;
use super::{Plan, body, client, dataset, implied, load, mix, output, target};
use crate::metrics::PcmFormat;
use crate::net::redaction::{mask_json, masked_settings, secrets_in};
use crate::net::settings::{LoraAssignment, ServerSettings};
use crate::net::{Secrets, Target, Trust};
use crate::protocol::{Dialect, Input};
use crate::record::{Given, Nanos};
use crate::run::config::Config;
use crate::sys;
use crate::workload::{ChosenDataset, Models, Seeds};

/// How far in the past `--start-at` may lie. A later start would send so much of the schedule at
/// once that it could not be measured.
const MOST_LATE: Nanos = Nanos::from_secs(30);

pub fn plan(given: &Config) -> Result<Plan, PlanError> {
    let mut repeatable = given.clone();
    repeatable.source.default_text_seed(rand::random());
    let (mut config, mut notes) = (repeatable.clone(), Vec::new());
    let datasets_model = implied::fill(&mut config)?;
    let backend = flavor::fill(&mut config, &mut notes);
    load::fill(&mut config, &mut notes);
    let plan_of = |config: &Config| of_filled(config, backend.clone(), notes.clone());
    let mut plan =
        if config.mix.class.is_empty() { plan_of(&config) } else { mix::plan(&config, plan_of) }?;
    plan.model = plan.model.or(datasets_model);
    repeatable.machines.start_at = None;
    plan.given = masked_settings(repeatable.given(), &plan.secrets);
    Ok(plan)
}

/// Plans a run without classes. `backend` is the backend's name as the user wrote it.
fn of_filled(
    config: &Config,
    backend: String,
    mut notes: Vec<FlagNote>,
) -> Result<Plan, PlanError> {
    let Config { server, source, machines, .. } = config;
    let defaults = ToolDefaults::of(config.related.flavor);
    let (targets, dialect) = target::targets(server, &mut notes)?;
    let dataset = dataset::build(config, &mut notes)?;
    let load = load::plan(config, &dataset, &mut notes)?;
    let lateness = machines.start_at.map(|at| sys::wall_time().0 - at.0);
    if let Some(late) = lateness.filter(|late| *late > MOST_LATE) {
        return Err(PlanError::StartPassed(late));
    }
    let least = targets.len() * machines.shard.map_or(1, |shard| shard.ranks);
    if load.max_concurrency.or(load.connections).is_some_and(|most| most < least) {
        return Err(PlanError::TooFewSockets(least));
    }
    let body = body::options(config, &dataset, dialect, &targets)?;
    if config.body.ignore_eos && !dialect.can_ignore_eos() {
        notes.push(FlagNote::IgnoreEosUnsupported { backend: backend.clone() });
    }
    notes.extend(body::limit_note(dialect, &body));
    let seed = source.seed.unwrap_or(0);
    let seeds = Seeds { shape: seed, text: source.text_seed.unwrap_or(seed) };
    let mut selection = output::default_selection(dialect);
    output::select(&config.report, &mut selection, &mut notes);
    selection.aliases.extend(defaults.metric_aliases());
    let output = output::Output::new(config, &mut notes);
    let implied_metrics = implied_metrics(config, &targets);
    let metrics = config.recording.server_metrics.as_deref().or(implied_metrics);
    let server_metrics = target::metrics_sources(metrics, &targets)?;
    let gpu_metrics = target::gpu_sources(&config.recording.gpu_metrics, &targets)?;
    if machines.shard.is_some() && !gpu_metrics.is_empty() {
        notes.push(FlagNote::GpuMetricsOfOneRank);
    }
    let sources = server_metrics.iter().chain(&gpu_metrics).map(|(target, _)| target);
    let of_targets = (targets.iter().chain(sources))
        .fold(Secrets::default(), |all, target| all.merged(&target.secrets));
    let mut secrets = secrets_in(&config.given()).merged(&of_targets);
    // The body also has the fields of a hyperparameter file, which are not among the settings.
    mask_json(&mut body.overrides.clone().into(), &mut secrets);
    let id_prefix = || format!("bench-{:08x}-", rand::random::<u32>());
    Ok(Plan {
        secrets,
        session_header: session_header(server, &dataset, &targets)?,
        group_header: server.group_by_header.clone(),
        times_answer: false,
        targets,
        trust: Trust { ca_file: server.ca_cert.clone(), insecure: server.insecure },
        backend,
        dialect,
        model: server.model.clone(),
        served_model_name: server.served_model_name.clone(),
        adapters: adapters(server, dialect, seeds)?,
        body,
        request_id_prefix: config.body.request_id_prefix.clone().unwrap_or_else(id_prefix),
        tokenizer: dataset::tokenizer(source, &mut notes),
        tokenizer_cache: Default::default(),
        is_multi_turn: is_multi_turn(config, &dataset, dialect)?,
        dataset,
        classes: Vec::new(),
        scenario: config.dataset_flags.weka.scenario,
        seeds,
        fresh_text: source.fresh_text,
        load,
        shard: machines.shard,
        pair: None,
        shared_workload: None,
        workload_digest: None,
        start_at: machines.start_at,
        policy: client::policy(config, dialect),
        loops: client::LoopPlan::new(&config.loops)?,
        selection,
        server_metrics,
        gpu_metrics,
        server_metrics_are_implied: implied_metrics.is_some(),
        given: Given::new(),
        pcm: PcmFormat::mono_16_bit(config.body.audio_sample_rate),
        inputs: config.inputs(),
        output,
        notes,
    })
}

/// Returns the path of the servers' metrics if they are to be read although the user did not ask.
///
/// A hosted API has no such page. With `--warmup-overlap`, the counters would hold the warm-up.
fn implied_metrics(config: &Config, targets: &[Target]) -> Option<&'static str> {
    let is_hosted = targets.iter().any(|target| target.vendor().is_some());
    let is_asked_for = config.recording.server_metrics.is_some();
    (!is_asked_for && !is_hosted && !config.load.warmup_overlap).then_some("/metrics")
}

fn session_header(
    server: &ServerSettings,
    dataset: &ChosenDataset,
    targets: &[Target],
) -> Result<Option<String>, PlanError> {
    let is_taken = |name: &str| targets.iter().any(|target| target.headers.contains_key(name));
    match server.session_header.clone() {
        Some(name) if is_taken(&name) => Err(PlanError::SessionHeaderTaken(name)),
        Some(name) => Ok(Some(name)),
        None => Ok(dataset.properties.session_header.filter(|it| !is_taken(it)).map(str::to_owned)),
    }
}

fn is_multi_turn(
    config: &Config,
    dataset: &ChosenDataset,
    dialect: &Dialect,
) -> Result<bool, PlanError> {
    let has_turn_flags =
        config.load.multi_turn_delay_ms.is_some() || config.load.multi_turn_concurrency.is_some();
    match dataset.has_turns() {
        true if dialect.input != Input::Messages => Err(PlanError::TurnsWithoutChat),
        false if has_turn_flags => Err(PlanError::TurnFlagsAlone),
        has_turns => Ok(has_turns || dataset.properties.replays_sessions),
    }
}

fn adapters(
    server: &ServerSettings,
    dialect: &Dialect,
    seeds: Seeds,
) -> Result<Option<Models>, PlanError> {
    if !server.lora_modules.is_empty() && !dialect.names_model {
        return Err(PlanError::UnusableFlags {
            flags: "--lora-modules".to_owned(),
            backend: dialect.names.first().copied().unwrap_or_default(),
            instead: "name one adapter in --extra-body",
        });
    }
    Ok((!server.lora_modules.is_empty()).then(|| Models {
        names: server.lora_modules.clone(),
        seed: (server.lora_assignment != LoraAssignment::RoundRobin).then_some(seeds.shape),
    }))
}
