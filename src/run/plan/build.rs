//! Gives a spec its defaults, checks its settings against each other, and makes the plan.

use std::collections::HashSet;

use serde_json::json;

use super::error::PlanError;
use super::flavor::{self, Habits};
use super::note::FlagNote;
use super::target::metrics_sources;
use super::{Loops, Plan, masking, mix};
use crate::engine::{Policy, Timeouts};
use crate::metrics::{Metric, PcmFormat, Selection};
use crate::net::{Proxy, Secrets, Target, Trust, redaction};
use crate::protocol::{Ask, BodyOptions, Dialect, Input, LimitField, Limits, Prompt, Text};
use crate::record::{self, Nanos, ReplyKind, Tokens};
use crate::run::config::{self, ClockChoice, Config, LoraAssignment};
use crate::sys;
use crate::wire::request::{Body, HeadTemplate};
use crate::workload::{Dataset, Models, Seeds};

/// A later start would send so much of the schedule at once that it could not be measured.
const MOST_LATE: Nanos = Nanos::from_secs(30);

impl Plan {
    /// Sends nothing and writes nothing.
    pub fn new(given: &Config) -> Result<Self, PlanError> {
        let mut repeating = given.clone();
        repeating.fix_text_seed(rand::random());
        let (habits, mut notes) = (flavor::habits(given.related.flavor), Vec::new());
        let mut filled = repeating.clone();
        let datasets_model = filled.fill_implied()?;
        let (mut spec, backend) = habits.applied_to(&filled, &mut notes);
        spec.apply_scenario();
        let plan_of =
            |spec: &Config| Self::of_settled(spec, backend.clone(), habits, notes.clone());
        let mut plan =
            if spec.mix.class.is_empty() { plan_of(&spec) } else { mix::plan(&spec, plan_of) }?;
        plan.model = plan.model.or(datasets_model);
        repeating.machines.start_at = None;
        plan.given = redaction::masked_settings(repeating.given(), &plan.secrets);
        Ok(plan)
    }

