//! Rebuilds a run's result from its record file, or from the folder of its ranks' files.

use std::path::{Path, PathBuf};

use super::recount::count_records;
use crate::metrics::{
    Cause, Facts, Observer, Rank, ReadError, RecordReader, RunResult, ShardFlaw, Shards, Stop,
    Summary,
};
use crate::run::plan::FlagNote;
use crate::sys;

/// The most missing ranks that are reported.
const MOST_NAMED: usize = 1000;

/// Reads a record file, or merges a folder of them. `adjust` may change which figures are reported.
pub fn rebuild(
    path: &Path,
    keeps_details: bool,
    adjust: impl FnOnce(&mut Facts),
    observer: &mut dyn Observer,
) -> Result<RunResult, ReadError> {
    if !path.is_dir() {
        let reader = RecordReader::open(path)?;
        let mut facts = reader.facts.clone();
        adjust(&mut facts);
        return count_records(vec![reader], facts, keeps_details, observer);
    }
    let (ranks, flaws) = read_ranks(Shards::in_folder(path)?)?;
    log::debug!("merging {} ranks, with {} flaws", ranks.len(), flaws.len());
    let mut facts = joined(&ranks);
    adjust(&mut facts);
    sys::reserve_files(ranks.len() + 64);
    let readers =
        ranks.iter().map(|rank| RecordReader::open(&rank.file)).collect::<Result<_, _>>()?;
    let mut result = count_records(readers, facts, keeps_details, observer)?;
    let limited = ranks.iter().filter(|rank| rank.audit.is_client_limited());
    let causes = limited.map(|rank| Cause::Rank(rank.rank, rank.audit.impact()));
    result.summary.audit.causes.extend(causes);
    let stop =
        result.stop.or(flaws.iter().any(ShardFlaw::loses_requests).then_some(Stop::Incomplete));
    Ok(RunResult { stop, ranks, flaws, ..result })
}

/// Reads one sound file for each rank that has one, and lists what is wrong with the others.
fn read_ranks(
    Shards { ranks: count, files, mut flaws }: Shards,
) -> Result<(Vec<Rank>, Vec<ShardFlaw>), ReadError> {
    let (mut ranks, mut last_error) = (Vec::<Rank>::new(), None);
    for (rank, file) in
        files.into_iter().flat_map(|(rank, files)| files.into_iter().map(move |file| (rank, file)))
    {
        if let Some(first) = ranks.last().filter(|last| last.rank == rank) {
            flaws.push(ShardFlaw::Duplicated { rank, left_out: file, used: first.file.clone() });
            continue;
        }
        match read_rank(rank, file) {
            Ok(rank) => ranks.push(rank),
            Err(error) => {
                flaws.push(ShardFlaw::Unreadable { cause: last_error.insert(error).to_string() })
            }
        }
    }
    if let Some(error) = last_error.filter(|_| ranks.is_empty()) {
        return Err(error);
    }
    let missing =
        (0..count).filter(|rank| ranks.binary_search_by_key(rank, |found| found.rank).is_err());
    flaws.extend(missing.take(MOST_NAMED).map(|rank| ShardFlaw::Missing { rank, ranks: count }));
    let partial = ranks.iter().filter(|rank| rank.is_partial);
    flaws.extend(partial.map(|rank| ShardFlaw::EndedEarly { rank: rank.rank }));
    Ok((ranks, flaws))
}

fn read_rank(rank: usize, file: PathBuf) -> Result<Rank, ReadError> {
    let RunResult { facts, summary, stop, .. } = rebuild(&file, false, |_| (), &mut ())?;
    let start_skew = summary.rows.iter().find_map(|row| row.queue_time());
    let Summary { counts, audit, .. } = summary;
    Ok(Rank { rank, file, facts, counts, audit, start_skew, is_partial: stop.is_some() })
}

/// Returns the facts of the whole run, from those of its ranks.
fn joined(ranks: &[Rank]) -> Facts {
    let all = || ranks.iter().map(|rank| &rank.facts);
    let mut first = all().next().cloned().unwrap_or_default();
    // That note only sends the reader to the merged result.
    first.notes.retain(|note| note.kind != FlagNote::GpuMetricsOfOneRank.as_ref());
    Facts {
        shard: None,
        request_id_prefix: (first.request_id_prefix.clone())
            .filter(|_| all().all(|facts| facts.request_id_prefix == first.request_id_prefix)),
        requests: all()
            .map(|facts| facts.requests)
            .try_fold(0, |sum: u64, own| Some(sum.saturating_add(own?))),
        first_due: all().map(|facts| facts.first_due).min().unwrap_or_default(),
        pool_capacity: all().map(|facts| facts.pool_capacity).fold(0, usize::saturating_add),
        threads: all().map(|facts| facts.threads).fold(0, usize::saturating_add),
        kernel_stamps: all().all(|facts| facts.kernel_stamps),
        packet_stamps: all().all(|facts| facts.packet_stamps),
        no_packets: all().find_map(|facts| facts.no_packets),
        ..first
    }
}
