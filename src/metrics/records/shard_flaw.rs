//! What can be wrong with the record files of a distributed run.

use std::path::PathBuf;

/// A way in which a folder fails to hold exactly one whole record file for each rank of one run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ShardFlaw {
    #[error("rank {rank} of {ranks} is missing")]
    Missing { rank: usize, ranks: usize },
    #[error("rank {rank} ended early")]
    EndedEarly { rank: usize },
    #[error("rank {rank} is duplicated: {left_out} is left out, since {used} holds it")]
    Duplicated { rank: usize, left_out: PathBuf, used: PathBuf },
    #[error("{file} is foreign: it is from another run, and is left out")]
    Foreign { file: PathBuf },
    /// `cause` is the reader's error message, which names the file.
    #[error("{cause}")]
    Unreadable { cause: String },
}

impl ShardFlaw {
    /// Whether the merged run lacks requests because of this flaw.
    pub fn loses_requests(&self) -> bool {
        matches!(self, Self::Missing { .. } | Self::EndedEarly { .. })
    }
}
