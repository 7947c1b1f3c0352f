//! Notes on the record and result files that were read.

use std::path::PathBuf;

use super::Notable;
use super::ShardFlaw;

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
