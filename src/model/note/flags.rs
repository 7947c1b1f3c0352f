//! Notes on how the settings were read.

use super::Notable;
use crate::model::{Nanos, Tokens};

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

/// A related benchmark tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Sglang,
    InferenceX,
    OldVllm,
}
