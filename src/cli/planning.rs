//! Checks the flags of `run` against each other, and makes the plan.

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::json;

use super::dataset_flags::{DatasetFlags, DatasetUsageError};
use super::flags::{ClientFlags, ClockChoice, LoopFlags, LoraAssignment, RunFlags};
use super::target_planning::{MAX_TARGETS, metrics_sources};
use crate::api::{Dialect, Input, Limits};
use crate::engine::{Policy, Timeouts};
use crate::metrics::PcmFormat;
use crate::model::{Metric, Nanos, Output, Selection};
use crate::net::{Proxy, Secrets, TargetError, Trust};
use crate::run::plan::{Loops, Plan};
use crate::study::sweep::GridError;
use crate::sys;
use crate::workload::{Models, Seeds};

#[derive(Debug, thiserror::Error)]
pub enum UsageError {
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(
        "an argument belongs to no flag. Quote values that hold spaces; --help lists the flags"
    )]
    StrayWord,
    #[error(
        "value number {1} of {0} is not a server's address, and belongs to no other flag. Remove it, or write it like http://HOST:PORT"
    )]
    StrayAddress(&'static str, usize),
    #[error("{0} needs a value")]
    DottedWithoutValue(String),
    #[error(
        "--backend {backend} needs an endpoint that ends in {suffix}. Leave out --endpoint, or change --backend"
    )]
    Endpoint { backend: String, suffix: &'static str },
    #[error(
        "--duration needs --request-rate or --max-concurrency, or else requests would be sent without bound"
    )]
    UnboundedDuration,
    #[error("no request falls due within --duration at this --request-rate. Raise either")]
    NothingDue,
    #[error("--warmup-overlap does not work with {0}. Remove either")]
    OverlapClash(&'static str),
    #[error(
        "--warmup-overlap needs --max-concurrency and --num-warmups, in `run` or `sweep`. Give both, or remove it"
    )]
    NothingToHandOver,
    #[error("{what} is not supported. {instead}")]
    Refused { what: String, instead: &'static str },
    #[error("--backend {backend} has no way to send {flags}. Remove it, or {instead}")]
    UnusableFlags { flags: String, backend: &'static str, instead: &'static str },
    #[error("cannot use --hyperparameter-path {}: {cause}. Give a YAML file of `field: value` lines", path.display())]
    Hyperparameters { path: PathBuf, cause: String },
    #[error(
        "a ramp needs --ramp-up-strategy, --ramp-up-start-rps and a --ramp-up-end-rps that is no lower"
    )]
    Ramp,
    #[error("a ramp sets the rate itself. Remove --request-rate")]
    RateAndRamp,
    #[error(
        "a trace is replayed on its own clock. Use --time-scale to change its pace, or --no-self-timed to set a rate"
    )]
    PacedTrace,
    #[error("--multi-turn needs a backend that takes messages. Try --backend openai-chat")]
    TurnsWithoutChat,
    #[error("--multi-turn-delay-ms and --multi-turn-concurrency need --multi-turn")]
    TurnFlagsAlone,
    #[error("there are more than {MAX_TARGETS} servers. Give fewer to --base-url")]
    TooManyTargets,
    #[error(
        "each server needs a connection from each rank. Raise --max-concurrency or --connections to {0}"
    )]
    TooFewSockets(usize),
    #[error("the servers' URLs name endpoints of different kinds. Give each --base-url the same")]
    MixedEndpoints,
    #[error(transparent)]
    Dataset(#[from] DatasetUsageError),
    #[error("--pin-cpus is not available on this system. Remove it")]
    NoPinning,
    #[error("--pin-cpus needs a CPU for each of the {threads} --threads, from among {allowed:?}")]
    Cpus { threads: usize, allowed: Vec<usize> },
    #[error("the shares of --fault add up to more than 1. Write each as KIND:SHARE")]
    FaultShares,
    #[error(
        "--server-metrics is neither a URL nor a path. Write it like http://127.0.0.1:8000/metrics"
    )]
    MetricsUrl,
    #[error(transparent)]
    Grid(#[from] GridError),
    #[error("--{flag} does not work with {study}. {instead}")]
    NotForStudy { flag: &'static str, study: &'static str, instead: &'static str },
    #[error("capacity needs limits. Give them as in --goodput ttft:200 tpot:30")]
    NoLimits,
    #[error(
        "--distributed found no launcher's rank in the environment. Start it with mpiexec, srun or an Indexed Job, or give --shard I/N"
    )]
    NoLauncher,
    #[error(
        "{rank_variable} is set, but {size_variables} does not hold a number above it. Set that to the number of ranks, or give --shard I/N"
    )]
    WorldSize { rank_variable: &'static str, size_variables: String },
    #[error("--start-at was {0} ago. Give a time that leaves every rank room to start")]
    StartPassed(Nanos),
}

