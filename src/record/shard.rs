//! One process's slice of a workload that several share.
//!
//! Samples go in rounds of one for each server, so that every rank serves every server. The rounds
//! are dealt out slot by slot, so a rank with a slot more than another also gets more to send.

use serde::{Deserialize, Serialize};

/// A process's place among those of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// From zero.
    pub rank: usize,
    pub ranks: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { rank: 0, ranks: 1 };

    /// Its part of `total`, when that is shared as evenly as can be.
    pub fn share_of(self, total: usize) -> usize {
        total / self.ranks + usize::from(self.rank < total % self.ranks)
    }

    pub fn slice(self, servers: usize, slots: Option<usize>) -> Slice {
        let slots = slots.filter(|_| servers == 1).unwrap_or(self.ranks);
        Slice { shard: self, servers: servers as u64, slots: slots as u64 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Slice {
    shard: Shard,
    servers: u64,
    slots: u64,
}

impl Slice {
    pub const WHOLE: Self = Self { shard: Shard::WHOLE, servers: 1, slots: 1 };

    #[inline]
    pub fn owns(self, sample: u64) -> bool {
        self.shard.ranks == 1
            || sample / self.servers % self.slots % self.shard.ranks as u64
                == self.shard.rank as u64
    }

    /// How many of the first `count` samples it owns.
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
