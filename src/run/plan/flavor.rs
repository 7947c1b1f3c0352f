//! `--flavor`: the meanings and defaults of a related tool, for a command line written for it.

use super::note::FlagNote;
use crate::metrics::Metric;
use crate::protocol::Dialect;
use crate::record::Tokens;
use crate::record::values::List;
use crate::run::config::Config;
use crate::workload::{DatasetKind, Flavor};

/// A related tool's defaults. Those for random lengths are in `workload/datasets/random_lengths.rs`.
pub struct ToolDefaults {
    backend: &'static str,
    /// Fills in the tool's other defaults.
    fill: fn(&mut Config),
    /// The ports of certain backends, and the port of all others.
    ports: (&'static [(&'static str, u16)], u16),
    /// The tool's backend names that mean another API in tokenwire, each with tokenwire's name.
    backends: &'static [(&'static str, &'static str)],
    /// The tool's names for metrics. The result has those metrics under both names.
    metrics: &'static [(&'static str, Metric)],
    /// The temperature for completions and chat. The bodies of other APIs set their own.
    temperature: Option<f64>,
    /// The highest output limit of a warm-up request.
    pub warmup_output: Option<Tokens>,
    /// Whether `ignore_eos` is sent. `None` if the dataset decides.
    pub ignores_eos: Option<bool>,
}

const VLLM: ToolDefaults = ToolDefaults {
    backend: "openai",
    fill: |_| (),
    ports: (&[], 8000),
    backends: &[],
    metrics: &[],
    temperature: None,
    warmup_output: None,
    ignores_eos: None,
};

const SGLANG: ToolDefaults = ToolDefaults {
    backend: "sglang-oai",
    fill: |config| {
        config.source.dataset_name.get_or_insert(DatasetKind::sharegpt());
        config.source.seed.get_or_insert(42);
        config.load.num_warmups.get_or_insert(1);
        report_all_latencies(config, [90.0, 95.0, 99.0]);
    },
    ports: (&[("vllm", 8000), ("lmdeploy", 23333)], 30000),
    metrics: &[("e2e_latency", Metric::E2el)],
    temperature: Some(0.0),
    ignores_eos: Some(true),
    warmup_output: Some(Tokens(32)),
    ..VLLM
};

const INFERENCEX: ToolDefaults = ToolDefaults {
    backend: "vllm",
    fill: |config| report_all_latencies(config, [90.0, 99.0, 99.9]),
    backends: &[("sglang", "openai")],
    temperature: Some(0.0),
    ignores_eos: Some(false),
    ..VLLM
};

fn look_up<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(key, _)| *key == name).map(|(_, value)| *value)
}

fn report_all_latencies(config: &mut Config, percentiles: [f64; 3]) {
    config.report.percentile_metrics.get_or_insert("ttft,tpot,itl,e2el".to_owned());
    config.report.metric_percentiles.get_or_insert(List(percentiles.into()));
}

impl ToolDefaults {
    pub fn of(flavor: Option<Flavor>) -> &'static Self {
        match flavor {
            None => &VLLM,
            Some(Flavor::Sglang) => &SGLANG,
            Some(Flavor::Inferencex) => &INFERENCEX,
        }
    }

    pub fn temperature_for(&self, dialect: &Dialect) -> Option<f64> {
        self.temperature.filter(|_| dialect.path_suffix.ends_with("completions"))
    }

    pub fn metric_aliases(&self) -> impl Iterator<Item = (String, Metric)> {
        self.metrics.iter().map(|(name, metric)| ((*name).to_owned(), *metric))
    }
}

/// Fills in the flavor's defaults, and returns the backend's name as the user wrote it.
pub fn fill(config: &mut Config, notes: &mut Vec<FlagNote>) -> String {
    let flavor = config.related.flavor;
    let defaults = ToolDefaults::of(flavor);
    (defaults.fill)(config);
    if flavor.is_none() {
        let foreign = config.foreign_flags.by_tool();
        notes.extend(foreign.map(|(tool, flags)| FlagNote::OtherToolsFlags { tool, flags }));
    }
    let (server, (ports, default_port)) = (&mut config.server, defaults.ports);
    let named = server.endpoint_type.take().or(server.backend.take());
    if flavor == Some(Flavor::Sglang) && named.is_none() {
        notes.push(FlagNote::OtherEndpointThanSglangs);
    }
    let backend = named.unwrap_or(defaults.backend.to_owned());
    server.port.get_or_insert(look_up(ports, &backend).unwrap_or(default_port));
    server.backend = Some(look_up(defaults.backends, &backend).unwrap_or(&backend).to_owned());
    backend
}
