//! Checks the flags of `run` against each other, and makes the plan.

use std::env;

use serde_json::{Map, Value};

use super::dataset_flags::{DatasetFlags, DatasetUsageError};
use super::flags::{ClientFlags, ClockChoice, LoopFlags, OutputFlags, RunFlags};
use crate::api::{BodyOptions, Dialect};
use crate::engine::{Policy, Timeouts, Trust};
use crate::metrics::{GoodputLimits, Metric, Selection};
use crate::plan::{Load, Loops, Output, Plan, Save};
use crate::sys;
use crate::target::{Target, TargetError};
use crate::units::Nanos;
use crate::workload::{Rate, Seeds};

const USUAL_REQUESTS: u64 = 1000;

#[derive(Debug, thiserror::Error)]
pub enum UsageError {
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(
        "an argument belongs to no flag. Quote values that hold spaces; --help lists the flags"
    )]
    StrayWord,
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
    #[error(transparent)]
    Dataset(#[from] DatasetUsageError),
    #[error("--pin-cpus is not available on this system. Remove it")]
    NoPinning,
    #[error("--pin-cpus needs a CPU for each of the {threads} --threads, from among {allowed:?}")]
    Cpus { threads: usize, allowed: Vec<usize> },
    #[error("the shares of --fault add up to more than 1. Write each as KIND:SHARE")]
    FaultShares,
}

impl RunFlags {
    pub fn plan(&self) -> Result<Plan, UsageError> {
        let server = &self.server;
        let mut notes = Vec::new();
        let mut target = self.target()?;
        let (dialect, path) = self.endpoint(&mut target)?;
        let fresh_seed = u64::from(rand::random::<u32>());
        let DatasetFlags { seed, text_seed, .. } = self.dataset;
        let id_prefix = || format!("bench-{:08x}-", rand::random::<u32>());
        Ok(Plan {
            trust: Trust { ca_file: server.ca_cert.clone(), insecure: server.insecure },
            backend: server.backend.clone(),
            dialect,
            path,
            model: server.model.clone(),
            served_model_name: server.served_model_name.clone(),
            body: self.body(target.is_strict(), dialect, &mut notes),
            request_id_prefix: self.request.request_id_prefix.clone().unwrap_or_else(id_prefix),
            tokenizer: self.dataset.tokenizer(&mut notes),
            dataset: self.dataset.dataset(&mut notes)?,
            seeds: Seeds {
                shape: seed.unwrap_or(0),
                text: text_seed.or(seed).unwrap_or(fresh_seed),
            },
            load: self.load(&mut notes)?,
            policy: self.client.policy(),
            loops: self.client.loops.loops()?,
            selection: self.output.selection(&mut notes),
            output: self.output.output(&mut notes),
            target,
            notes,
        })
    }

    fn target(&self) -> Result<Target, TargetError> {
        let server = &self.server;
        let url = server.base_url.clone().unwrap_or_else(|| {
            match server.host.parse::<std::net::Ipv6Addr>() {
                Ok(address) => format!("[{address}]:{}", server.port),
                Err(_) => format!("{}:{}", server.host, server.port),
            }
        });
        let key = server.api_key.clone().or_else(|| env::var("OPENAI_API_KEY").ok());
        Target::new(&url, key.as_deref(), &server.header)
    }

    /// A chat endpoint selects the chat body, since no other body would be accepted there.
    fn endpoint(&self, target: &mut Target) -> Result<(&'static Dialect, String), UsageError> {
        let backend = &self.server.backend;
        let chosen = Dialect::named(backend).unwrap_or(crate::api::DIALECTS[0]);
        let path = match &self.server.endpoint {
            Some(given) => target.given_path(given)?,
            None => target.usual_path(target.named_dialect.unwrap_or(chosen).endpoint),
        };
        let dialect = chosen.at(path.split('?').next().unwrap_or_default());
        Ok((
            dialect.map_err(|suffix| UsageError::Endpoint { backend: backend.clone(), suffix })?,
            path,
        ))
    }

