//! What is wrong with a folder that should hold one whole record file for each rank of one run.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq)]
pub enum ShardFlaw {
    Missing {
        rank: usize,
        ranks: usize,
    },
    EndedEarly {
        rank: usize,
    },
    Duplicated {
        rank: usize,
        left_out: PathBuf,
        used: PathBuf,
    },
    /// It is from another run.
    Foreign {
        file: PathBuf,
    },
    /// With the reader's error, which names the file.
    Unreadable {
        cause: String,
    },
}

impl ShardFlaw {
    /// Whether the merged run lacks requests for it.
    pub fn loses_requests(&self) -> bool {
        matches!(self, Self::Missing { .. } | Self::EndedEarly { .. })
    }
}
