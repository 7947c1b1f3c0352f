//! The other processes of a distributed run, as far as the steps of a run need them.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use super::fingerprint::Fingerprint;
use crate::record::{Nanos, WallTime};

/// The points at which the ranks of a distributed run wait for each other.
pub trait Peers {
    /// Fails unless all ranks have the same tokenizer.
    fn compare_tokenizers(
        &mut self,
        own: Fingerprint,
        interrupt: &AtomicBool,
    ) -> Result<(), RendezvousError>;

    /// Waits until all ranks have warmed up. Returns the ids in `servers` that no lower rank has, so
    /// that each server is flushed by one rank only.
    fn share_out(
        &mut self,
        servers: Vec<u64>,
        interrupt: &AtomicBool,
    ) -> Result<Vec<u64>, RendezvousError>;

    /// Says that this rank is ready, and waits until all are.
    fn agree_on_start(&mut self, interrupt: &AtomicBool) -> Result<WallTime, RendezvousError>;
}

/// Why the ranks could not start together.
#[derive(Debug, thiserror::Error)]
pub enum RendezvousError {
    #[error("cannot write {}: {cause}. Give --result-dir a folder that all ranks share, or use --start-at", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error(
        "ranks {absent:?} were not ready within {waited}. Check that they run and share --result-dir, or raise --rendezvous-timeout"
    )]
    Absent { absent: Vec<usize>, waited: Nanos },
    #[error("rank {0} gave up before the start. See its own output")]
    GaveUp(usize),
    #[error(
        "rank {0} has other flags than this one, or a dataset with other content. Give every rank the same workload"
    )]
    Differs(usize),
    #[error(
        "rank {0} has another tokenizer than this one. Give every rank the same files with --tokenizer"
    )]
    OtherTokenizer(usize),
    #[error(
        "rank {without} has no tokenizer, but rank {with} has one. See the first one's output for why, or give every rank --tokenizer"
    )]
    LacksTokenizer { without: usize, with: usize },
    #[error("interrupted while waiting for the other ranks")]
    Interrupted,
}
