//! What is wrong with a folder that should hold one whole record file for each rank of one run.

use std::fmt;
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

impl fmt::Display for ShardFlaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing { rank, ranks } => write!(f, "rank {rank} of {ranks} is missing"),
            Self::EndedEarly { rank } => write!(f, "rank {rank} ended early"),
            Self::Duplicated { rank, left_out, used } => {
                let (left_out, used) = (left_out.display(), used.display());
                write!(
                    f,
                    "rank {rank} is duplicated: {left_out} is left out, since {used} holds it"
                )
            }
            Self::Foreign { file } => {
                write!(f, "{} is foreign: it is from another run, and is left out", file.display())
            }
            Self::Unreadable { cause } => f.write_str(cause),
        }
    }
}
