//! The ranks of one run agree on a seed and a start through a shared folder, with no coordinator.
//!
//! Each rank keeps one card there. The folder may hold the cards of an earlier run, so a rank
//! trusts rank 0's card only once that lists its own new nonce, and rank 0 trusts another card only
//! once that repeats rank 0's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use serde::{Deserialize, Serialize};

use crate::record::{Nanos, Shard, WallTime};
use crate::run::fingerprint::Fingerprint;
use crate::run::peers::{MeetingError, Peers};
use crate::sys::{self, atomic_file};

const POLL: Duration = Duration::from_millis(50);
/// The time that every rank gets to learn of the start.
const NOTICE: Nanos = Nanos::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Card {
    nonce: u64,
    workload: u64,
    /// Rank 0's nonce, which is also the run's seed.
    leader: Option<u64>,
    /// Set once it has loaded its data.
    tokenizer: Option<Fingerprint>,
    /// Set once it has warmed up, if the ranks have to share out their servers.
    servers: Option<Vec<u64>>,
    is_ready: bool,
    gave_up: bool,
    /// Only rank 0 sets these.
    nonces: Vec<Option<u64>>,
    /// The lowest rank that has each server.
    keepers: Option<BTreeMap<u64, usize>>,
    start: Option<WallTime>,
}

pub struct Rendezvous {
    folder: PathBuf,
    shard: Shard,
    patience: Nanos,
    card: Card,
    has_started: bool,
}

impl Rendezvous {
    /// Waits for the others, and returns the seed that all of them got. `workload` must be the same for all.
    pub fn join(
        results: &Path,
        shard: Shard,
        workload: u64,
        patience: Nanos,
        interrupt: &AtomicBool,
    ) -> Result<(Self, u64), MeetingError> {
        log::debug!("joining as rank {} of {}", shard.rank, shard.ranks);
        let nonce = rand::random();
        let card =
            Card { nonce, workload, leader: (shard.rank == 0).then_some(nonce), ..Card::default() };
        let mut own =
            Self { folder: results.join(".rendezvous"), shard, patience, card, has_started: false };
        own.publish()?;
        own.await_others(interrupt, |_| true)?;
        let seed = own.card.leader.unwrap_or_default();
        Ok((own, seed))
    }

    /// Rank 0 waits for all the others, and they wait for rank 0. Returns their cards.
    fn await_others(
        &mut self,
        interrupt: &AtomicBool,
        has_come: impl Fn(&Card) -> bool,
    ) -> Result<Vec<Card>, MeetingError> {
        let deadline = sys::now() + self.patience;
        let others = if self.shard.rank == 0 { 1..self.shard.ranks } else { 0..1 };
        loop {
            // Listing the folder makes NFS forget what it has cached of it.
            let _ = fs::read_dir(&self.folder).map(Iterator::count);
            let cards: Vec<_> = others.clone().map(|rank| self.read(rank)).collect();
            self.answer(&cards)?;
            let mut absent = Vec::new();
            for (rank, card) in others.clone().zip(&cards) {
                let card = card.as_ref().filter(|card| card.leader == self.card.leader);
                card.map_or(Ok(()), |card| self.check(rank, card))?;
                if !card.is_some_and(&has_come) {
                    absent.push(rank);
                }
            }
            if absent.is_empty() {
                return Ok(cards.into_iter().flatten().collect());
            } else if interrupt.load(Relaxed) {
                return Err(MeetingError::Interrupted);
            } else if sys::now() >= deadline {
                return Err(MeetingError::Absent { absent, waited: self.patience });
            }
            thread::sleep(POLL);
        }
    }

    fn check(&self, rank: usize, card: &Card) -> Result<(), MeetingError> {
        use Fingerprint::{NoTokenizer, Of};
        let own = self.shard.rank;
        Err(match self.card.tokenizer.zip(card.tokenizer) {
            _ if card.workload != self.card.workload => MeetingError::Differs(rank),
            Some((Of(ours), Of(theirs))) if ours != theirs => MeetingError::OtherTokenizer(rank),
            Some((Of(_), NoTokenizer)) => MeetingError::LacksTokenizer { without: rank, with: own },
            Some((NoTokenizer, Of(_))) => MeetingError::LacksTokenizer { without: own, with: rank },
            _ if card.gave_up => MeetingError::GaveUp(rank),
            _ => return Ok(()),
        })
    }

