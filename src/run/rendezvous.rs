//! The ranks of one run agree on a seed and a start through a shared folder, with no coordinator.
//!
//! Each rank keeps its state in one file there. The folder may still hold the files of an earlier
//! run, so each rank draws a new random nonce. A rank trusts rank 0's file only once that file lists
//! the rank's nonce, and rank 0 trusts another rank's file only once it repeats rank 0's nonce.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, io, thread};

use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;
use crate::record::{Nanos, Shard, WallTime};
use crate::sys::{self, atomic_file};

const POLL: Duration = Duration::from_millis(50);
/// The time that every rank gets to learn of the start.
const NOTICE: Nanos = Nanos::from_secs(2);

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

/// What one rank tells the others through its file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct RankState {
    nonce: u64,
    /// The digest of the settings and input files, which all ranks must share.
    workload: u64,
    /// Rank 0's nonce, which is also the run's seed.
    leader: Option<u64>,
    /// The rank's tokenizer, once it has loaded its data.
    tokenizer: Option<Fingerprint>,
    /// The ids of the rank's servers, once it has warmed up, if caches are to be flushed.
    servers: Option<Vec<u64>>,
    is_ready: bool,
    gave_up: bool,
    /// The nonces of ranks 1 and up. Only rank 0 sets this field and the two below.
    nonces: Vec<Option<u64>>,
    /// For each server, the lowest rank that has it. That rank flushes it.
    keepers: Option<BTreeMap<u64, usize>>,
    start: Option<WallTime>,
}

/// One rank's side of the agreement. Dropping it before the start tells the others to give up.
pub struct Rendezvous {
    folder: PathBuf,
    shard: Shard,
    timeout: Nanos,
    state: RankState,
    has_started: bool,
}

impl Rendezvous {
    /// Waits for the others, and returns the seed that all of them got. `workload` must be the same for all.
    pub fn join(
        results: &Path,
        shard: Shard,
        workload: u64,
        timeout: Nanos,
        interrupt: &AtomicBool,
    ) -> Result<(Self, u64), RendezvousError> {
        log::debug!("joining as rank {} of {}", shard.rank, shard.ranks);
        let nonce = rand::random();
        let leader = (shard.rank == 0).then_some(nonce);
        let state = RankState { nonce, workload, leader, ..RankState::default() };
        let mut own =
            Self { folder: results.join(".rendezvous"), shard, timeout, state, has_started: false };
        own.publish()?;
        own.await_others(interrupt, |_| true)?;
        let seed = own.state.leader.unwrap_or_default();
        Ok((own, seed))
    }

    /// Rank 0 waits for all the others, and they wait for rank 0. Returns their states.
    fn await_others(
        &mut self,
        interrupt: &AtomicBool,
        is_far_enough: impl Fn(&RankState) -> bool,
    ) -> Result<Vec<RankState>, RendezvousError> {
        let deadline = sys::now() + self.timeout;
        let others = if self.shard.rank == 0 { 1..self.shard.ranks } else { 0..1 };
        loop {
            // Listing the folder makes NFS forget what it has cached of it.
            let _ = fs::read_dir(&self.folder).map(Iterator::count);
            let states: Vec<_> = others.clone().map(|rank| self.read(rank)).collect();
            self.answer(&states)?;
            let mut absent = Vec::new();
            for (rank, state) in others.clone().zip(&states) {
                let state = state.as_ref().filter(|state| state.leader == self.state.leader);
                state.map_or(Ok(()), |state| self.check(rank, state))?;
                if !state.is_some_and(&is_far_enough) {
                    absent.push(rank);
                }
            }
            if absent.is_empty() {
                return Ok(states.into_iter().flatten().collect());
            } else if interrupt.load(Relaxed) {
                return Err(RendezvousError::Interrupted);
            } else if sys::now() >= deadline {
                return Err(RendezvousError::Absent { absent, waited: self.timeout });
            }
            thread::sleep(POLL);
        }
    }

    fn check(&self, rank: usize, state: &RankState) -> Result<(), RendezvousError> {
        use Fingerprint::{NoTokenizer, Of};
        let own = self.shard.rank;
        Err(match self.state.tokenizer.zip(state.tokenizer) {
            _ if state.workload != self.state.workload => RendezvousError::Differs(rank),
            Some((Of(ours), Of(theirs))) if ours != theirs => RendezvousError::OtherTokenizer(rank),
            Some((Of(_), NoTokenizer)) => {
                RendezvousError::LacksTokenizer { without: rank, with: own }
            }
            Some((NoTokenizer, Of(_))) => {
                RendezvousError::LacksTokenizer { without: own, with: rank }
            }
            _ if state.gave_up => RendezvousError::GaveUp(rank),
            _ => return Ok(()),
        })
    }

