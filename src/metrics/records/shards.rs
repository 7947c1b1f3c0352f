//! Sorts the record files in a folder into the shards of one distributed run, and the rest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::read::{RecordReader, holds_records};
use super::shard_flaw::ShardFlaw;
use crate::metrics::read_error::{ReadError, unreadable};
use crate::record::{Nanos, Shard};

/// The record files of one run.
pub struct Shards {
    pub ranks: usize,
    /// The files of each rank. If a rank has copies, the one most likely to be whole comes first.
    pub files: FilesByRank,
    /// The files that cannot be read, or that are from another run.
    pub flaws: Vec<ShardFlaw>,
}

type FilesByRank = BTreeMap<usize, Vec<PathBuf>>;

/// What the shards of one run have in common. Runs sort by their start.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RunId {
    started: Nanos,
    workload_digest: Option<String>,
    ranks: usize,
}

impl Shards {
    /// Takes the latest run that has a file for every rank, or else the run with the most ranks present.
    pub fn in_folder(folder: &Path) -> Result<Self, ReadError> {
        let (mut runs, mut flaws) = (BTreeMap::<RunId, FilesByRank>::new(), Vec::new());
        for path in record_files(folder)? {
            match RecordReader::open(&path) {
                Ok(RecordReader { facts, started, .. }) => {
                    let shard = facts.shard.filter(|shard| shard.rank < shard.ranks);
                    let Shard { rank, ranks } = shard.unwrap_or(Shard::WHOLE);
                    let workload_digest = facts.workload_digest;
                    let run = RunId { started: started.0, workload_digest, ranks };
                    runs.entry(run).or_default().entry(rank).or_default().push(path);
                }
                Err(error) => flaws.push(ShardFlaw::Unreadable { cause: error.to_string() }),
            }
        }
        let mut runs = Vec::from_iter(runs);
        let completeness = |(run, files): &(RunId, FilesByRank)| {
            if files.len() == run.ranks { usize::MAX } else { files.len() }
        };
        // Among equally complete runs, `max_by_key` takes the last, which is the latest.
        let best = (0..runs.len()).max_by_key(|nth| completeness(&runs[*nth]));
        let best = best.ok_or_else(|| ReadError::NoRecords { path: folder.to_owned() })?;
        let (run, files) = runs.remove(best);
        let foreign = runs.into_iter().flat_map(|(_, files)| files.into_values()).flatten();
        flaws.extend(foreign.map(|file| ShardFlaw::Foreign { file }));
        Ok(Self { ranks: run.ranks, files, flaws })
    }
}

/// The folder's record files, largest first. Among files of one size the shortest name comes first,
/// so that `rank-1.jsonl` is preferred to `rank-1 copy.jsonl`.
fn record_files(folder: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let paths = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(unreadable(folder))?;
    paths.retain(|path| path.is_file() && holds_records(path).unwrap_or(false));
    paths.sort_by_cached_key(|path| {
        let size = path.metadata().map(|data| data.len()).ok();
        (Reverse(size), path.as_os_str().len(), path.clone())
    });
    Ok(paths)
}
