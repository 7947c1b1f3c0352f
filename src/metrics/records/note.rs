//! Notes about the record and result files that were read.

use std::path::PathBuf;

use super::shard_flaw::ShardFlaw;
use crate::record::Notable;

#[derive(Clone, Debug, PartialEq, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum ReadNote {
    #[error("The line that describes the run is missing, so its settings are unknown.")]
    UnknownSettings,
    #[error("{path} ends in the middle of line {line}, which is left out.")]
    CutLine { path: PathBuf, line: u64 },
    #[error("{path} holds {count} results; the last is used.")]
    SeveralResults { path: PathBuf, count: usize },
    #[error(
        "The run had --server-metrics, but its records are from a release that did not store \
         them. The run's own result has those figures."
    )]
    ServerMetricsNotRecorded,
    #[error(
        "The run had --gpu-metrics, but its records are from a release that did not store \
         energy. The run's own result has those figures."
    )]
    EnergyNotRecorded,
    #[error("Among the shards, {0}.")]
    FlawedShard(ShardFlaw),
}

impl Notable for ReadNote {}
