//! All that can fail for a reason the user must mend: the model, the data, the limits, the ready check.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::capacity::Capacity;
use super::discover::{Served, Server};
use super::plan::{Plan, TokenizerChoice};
use super::schedule::{due_in_time, request_count};
use super::{Fingerprint, RunError};
use crate::api::Input;
use crate::model::{Clock, Facts, Nanos, Note, RunNote, Shard, digest};
use crate::spec::{Command, command_line};
use crate::sys::Ring;
use crate::sys::errand::Errand;
use crate::workload::{Demand, Models, Renderer, Tokenizer, TokenizerError, Workload};

/// A run whose server is known and whose dataset is loaded.
pub struct Prepared<'a> {
    pub facts: Facts,
    pub plan: &'a Plan,
    pub servers: Vec<Server<'a>>,
    pub renderer: Renderer,
    pub tokenizer: Option<Tokenizer>,
    /// Of the tokenizer, when several processes share the run.
    pub fingerprint: Option<Fingerprint>,
    pub workload: Workload,
    pub capacity: Capacity,
    /// How many samples all processes of the run send together, if that is known.
    pub total: Option<u64>,
}

struct Data {
    tokenizer: Option<(String, Tokenizer)>,
    workload: Workload,
    notes: Vec<Note>,
}

impl<'a> Prepared<'a> {
    pub fn new(plan: &'a Plan, interrupt: &'a Arc<AtomicBool>) -> Result<Self, RunError> {
        if plan.policy.clock == Clock::Packet {
            Ring::open(0).map_err(RunError::NoPacketClock)?;
        }
        let servers = plan.targets.iter().map(|target| Server::new(plan, target, interrupt));
        let mut servers = servers.collect::<Result<Vec<_>, _>>()?;
        log::debug!("finding the model");
        let Served { name, model_id } = servers[0].find_model()?;
        // Downloads and parsers look at no flag, so an interrupt leaves them behind.
        let (own_plan, model) = (plan.clone(), model_id.clone());
        let loading = Errand::start("load", move || load(&own_plan, &model))?;
        let Data { tokenizer, workload, mut notes } =
            loading.wait(interrupt, Nanos::ZERO).ok_or(RunError::Interrupted)??;
        let (tokenizer_id, tokenizer) = tokenizer.unzip();
        let total = request_count(plan, &workload, &mut notes);
        let requests = total.map(|total| plan.slice().count_in(due_in_time(plan, total)));
        if let Some((total, Shard { ranks, .. })) = total.zip(plan.shard)
            && total <= ((ranks - 1) * plan.targets.len()) as u64
        {
            return Err(RunError::TooFewRequests { total, ranks });
        }
        if (plan.targets.len() > 1 || plan.adapters.is_some()) && plan.dataset.shares_prefixes() {
            notes.push(RunNote::PrefixesCountedAcrossServers.into());
        }
        let capacity = Capacity::reserve(plan, requests)?;
        log::debug!("planned {requests:?} requests, with {capacity:?}");

        let names_its_own_ids =
            plan.targets.iter().any(|target| target.headers.contains_key("x-request-id"));
        let renderer = Renderer {
            heads: servers.iter().map(Server::head).collect(),
            dialect: plan.dialect,
            models: plan.adapters.clone().unwrap_or(Models { names: vec![name], seed: None }),
            options: plan.body.clone(),
            id_prefix: (!names_its_own_ids).then(|| plan.request_id_prefix.clone()),
            think_time: plan.load.think_time,
            slice: plan.slice(),
        };
        servers.iter_mut().try_for_each(|server| server.await_generation(&renderer))?;
        let distinct_prompts = workload.distinct.filter(|_| workload.may_repeat);
        let fingerprint = plan.shard.map(|_| Fingerprint::of(tokenizer.as_ref()));
        // Ranks that never meet are told apart when their records are merged.
        let workload_digest = (plan.workload_digest.as_ref())
            .map(|flags| format!("{:016x}", digest((flags, fingerprint))));
        let facts = Facts {
            workload_digest,
            model_id,
            tokenizer_id,
            requests,
            distinct_prompts,
            pool_capacity: capacity.sockets,
            notes,
            ..planned_facts(plan)
        };
        Ok(Self {
            facts,
            plan,
            servers,
            renderer,
            tokenizer,
            fingerprint,
            workload,
            capacity,
            total,
        })
    }
}

fn planned_facts(plan: &Plan) -> Facts {
    let load = &plan.load;
    Facts {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        command: Some(command_line(Command::Run, &plan.given)),
        spec: Some(plan.given.clone()),
        label: plan.output.label.clone(),
        metadata: plan
            .output
            .metadata
            .iter()
            .map(|(key, value)| (key.clone(), plan.secrets.clean_text(value.clone())))
            .collect(),
        targets: plan.targets.iter().map(|target| target.origin()).collect(),
        backend: plan.backend.clone(),
        takes_messages: plan.dialect.input == Input::Messages,
        output: plan.dialect.output,
        whole_replies: plan.body.whole_replies,
        ignore_eos: plan.body.ignore_eos,
        dataset: plan.dataset.name().to_owned(),
        is_multi_turn: plan.is_multi_turn,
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
        packet_stamps: plan.policy.clock == Clock::Packet,
        quick_ack: plan.policy.quick_ack,
        retries: plan.policy.retries,
        shard: plan.shard,
        selection: plan.selection.clone(),
        ..Facts::default()
    }
}

fn load(plan: &Plan, model: &str) -> Result<Data, RunError> {
    let mut notes = plan.notes.clone();
    log::debug!("loading the tokenizer");
    let tokenizer = find_tokenizer(&plan.tokenizer, model, &mut notes)?;
    log::debug!("loading the dataset {}", plan.dataset.name());
    let mut workload = plan.dataset.load(Demand {
        wanted: plan.load.wanted,
        tokenizer: tokenizer.as_ref().map(|(_, tokenizer)| tokenizer),
        seeds: plan.seeds,
        input: plan.dialect.input,
        fresh_text: plan.fresh_text,
    })?;
    notes.extend(workload.take_notes());
    Ok(Data { tokenizer, workload, notes })
}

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
