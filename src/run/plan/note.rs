//! Notes on how the settings were read.

use crate::record::{Nanos, Notable, Tokens};
use crate::run::config::relatives::Tool;

/// Something about the settings that the user should know, but that does not stop the run.
#[derive(Clone, Debug, PartialEq, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum FlagNote {
    #[error("No result will be saved without --save-result.")]
    NothingSaved,
    #[error("--percentile-metrics has no metric named {name}; --help lists them.")]
    UnknownMetric { name: String },
    #[error(
        "Requests go through the proxy {host}:{port}, from {variable}, and its delay is in every \
         figure. no_proxy exempts a host."
    )]
    Proxied { host: String, port: u16, variable: String },
    #[error(
        "{origin} gets no key, since the one in {variable} is another vendor's. Give its own with \
         --api-key."
    )]
    KeyWithheld { variable: &'static str, origin: String },
    #[error("{}", model_chosen(name, *listed))]
    ModelChosen { name: String, listed: usize },
    #[error("--ignore-eos has no effect: the {backend} API has no field for it.")]
    IgnoreEosUnsupported { backend: String },
    #[error("The body's own fields set every output limit to {0}, whatever the dataset says.")]
    FixedOutputLimit(Tokens),
    #[error(
        "--without-fields removes the output limit, so replies are as long as the server makes \
         them. Give its own field in --extra-body."
    )]
    NoOutputLimit,
    #[error("There will be no cost, since --gpu-hour-price needs --gpus too.")]
    PriceWithoutGpus,
    #[error(
        "One rank has only a share of the tokens, so its own result has the GPUs' power alone. \
         `tokenwire report` on the folder gives the energy per token."
    )]
    GpuMetricsOfOneRank,
    #[error("--connections has no effect: --max-concurrency sets the pool's size.")]
    ConnectionsUnused,
    #[error("--burstiness has no effect without --request-rate or a ramp.")]
    BurstinessUnused,
    #[error("--flush-cache-timeout has no effect without --flush-cache.")]
    FlushTimeoutUnused,
    #[error("--cancel-after-ms has no effect without --cancel-share.")]
    CancelDelayUnused,
    #[error("AgentX accepts only runs with a --duration of at least {least}.")]
    ShortOfAgentX { least: Nanos },
    #[error(
        "--num-prompts has no effect: --gsp-num-groups times --gsp-prompts-per-group is {count}."
    )]
    NumPromptsUnused { count: i64 },
    #[error(
        "With the {dataset} dataset and the other flags given, these have no effect: {}.",
        flags.join(", ")
    )]
    DatasetFlagsUnused { dataset: &'static str, flags: Vec<String> },
    #[error(
        "The warm-up fills only {warmups} of {slots} slots, so the others open with a burst. Raise \
         --num-warmups to {slots}."
    )]
    WarmUpTooSmall { warmups: u64, slots: u64 },
    #[error("--tokenizer-mode {mode} is read as hf: tokenizer.json is used.")]
    TokenizerModeIgnored { mode: String },
    #[error("--dataset is deprecated; write --dataset-name {dataset} --dataset-path FILE.")]
    DeprecatedDatasetFlag { dataset: &'static str },
    #[error("--no-stream is about loading a data set; --non-streaming asks for whole replies.")]
    NoStreamIsForDatasets,
    #[error(
        "This command has {} from {tool}, but its other flags, such as --random-range-ratio, have \
         the meanings and defaults of today's vLLM. {}.",
        flags.join(", "),
        tool.remedy()
    )]
    OtherToolsFlags { tool: Tool, flags: Vec<String> },
    #[error(
        "Requests go to /v1/completions, which any server has. SGLang's benchmark sends the same \
         load to /generate, as --backend sglang does."
    )]
    OtherEndpointThanSglangs,
    #[error(
        "Prompts are random words. SGLang's random cuts them from ShareGPT, which can matter to \
         speculative decoding and the choice of experts."
    )]
    OtherTextThanSglangs,
}

impl Notable for FlagNote {}

fn model_chosen(name: &str, listed: usize) -> String {
    match listed {
        1 => format!(
            "The server lists only {name}, which by its name is no model for this --backend. \
             Change that, or give --model."
        ),
        _ => format!(
            "The server lists {listed} models, and this run measures {name}. --model names another."
        ),
    }
}
