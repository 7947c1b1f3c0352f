//! Draws rows in random order from files of any size, in memory that follows the rows wanted.
//!
//! Each row gets a random rank from its position alone, and the usable rows of the lowest ranks are
//! drawn. One pass keeps some rows of the lowest ranks as they are, so that no others are tokenised.
//! If too few of them are usable, a second converts rows as it meets them, and keeps only the results.

use std::collections::BTreeMap;
use std::io;

use rand::RngExt;

use super::Source;
use super::row::Row;
use crate::workload::Rng;
use crate::workload::error::DatasetError;
use crate::workload::memory_budget::{self, Growth};
use crate::workload::note::WorkloadNote;

/// What the first pass may hold. It suffices for the real ShareGPT file.
const SPARE_ROWS: usize = 256;
const SPARE_BYTES: f64 = (4 << 20) as f64;
const BYTES_PER_WANTED_ROW: f64 = (32 << 10) as f64;

/// A random key, then the row's position.
type Rank = (u64, u64);
type Convert<'a, T> = &'a mut dyn FnMut(&Row) -> Result<Option<T>, DatasetError>;

pub struct Draw<'a> {
    pub source: Source<'a>,
    /// Absent when rows come in the file's order.
    pub shuffle: Option<Rng>,
    pub wanted: usize,
}

pub struct Drawn<T> {
    pub items: Vec<T>,
    /// How many rows come up to the last item, usable or not.
    pub tried: u64,
    pub total: u64,
    /// What the scan of the files had to say.
    pub note: Option<WorkloadNote>,
}

impl Draw<'_> {
    /// `convert` gives nothing for a row that is not usable.
    pub fn items<T>(&self, convert: Convert<'_, T>) -> Result<Drawn<T>, DatasetError> {
        let (mut items, mut tried, mut last, mut known_total) = (Vec::new(), 0, None, None);
        let can_read_twice = self.source.paths.iter().all(|path| path.is_file());
        if self.shuffle.is_some() && self.wanted < usize::MAX && can_read_twice {
            let (rows, total, note) = self.lowest_rows()?;
            for (rank, row) in rows {
                if items.len() < self.wanted {
                    (tried, last) = (tried + 1, Some(rank));
                    items.extend(convert(&row)?);
                }
            }
            if items.len() == self.wanted || tried == total {
                return Ok(Drawn { items, tried, total, note });
            }
            known_total = Some(total);
        }
        let (more, total, note) = self.lowest_items(last, self.wanted - items.len(), convert)?;
        if known_total.is_some_and(|known| known != total) {
            let cause = io::Error::other("it changed while it was read");
            return Err(DatasetError::Unreadable { path: self.source.name(), cause });
        }
        let is_enough = items.len() + more.len() == self.wanted;
        let tried = match more.keys().next_back().filter(|_| is_enough) {
            Some(last) => {
                self.ranks().take(total as usize).filter(|rank| rank <= last).count() as u64
            }
            None => total,
        };
        for item in more.into_values() {
            items.push(item.map_err(|error| *error)?);
        }
        Ok(Drawn { items, tried, total, note })
    }

    fn ranks(&self) -> impl Iterator<Item = Rank> {
        let mut shuffle = self.shuffle.clone();
        (0..).map(move |position| (shuffle.as_mut().map_or(0, RngExt::random), position))
    }

    fn lowest_rows(&self) -> Result<Scanned<BTreeMap<Rank, Row>>, DatasetError> {
        let most_rows = self.wanted.saturating_mul(2).saturating_add(SPARE_ROWS);
        let most_bytes = SPARE_BYTES + self.wanted as f64 * BYTES_PER_WANTED_ROW;
        let most_bytes = most_bytes.min(memory_budget::most() / 4.0) as usize;
        let (mut ranks, mut total, mut bytes) = (self.ranks(), 0, 0);
        let (mut kept, mut dropped) = (BTreeMap::new(), (u64::MAX, u64::MAX));
        let note = self.source.scan(&mut |build| {
            total += 1;
            let Some(rank) = ranks.next().filter(|rank| *rank < dropped) else { return Ok(()) };
            let row = build()?;
            bytes += row.bytes();
            kept.insert(rank, row);
            while (kept.len() > most_rows || bytes > most_bytes)
                && let Some((rank, row)) = kept.pop_last()
            {
                (dropped, bytes) = (rank, bytes - row.bytes());
            }
            Ok(())
        })?;
        Ok((kept, total, note))
    }

    /// An error is kept like an item, since it counts only if its row is among those drawn.
    fn lowest_items<T>(
        &self,
        after: Option<Rank>,
        count: usize,
        convert: Convert<'_, T>,
    ) -> Result<Scanned<Ranked<T>>, DatasetError> {
        let (mut ranks, mut total, mut growth) = (self.ranks(), 0, Growth::default());
        let mut kept = Ranked::new();
        let note = self.source.scan(&mut |build| {
            total += 1;
            let is_full = kept.len() >= count;
            let last = kept.last_key_value().filter(|(_, item)| is_full || item.is_err());
            let counts =
                |rank: &Rank| Some(*rank) > after && last.is_none_or(|(last, _)| rank < last);
            let Some(rank) = ranks.next().filter(counts) else { return Ok(()) };
            let row = build()?;
            let Some(item) = convert(&row).transpose() else { return Ok(()) };
            if item.is_err() {
                kept.split_off(&rank);
            }
            kept.insert(rank, item.map_err(Box::new));
            if kept.len() > count {
                kept.pop_last();
            }
            growth.add(row.bytes(), kept.len(), size_of::<T>())
        })?;
        Ok((kept, total, note))
    }
}

/// What was kept, the number of rows in the files, and the scan's note.
type Scanned<T> = (T, u64, Option<WorkloadNote>);
type Ranked<T> = BTreeMap<Rank, Result<T, Box<DatasetError>>>;