impl RunFlags {
    pub fn plan(&self) -> Result<Plan, UsageError> {
        let (server, mut notes) = (&self.server, Vec::new());
        let (targets, dialect) = server.targets()?;
        notes.extend(targets.iter().find_map(|target| target.proxy.as_ref()).map(|Proxy { variable, host, port, .. }| {
            format!("Requests go through the proxy {host}:{port}, from {variable}, and its delay is in every figure. no_proxy exempts a host.")
        }));
        let dataset = self.dataset.dataset(&mut notes)?;
        let load = self.load.load(dataset.is_timed(), self.client.connections, &mut notes)?;
        self.check_overlap(&load, &mut notes)?;
        let shard = self.machines.shard()?;
        let least = targets.len() * shard.map_or(1, |shard| shard.ranks);
        if load.max_concurrency.or(load.connections).is_some_and(|most| most < least) {
            return Err(UsageError::TooFewSockets(least));
        }
        let mut body = self.request.body(dialect, &targets, self.dataset.wants_full_length())?;
        if self.request.ignore_eos && !dialect.can_ignore_eos() {
            notes.push(format!(
                "--ignore-eos has no effect: the {} API has no field for it.",
                server.backend
            ));
        }
        // FastDeploy withholds some tokens' text, and only running usage shows them.
        if dataset.name() == "EBChat"
            && dialect.names.contains(&"openai-chat")
            && !body.strict
            && !body.whole_replies
        {
            let running = json!({ "include_usage": true, "continuous_usage_stats": true });
            body.overrides.entry("stream_options").or_insert(running);
        }
        let DatasetFlags { seed, text_seed, .. } = self.dataset;
        let fresh_seed = || u64::from(rand::random::<u32>());
        let seeds =
            Seeds { shape: seed.unwrap_or(0), text: text_seed.or(seed).unwrap_or_else(fresh_seed) };
        if !server.lora_modules.is_empty() && !dialect.names_model {
            let (flags, instead) =
                ("--lora-modules".to_owned(), "name one adapter in --extra-body");
            return Err(UsageError::UnusableFlags {
                flags,
                backend: dialect.names.first().copied().unwrap_or_default(),
                instead,
            });
        }
        notes.extend(body.fixed_limit().map(|limit| format!("The body's own fields set every output limit to {limit}, whatever the dataset says.")));
        let adapters = (!server.lora_modules.is_empty()).then(|| Models {
            names: server.lora_modules.clone(),
            seed: (server.lora_assignment == LoraAssignment::Random).then_some(seeds.shape),
        });
        let id_prefix = || format!("bench-{:08x}-", rand::random::<u32>());
        let mut selection = usual_selection(dialect);
        self.output.report.select(&mut selection, &mut notes);
        let output = self.output.output(&mut notes);
        let inputs = [self.dataset.path(), self.request.hyperparameter_path.as_deref()];
        let server_metrics = metrics_sources(self.output.server_metrics.as_deref(), &targets)?;
        Ok(Plan {
            secrets: targets
                .iter()
                .chain(server_metrics.iter().map(|(target, _)| target))
                .fold(Secrets::default(), |all, target| all.merged(&target.secrets)),
            targets,
            trust: Trust { ca_file: server.ca_cert.clone(), insecure: server.insecure },
            backend: server.backend.clone(),
            dialect,
            model: server.model.clone(),
            served_model_name: server.served_model_name.clone(),
            adapters,
            body,
            request_id_prefix: self.request.request_id_prefix.clone().unwrap_or_else(id_prefix),
            tokenizer: self.dataset.tokenizer(&mut notes),
            dataset,
            is_multi_turn: self.is_multi_turn(dialect)?,
            seeds,
            fresh_text: self.dataset.fresh_text,
            load,
            shard,
            workload_digest: None,
            start_at: self.machines.start_at,
            policy: self.client.policy(self.limits.limits(dialect.usual_limits())),
            loops: self.client.loops.loops()?,
            selection,
            server_metrics,
            command: None,
            pcm: PcmFormat::mono_16_bit(self.request.audio_sample_rate),
            inputs: inputs.into_iter().flatten().map(PathBuf::from).collect(),
            output,
            notes: notes.into_iter().map(Into::into).collect(),
        })
    }

    fn is_multi_turn(&self, dialect: &Dialect) -> Result<bool, UsageError> {
        let has_turn_flags =
            self.load.multi_turn_delay_ms.is_some() || self.load.multi_turn_concurrency.is_some();
        match self.dataset.is_multi_turn() {
            true if dialect.input != Input::Messages => Err(UsageError::TurnsWithoutChat),
            false if has_turn_flags => Err(UsageError::TurnFlagsAlone),
            is_multi_turn => Ok(is_multi_turn),
        }
    }
}

impl ClientFlags {
    fn policy(&self, limits: Limits) -> Policy {
        Policy {
            timeouts: Timeouts {
                connect: self.connect_timeout,
                idle: self.idle_timeout,
                total: self.timeout,
            },
            requests_per_connection: self.requests_per_connection,
            limits,
            retries: self.retries.into(),
            kernel_stamps: self.loops.wants_kernel_stamps(),
            busy_poll: self.loops.busy_poll,
        }
    }
}

impl LoopFlags {
    pub fn wants_kernel_stamps(&self) -> bool {
        self.clock == ClockChoice::Kernel
    }

    pub fn loops(&self) -> Result<Loops, UsageError> {
        let (threads, allowed) = (self.threads, sys::allowed_cpus());
        let cpus: Vec<_> = match &self.pin_cpus {
            None => return Ok(Loops { count: threads, cpus: Vec::new() }),
            Some(_) if allowed.is_empty() => return Err(UsageError::NoPinning),
            Some(given) if given.0.is_empty() => {
                allowed.iter().rev().take(threads).copied().collect()
            }
            Some(given) => given.0.clone(),
        };
        if cpus.iter().take(threads).collect::<HashSet<_>>().len() < threads
            || !cpus.iter().all(|cpu| allowed.contains(cpu))
        {
            return Err(UsageError::Cpus { threads, allowed });
        }
        Ok(Loops { count: threads, cpus: cpus[..threads].to_vec() })
    }
}

fn usual_selection(dialect: &Dialect) -> Selection {
    let metrics = match dialect.output {
        Output::Text | Output::TextAndAudio => {
            vec![Metric::Ttft, Metric::Tpot, Metric::Itl]
        }
        Output::Audio | Output::Numbers => vec![Metric::E2el],
    };
    Selection { metrics, percentiles: vec![99.0], ..Selection::default() }
}
