//! The steps before measuring: finding the model, loading the data, sizing the connection pool, and
//! the ready check. Whatever the user must mend fails here.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::Method;

use super::data::LoadedData;
use super::error::RunError;
use super::fingerprint::Fingerprint;
use super::note::RunNote;
use super::plan::{self, Plan};
use super::pool_size::PoolSize;
use super::schedule::{due_in_time, request_count};
use super::server::{Served, ServerClient, await_ready, find_model};
use crate::engine::settings::ClockChoice;
use crate::metrics::{Class, Facts, mask_facts};
use crate::protocol::Input;
use crate::record::{Nanos, Note, Shard, command_line, digest};
use crate::sys::Ring;
use crate::sys::background_task::BackgroundTask;
use crate::workload::{Cancellation, Models, Renderer, Tokenizer, Workload, WorkloadNote};

/// A run whose server is known and whose dataset is loaded.
pub struct Prepared<'a> {
    pub facts: Facts,
    pub servers: Vec<ServerClient<'a>>,
    pub renderer: Renderer,
    pub tokenizer: Option<Tokenizer>,
    /// The tokenizer's fingerprint, in a distributed run.
    pub fingerprint: Option<Fingerprint>,
    pub workload: Workload,
    pub pool_size: PoolSize,
    /// How many samples all processes of the run send together, if that is known.
    pub total: Option<u64>,
}

impl<'a> Prepared<'a> {
    pub fn new(plan: &'a Plan, interrupt: &'a Arc<AtomicBool>) -> Result<Self, RunError> {
        if plan.loops.clock == ClockChoice::Packet {
            Ring::open(0, 1, Shard { rank: 0, ranks: 1 }).map_err(RunError::NoPacketClock)?;
        }
        let servers = plan.targets.iter().map(|target| ServerClient::new(plan, target, interrupt));
        let mut servers = servers.collect::<Result<Vec<_>, _>>()?;
        log::debug!("finding the model");
        let (Served { name, model_id }, model_note) = find_model(&mut servers[0])?;
        // Downloads and parsers do not check for interrupts, so they run on a thread that an
        // interrupt can abandon.
        let (own_plan, model) = (plan.clone(), model_id.clone());
        let loading = BackgroundTask::start("load", move || LoadedData::load(&own_plan, &model))?;
        let LoadedData { tokenizer, workload, mut notes } =
            loading.wait(interrupt, Nanos::ZERO).ok_or(RunError::Interrupted)??;
        notes.extend(model_note.map(Note::from));
        let (tokenizer_id, tokenizer) = tokenizer.unzip();
        let total = request_count(plan, &workload, &mut notes);
        let requests = total.map(|total| plan.slice().count_in(due_in_time(plan, total)));
        if let Some((total, Shard { ranks, .. })) = total.zip(plan.shard)
            && total <= ((ranks - 1) * plan.targets.len()) as u64
        {
            return Err(RunError::TooFewRequests { total, ranks });
        }
        notes.extend(default_load_note(plan, total, &workload.notes).map(Note::from));
        let pool_size = PoolSize::reserve(plan, requests, workload.width)?;
        log::debug!("planned {requests:?} requests, with {pool_size:?}");

        let renderer = renderer(plan, plan, &name);
        servers.iter_mut().try_for_each(|server| await_ready(server, &renderer))?;
        let distinct_prompts =
            workload.distinct.filter(|_| workload.may_repeat && !workload.renews_text);
        let fingerprint = plan.shard.map(|_| Fingerprint::of(tokenizer.as_ref()));
        // With --start-at, ranks never compare tokenizers. A difference then shows in this digest
        // when their records are merged.
        let workload_digest = (plan.workload_digest.as_ref())
            .map(|flags| format!("{:016x}", digest((flags, fingerprint))));
        // If every session has only one request, the run is reported as one of plain requests.
        let replays = plan.datasets().any(|dataset| dataset.properties.replays_sessions);
        let replays_sessions = replays && workload.most_requests > 1;
        let mut facts = Facts {
            workload_digest,
            is_multi_turn: replays_sessions || (plan.is_multi_turn && !replays),
            replays_sessions,
            knows_repeats: plan.datasets().all(|dataset| dataset.properties.knows_repeats),
            most_requests: workload.most_requests,
            classes: plan.classes.iter().map(|class| class_facts(class, &model_id)).collect(),
            model_id,
            tokenizer_id,
            requests,
            distinct_prompts,
            pool_capacity: pool_size.sockets,
            notes,
            ..planned_facts(plan)
        };
        mask_facts(&mut facts, &plan.secrets);
        Ok(Self { facts, servers, renderer, tokenizer, fingerprint, workload, pool_size, total })
    }
}

