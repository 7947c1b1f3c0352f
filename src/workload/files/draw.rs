//! Draws random rows from files of any size. Memory grows with the rows wanted, not with the file.
//!
//! Each row gets a random rank that depends only on its position, and the usable rows with the
//! lowest ranks are drawn. Finding out whether a row is usable means tokenising it, which is slow.
//! So the first pass only collects the lowest-ranked rows, and converts them afterwards. If too few
//! of them are usable, a second pass converts rows as it reads them, and keeps only the results.

use std::collections::BTreeMap;
use std::io;

use rand::RngExt;

use super::Source;
use super::row::Row;
use crate::workload::memory_budget::{self, GrowthCheck};
use crate::workload::{DatasetError, Rng, WorkloadNote};

/// The first pass may hold twice the wanted rows and this many more, within the two byte limits
/// below. That is enough for the real ShareGPT file.
const SPARE_ROWS: usize = 256;
const SPARE_BYTES: f64 = (4 << 20) as f64;
const BYTES_PER_WANTED_ROW: f64 = (32 << 10) as f64;

/// A random key, and the row's position to break ties.
type Rank = (u64, u64);
type Convert<'a, T> = &'a mut dyn FnMut(&Row) -> Result<Option<T>, DatasetError>;

/// Which rows to draw, and how many.
pub struct Draw<'a> {
    pub source: Source<'a>,
    /// The source of the ranks. It is `None` if rows are taken in the file's order.
    pub shuffle: Option<Rng>,
    pub wanted: usize,
}

pub struct Drawn<T> {
    pub items: Vec<T>,
    /// How many rows rank no later than the last item, whether they are usable or not.
    pub tried: u64,
    /// How many rows the files have.
    pub total: u64,
    /// The note from [`Source::scan`], if it gave one.
    pub note: Option<WorkloadNote>,
}

impl Draw<'_> {
    /// Draws up to `wanted` items. `convert` returns `None` for a row that is not usable.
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

    /// The first pass: collects the lowest-ranked rows, without converting them.
    fn lowest_rows(&self) -> Result<Scanned<BTreeMap<Rank, Row>>, DatasetError> {
        let most_rows = self.wanted.saturating_mul(2).saturating_add(SPARE_ROWS);
        let most_bytes = SPARE_BYTES + self.wanted as f64 * BYTES_PER_WANTED_ROW;
        let most_bytes = most_bytes.min(memory_budget::available() / 4.0) as usize;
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

    /// The second pass: converts rows, and keeps the `count` lowest-ranked items that rank above
    /// `after`. An error is kept like an item, since it matters only if its row ends up among those
    /// drawn.
    fn lowest_items<T>(
        &self,
        after: Option<Rank>,
        count: usize,
        convert: Convert<'_, T>,
    ) -> Result<Scanned<Ranked<T>>, DatasetError> {
        let (mut ranks, mut total, mut growth) = (self.ranks(), 0, GrowthCheck::default());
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