    fn body(&self, strict: bool, dialect: &Dialect, notes: &mut Vec<String>) -> BodyOptions {
        let flags = &self.request;
        let by_default = self.dataset.wants_full_length() && !strict;
        let ignores_eos = flags.ignore_eos || (by_default && !flags.no_ignore_eos);
        let given = [
            ("temperature", flags.temperature.map(Value::from)),
            ("top_p", flags.top_p.map(Value::from)),
            ("top_k", flags.top_k.map(Value::from)),
            ("min_p", flags.min_p.map(Value::from)),
            ("frequency_penalty", flags.frequency_penalty.map(Value::from)),
            ("presence_penalty", flags.presence_penalty.map(Value::from)),
            ("repetition_penalty", flags.repetition_penalty.map(Value::from)),
        ];
        let sampling: Map<_, _> =
            given.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        let overrides = flags.extra_body.clone().unwrap_or_default();
        if flags.logprobs.is_some() && dialect.input == crate::api::Input::Messages {
            notes.push(
                "--logprobs applies only to completions; for chat, use --extra-body.".to_owned(),
            );
        }
        BodyOptions {
            ignore_eos: ignores_eos,
            sampling,
            whole_replies: flags.non_streaming
                || overrides.get("stream") == Some(&Value::Bool(false)),
            strict,
            limit_field: flags.max_tokens_field,
            logprobs: flags.logprobs,
            overrides,
        }
    }

    fn load(&self, notes: &mut Vec<String>) -> Result<Load, UsageError> {
        let flags = &self.load;
        let rate = flags.request_rate.is_finite().then_some(Rate(flags.request_rate));
        match (flags.duration, rate) {
            (Some(span), Some(rate)) if rate.requests_in(span) == 0 => {
                return Err(UsageError::NothingDue);
            }
            (Some(_), None) if flags.max_concurrency.is_none() && flags.num_prompts.is_none() => {
                return Err(UsageError::UnboundedDuration);
            }
            _ => {}
        }
        if flags.max_concurrency.is_some() && self.client.connections.is_some() {
            notes.push(
                "--connections has no effect: --max-concurrency sets the pool's size.".to_owned(),
            );
        }
        Ok(Load {
            requests: flags.num_prompts.or(flags.duration.is_none().then_some(USUAL_REQUESTS)),
            duration: flags.duration,
            rate,
            burstiness: flags.burstiness,
            max_concurrency: flags.max_concurrency,
            connections: self.client.connections.filter(|_| flags.max_concurrency.is_none()),
            warmups: flags.num_warmups.into(),
            ready_timeout: Some(flags.ready_check_timeout_sec).filter(|span| *span > Nanos::ZERO),
            profile: flags.profile,
        })
    }
}

impl ClientFlags {
    fn policy(&self) -> Policy {
        Policy {
            timeouts: Timeouts {
                connect: self.connect_timeout,
                idle: self.idle_timeout,
                total: self.timeout,
            },
            requests_per_connection: self.requests_per_connection,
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
        if cpus.iter().take(threads).collect::<std::collections::HashSet<_>>().len() < threads
            || !cpus.iter().all(|cpu| allowed.contains(cpu))
        {
            return Err(UsageError::Cpus { threads, allowed });
        }
        Ok(Loops { count: threads, cpus: cpus[..threads].to_vec() })
    }
}

impl OutputFlags {
    fn selection(&self, notes: &mut Vec<String>) -> Selection {
        let mut metrics = Vec::new();
        for name in
            self.percentile_metrics.split(',').map(str::trim).filter(|name| !name.is_empty())
        {
            match Metric::named(name) {
                Some(metric) => metrics.push(metric),
                None => notes.push(format!("--percentile-metrics has no metric named {name}.")),
            }
        }
        let limit = |wanted| {
            self.goodput.iter().rfind(|(metric, _)| *metric == wanted).map(|limit| limit.1)
        };
        let limits = GoodputLimits {
            ttft: limit(Metric::Ttft),
            tpot: limit(Metric::Tpot),
            e2el: limit(Metric::E2el),
        };
        let goodput = (!self.goodput.is_empty()).then_some(limits);
        Selection { metrics, percentiles: self.metric_percentiles.0.clone(), goodput }
    }

    fn output(&self, notes: &mut Vec<String>) -> Output {
        let save = (self.save_result || self.append_result).then(|| Save {
            folder: self.result_dir.clone().unwrap_or_default(),
            file_name: self.result_filename.clone(),
            detailed: self.save_detailed,
            append: self.append_result,
        });
        if save.is_none()
            && (self.save_detailed || self.result_filename.is_some() || self.result_dir.is_some())
        {
            notes.push("No result will be saved without --save-result.".to_owned());
        }
        Output {
            save,
            records: self.records.clone(),
            label: self.label.clone(),
            metadata: self.metadata.clone(),
            progress: !self.disable_tqdm,
            fail_if_client_limited: self.fail_if_client_limited,
        }
    }
}
