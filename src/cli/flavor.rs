//! `--flavor`: the meanings and defaults of a related tool, for a command line written for it.

use clap::{Args, ValueEnum};

use super::Error;
use super::words::Words;
use crate::api::Dialect;
use crate::model::{Metric, Tokens};
use crate::run::plan::Plan;
use crate::workload::Spread;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Flavor {
    Sglang,
    Inferencex,
}

/// All that a tool does unless it is told otherwise.
pub struct Habits {
    /// Flags, and their values when they are not given.
    flags: &'static [(&'static str, &'static str)],
    /// The port of each backend, and of any other.
    ports: (&'static [(&'static str, u16)], u16),
    /// Its names for backends, where ours mean another API.
    backends: &'static [(&'static str, &'static str)],
    /// Its names for metrics, under which the result has them too.
    metrics: &'static [(&'static str, Metric)],
    /// For completions and chat. The bodies of other APIs have their own already.
    temperature: Option<f64>,
    warmup_output: Option<Tokens>,
    /// Absent when the dataset decides.
    pub ignores_eos: Option<bool>,
    pub random_output: Tokens,
    pub range_ratio: f64,
    pub spread: Spread,
    /// Whether the input length of `random` includes the tokenizer's special tokens.
    pub counts_specials: bool,
}

const VLLM: Habits = Habits {
    flags: &[],
    ports: (&[], 8000),
    backends: &[],
    metrics: &[],
    temperature: None,
    warmup_output: None,
    ignores_eos: None,
    random_output: Tokens(128),
    range_ratio: 0.0,
    spread: Spread::Around,
    counts_specials: true,
};

const SGLANG: Habits = Habits {
    flags: &[
        ("backend", "sglang-oai"),
        ("dataset-name", "sharegpt"),
        ("seed", "42"),
        ("num-warmups", "1"),
        ("percentile-metrics", "ttft,tpot,itl,e2el"),
        ("metric-percentiles", "90,95,99"),
    ],
    ports: (&[("vllm", 8000), ("lmdeploy", 23333)], 30000),
    metrics: &[("e2e_latency", Metric::E2el)],
    temperature: Some(0.0),
    ignores_eos: Some(true),
    warmup_output: Some(Tokens(32)),
    random_output: Tokens(1024),
    spread: Spread::UpTo,
    ..VLLM
};

const INFERENCEX: Habits = Habits {
    flags: &[
        ("backend", "vllm"),
        ("percentile-metrics", "ttft,tpot,itl,e2el"),
        ("metric-percentiles", "90,99,99.9"),
    ],
    backends: &[("sglang", "openai")],
    temperature: Some(0.0),
    ignores_eos: Some(false),
    range_ratio: 1.0,
    spread: Spread::UpTo,
    counts_specials: false,
    ..VLLM
};

#[derive(Args)]
#[command(next_help_heading = "Related tools")]
pub struct FlavorFlags {
    /// Give all flags the meanings and defaults that they have in this tool's benchmark
    /// [default: vLLM's]
    #[arg(long, value_name = "TOOL", ignore_case = true)]
    pub flavor: Option<Flavor>,
    /// SGLang's way to write --metadata tag=TEXT
    #[arg(long, value_name = "TEXT", hide = true)]
    tag: Option<String>,
    /// Tells SGLang only where to profile, by flags that are refused
    #[arg(long, hide = true)]
    pd_separated: bool,
    /// Accepted for SGLang's sake; prompts are made as the run goes
    #[arg(long, hide = true)]
    gsp_fast_prepare: bool,
    /// Accepted for InferenceX's sake, likewise
    #[arg(long, value_name = "N", hide = true)]
    random_num_workers: Option<i64>,
}

pub fn habits(flavor: Option<Flavor>) -> &'static Habits {
    match flavor {
        None => &VLLM,
        Some(Flavor::Sglang) => &SGLANG,
        Some(Flavor::Inferencex) => &INFERENCEX,
    }
}

fn look_up<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(key, _)| *key == name).map(|(_, value)| *value)
}

/// The plan of `given`, with its flavor's habits for all that it leaves open.
pub fn plan(given: &Words) -> Result<Plan, Error> {
    let flavor = given.get("flavor").and_then(|name| Flavor::from_str(name.to_str()?, true).ok());
    let (habits, mut words) = (habits(flavor), given.clone());
    for (flag, value) in habits.flags.iter().filter(|(flag, _)| !given.has(flag)) {
        words.set(flag, value);
    }
    let mut flags = words.flags()?;
    let mut notes: Vec<_> = given.borrowed.notes().filter(|_| flavor.is_none()).collect();
    if flavor == Some(Flavor::Sglang) && !given.has("backend") {
        notes.push(
            "Requests go to /v1/completions, which any server has. SGLang's benchmark sends the same \
             load to /generate, as --backend sglang does."
                .to_owned(),
        );
    }
    let (server, (ports, usual_port)) = (&mut flags.server, habits.ports);
    let backend = server.backend.clone();
    if !given.has("port") {
        server.port = look_up(ports, &backend).unwrap_or(usual_port);
    }
    server.backend = look_up(habits.backends, &backend).unwrap_or(&backend).to_owned();
    if let Some(count) = flags.dataset.own_count()
        && flags.load.num_prompts.replace(count).is_some_and(|asked| asked > 0 && asked != count)
    {
        notes.push(format!(
            "--num-prompts has no effect: --gsp-num-groups times --gsp-prompts-per-group is {count}."
        ));
    }

    let mut plan = Plan { backend, ..flags.plan()? };
    if let Some(temperature) = habits.temperature.filter(|_| is_openais(plan.dialect)) {
        plan.body.sampling.entry("temperature").or_insert(temperature.into());
    }
    let aliases = habits.metrics.iter().map(|(name, metric)| ((*name).to_owned(), *metric));
    plan.selection.aliases.extend(aliases);
    plan.output.metadata.extend(flags.dataset.related.tag.map(|tag| ("tag".to_owned(), tag)));
    plan.notes.splice(..0, notes.into_iter().map(Into::into));
    plan.load.warmup_output = habits.warmup_output;
    Ok(plan)
}

fn is_openais(dialect: &Dialect) -> bool {
    dialect.path_suffix.ends_with("completions")
}