    fn of_settled(
        spec: &Config,
        backend: String,
        habits: &Habits,
        mut notes: Vec<FlagNote>,
    ) -> Result<Self, PlanError> {
        let (server, machines) = (&spec.server, &spec.machines);
        let (targets, dialect) = server.targets(&mut notes)?;
        let proxy = targets.iter().find_map(|target| target.proxy.clone());
        notes.extend(proxy.map(|Proxy { variable, host, port, .. }| FlagNote::Proxied {
            host,
            port,
            variable,
        }));
        let dataset = spec.dataset(&mut notes)?;
        let load = spec.load(&dataset, habits, &mut notes)?;
        let lateness = machines.start_at.map(|at| sys::wall_time().0 - at.0);
        if let Some(late) = lateness.filter(|late| *late > MOST_LATE) {
            return Err(PlanError::StartPassed(late));
        }
        let least = targets.len() * machines.shard.map_or(1, |shard| shard.ranks);
        if load.max_concurrency.or(load.connections).is_some_and(|most| most < least) {
            return Err(PlanError::TooFewSockets(least));
        }
        let mut body = spec.body.options(dialect, &targets, spec.wants_full_length())?;
        if spec.body.ignore_eos && !dialect.can_ignore_eos() {
            notes.push(FlagNote::IgnoreEosUnsupported { backend: backend.clone() });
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
        if matches!(dataset, Dataset::Mlperf(_)) && !body.has_early_api {
            body.limit_field.get_or_insert(LimitField::MaxCompletionTokens);
        }
        if let Some(temperature) = habits.temperature_for(dialect) {
            body.sampling.entry("temperature").or_insert(temperature.into());
        }
        let unlimited = withholds_the_limit(dialect, &body).then_some(FlagNote::NoOutputLimit);
        notes.extend(body.fixed_limit().map(FlagNote::FixedOutputLimit).or(unlimited));
        let seed = spec.source.seed.unwrap_or(0);
        let seeds = Seeds { shape: seed, text: spec.source.text_seed.unwrap_or(seed) };
        let mut selection = usual_selection(dialect);
        spec.report.select(&mut selection, &mut notes);
        selection.aliases.extend(habits.aliases());
        let output = spec.output(&mut notes);
        let implied_metrics = implied_metrics(spec, &dataset, body.strict, &mut notes);
        let metrics = spec.recording.server_metrics.as_deref().or(implied_metrics);
        let server_metrics = metrics_sources(metrics, &targets)?;
        let gpu_metrics = gpu_sources(spec, &targets, &mut notes)?;
        let sources = server_metrics.iter().chain(&gpu_metrics).map(|(target, _)| target);
        let mut secrets = (targets.iter().chain(sources))
            .fold(Secrets::default(), |all, target| all.merged(&target.secrets));
        masking::add_secrets(spec, &body.overrides, &mut secrets);
        let is_taken = |name: &str| targets.iter().any(|target| target.headers.contains_key(name));
        if let Some(name) = server.session_header.clone().filter(|name| is_taken(name)) {
            return Err(PlanError::SessionHeaderTaken(name));
        }
        let usual_header = dataset.usual_session_header().filter(|name| !is_taken(name));
        let session_header = server.session_header.clone().or(usual_header.map(str::to_owned));
        let id_prefix = || format!("bench-{:08x}-", rand::random::<u32>());
        Ok(Self {
            secrets,
            targets,
            trust: Trust { ca_file: server.ca_cert.clone(), insecure: server.insecure },
            backend,
            dialect,
            model: server.model.clone(),
            served_model_name: server.served_model_name.clone(),
            adapters: server.adapters(dialect, seeds)?,
            body,
            request_id_prefix: spec.body.request_id_prefix.clone().unwrap_or_else(id_prefix),
            tokenizer: spec.source.tokenizer(&mut notes),
            is_multi_turn: is_multi_turn(spec, dialect)? || dataset.replays_sessions(),
            dataset,
            classes: Vec::new(),
            session_header,
            scenario: spec.shape.sessions.scenario,
            seeds,
            fresh_text: spec.source.fresh_text,
            load,
            shard: machines.shard,
            workload_digest: None,
            start_at: machines.start_at,
            policy: policy(spec, dialect.usual_limits()),
            loops: spec.loops.plan()?,
            selection,
            server_metrics,
            gpu_metrics,
            gpu_ids: spec.recording.gpu_ids.clone(),
            server_metrics_are_implied: implied_metrics.is_some(),
            given: record::Given::new(),
            pcm: PcmFormat::mono_16_bit(spec.body.audio_sample_rate.unwrap_or(24_000)),
            inputs: spec.inputs(),
            output,
            notes,
        })
    }
}

impl Config {
    /// Only the user's own seed repeats text. A flavor's does not.
    pub fn has_own_seed(&self) -> bool {
        self.source.seed.or(self.source.text_seed).is_some()
    }

    pub fn fix_text_seed(&mut self, seed: u32) {
        if !self.has_own_seed() {
            self.source.text_seed = Some(seed.into());
        }
    }
}

/// The sets for speculative decoding are run for the sake of the server's counters.
fn implied_metrics(
    spec: &Config,
    dataset: &Dataset,
    is_hosted: bool,
    notes: &mut Vec<FlagNote>,
) -> Option<&'static str> {
    if !matches!(dataset, Dataset::SpecBench(_)) || spec.recording.server_metrics.is_some() {
        return None;
    }
    if is_hosted || spec.load.warmup_overlap {
        notes.push(FlagNote::AcceptanceNotRead { is_hosted });
        return None;
    }
    Some("/metrics")
}

fn gpu_sources(
    spec: &Config,
    targets: &[Target],
    notes: &mut Vec<FlagNote>,
) -> Result<Vec<(Target, String)>, PlanError> {
    let urls = &spec.recording.gpu_metrics;
    if spec.machines.shard.is_some() && !urls.is_empty() {
        notes.push(FlagNote::GpuMetricsOfOneRank);
    }
    let mut sources = Vec::<(Target, String)>::new();
    for url in urls {
        let source = metrics_sources(Some(url), targets).ok().filter(|_| !url.starts_with('/'));
        // One that was given twice need be read only once.
        let is_new = |(new, path): &(Target, String)| {
            !sources.iter().any(|it| it.0.origin() == new.origin() && it.1 == *path)
        };
        let source = source.ok_or(PlanError::GpuMetricsUrl)?.pop().filter(is_new);
        sources.extend(source);
    }
    Ok(sources)
}

