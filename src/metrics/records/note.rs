//! Notes on the record and result files that were read.

use std::fmt;
use std::path::PathBuf;

use super::shard_flaw::ShardFlaw;
use crate::record::Notable;

#[derive(Clone, Debug, PartialEq, strum::AsRefStr)]
#[strum(serialize_all = "snake_case")]
pub enum ReadNote {
    UnknownSettings,
    CutLine {
        path: PathBuf,
        line: u64,
    },
    SeveralResults {
        path: PathBuf,
        count: usize,
    },
    /// The run read these, but the release that wrote its records did not store them.
    ServerMetricsNotRecorded,
    EnergyNotRecorded,
    FlawedShard(ShardFlaw),
}

impl Notable for ReadNote {}

impl fmt::Display for ReadNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownSettings => f.write_str(
                "The line that describes the run is missing, so its settings are unknown.",
            ),
            Self::CutLine { path, line } => write!(
                f,
                "{} ends in the middle of line {line}, which is left out.",
                path.display()
            ),
            Self::SeveralResults { path, count } => {
                write!(f, "{} holds {count} results; the last is used.", path.display())
            }
            Self::ServerMetricsNotRecorded => f.write_str(
                "The run had --server-metrics, but its records are from a release that did not \
                 store them. The run's own result has those figures.",
            ),
            Self::EnergyNotRecorded => f.write_str(
                "The run had --gpu-metrics, but its records are from a release that did not \
                 store energy. The run's own result has those figures.",
            ),
            Self::FlawedShard(flaw) => write!(f, "Among the shards, {flaw}."),
        }
    }
}
