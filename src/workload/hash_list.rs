//! A trace row's hashes. Traces number their blocks as they first appear, so a row is a few runs of
//! consecutive numbers, and a long trace fits in little memory.

use std::cmp::Ordering;

#[derive(Debug, PartialEq, Eq)]
pub struct HashList {
    firsts: Box<[u64]>,
    /// How many consecutive hashes follow each of `firsts`.
    followers: Box<[u8]>,
}

impl HashList {
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        let runs = self.firsts.iter().zip(&self.followers);
        runs.flat_map(|(first, followers)| *first..=first + u64::from(*followers))
    }

    pub fn count(&self) -> u64 {
        self.followers.iter().map(|followers| 1 + u64::from(*followers)).sum()
    }
}

impl FromIterator<u64> for HashList {
    fn from_iter<I: IntoIterator<Item = u64>>(hashes: I) -> Self {
        let (mut firsts, mut followers, mut next) = (Vec::new(), Vec::<u8>::new(), None);
        for hash in hashes {
            match followers.last_mut() {
                Some(count) if *count < u8::MAX && next == Some(hash) => *count += 1,
                _ => {
                    firsts.push(hash);
                    followers.push(0);
                }
            }
            next = hash.checked_add(1);
        }
        Self { firsts: firsts.into(), followers: followers.into() }
    }
}

impl Ord for HashList {
    fn cmp(&self, other: &Self) -> Ordering {
        self.iter().cmp(other.iter())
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
        assert_eq!(list.firsts.len(), 6);
    }
}
