//! Draws the rows that a run needs, and repeats them if there are too few. Only the rows that are
//! drawn are tokenised.

use rand::seq::IndexedRandom;

use super::Source;
use super::draw::{Draw, Drawn};
use super::row::Row;
use crate::workload::{
    DatasetError, Demand, Purpose, Ranges, Sample, Wanted, Workload, WorkloadNote,
};

/// How many rows are drawn for a run that has a duration but no request count.
const OPEN_ENDED_ROWS: u64 = 5_000;

/// How a file's rows are ordered and reused.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub shuffle: bool,
    /// Whether rows are repeated if the run needs more than the file has.
    pub oversample: bool,
}

/// The rows that were drawn, each converted to a `T`.
pub struct Pool<T> {
    pub items: Vec<T>,
    pub notes: Vec<WorkloadNote>,
}

pub fn rows_wanted(wanted: Wanted) -> usize {
    let count = match wanted {
        Wanted::Count(count) => count,
        Wanted::All => u64::MAX,
        Wanted::OpenEnded => OPEN_ENDED_ROWS,
    };
    usize::try_from(count).unwrap_or(usize::MAX)
}

impl<T: Clone + Send + 'static> Pool<T> {
    /// Draws as many rows as the run needs. `convert` returns `None` for a row that is not usable,
    /// and `rule` tells the user which rows are.
    pub fn draw(
        source: Source<'_>,
        order: Order,
        demand: Demand<'_>,
        rule: &'static str,
        mut convert: impl FnMut(&Row) -> Result<Option<T>, DatasetError>,
    ) -> Result<Self, DatasetError> {
        let (path, wanted) = (source.name(), rows_wanted(demand.wanted));
        let shuffle = order.shuffle.then(|| demand.seeds.rng(Purpose::Rows));
        Self::of(Draw { source, shuffle, wanted }.items(&mut convert)?, path, demand, rule)
    }

    /// Makes a pool of rows that the caller has drawn. It is an error if there are none.
    pub fn of(
        Drawn { items, tried, total, note }: Drawn<T>,
        path: String,
        demand: Demand<'_>,
        rule: &'static str,
    ) -> Result<Self, DatasetError> {
        log::debug!("drew {} of the {total} rows of {path}, having tried {tried}", items.len());
        if items.is_empty() {
            return Err(DatasetError::NoRows { path, rows: total, rule });
        }
        let (skipped, mut notes) = (tried - items.len() as u64, Vec::from_iter(note));
        if skipped > 0 {
            notes.push(WorkloadNote::RowsFiltered { skipped, tried, are_first: false, path, rule });
        }
        if demand.wanted == Wanted::OpenEnded && tried < total {
            notes.push(WorkloadNote::RowsCapped { rows: OPEN_ENDED_ROWS });
        }
        Ok(Self { items, notes })
    }

    /// Makes a workload that sends each item once, and then random items if `order` allows repeats.
    pub fn workload(
        self,
        order: Order,
        demand: Demand<'_>,
        sample: impl FnMut(T) -> Sample + Send + 'static,
    ) -> Workload
    where
        for<'a> &'a T: Into<Ranges>,
    {
        let Self { items, notes } = self;
        let ranges = Ranges::spanning(items.iter().map(Into::into));
        let may_repeat = order.oversample && demand.wanted != Wanted::All;
        let (distinct, mut rng) = (Some(items.len() as u64), demand.seeds.rng(Purpose::Repeats));
        let picks = (0usize..).map_while(move |index| {
            items.get(index).or_else(|| items.choose(&mut rng).filter(|_| may_repeat)).cloned()
        });
        Workload { distinct, may_repeat, notes, ..Workload::endless(picks.map(sample), ranges) }
    }
}
