//! Words for what is wrong with a folder of shards.

use std::fmt;

use crate::model::ShardFlaw;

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
