//! `--flavor`: the meanings and defaults of a related tool, for a command line written for it.

use super::note::FlagNote;
use crate::metrics::Metric;
use crate::protocol::Dialect;
use crate::record::Tokens;
use crate::record::values::List;
use crate::run::config::{Config, DatasetName, Flavor};
use crate::workload::Spread;

/// All that a tool does unless it is told otherwise.
pub struct Habits {
    backend: &'static str,
    /// Fills in its other defaults.
    fill: fn(&mut Config),
    /// The port of each backend, and of any other.
    ports: (&'static [(&'static str, u16)], u16),
    /// Its names for backends, where ours mean another API.
    backends: &'static [(&'static str, &'static str)],
    /// Its names for metrics, under which the result has them too.
    metrics: &'static [(&'static str, Metric)],
    /// For completions and chat. The bodies of other APIs have their own already.
    temperature: Option<f64>,
    pub warmup_output: Option<Tokens>,
    /// Absent when the dataset decides.
    pub ignores_eos: Option<bool>,
    pub random_output: Tokens,
    pub range_ratio: f64,
    pub spread: Spread,
    /// Whether the input length of `random` includes the tokenizer's special tokens.
    pub counts_specials: bool,
}

const VLLM: Habits = Habits {
    backend: "openai",
    fill: |_| (),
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
    backend: "sglang-oai",
    fill: |spec| {
        spec.source.dataset_name.get_or_insert(DatasetName::Sharegpt);
        spec.source.seed.get_or_insert(42);
        spec.load.num_warmups.get_or_insert(1);
        report_all_latencies(spec, [90.0, 95.0, 99.0]);
    },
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
    backend: "vllm",
    fill: |spec| report_all_latencies(spec, [90.0, 99.0, 99.9]),
    backends: &[("sglang", "openai")],
    temperature: Some(0.0),
    ignores_eos: Some(false),
    range_ratio: 1.0,
    spread: Spread::UpTo,
    counts_specials: false,
    ..VLLM
};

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

fn report_all_latencies(spec: &mut Config, percentiles: [f64; 3]) {
    spec.report.percentile_metrics.get_or_insert("ttft,tpot,itl,e2el".to_owned());
    spec.report.metric_percentiles.get_or_insert(List(percentiles.into()));
}

impl Habits {
    /// `given` with these habits for all that it leaves open, and the backend under the user's name.
    pub fn applied_to(&self, given: &Config, notes: &mut Vec<FlagNote>) -> (Config, String) {
        let (mut spec, flavor) = (given.clone(), given.related.flavor);
        (self.fill)(&mut spec);
        notes.extend(given.borrowed.notes().filter(|_| flavor.is_none()));
        let (server, (ports, usual_port)) = (&mut spec.server, self.ports);
        let named = server.endpoint_type.take().or(server.backend.take());
        if flavor == Some(Flavor::Sglang) && named.is_none() {
            notes.push(FlagNote::OtherEndpointThanSglangs);
        }
        let backend = named.unwrap_or(self.backend.to_owned());
        server.port.get_or_insert(look_up(ports, &backend).unwrap_or(usual_port));
        server.backend = Some(look_up(self.backends, &backend).unwrap_or(&backend).to_owned());
        if let Some(count) = spec.own_count()
            && spec.load.num_prompts.replace(count).is_some_and(|asked| asked > 0 && asked != count)
        {
            notes.push(FlagNote::NumPromptsUnused { count });
        }
        (spec, backend)
    }

    /// The range ratio that leaves a length as it is.
    pub fn fixed_ratio(&self) -> f64 {
        if self.spread == Spread::UpTo { 1.0 } else { 0.0 }
    }

    pub fn temperature_for(&self, dialect: &Dialect) -> Option<f64> {
        self.temperature.filter(|_| dialect.path_suffix.ends_with("completions"))
    }

    pub fn aliases(&self) -> impl Iterator<Item = (String, Metric)> {
        self.metrics.iter().map(|(name, metric)| ((*name).to_owned(), *metric))
    }
}
