//! Words for what was amiss in a file that was read.

use std::fmt;

use crate::model::ReadNote;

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
