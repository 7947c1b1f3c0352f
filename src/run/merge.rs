//! A run's outcome from its record file, or from the folder of its shards' files.

use std::path::{Path, PathBuf};

use super::rebuild::count_records;
use super::{Outcome, Stop};
use crate::facts::Facts;
use crate::metrics::{Audit, Cause, Counts, Observer};
use crate::saved::{ReadError, RecordReader, Shards};
use crate::sys;
use crate::units::Nanos;

/// One process's part in a merged run.
pub struct Rank {
    pub rank: usize,
    pub file: PathBuf,
    pub facts: Facts,
    pub counts: Counts,
    pub audit: Audit,
    /// How long after its due time its first request started, by its own clock.
    pub start_skew: Option<Nanos>,
    pub is_partial: bool,
}

/// `adjust` may change what is to be reported.
pub fn rebuild(
    path: &Path,
    keeps_details: bool,
    adjust: impl FnOnce(&mut Facts),
    observer: &mut dyn Observer,
) -> Result<Outcome, ReadError> {
    if !path.is_dir() {
        let reader = RecordReader::open(path)?;
        let mut facts = reader.facts.clone();
        adjust(&mut facts);
        return count_records(vec![reader], facts, keeps_details, observer);
    }
    let Shards { files, flaws, is_whole } = Shards::in_folder(path)?;
    let ranks = files
        .into_iter()
        .map(|(shard, file)| read_rank(shard.rank, file))
        .collect::<Result<Vec<_>, _>>()?;
    let mut facts = joined(&ranks);
    adjust(&mut facts);
    sys::reserve_files(ranks.len() + 64);
    let readers =
        ranks.iter().map(|rank| RecordReader::open(&rank.file)).collect::<Result<_, _>>()?;
    let mut outcome = count_records(readers, facts, keeps_details, observer)?;
    let limited = ranks.iter().filter(|rank| rank.audit.is_client_limited());
    outcome.summary.audit.causes.extend(limited.map(|rank| Cause::Rank(rank.rank)));
    let is_partial = !is_whole || ranks.iter().any(|rank| rank.is_partial);
    Ok(Outcome {
        stop: outcome.stop.or(is_partial.then_some(Stop::Incomplete)),
        ranks,
        flaws,
        ..outcome
    })
}

fn read_rank(rank: usize, file: PathBuf) -> Result<Rank, ReadError> {
    let Outcome { facts, summary, stop, .. } = rebuild(&file, false, |_| (), &mut ())?;
    let start_skew = summary.rows.iter().find_map(|row| row.queue_time());
    Ok(Rank {
        rank,
        file,
        facts,
        counts: summary.counts,
        audit: summary.audit,
        start_skew,
        is_partial: stop.is_some(),
    })
}

fn joined(ranks: &[Rank]) -> Facts {
    let all = || ranks.iter().map(|rank| &rank.facts);
    Facts {
        shard: None,
        requests: all()
            .map(|facts| facts.requests)
            .try_fold(0, |sum: u64, own| Some(sum.saturating_add(own?))),
        first_due: all().map(|facts| facts.first_due).min().unwrap_or_default(),
        pool_capacity: all().map(|facts| facts.pool_capacity).fold(0, usize::saturating_add),
        threads: all().map(|facts| facts.threads).fold(0, usize::saturating_add),
        kernel_stamps: all().all(|facts| facts.kernel_stamps),
        ..all().next().cloned().unwrap_or_default()
    }
}
