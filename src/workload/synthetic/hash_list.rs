//! The block hashes of one row of a trace, run-length encoded.
//!
//! Traces number their blocks in order of first appearance. So a row is a few runs of consecutive
//! numbers, and a long trace fits in little memory.

use std::cmp::Ordering;
use std::ops::Range;

use crate::record::Tokens;

/// A list of hashes, stored as runs. Lists are ordered lexicographically, so those with a long
/// common prefix are neighbours when sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HashList {
    run_starts: Box<[u64]>,
    /// How many consecutive hashes follow each of `run_starts`.
    followers: Box<[u8]>,
}

impl HashList {
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.runs().flat_map(|(first, followers)| first..=first + u64::from(followers))
    }

    pub fn count(&self) -> u64 {
        self.followers.iter().map(|followers| 1 + u64::from(*followers)).sum()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.run_starts) + self.followers.len()
    }

    /// The number of leading hashes that both lists share.
    pub fn common_count(&self, other: &Self) -> u64 {
        let mut count = 0;
        // A common prefix is cut into the same runs in both lists, so whole runs can be compared.
        for ((first, own), (other_first, others)) in self.runs().zip(other.runs()) {
            count += if first == other_first { 1 + u64::from(own.min(others)) } else { 0 };
            if (first, own) != (other_first, others) {
                break;
            }
        }
        count
    }

    /// The tokens of the leading blocks that both lists share, if each block has `block` tokens.
    pub fn common_tokens(&self, other: &Self, block: Tokens) -> Tokens {
        Tokens(block.0.saturating_mul(self.common_count(other)))
    }

    fn runs(&self) -> impl Iterator<Item = (u64, u8)> {
        self.run_starts.iter().copied().zip(self.followers.iter().copied())
    }

    /// The hashes at `indexes`, which may reach past the end.
    pub fn slice(&self, indexes: Range<u64>) -> Self {
        let mut before = 0;
        let runs = self.runs().flat_map(|(first, followers)| {
            let (from, count) = (before, 1 + u64::from(followers));
            before += count;
            let within = |index: u64| index.saturating_sub(from).min(count);
            (within(indexes.start)..within(indexes.end)).map(move |nth| first + nth)
        });
        runs.collect()
    }

    pub fn get(&self, mut index: u64) -> Option<u64> {
        self.runs().find_map(|(first, followers)| {
            let within = (index <= followers.into()).then(|| first + index);
            index = index.saturating_sub(1 + u64::from(followers));
            within
        })
    }
}

impl FromIterator<u64> for HashList {
    fn from_iter<I: IntoIterator<Item = u64>>(hashes: I) -> Self {
        let (mut run_starts, mut followers, mut next) = (Vec::new(), Vec::<u8>::new(), None);
        for hash in hashes {
            match followers.last_mut() {
                Some(count) if *count < u8::MAX && next == Some(hash) => *count += 1,
                _ => {
                    run_starts.push(hash);
                    followers.push(0);
                }
            }
            next = hash.checked_add(1);
        }
        Self { run_starts: run_starts.into(), followers: followers.into() }
    }
}

impl Ord for HashList {
    fn cmp(&self, other: &Self) -> Ordering {
        let common = self.common_count(other);
        self.get(common).cmp(&other.get(common))
    }
}

impl PartialOrd for HashList {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_every_hash_in_few_runs() {
        let hashes: Vec<_> = (5..605).chain([u64::MAX - 1, u64::MAX, 0, 0]).collect();
        let list: HashList = hashes.iter().copied().collect();
        assert_eq!((list.iter().collect::<Vec<_>>(), list.count()), (hashes, 604));
        assert_eq!(list.run_starts.len(), 6);
    }

    #[test]
    fn lists_compare_as_their_hashes_do() {
        let ends: [&[u64]; 4] = [&[], &[0], &[256], &[900, 901]];
        let lists = [0, 1, 255, 256, 257, 600]
            .map(|count| ends.map(|end| Vec::from_iter((0..count).chain(end.iter().copied()))));
        for (a, b) in
            lists.iter().flatten().flat_map(|a| lists.iter().flatten().map(move |b| (a, b)))
        {
            let [x, y] = [a, b].map(|hashes| HashList::from_iter(hashes.iter().copied()));
            let common = a.iter().zip(b).take_while(|(a, b)| a == b).count() as u64;
            assert_eq!((x.common_count(&y), x.cmp(&y)), (common, a.cmp(b)));
            let rest = x.slice(common..u64::MAX);
            assert_eq!(Vec::from_iter(rest.iter()), a[common as usize..]);
        }
    }
}