    /// Rank 0 lists the nonces that it has seen; another rank follows a leader that lists its own.
    fn answer(&mut self, states: &[Option<RankState>]) -> Result<(), RendezvousError> {
        let before = self.state.clone();
        match (self.shard.rank.checked_sub(1), states) {
            (None, _) => {
                self.state.nonces = states.iter().map(|state| Some(state.as_ref()?.nonce)).collect()
            }
            (Some(place), [Some(leader)])
                if leader.nonces.get(place) == Some(&Some(self.state.nonce)) =>
            {
                self.state.leader.get_or_insert(leader.nonce);
            }
            _ => {}
        }
        if self.state == before { Ok(()) } else { self.publish() }
    }

    fn path(&self, rank: usize) -> PathBuf {
        self.folder.join(format!("rank-{rank}-of-{}", self.shard.ranks))
    }

    fn read(&self, rank: usize) -> Option<RankState> {
        serde_json::from_slice(&fs::read(self.path(rank)).ok()?).ok()
    }

    fn publish(&self) -> Result<(), RendezvousError> {
        let path = self.path(self.shard.rank);
        let written = fs::create_dir_all(&self.folder).and_then(|()| {
            atomic_file::replace(&path, |out| Ok(serde_json::to_writer(out, &self.state)?))
        });
        written.map_err(|cause| RendezvousError::Unwritable { path, cause })
    }

    /// Fails unless all ranks have the same tokenizer. Rank 0 compares its own with every other
    /// rank's, and each of them compares with rank 0's.
    pub fn compare_tokenizers(
        &mut self,
        own: Fingerprint,
        interrupt: &AtomicBool,
    ) -> Result<(), RendezvousError> {
        self.state.tokenizer = Some(own);
        self.publish()?;
        self.await_others(interrupt, |state| state.tokenizer.is_some()).map(drop)
    }

    /// Waits until all ranks have warmed up. Returns the ids in `servers` that no lower rank has, so
    /// that each server is flushed by one rank only.
    pub fn share_out(
        &mut self,
        mut servers: Vec<u64>,
        interrupt: &AtomicBool,
    ) -> Result<Vec<u64>, RendezvousError> {
        self.state.servers = Some(servers.clone());
        self.publish()?;
        let keepers = if self.shard.rank == 0 {
            let others = self.await_others(interrupt, |state| state.servers.is_some())?;
            let mut keepers = BTreeMap::new();
            for (rank, state) in std::iter::once(&self.state).chain(&others).enumerate() {
                for server in state.servers.iter().flatten() {
                    keepers.entry(*server).or_insert(rank);
                }
            }
            self.state.keepers = Some(keepers.clone());
            self.publish()?;
            keepers
        } else {
            let leader = self.await_others(interrupt, |state| state.keepers.is_some())?.pop();
            leader.and_then(|state| state.keepers).unwrap_or_default()
        };
        servers.retain(|server| keepers.get(server) == Some(&self.shard.rank));
        Ok(servers)
    }

    /// Says that this rank is ready, and waits until all are.
    pub fn agree_on_start(&mut self, interrupt: &AtomicBool) -> Result<WallTime, RendezvousError> {
        // The others would otherwise start without this rank.
        if interrupt.load(Relaxed) {
            return Err(RendezvousError::Interrupted);
        }
        self.state.is_ready = true;
        self.publish()?;
        let start = if self.shard.rank == 0 {
            self.await_others(interrupt, |state| state.is_ready)?;
            self.state.start = Some(WallTime(sys::wall_time().0 + NOTICE));
            self.publish()?;
            self.state.start
        } else {
            let leader = self.await_others(interrupt, |state| state.start.is_some())?.pop();
            leader.and_then(|state| state.start)
        };
        self.has_started = true;
        Ok(start.unwrap_or_default())
    }
}

impl Drop for Rendezvous {
    fn drop(&mut self) {
        if !self.has_started {
            self.state.gave_up = true;
            // If this write fails, the others will time out instead.
            let _ = self.publish();
        }
    }
}
