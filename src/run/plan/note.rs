//! Notes on how the settings were read.

use std::fmt;

use crate::record::{Nanos, Notable, Tokens};

#[derive(Clone, Debug, PartialEq, strum::AsRefStr)]
#[strum(serialize_all = "snake_case")]
pub enum FlagNote {
    NothingSaved,
    UnknownMetric { name: String },
    Proxied { host: String, port: u16, variable: String },
    KeyWithheld { variable: &'static str, origin: String },
    ModelChosen { name: String, listed: usize },
    IgnoreEosUnsupported { backend: String },
    FixedOutputLimit(Tokens),
    NoOutputLimit,
    AcceptanceNotRead { is_hosted: bool },
    PriceWithoutGpus,
    GpuMetricsOfOneRank,
    ConnectionsUnused,
    BurstinessUnused,
    FlushTimeoutUnused,
    CancelDelayUnused,
    ShortOfAgentX { least: Nanos },
    NumPromptsUnused { count: i64 },
    DatasetFlagsUnused { dataset: String, flags: Vec<String> },
    WarmUpTooSmall { warmups: u64, slots: u64 },
    TokenizerModeIgnored { mode: String },
    DeprecatedDatasetFlag { dataset: String },
    NoStreamIsForDatasets,
    OtherToolsFlags { tool: Tool, flags: Vec<String> },
    OtherEndpointThanSglangs,
    OtherTextThanSglangs,
}

impl Notable for FlagNote {}

impl fmt::Display for FlagNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NothingSaved => f.write_str("No result will be saved without --save-result."),
            Self::UnknownMetric { name } => {
                write!(f, "--percentile-metrics has no metric named {name}; --help lists them.")
            }
            Self::Proxied { host, port, variable } => write!(
                f,
                "Requests go through the proxy {host}:{port}, from {variable}, and its delay is in \
                 every figure. no_proxy exempts a host."
            ),
            Self::KeyWithheld { variable, origin } => write!(
                f,
                "{origin} gets no key, since the one in {variable} is another vendor's. Give its own with --api-key."
            ),
            Self::ModelChosen { name, listed: 1 } => write!(
                f,
                "The server lists only {name}, which by its name is no model for this --backend. Change that, or give --model."
            ),
            Self::ModelChosen { name, listed } => write!(
                f,
                "The server lists {listed} models, and this run measures {name}. --model names another."
            ),
            Self::IgnoreEosUnsupported { backend } => {
                write!(f, "--ignore-eos has no effect: the {backend} API has no field for it.")
            }
            Self::FixedOutputLimit(limit) => write!(
                f,
                "The body's own fields set every output limit to {limit}, whatever the dataset says."
            ),
            Self::NoOutputLimit => f.write_str(
                "--without-fields removes the output limit, so replies are as long as the server \
                 makes them. Give its own field in --extra-body.",
            ),
            Self::AcceptanceNotRead { is_hosted: true } => {
                f.write_str("There is no acceptance rate, since this host has no metrics page.")
            }
            Self::AcceptanceNotRead { .. } => f.write_str(
                "There is no acceptance rate, since with --warmup-overlap the server's counters \
                 would hold the warm-up.",
            ),
            Self::PriceWithoutGpus => f.write_str("There will be no cost, since --gpu-hour-price needs --gpus too."),
            Self::GpuMetricsOfOneRank => f.write_str(
                "One rank has only a share of the tokens, so its own result has the GPUs' power alone. \
                 `tokenwire report` on the folder gives the energy per token.",
            ),
            Self::ConnectionsUnused => {
                f.write_str("--connections has no effect: --max-concurrency sets the pool's size.")
            }
            Self::BurstinessUnused => {
                f.write_str("--burstiness has no effect without --request-rate or a ramp.")
            }
            Self::CancelDelayUnused => f.write_str("--cancel-after-ms has no effect without --cancel-share."),
            Self::ShortOfAgentX { least } => {
                write!(f, "AgentX accepts only runs with a --duration of at least {least}.")
            }
            Self::FlushTimeoutUnused => {
                f.write_str("--flush-cache-timeout has no effect without --flush-cache.")
            }
            Self::NumPromptsUnused { count } => write!(
                f,
                "--num-prompts has no effect: --gsp-num-groups times --gsp-prompts-per-group is {count}."
            ),
            Self::DatasetFlagsUnused { dataset, flags } => write!(
                f,
                "With the {dataset} dataset and the other flags given, these have no effect: {}.",
                flags.join(", ")
            ),
            Self::WarmUpTooSmall { warmups, slots } => write!(
                f,
                "The warm-up fills only {warmups} of {slots} slots, so the others open with a burst. \
                 Raise --num-warmups to {slots}."
            ),
            Self::TokenizerModeIgnored { mode } => {
                write!(f, "--tokenizer-mode {mode} is read as hf: tokenizer.json is used.")
            }
            Self::DeprecatedDatasetFlag { dataset } => write!(
                f,
                "--dataset is deprecated; write --dataset-name {dataset} --dataset-path FILE."
            ),
            Self::NoStreamIsForDatasets => f.write_str(
                "--no-stream is about loading a data set; --non-streaming asks for whole replies.",
            ),
            Self::OtherToolsFlags { tool, flags } => {
                let (origin, remedy) = match tool {
                    Tool::Sglang => ("SGLang", "--flavor sglang gives them SGLang's"),
                    Tool::InferenceX => ("InferenceX", "--flavor inferencex gives them InferenceX's"),
                    Tool::OldVllm => {
                        ("older vLLM", "--flavor inferencex reads the ratio as vLLM did up to 0.9.0")
                    }
                };
                write!(
                    f,
                    "This command has {} from {origin}, but its other flags, such as \
                     --random-range-ratio, have the meanings and defaults of today's vLLM. {remedy}.",
                    flags.join(", ")
                )
            }
            Self::OtherEndpointThanSglangs => f.write_str(
                "Requests go to /v1/completions, which any server has. SGLang's benchmark sends the \
                 same load to /generate, as --backend sglang does.",
            ),
            Self::OtherTextThanSglangs => f.write_str(
                "Prompts are random words. SGLang's random cuts them from ShareGPT, which can matter \
                 to speculative decoding and the choice of experts.",
            ),
        }
    }
}

/// A related benchmark tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Sglang,
    InferenceX,
    OldVllm,
}
