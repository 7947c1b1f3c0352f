//! The record files in a folder: which are the shards of one run, and which are not.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::read::{RecordReader, holds_records};
use super::shard_flaw::ShardFlaw;
use crate::metrics::read_error::{ReadError, unreadable};
use crate::record::{Nanos, Shard};

/// The files of one run.
pub struct Shards {
    pub ranks: usize,
    /// Each rank's files, the most likely to be whole first. One is enough.
    pub files: BTreeMap<usize, Vec<PathBuf>>,
    /// Each names a file that is foreign or unreadable.
    pub flaws: Vec<ShardFlaw>,
}

/// A run's start, its workload and its number of ranks.
type Identity = (Nanos, Option<String>, usize);

impl Shards {
    /// Takes the latest run whose ranks are all there, or else the one that has the most.
    pub fn in_folder(folder: &Path) -> Result<Self, ReadError> {
        let paths = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = paths.map_err(unreadable(folder))?;
        paths.sort_by_cached_key(|path| {
            (
                Reverse(path.metadata().map(|data| data.len()).ok()),
                path.as_os_str().len(),
                path.clone(),
            )
        });
        let (mut runs, mut flaws) =
            (BTreeMap::<Identity, BTreeMap<usize, Vec<PathBuf>>>::new(), Vec::new());
        for path in
            paths.into_iter().filter(|path| path.is_file() && holds_records(path).unwrap_or(false))
        {
            match RecordReader::open(&path) {
                Ok(RecordReader { facts, started, .. }) => {
                    let Shard { rank, ranks } = facts
                        .shard
                        .filter(|shard| shard.rank < shard.ranks)
                        .unwrap_or(Shard::WHOLE);
                    runs.entry((started.0, facts.workload_digest, ranks))
                        .or_default()
                        .entry(rank)
                        .or_default()
                        .push(path);
                }
                Err(error) => flaws.push(ShardFlaw::Unreadable { cause: error.to_string() }),
            }
        }
        let merit = |((.., ranks), files): &(&Identity, &BTreeMap<_, _>)| {
            if files.len() == *ranks { usize::MAX } else { files.len() }
        };
        let chosen = runs.iter().max_by_key(merit).map(|(identity, _)| identity.clone());
        let chosen = chosen.and_then(|identity| runs.remove_entry(&identity));
        let ((.., ranks), files) =
            chosen.ok_or_else(|| ReadError::NoRecords { path: folder.to_owned() })?;
        let foreign = runs.into_values().flat_map(BTreeMap::into_values).flatten();
        flaws.extend(foreign.map(|file| ShardFlaw::Foreign { file }));
        Ok(Self { ranks, files, flaws })
    }
}