    /// Rank 0 lists the nonces that it has seen; another rank follows a leader that lists its own.
    fn answer(&mut self, cards: &[Option<Card>]) -> Result<(), MeetingError> {
        let before = self.card.clone();
        match (self.shard.rank.checked_sub(1), cards) {
            (None, _) => {
                self.card.nonces = cards.iter().map(|card| Some(card.as_ref()?.nonce)).collect()
            }
            (Some(place), [Some(leader)])
                if leader.nonces.get(place) == Some(&Some(self.card.nonce)) =>
            {
                self.card.leader.get_or_insert(leader.nonce);
            }
            _ => {}
        }
        if self.card == before { Ok(()) } else { self.publish() }
    }

    fn path(&self, rank: usize) -> PathBuf {
        self.folder.join(format!("rank-{rank}-of-{}", self.shard.ranks))
    }

    fn read(&self, rank: usize) -> Option<Card> {
        serde_json::from_slice(&fs::read(self.path(rank)).ok()?).ok()
    }

    fn publish(&self) -> Result<(), MeetingError> {
        let path = self.path(self.shard.rank);
        let written = fs::create_dir_all(&self.folder).and_then(|()| {
            atomic_file::replace(&path, |out| Ok(serde_json::to_writer(out, &self.card)?))
        });
        written.map_err(|cause| MeetingError::Unwritable { path, cause })
    }
}

impl Peers for Rendezvous {
    /// Rank 0 holds its tokenizer against every other, and they hold theirs against its.
    fn compare_tokenizers(
        &mut self,
        own: Fingerprint,
        interrupt: &AtomicBool,
    ) -> Result<(), MeetingError> {
        self.card.tokenizer = Some(own);
        self.publish()?;
        self.await_others(interrupt, |card| card.tokenizer.is_some()).map(drop)
    }

    fn share_out(
        &mut self,
        mut servers: Vec<u64>,
        interrupt: &AtomicBool,
    ) -> Result<Vec<u64>, MeetingError> {
        self.card.servers = Some(servers.clone());
        self.publish()?;
        let keepers = if self.shard.rank == 0 {
            let others = self.await_others(interrupt, |card| card.servers.is_some())?;
            let mut keepers = BTreeMap::new();
            for (rank, card) in std::iter::once(&self.card).chain(&others).enumerate() {
                for server in card.servers.iter().flatten() {
                    keepers.entry(*server).or_insert(rank);
                }
            }
            self.card.keepers = Some(keepers.clone());
            self.publish()?;
            keepers
        } else {
            let leader = self.await_others(interrupt, |card| card.keepers.is_some())?.pop();
            leader.and_then(|card| card.keepers).unwrap_or_default()
        };
        servers.retain(|server| keepers.get(server) == Some(&self.shard.rank));
        Ok(servers)
    }

    fn agree_on_start(&mut self, interrupt: &AtomicBool) -> Result<WallTime, MeetingError> {
        // The others would otherwise start without this rank.
        if interrupt.load(Relaxed) {
            return Err(MeetingError::Interrupted);
        }
        self.card.is_ready = true;
        self.publish()?;
        let start = if self.shard.rank == 0 {
            self.await_others(interrupt, |card| card.is_ready)?;
            self.card.start = Some(WallTime(sys::wall_time().0 + NOTICE));
            self.publish()?;
            self.card.start
        } else {
            self.await_others(interrupt, |card| card.start.is_some())?
                .pop()
                .and_then(|card| card.start)
        };
        self.has_started = true;
        Ok(start.unwrap_or_default())
    }
}

impl Drop for Rendezvous {
    fn drop(&mut self) {
        if !self.has_started {
            self.card.gave_up = true;
            // The others will time out instead.
            let _ = self.publish();
        }
    }
}