/// Returns a note if no flag limits the load. A newcomer may not expect all requests to go at once.
fn default_load_note(plan: &Plan, total: Option<u64>, notes: &[WorkloadNote]) -> Option<RunNote> {
    let load = &plan.load;
    let is_limited =
        load.pace.is_scheduled() || load.max_concurrency.or(load.connections).is_some();
    let input = notes.iter().find_map(|note| match note {
        WorkloadNote::Lengths { input, .. } => Some(*input.end()).filter(|it| it == input.start()),
        _ => None,
    });
    let total = total.filter(|_| !plan.is_multi_turn);
    let requests = total
        .filter(|count| *count > 1 && !is_limited && !plan.given.contains_key("num-prompts"))?;
    Some(RunNote::UsualLoad { requests, input })
}

/// Returns the facts that follow from the plan alone.
fn planned_facts(plan: &Plan) -> Facts {
    let load = &plan.load;
    let mut plans = plan.classes.iter().map(|class| &class.plan).chain([plan]);
    Facts {
        request_id_prefix: (!plans.any(names_its_own_ids)).then(|| plan.request_id_prefix.clone()),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        command: Some(command_line("run", &plan.given)),
        spec: Some(plan.given.clone()),
        label: plan.output.report.label.clone(),
        metadata: plan.output.report.metadata.clone(),
        targets: plan.targets.iter().map(|target| target.origin()).collect(),
        group_header: plan.group_header.clone(),
        backend: plan.backend.clone(),
        takes_messages: plan.dialect.input == Input::Messages,
        output: plan.dialect.output,
        whole_replies: plan.body.whole_replies,
        ignore_eos: (plan.body.overrides.get("ignore_eos").and_then(|given| given.as_bool()))
            .unwrap_or(plan.body.ignore_eos),
        dataset: if plan.classes.is_empty() { plan.dataset.name } else { "mix" }.to_owned(),
        has_random_text: plan.dialect.input != Input::Audio
            && plan.datasets().any(|dataset| dataset.properties.ignores_fresh_text),
        scenario: plan.scenario.map(|scenario| scenario.to_string()),
        longest_idle: load.longest_idle,
        seed: plan.seeds.shape,
        text_seed: plan.seeds.text,
        num_prompts: load.num_prompts,
        pace: load.pace,
        burstiness: Some(load.burstiness).filter(|shape| shape.is_finite()),
        duration: load.duration,
        max_concurrency: load.max_concurrency,
        warmup_overlap: load.warmup_overlap,
        connections: load.connections,
        threads: plan.loops.count,
        busy_poll: plan.policy.busy_poll,
        quick_ack: plan.policy.quick_ack,
        retries: plan.policy.retries,
        shard: plan.shard,
        pair: plan.pair.clone(),
        selection: plan.selection.clone(),
        ..Facts::default()
    }
}

/// Builds the renderer of `plan`, which is the `run` itself or one of its classes. `served` is the
/// run's model, which is sent unless `plan` names its own.
pub fn renderer(plan: &Plan, run: &Plan, served: &str) -> Renderer {
    let own_name = plan.served_model_name.as_ref().or(plan.model.as_ref());
    let names = vec![own_name.map_or(served, String::as_str).to_owned()];
    let cancelling = |(share, after)| Cancellation { share, after, seed: plan.seeds.shape };
    Renderer {
        heads: plan.targets.iter().map(|it| it.head(&Method::POST, &it.endpoint)).collect(),
        dialect: plan.dialect,
        models: plan.adapters.clone().unwrap_or(Models { names, seed: None }),
        options: plan.body.clone(),
        id_prefix: (!names_its_own_ids(plan)).then(|| run.request_id_prefix.clone()),
        think_time: plan.load.think_time,
        slice: run.slice(),
        session_header: plan.session_header.clone(),
        session_prefix: run.request_id_prefix.clone(),
        cancelling: plan.load.cancel.map(cancelling),
        classes: plan.classes.iter().map(|class| renderer(&class.plan, run, served)).collect(),
    }
}

/// Whether the user set `x-request-id`, so that tokenwire does not.
fn names_its_own_ids(plan: &Plan) -> bool {
    plan.targets.iter().any(|target| target.headers.contains_key("x-request-id"))
}

fn class_facts(class: &plan::Class, run_model: &str) -> Class {
    Class {
        name: class.name.clone(),
        weight: class.weight,
        dataset: class.plan.dataset.name.to_owned(),
        model_id: class.plan.model.clone().unwrap_or(run_model.to_owned()),
        goodput: class.plan.selection.goodput.filter(|_| class.has_own_limits),
    }
}
