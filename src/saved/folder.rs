//! The record files in a folder: which are the shards of one run, and which are not.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{ReadError, RecordReader, holds_records, unreadable};
use crate::workload::Shard;

const MOST_NAMED: usize = 1000;

pub struct Shards {
    /// By rank.
    pub files: Vec<(Shard, PathBuf)>,
    /// Each names a shard that is missing, duplicated or foreign.
    pub flaws: Vec<String>,
    pub is_whole: bool,
}

struct Found {
    path: PathBuf,
    shard: Shard,
    /// Its start, its workload and its size.
    run: (u64, Option<String>, usize),
    bytes: u64,
}

impl Shards {
    /// Takes the run that has the most ranks there, or of several such the latest.
    pub fn in_folder(folder: &Path) -> Result<Self, ReadError> {
        let mut found = Vec::new();
        for entry in fs::read_dir(folder).map_err(unreadable(folder))? {
            let path = entry.map_err(unreadable(folder))?.path();
            if path.is_file() && holds_records(&path)? {
                let RecordReader { facts, started, .. } = RecordReader::open(&path)?;
                let shard =
                    facts.shard.filter(|shard| shard.rank < shard.ranks).unwrap_or(Shard::WHOLE);
                let bytes = path.metadata().map_err(unreadable(&path))?.len();
                found.push(Found {
                    path,
                    shard,
                    run: (started.0.0, facts.workload_digest, shard.ranks),
                    bytes,
                });
            }
        }
        // Of two copies, the longer is the more likely to be whole.
        found.sort_by(|a, b| {
            (a.shard.rank, b.bytes, a.path.as_os_str().len(), &a.path).cmp(&(
                b.shard.rank,
                a.bytes,
                b.path.as_os_str().len(),
                &b.path,
            ))
        });
        let ranks_of = |file: &Found| {
            found
                .iter()
                .filter(|other| other.run == file.run)
                .map(|other| other.shard.rank)
                .collect::<HashSet<_>>()
                .len()
        };
        let main = found.iter().max_by_key(|file| (ranks_of(file), &file.run));
        let main = main.ok_or_else(|| ReadError::NoRecords { path: folder.to_owned() })?;

        let (mut files, mut flaws) = (Vec::<(Shard, PathBuf)>::new(), Vec::new());
        for Found { path, shard, run, .. } in &found {
            match files.last().filter(|(last, _)| last == shard) {
                _ if *run != main.run => flaws.push(format!(
                    "{} is foreign: it is from another run, and is left out",
                    path.display()
                )),
                Some((_, first)) => flaws.push(format!(
                    "rank {} is duplicated: {} is left out, since {} holds it",
                    shard.rank,
                    path.display(),
                    first.display()
                )),
                None => files.push((*shard, path.clone())),
            }
        }
        let ranks = main.shard.ranks;
        let missing = (0..ranks)
            .filter(|rank| files.binary_search_by_key(rank, |(shard, _)| shard.rank).is_err());
        flaws.extend(
            missing.take(MOST_NAMED).map(|rank| format!("rank {rank} of {ranks} is missing")),
        );
        Ok(Self { is_whole: files.len() == ranks, files, flaws })
    }
}
