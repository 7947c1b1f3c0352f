//! One process's part of a workload that several processes, or *ranks*, share.
//!
//! Samples go out in rounds of one for each server, so that every rank sends to every server. The
//! rounds are dealt to the concurrency slots in turn, so a rank with more slots also sends more.
//! For example, three ranks that share 10 slots get 40%, 30% and 30% of the samples.

use serde::{Deserialize, Serialize};

/// A process's place among those of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// The number of this process, from zero.
    pub rank: usize,
    /// How many processes there are.
    pub ranks: usize,
}

impl Shard {
    /// The only process of a run that is not shared.
    pub const WHOLE: Self = Self { rank: 0, ranks: 1 };

    /// This rank's part of `total`, when that is shared as evenly as possible.
    pub fn share_of(self, total: usize) -> usize {
        total / self.ranks + usize::from(self.rank < total % self.ranks)
    }

    /// The samples that this rank sends. `slots` is the whole run's concurrency limit, which counts
    /// only if there is one server.
    pub fn slice(self, servers: usize, slots: Option<usize>) -> Slice {
        let slots = slots.filter(|_| servers == 1).unwrap_or(self.ranks);
        Slice { shard: self, servers: servers as u64, slots: slots as u64 }
    }
}

/// The rule that says which samples one rank sends.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    shard: Shard,
    servers: u64,
    slots: u64,
}

impl Slice {
    /// The slice that holds every sample.
    pub const WHOLE: Self = Self { shard: Shard::WHOLE, servers: 1, slots: 1 };

    /// Whether this rank sends the sample with this number.
    #[inline]
    pub fn owns(self, sample: u64) -> bool {
        self.shard.ranks == 1
            || sample / self.servers % self.slots % self.shard.ranks as u64
                == self.shard.rank as u64
    }

    /// How many of the first `count` samples this rank sends.
    pub fn count_in(self, count: u64) -> u64 {
        let (rounds, rest) = (count / self.servers, count % self.servers);
        let share = |slots: u64| self.shard.share_of(slots as usize) as u64;
        let whole_rounds = rounds / self.slots * share(self.slots) + share(rounds % self.slots);
        whole_rounds * self.servers + if self.owns(count) { rest } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sample_has_one_owner_and_the_shares_follow_the_slots() {
        for (servers, slots) in [(1, None), (1, Some(10)), (2, Some(7)), (3, None)] {
            let slices = [0, 1, 2].map(|rank| Shard { rank, ranks: 3 }.slice(servers, slots));
            for count in 0..70 {
                assert_eq!(slices.iter().filter(|slice| slice.owns(count)).count(), 1);
                assert!(slices.iter().all(|slice| slice.count_in(count)
                    == (0..count).filter(|nth| slice.owns(*nth)).count() as u64));
            }
        }
        assert_eq!(
            [0, 1, 2].map(|rank| Shard { rank, ranks: 3 }.slice(1, Some(10)).count_in(100)),
            [40, 30, 30]
        );
    }
}
