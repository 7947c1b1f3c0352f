//! One run, from a [`Plan`] to a [`Summary`]: the only code that joins workload, engine and metrics.

mod capacity;
mod discover;
mod fingerprint;
mod flush;
mod loops;
mod measure;
mod peers;
pub mod plan;
mod preview;
pub mod preview_text;
mod rebuild;
mod sampler;

use std::io;

use self::capacity::Capacity;
use self::discover::{Served, Server};
pub use self::fingerprint::Fingerprint;
pub use self::peers::{MeetingError, Peers};
pub use self::preview::Preview;
pub use self::rebuild::count_records;
use crate::api::Input;
use crate::model::{Facts, Failure, Nanos, Pace, Shard};
use crate::model::{Note, digest};
use crate::net::TrustError;
use crate::run::plan::{Plan, TokenizerChoice};
use crate::workload::{
    Arrivals, DatasetError, Demand, Models, Renderer, Tokenizer, TokenizerError, Wanted, Workload,
};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("cannot reach {origin}: {}{}", .failure.message, discover::remedy(.failure))]
    Unreachable { origin: String, failure: Failure },
    #[error("cannot find out which model {origin} serves ({failure}). {}", discover::lookup_remedy(.failure))]
    NoModel { origin: String, failure: Failure },
    #[error(
        "{origin} was not ready within {waited}; its last failure was {failure}. {}", discover::ready_remedy(.failure)
    )]
    NotReady { origin: String, waited: Nanos, failure: Failure },
    #[error(
        "{wanted} connections need more open files than the limit of {limit} allows. Raise it with `ulimit -n`, or lower {flag}"
    )]
    FileLimit { wanted: usize, limit: usize, flag: &'static str },
    #[error(
        "{wanted} connections need more local ports than the {ports} that there are. Widen net.ipv4.ip_local_port_range, or lower {flag}"
    )]
    PortLimit { wanted: usize, ports: usize, flag: &'static str },
    #[error(
        "{total} requests leave some of the {ranks} ranks none. Raise --num-prompts, or start fewer ranks"
    )]
    TooFewRequests { total: u64, ranks: usize },
    #[error(transparent)]
    Meeting(#[from] MeetingError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Tokenizer(#[from] TokenizerError),
    #[error(transparent)]
    Dataset(#[from] DatasetError),
    #[error("the event loop cannot work: {0}")]
    System(#[from] io::Error),
}

/// A run whose server is known and whose dataset is loaded.
pub struct Run<'a> {
    pub facts: Facts,
    plan: &'a Plan,
    servers: Vec<Server<'a>>,
    renderer: Renderer,
    tokenizer: Option<Tokenizer>,
    /// Of the tokenizer, when several processes share the run.
    fingerprint: Option<Fingerprint>,
    workload: Workload,
    capacity: Capacity,
    /// How many samples all processes of the run send together, if that is known.
    total: Option<u64>,
    /// Sets the start, when several processes share the run.
    pub rendezvous: Option<Box<dyn Peers>>,
}

impl<'a> Run<'a> {
    /// Does all that can fail for a reason the user must mend, and waits for the server if asked.
    pub fn prepare(plan: &'a Plan) -> Result<Self, RunError> {
        let servers = plan.targets.iter().map(|target| Server::new(plan, target));
        let mut servers = servers.collect::<Result<Vec<_>, _>>()?;
        let Served { name, model_id } = servers[0].find_model()?;
        let mut notes = plan.notes.clone();
        let (tokenizer_id, tokenizer) =
            find_tokenizer(&plan.tokenizer, &model_id, &mut notes)?.unzip();
        let mut workload = plan.dataset.load(Demand {
            wanted: plan.load.wanted,
            tokenizer: tokenizer.as_ref(),
            seeds: plan.seeds,
            input: plan.dialect.input,
            fresh_text: plan.fresh_text,
        })?;
        notes.extend(workload.take_notes());
        let total = request_count(plan, &workload, &mut notes);
        let requests = total.map(|total| plan.slice().count_in(due_in_time(plan, total)));
        if let Some((total, Shard { ranks, .. })) = total.zip(plan.shard)
            && total <= ((ranks - 1) * plan.targets.len()) as u64
        {
            return Err(RunError::TooFewRequests { total, ranks });
        }
        if (plan.targets.len() > 1 || plan.adapters.is_some()) && plan.dataset.shares_prefixes() {
            notes.push(
                "A prefix counts as repeated even where only another server or adapter has had it."
                    .to_owned()
                    .into(),
            );
        }
        let capacity = Capacity::reserve(plan, requests)?;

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
            rendezvous: None,
        })
    }
}

fn planned_facts(plan: &Plan) -> Facts {
    let load = &plan.load;
    Facts {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        command: plan.command.clone(),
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
        retries: plan.policy.retries,
        shard: plan.shard,
        selection: plan.selection.clone(),
        ..Facts::default()
    }
}

fn request_count(plan: &Plan, workload: &Workload, notes: &mut Vec<Note>) -> Option<u64> {
    let most = workload.distinct.filter(|_| !workload.may_repeat);
    if let (Some(duration), Pace::Trace) = (plan.load.duration, plan.load.pace) {
        return Some(workload.schedule.partition_point(|due| *due <= duration) as u64);
    }
    match (plan.load.wanted, most) {
        (Wanted::All, _) => workload.distinct,
        (Wanted::Count(count), most) if most.is_none_or(|most| count <= most) => Some(count),
        (_, most) => {
            notes.extend(most.map(|most| {
                format!("The dataset gives only {most} requests, and does not repeat.").into()
            }));
            most
        }
    }
}

/// A ramp is not scaled to fit, so some of its `count` requests may fall due too late.
fn due_in_time(plan: &Plan, count: u64) -> u64 {
    let (Some(duration), Pace::Ramp(_)) = (plan.load.duration, plan.load.pace) else {
        return count;
    };
    let schedule = (0..count).zip(arrivals(plan, count).into_iter().flatten());
    schedule.take_while(|(_, due)| *due <= duration).count() as u64
}

fn arrivals(plan: &Plan, count: u64) -> Option<Arrivals> {
    match plan.load.pace {
        Pace::Rate(rate) => Some(Arrivals::new(rate, plan.load.burstiness, count, plan.seeds)),
        Pace::Ramp(ramp) => Some(Arrivals::ramping(ramp, plan.load.burstiness, count, plan.seeds)),
        Pace::Unpaced | Pace::Trace => None,
    }
}

fn find_tokenizer(
    choice: &TokenizerChoice,
    model: &str,
    notes: &mut Vec<Note>,
) -> Result<Option<(String, Tokenizer)>, TokenizerError> {
    let load =
        |name: &str| Tokenizer::load(name).map(|tokenizer| Some((name.to_owned(), tokenizer)));
    let why = match choice {
        TokenizerChoice::Named(name) => return load(name),
        TokenizerChoice::OfModel if Tokenizer::may_exist_for(model) => match load(model) {
            Err(error) => format!(" The model's own could not be used: {error}."),
            found => return found,
        },
        TokenizerChoice::OfModel | TokenizerChoice::None => String::new(),
    };
    notes.push(format!(
        "There is no tokenizer, so prompt lengths are approximate and counts come from the server's \
         usage; --tokenizer makes lengths exact.{why}"
    ).into());
    Ok(None)
}