fn is_multi_turn(spec: &Config, dialect: &Dialect) -> Result<bool, PlanError> {
    let has_turn_flags =
        spec.load.multi_turn_delay_ms.is_some() || spec.load.multi_turn_concurrency.is_some();
    match spec.is_multi_turn() {
        true if dialect.input != Input::Messages => Err(PlanError::TurnsWithoutChat),
        false if has_turn_flags => Err(PlanError::TurnFlagsAlone),
        is_multi_turn => Ok(is_multi_turn),
    }
}

/// Whether the limit is in the body only without `--without-fields`.
fn withholds_the_limit(dialect: &Dialect, options: &BodyOptions) -> bool {
    let head = HeadTemplate::new(&http::Method::POST, "/", &http::HeaderMap::new());
    let carries_limit = |options: &BodyOptions| {
        let [low, high] = [1, 2].map(Tokens).map(|limit| {
            let (mut body, prompt) = (Body::default(), &Prompt::Text(Text::default()));
            dialect.write_body(&mut body, options, &Ask { model: "", prompt, limit, fields: None });
            head.render(None, &body).to_vec()
        });
        low != high
    };
    !carries_limit(options)
        && carries_limit(&BodyOptions { withheld: Vec::new(), ..options.clone() })
}

fn policy(Config { client, loops, limits, .. }: &Config, usual: Limits) -> Policy {
    Policy {
        timeouts: Timeouts {
            connect: client.connect_timeout.unwrap_or(Nanos::from_secs(30)),
            idle: client.idle_timeout,
            total: client.timeout.unwrap_or(Nanos::from_secs(21_600)),
        },
        requests_per_connection: client.requests_per_connection,
        limits: Limits {
            head: limits.max_head_bytes.unwrap_or(usual.head),
            event: limits.max_event_bytes.unwrap_or(usual.event),
            reply: limits.max_reply_bytes.unwrap_or(usual.reply),
            decompressed: limits.max_decompressed_bytes.unwrap_or(usual.decompressed),
            token_events: limits.max_token_events.unwrap_or(usual.token_events),
            json_depth: limits.max_json_depth.unwrap_or(usual.json_depth),
        },
        retries: client.retries.unwrap_or(0).into(),
        kernel_stamps: loops.clock != Some(ClockChoice::User),
        quick_ack: client.quick_ack,
        busy_poll: loops.busy_poll,
    }
}

impl config::Server {
    fn adapters(&self, dialect: &Dialect, seeds: Seeds) -> Result<Option<Models>, PlanError> {
        if !self.lora_modules.is_empty() && !dialect.names_model {
            return Err(PlanError::UnusableFlags {
                flags: "--lora-modules".to_owned(),
                backend: dialect.names.first().copied().unwrap_or_default(),
                instead: "name one adapter in --extra-body",
            });
        }
        Ok((!self.lora_modules.is_empty()).then(|| Models {
            names: self.lora_modules.clone(),
            seed: (self.lora_assignment != Some(LoraAssignment::RoundRobin)).then_some(seeds.shape),
        }))
    }
}

impl config::Loops {
    pub fn plan(&self) -> Result<Loops, PlanError> {
        let clock = self.clock.unwrap_or_default();
        let (threads, allowed) = (self.threads.unwrap_or(1), sys::allowed_cpus());
        let cpus: Vec<_> = match &self.pin_cpus {
            None => return Ok(Loops { count: threads, cpus: Vec::new(), clock }),
            Some(_) if allowed.is_empty() => return Err(PlanError::NoPinning),
            Some(given) if given.0.is_empty() => {
                allowed.iter().rev().take(threads).copied().collect()
            }
            Some(given) => given.0.clone(),
        };
        if cpus.iter().take(threads).collect::<HashSet<_>>().len() < threads
            || !cpus.iter().all(|cpu| allowed.contains(cpu))
        {
            return Err(PlanError::Cpus { threads, allowed });
        }
        Ok(Loops { count: threads, cpus: cpus[..threads].to_vec(), clock })
    }
}

fn usual_selection(dialect: &Dialect) -> Selection {
    let metrics = match dialect.output {
        ReplyKind::Text | ReplyKind::TextAndAudio => {
            vec![Metric::Ttft, Metric::Tpot, Metric::Itl]
        }
        ReplyKind::Audio | ReplyKind::Numbers => vec![Metric::E2el],
    };
    Selection { metrics, percentiles: vec![99.0], ..Selection::default() }
}
